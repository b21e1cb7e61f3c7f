"""Runs recorded ops on symbols. The engine does that as it always does, backward pass and all, so
the mathematics is written once. What comes out is a graph of values."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from tinynet import backend, cuts, nests
from tinynet.autodiff import (
    Inputs,
    Node,
    Op,
    Shape,
    Shares,
    Tensor,
    backpropagate,
    gradient_in,
    wrap,
)
from tinynet.backend import Array, mode, setting
from tinynet.clock import compiling
from tinynet.compiler import values
from tinynet.compiler.entries import Call, Entry, Gradient, Input, Number, Spec, arguments, frozen
from tinynet.compiler.loops import Loop
from tinynet.compiler.rewrite import Instruction, Place, Slot, rewritten
from tinynet.compiler.symbols import Symbol, Symbols, VaryingFloat, VaryingInt
from tinynet.compiler.values import Value
from tinynet.kernels.registry import Kernel

OPAQUE = np.dtype(np.uint8)  # stands as the type of what is no array
MARK = (cuts.NOT_TRAINING,)
PLAIN_MODE: dict[str, Any] = dict.fromkeys(["watcher", "undo", "cut", "numpy_operands", "tape"])
PLAIN_MODE |= {"kernels": True, "since": 0, "arguments": (), "trace": None, "symbols": None}


class Target(Protocol):
    """A module that makes loops run on one kind of hardware."""

    Tape: Any

    def compiled(self, loops: Sequence[Loop]) -> Mapping[Loop, Callable[..., None]]: ...
    def empty(self, shape: Shape, dtype: np.dtype) -> Array: ...
    def blank(self, shape: Shape, dtype: np.dtype) -> Array: ...
    def parts_for(self, shape: Shape, axes: Shape) -> int: ...
    def product(self, a: Value, b: Value) -> Value | None: ...


class Nowhere:
    """A tape that drops its launches, for asking a kernel what it would give."""

    def add(self, *launch: object) -> None: ...


@dataclass(eq=False)
class KernelCall:
    """A kernel's forward or backward function, with the buffers to find its arrays in."""

    name: str
    function: Callable[..., list[Any]]
    places: list[tuple[int, Shape] | None]
    recording: bool

    def __call__(self, *buffers: Any) -> list[Any]:
        arrays = [
            x if place is None else part_of(x, *place) for x, place in zip(buffers, self.places)
        ]
        with setting(recording=self.recording):
            return self.function(*arrays)


def part_of(buffer: Array, start: int, shape: Shape) -> Array:
    if buffer.shape == shape:
        return buffer
    return buffer.reshape(-1)[start : start + int(np.prod(shape))].reshape(shape)


class KernelOnSymbols:
    def __init__(self, kernel: Kernel, lowering: Lowering) -> None:
        self.kernel, self.lowering = kernel, weakref.proxy(lowering)

    def forward(self, inputs: Inputs, settings: Inputs, named: dict[str, Any]) -> Any:
        layout = nests.apply(
            lambda x: x._data if isinstance(x, Tensor) else x, (inputs, settings, named)
        )
        symbols = [x for x in nests.flatten(layout) if isinstance(x, Symbol)]
        layout, kernel = (
            nests.apply(lambda x: Symbol if isinstance(x, Symbol) else x, layout),
            self.kernel,
        )

        def run(*arrays: Array) -> Any:
            given = iter(arrays)
            result = kernel.run(*nests.apply(lambda x: next(given) if x is Symbol else x, layout))
            return result and [
                result[1],
                *(nests.flatten(result[0]) if result[0] is not None else ()),
            ]

        if not (found := self.call(kernel.name, run, symbols)):
            return None
        call, (backward, *blanks) = found
        for x in dict.fromkeys(x.value for x in symbols if id(x) in self.lowering.changing):
            self.lowering.changed_by_kernels[x] = Value("write", x.shape, x.dtype, x, call)
        results = [result_of(call, i, blank) for i, blank in enumerate(blanks, 1)]
        rules = backward and (backward, Value("result", (), OPAQUE, call, detail=0))
        return (results[0], rules) if inputs else (results or None, None)

    def backward(self, node: Node, g: Tensor) -> Shares | None:
        needs, (probe, closure) = node.needs(), node.rules

        def run(backward: Any, slopes: Array) -> Any:
            shares = backward(slopes, needs)
            return shares is not NotImplemented and [x for x, need in zip(shares, needs) if need]

        if not (
            found := self.call(f"{self.kernel.name}'s gradient", run, [g._data], closure, probe)
        ):
            return None
        wanted = [x for x, need in zip(node.inputs, needs) if need]
        shares = [result_of(found[0], i, x) for i, x in enumerate(wanted)]
        return list(zip(wanted, map(wrap, shares)))

    def call(
        self,
        name: str,
        run: Callable[..., Any],
        symbols: list[Symbol],
        closure: Value | None = None,
        probe: Any = None,
    ) -> tuple[Value, list[Any]] | None:
        """Try a kernel on blank arrays, to learn whether it accepts them and what it gives."""
        with setting(trace=None, symbols=None, tape=Nowhere()):
            blanks = [self.lowering.target.blank(x.shape, x.dtype) for x in symbols]
            if not (found := run(*[probe] * bool(closure), *blanks)):
                return None
        buffers = [values.packed(x.value) for x in symbols]
        places = [None] * bool(closure) + [
            (start, x.shape) for (_, start), x in zip(buffers, symbols)
        ]
        inputs = ([closure] if closure else []) + [buffer for buffer, _ in buffers]
        function = KernelCall(name, run, places, mode.recording)
        return Value("call", (), OPAQUE, *inputs, detail=function), found


def result_of(call: Value, place: int, like: Any) -> Symbol:
    return Symbol(Value("result", like.shape, like.dtype, call, detail=place))


def varying_number(place: int, kind: type) -> float:
    number = VaryingInt(1) if kind is int else VaryingFloat(1)
    number.value = Value("input", (), np.dtype(kind), detail=-1 - place)
    return number


class Lowering:
    """While it is `mode.trace`, ops run on symbols."""

    def __init__(self, target: Target, has_kernels: bool = True) -> None:
        self.target = target
        kernels = backend.kernels if has_kernels else {}
        self.kernels = {name: KernelOnSymbols(kernel, self) for name, kernel in kernels.items()}
        self.twins: dict[int, Tensor] = {}  # by slot
        self.changing: Collection[int] = ()  # the ids of the symbols that the present op writes to
        self.changed_by_kernels: dict[Value, Value] = {}
        self.writes: list[list[Value]] = []

    def record(self, op: Op, args: Inputs, named: dict[str, Any]) -> Any:
        return op.run(args, named, self.kernels if mode.kernels else {})

    def running(self) -> setting:
        return setting(
            **PLAIN_MODE | {"trace": self, "symbols": Symbols(self.target)},
            recording=False,
            precision=None,
        )

    def lower(self, instructions: list[Instruction]) -> None:
        with self.running(), np.errstate(all="ignore"):
            for each in sorted(
                instructions, key=lambda x: not isinstance(x.entry.what, Input | Number)
            ):
                entry, what = each.entry, each.entry.what
                if isinstance(what, Gradient):
                    results = self.gradients(what)
                elif isinstance(what, Call):
                    results = self.call(each, what)
                else:
                    results = [self.input(entry)]
                self.twins |= enumerate(results, entry.first)

    def input(self, entry: Entry) -> Tensor:
        what, (shape, dtype, *_) = entry.what, entry.specs[0]
        if isinstance(what, Number):
            return wrap(Symbol(Value("input", shape, dtype, detail=-1 - entry.first_number)))
        assert isinstance(what, Input)
        symbol = Symbol(Value("input", shape, dtype, detail=entry.first))
        twin = wrap(symbol if what.earlier is None else self.twins[what.earlier]._data)
        twin.requires_grad = dtype.kind == "f" and (what.is_tracked or what.is_assignable)
        return twin

    def call(self, instruction: Instruction, call: Call) -> list[Tensor]:
        def twin_of(x: Any) -> Any:
            if isinstance(x, Slot):
                return self.twins[x.number] if x.kind is Tensor else self.twins[x.number]._data
            return varying_number(x.number, x.kind) if isinstance(x, Place) else x

        op = instruction.op
        assert op
        args, named = nests.apply(twin_of, (instruction.args, instruction.named))
        settings, named = nests.apply(as_constant, (args[op.arity :], named))
        symbols = list(
            {id(x): x for x in (self.twins[slot]._data for slot in instruction.writes)}.values()
        )
        before, self.changing = [x.value for x in symbols], set(map(id, symbols))
        is_tracked = any(spec.is_tracked for spec in instruction.entry.specs)
        with setting(recording=is_tracked, precision=call.precision):
            result: Any = op(*args[: op.arity], *settings, **named)

        for x, old in zip(symbols, before):
            new = flushed(x).value if op.name in ("update", "replace") else x.value
            x.value = self.changed_by_kernels.pop(old, None) or Value(
                "write", x.shape, x.dtype, old, new
            )
        self.writes += [[x.value for x in symbols]] * bool(symbols)
        return [result] if op.arity else result or []

    def gradients(self, what: Gradient) -> list[Tensor]:
        stops = [self.twins[slot] for slot in what.stops]
        before = [x.requires_grad for x in stops]
        for x, need in zip(stops, what.needs):
            x.requires_grad = need
        with setting(precision=what.precision):
            found = dict(
                backpropagate(self.twins[what.root], as_constant(self.twins[what.seed]), set(stops))
            )
            results = [wrap(gradient_in(found, x)._data.copy()) for x in stops if x.requires_grad]
        for x, flag in zip(stops, before):
            x.requires_grad = flag
        return results


def as_constant(x: Any) -> Any:
    return wrap(x._data) if isinstance(x, Tensor) else x


def flushed(x: Array) -> Array:
    """An idle average decays into denormals, which some CPUs take a hundred cycles over."""
    return np.where(abs(x) < np.finfo(x.dtype).tiny, 0, x) if x.dtype.kind == "f" else x


def lowered(
    end: Entry, outputs: Sequence[int], with_changes: bool, target: Target
) -> tuple[list[Value], list[list[Value]], list[Instruction]]:
    """The values of some slots, and the changes to the inputs."""
    lowering, instructions = Lowering(target), rewritten(end.path(), outputs, with_changes)
    lowering.lower(instructions)
    return [lowering.twins[slot]._data.value for slot in outputs], lowering.writes, instructions


class Description(NamedTuple):
    specs: tuple[Spec, ...]  # of an op's results
    writes: tuple[int, ...]  # places among its tensors
    passes_cuts: bool


def describe(
    entry: Entry, spec_of: Callable[[int], Spec], target: Target, known: dict[Any, Any]
) -> bool:
    """Fill in what a new entry uses, changes and gives. False if its op cannot run on symbols: then
    it runs on the real arrays, and raises any error that it has."""
    call, places = entry.call, dict[int, int]()

    def place_of(slot: int, kind: type) -> object:
        return places.setdefault(slot, len(places)), kind, *spec_of(slot)[:3]

    key = *call[:3], frozen(arguments(entry, place_of, lambda _, kind: kind), id)
    if key not in known:
        known[key] = tried(entry, spec_of, target)
    if not (found := known[key]):
        return False
    entry.uses, entry.specs, entry.passes_cuts = tuple(places), found.specs, found.passes_cuts
    entry.writes = tuple(entry.uses[i] for i in found.writes)
    entry.is_cut = not call.recording and any(spec_of(slot).is_tracked for slot in places)
    return True


@compiling()
def tried(entry: Entry, spec_of: Callable[[int], Spec], target: Target) -> Description | None:
    call, twins = entry.call, dict[int, Tensor]()

    def twin_at(slot: int, kind: type) -> Any:
        if slot not in twins:
            shape, dtype, is_tracked, _ = spec_of(slot)
            twins[slot] = twin = wrap(Symbol(Value("input", shape, dtype)))
            twin.requires_grad, twin.cuts_behind = is_tracked, MARK
        return twins[slot] if kind is Tensor else twins[slot]._data

    try:
        args, named = arguments(entry, twin_at, varying_number)
        before = [(twin._data, twin._data.value) for twin in twins.values()]
        # Only the readable op shows what is changed in place.
        may_write = any(
            isinstance(x, Tensor) for x in nests.flatten((args[call.op.arity :], named))
        )
        with (
            Lowering(target, not may_write).running(),
            np.errstate(all="ignore"),
            setting(recording=call.recording, precision=call.precision),
        ):
            result = Op.__call__(call.op, *args, **named)  # any subclass's Python has run
    except Exception:
        return None
    results: Any = [result] if call.op.arity else result or []
    if any(y is twin for y in results for twin in twins.values()):
        return None
    if any(isinstance(x, Tensor) for y in results for x in vars(y).values()):  # such as its logits
        return None
    return Description(
        tuple(Spec(y.shape, y.dtype, y.requires_grad) for y in results),
        tuple(i for i, (symbol, value) in enumerate(before) if symbol.value is not value),
        any(y.cuts_behind for y in results),
    )
