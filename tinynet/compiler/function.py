"""`tn.jit`, and what it keeps for each function."""

from __future__ import annotations

import functools
import os
import sys
import types
import weakref
from collections.abc import Callable, Hashable
from importlib import import_module
from typing import Any, Generic, ParamSpec, TypeVar, cast

from tinynet import backend, cuts, own
from tinynet.autodiff import wrap
from tinynet.backend import mode
from tinynet.clock import compiling
from tinynet.compiler.entries import Entry, thawed
from tinynet.compiler.lowering import Target
from tinynet.compiler.pieces import tracked_among
from tinynet.compiler.program import Binding, Program
from tinynet.compiler.recording import Trace
from tinynet.compiler.segment import NOT_AN_INPUT, Segment, lock
from tinynet.compiler.shortcuts import Shortcut, note_changes
from tinynet.interrupts import uninterrupted

P = ParamSpec("P")
T = TypeVar("T")
TARGETS = {"numba": "tinynet.compiler.cpu", "cupy": "tinynet.compiler.cuda"}
MOST_PROGRAMS = 32  # that a function runs, before it runs plainly
MOST_BYTES = (
    512 << 20
)  # in the buffers of a function's programs, other than the one that is running
MOST_IN_A_TREE = 128 << 20  # bytes, roughly; after that, new functions start a new one


class Tree:
    """The recordings on one backend."""

    def __init__(self) -> None:
        self.kernels, self.root, self.size = backend.kernels, Entry(), 0
        with uninterrupted(), compiling():
            self.target = cast(Target, import_module(TARGETS[backend.name]))


trees: dict[str, Tree] = {}


class Jitted(Generic[P, T]):
    """A function with the results and side effects of `function`, whose ops are compiled."""

    root: Entry
    target: Target

    def __init__(self, function: Callable[P, T]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.forget()

    def forget(self) -> None:
        self.tree: Tree | None = None
        self.is_plain = False
        self.latest: Binding | None = None
        self.programs: set[Program] = set()
        self.bindings: dict[Program, Binding] = {}
        self.shortcuts: dict[Hashable, Shortcut] = {}
        self.wholes: dict[Hashable, tuple[Shortcut, Binding]] = {}

    @property
    def size(self) -> int:
        """The bytes in its programs' buffers."""
        return sum(each.tape.size for each in self.bindings.values() if each.tape)

    def start_counting_again(self) -> None:
        """Whether a step runs plainly must not depend on the epochs before a resumed run."""
        if self.is_plain or len(self.bindings) > 4 * MOST_PROGRAMS:
            self.forget()
        self.programs = set()

    def __get__(self, instance: object, kind: object = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        is_named = getattr(
            sys.modules.get(self.__module__), getattr(self, "__qualname__", ""), None
        )
        return self.__qualname__ if is_named is self else (Jitted, (self.function,))

    def is_wanted(self) -> bool:
        if mode.trace or mode.watcher or mode.eager or mode.undo is not None or not mode.kernels:
            return False
        if not (self.tree and self.tree.kernels is backend.kernels):
            if backend.name not in TARGETS:
                return False
            tree = trees.get(backend.name)
            if not tree or tree.kernels is not backend.kernels or tree.size > MOST_IN_A_TREE:
                tree = trees[backend.name] = Tree()
            self.forget()
            self.tree, self.root, self.target = tree, tree.root, tree.target
        return not self.is_plain

    def __call__(self, *args: P.args, **named: P.kwargs) -> T:
        if not self.is_wanted():
            return self.function(*args, **named)
        return self.traced(Trace(self), args, named)

    def traced(self, trace: Trace, args: tuple[Any, ...], named: dict[str, Any]) -> T:
        try:
            with lock:
                backend.traces += (trace,)
            mode.trace = trace
            return self.function(*args, **named)
        finally:  # what came before an exception is done too
            mode.trace = None
            with lock:
                try:
                    trace.finish(trace.segment)
                finally:
                    backend.traces = tuple([each for each in backend.traces if each is not trace])
                    del trace.segment  # which refers back to it

    def run(self, segment: Segment, only: int | None) -> None:
        if segment.at is self.root:
            return
        live = segment.live() if only is None else []
        slots = tuple([y._slot for y in live]) if only is None else (only,)
        if not (slots or segment.at.written):
            return
        segment.held = tracked_among(live)
        if not (program := segment.at.made.get(key := (slots, only))):
            with uninterrupted(), compiling():
                held = segment.held if only is None else None
                program = segment.at.made[key] = Program(segment.at, slots, held, self.target)
            cast(Tree, self.tree).size += (1 << 20) + 4096 * len(segment.inputs)
        if program not in self.programs:
            self.programs.add(program)
            self.is_plain |= len(self.programs) > MOST_PROGRAMS
        if not (binding := self.bindings.get(program)):
            if self.size > MOST_BYTES:
                self.bindings, self.wholes = {}, {}
            binding = self.bindings[program] = Binding(program)
        if mode.log is not None:
            mode.log.append((program, cuts.users_line()))
        results = binding.run(segment.inputs, program.packing.pack(*segment.numbers))
        segment.results, self.latest = dict(zip(program.outputs, results)), binding
        if only is None:
            segment.sources, binding.borrower = program.sources, weakref.ref(segment)

    def repeat(self, times: int, key: Hashable, *args: Any) -> tuple[T, int]:
        """Call it once, or `times` times if all of its Python can be skipped. `key` stands for
        `args`. Gives the last result, which the next call may overwrite, and the count."""
        if not self.is_wanted():
            return self.function(*args), 1  # type: ignore[call-arg]
        if self.can_skip(key):
            return self.replay(key, times), times
        trace, self.latest = Trace(self), None
        segment, result = trace.segment, self.traced(trace, args, {})
        if trace.whole and trace.whole.end is segment.at and trace.runs == 1 and self.latest:
            self.wholes[key] = trace.whole, self.latest
        return result, 1

    def can_skip(self, key: Hashable) -> bool:
        is_known = key in self.wholes and self.wholes[key][0].changes == own.changes
        return is_known and not backend.traces and self.is_wanted() and key in self.wholes

    def replay(self, key: Hashable, times: int) -> Any:
        """Python runs far slower after a step has emptied the caches, so its part is done first."""
        whole, binding = self.wholes[key]
        rows, numbers, pack = [], whole.numbers.copy(), binding.program.packing.pack
        with lock:
            try:
                for _ in range(times):
                    for place, compute in whole.computes:
                        numbers[place] = compute()
                    rows.append(pack(*numbers))
            finally:  # the steps that were counted are taken, even after an error or Ctrl-C
                note_changes(whole.changed)
                results = binding.run(whole.inputs, b"".join(rows), len(rows))

        def tensor_at(slot: int, _: object) -> object:
            x = whole.inputs[slot]
            return wrap(results[binding.program.outputs.index(slot)]) if x is NOT_AN_INPUT else x

        return whole.result and thawed(whole.result, tensor_at)


def jit(function: Callable[P, T]) -> Jitted[P, T]:
    """A faster function with the same results and side effects. Its Python runs at every call, but
    its ops are gathered, fused into a few loops and kernels, and run when a value is wanted."""
    if not callable(function):
        raise TypeError(f"tn.jit takes a function, not {type(function).__name__}.")
    return Jitted(function)


def after_fork() -> None:
    """The other threads are gone, with their work."""
    lock._at_fork_reinit()  # type: ignore[attr-defined]
    backend.traces = tuple(trace for trace in backend.traces if trace is mode.trace)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=after_fork)
