"""One call of a function under `tn.jit`. Its Python runs, but an op only finds its entry in the
recordings, or makes one, and returns a placeholder. The work is done when a value is wanted."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from tinynet import backend, cuts
from tinynet.autodiff import Inputs, Op, Tensor, as_tensors, unrounded
from tinynet.backend import Array, mode, setting
from tinynet.compiler import lowering, pieces
from tinynet.compiler.entries import Call, Entry, Number, Spec, Unfit, frozen
from tinynet.compiler.segment import Placeholder, Segment, lock
from tinynet.compiler.symbols import is_simple_power
from tinynet.ops.core import get_item, power

MOST_SLOTS = 20_000  # in one segment
SHALLOW = 6  # ops, which are quicker done twice than the segment is to cut
ALL = slice(None)
IN_PARTS, BY_ITSELF = "in parts", "by itself"  # in place of an entry, for an op that cannot wait


class Function(Protocol):
    root: Entry
    target: lowering.Target
    is_plain: bool
    shortcuts: dict[Hashable, Any]

    def run(self, segment: Segment, only: int | None) -> None: ...


class Trace:
    def __init__(self, function: Function) -> None:
        self.function, self.kernels = function, backend.kernels
        self.segment = Segment(self, function.root)
        self.depth = 0  # of the blocks of tinynet's own code, in which no user can change an input
        self.looks = self.runs = 0  # at values, and of programs
        self.whole: Any = None  # a shortcut from the root

    @property
    def is_on(self) -> bool:
        return not self.function.is_plain and self.kernels is backend.kernels

    def record(self, op: Op, args: Inputs, named: dict[str, Any]) -> Any:
        """Every op of every call comes through here, so the usual case is written out in full."""
        if not op.is_builtin or self.function.is_plain or self.kernels is not backend.kernels:
            return self.at_once(BY_ITSELF, op, args, named)
        if op is get_item:
            if not self.segment.is_pending(args[0]) and takes_rows(*args):
                return self.at_once(BY_ITSELF, op, args, named)
            check_index(*args)
        with lock:
            segment, arity, numbers = self.segment, op.arity, []
            key: list[Any] = [op, mode.recording, mode.precision, None, None]
            behind: cuts.Cuts = ()
            changed: tuple[Tensor, ...] = ()  # frozen or unfrozen since their last use
            for x in args if (has_no_settings := len(args) <= arity) else args[:arity]:
                if (kind := type(x)) is Placeholder and x._segment is segment:
                    slot = x._slot
                elif kind is float or (kind is int and abs(x) < 2**53) or isinstance(x, float):
                    if op is power and len(key) > 5 and is_simple_power(x):
                        key.append((x, kind))
                    else:
                        key.append(int if kind is int else float)
                        numbers.append(x)
                    continue
                elif isinstance(x, Tensor):
                    slot = segment.slot_of(x)
                    if x.assignable and x.was_constant is x.requires_grad:
                        changed += (x,)
                elif x is None:
                    key.append(None)
                    continue
                else:
                    break
                key.append(slot if x.requires_grad else ~slot)
                if x.cuts_behind:
                    behind = cuts.merged(behind, x.cuts_behind) if behind else x.cuts_behind
            else:
                try:
                    if not has_no_settings:
                        key[3] = frozen(args[arity:], segment.slot_of)
                    if named:
                        key[4] = frozen(named, segment.slot_of)
                    entry = segment.at.next.get(found := tuple(key)) or self.learn(
                        found, args, named
                    )
                except Unfit:
                    entry = BY_ITSELF if op.is_primitive else IN_PARTS
                if type(entry) is Entry:
                    segment.numbers += numbers
                    y = segment.add(entry) if arity else segment.add_all(entry)
                    if changed and (entry.passes_cuts or entry.specs[0].is_tracked):
                        for x in changed:
                            x.was_constant = not x.requires_grad
                    if behind or entry.is_cut:
                        segment.note_cuts(y, entry, behind)
                    if segment.is_urgent and not self.depth:
                        self.finish(segment)
                    return y
                if entry is None:
                    self.finish(segment)
                    return self.record(op, args, named)
                key.clear()
        if not key:
            return self.at_once(entry, op, args, named)
        tensors = (unrounded(x),) if op.name == "cast" else as_tensors(args[:arity])
        return self.record(op, (*tensors, *args[arity:]), named)

    def at_once(self, how: object, op: Op, args: Inputs, named: dict[str, Any]) -> Any:
        if how is IN_PARTS:
            return op.run(args, named, {})
        self.looks += 1
        with setting(trace=None):
            return op(*args, **named)

    def learn(
        self, key: tuple[Any, ...], args: Inputs, named: dict[str, Any]
    ) -> Entry | str | None:
        op, recording, precision, settings, by_name, *given = key
        inputs = tuple(max(x, ~x) if type(x) is int else x for x in given)
        call, at = Call(op, recording, precision, inputs, settings, by_name), self.segment.at
        if entry := self.new_entry(call, args, named):
            at.next[key] = entry
        return entry

    def new_entry(self, call: Call, args: Inputs, named: dict[str, Any]) -> Entry | str | None:
        """None if the ops so far must run first."""
        segment, op = self.segment, call.op
        settings = (*args[op.arity :], *named.values())
        if op.arity and any(isinstance(x, Tensor) and x.requires_grad for x in settings):
            return BY_ITSELF if op.is_primitive else IN_PARTS
        tensors = {slot: x for slot, x in zip(call.inputs, args) if isinstance(slot, int)}
        if any(
            segment.is_pending(x) and x.requires_grad != segment.specs[slot].is_tracked
            for slot, x in tensors.items()
        ):
            return None
        if len(segment.inputs) > MOST_SLOTS:
            self.function.is_plain = True
            return None

        specs = {slot: Spec(x.shape, x.dtype, x.requires_grad) for slot, x in tensors.items()}
        entry = Entry(segment.at, call, (), len(segment.inputs), len(segment.numbers))
        spec_of = lambda slot: specs.get(slot) or segment.specs[slot]  # noqa: E731
        if not lowering.describe(entry, spec_of, self.function.target, self.function.root.made):
            return BY_ITSELF if op.is_primitive else IN_PARTS
        if any(slot in segment.placeholders for slot in entry.writes):
            return None  # only an input can be changed in place
        is_late = entry.writes or not segment.at.written.isdisjoint(entry.uses)
        depth = 1 + max([math.inf if is_late else 0, *(segment.specs[x].depth for x in entry.uses)])
        entry.written = entry.written.union(entry.writes) if entry.writes else entry.written
        entry.specs = tuple(spec._replace(depth=depth) for spec in entry.specs)
        return entry

    def varying(self, compute: Callable[[], float], dtype: DTypeLike) -> Array:
        value = compute()
        if not self.is_on:
            return backend.scalar(value, dtype)
        array = np.array(value, dtype)
        with lock:
            segment, key = self.segment, Number(array.dtype)
            if not (entry := segment.at.next.get(key)):
                entry = Entry(
                    segment.at,
                    key,
                    (Spec((), array.dtype),),
                    len(segment.inputs),
                    len(segment.numbers),
                )
                segment.at.next[key] = entry
            segment.computes.append((len(segment.numbers), compute))
            segment.numbers.append(value)
            segment.varying[id(array)] = entry.first, array
            segment.advance(entry)
        return array

    def settle(self, x: Tensor | None, may_change: bool) -> None:
        """Do the pending work now if it changes `x`, or if `x` may be changed under it."""
        if not (segment := vars(self).get("segment")):  # the call has just ended, in its own thread
            return
        self.looks += mode.trace is self
        slot = segment.slots.get(id(x))
        if slot is not None and not may_change:
            may_change = any(segment.inputs[each] is x for each in segment.at.written)
        if may_change and (x is None or slot is not None or segment.is_pending(x)):
            self.finish(segment)

    def finish(self, segment: Segment, only: int | None = None) -> None:
        """`only` is the slot that is wanted. If few ops lead to it, the rest can go on waiting."""
        with lock:
            if segment.is_done:
                return
            self.looks, self.runs = self.looks + 1, self.runs + 1
            if only is not None:
                spec = segment.specs[only]
                if spec.depth <= SHALLOW and not spec.is_tracked:
                    return self.function.run(segment, only)
            segment.is_done, self.segment = True, Segment(self, self.function.root)
            self.function.run(segment, None)

    link = staticmethod(pieces.link)


def takes_rows(x: Tensor, key: tuple[Any, ...]) -> bool:
    """As in `data[i : i + 32]`, where each `i` would need a program of its own."""
    first = key[0] if key else None
    is_part = first != ALL if type(first) is slice else isinstance(first, (int, np.integer))
    return is_part and not x.requires_grad


def check_index(x: Any, key: tuple[Any, ...]) -> None:
    """An index that is out of range must raise at its own line, not when the work is done."""
    for part in key:
        if isinstance(part, Tensor):
            index = tuple([backend.to_host(p.read()) if isinstance(p, Tensor) else p for p in key])
            np.ndarray(x.shape, bool, b"\0", strides=[0] * x.ndim)[index]
            return
