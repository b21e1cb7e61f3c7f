"""Skips a block of tinynet's own Python, by going straight to the entry where it ended before."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from tinynet import backend, cuts, own
from tinynet.autodiff import Tensor
from tinynet.backend import mode
from tinynet.compiler.entries import Entry, Frozen, Gradient, Spec, Unfit, frozen, thawed
from tinynet.compiler.recording import Trace
from tinynet.compiler.segment import NOT_AN_INPUT, Segment, fetched, lock

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
CARRIED = ("logits", "sigmoid_logits")  # tensors that a result may have as attributes
MOST_SHORTCUTS = 4096
VERSION = operator.attrgetter("version")


class Shortcut(NamedTuple):
    """What a block added to its segment."""

    changes: int  # the count of assignments when it ran
    end: Entry
    earlier: dict[int, Tensor]  # the inputs from before it that it relies on, by slot
    inputs: list[Tensor]
    specs: list[Spec]
    slots: dict[int, int]
    numbers: list[float]
    computes: list[tuple[int, Callable[[], float]]]
    changed: list[Tensor]
    frozen: list[Tensor]  # the weights that it used as constants
    result: Frozen
    carried: dict[int, list[tuple[str, int]]]
    cut: set[int]  # the results that `mode.cut` kept out of the graph

    def fits(self, segment: Segment) -> bool:
        for slot, x in self.earlier.items():
            if segment.inputs[slot] is not x:
                return False
        is_new = self.slots.keys().isdisjoint(segment.slots.keys())
        return is_new and self.changes == own.changes and not segment.cuts

    def take(self, segment: Segment, given: list[Tensor]) -> Any:
        _, segment.at, _, inputs, specs, slots, numbers, computes, changed, _, result, *_ = self
        if len(backend.traces) > 1:
            for x in inputs:
                fetched(x)  # another thread's pending work may change it
        segment.inputs += inputs
        segment.specs += specs
        segment.versions += [x.version for x in inputs]
        segment.serials += itertools.islice(cuts.serials, len(inputs))
        segment.slots |= slots
        segment.numbers += numbers
        segment.computes += computes
        for place, compute in computes:
            segment.numbers[place] = compute()
        for x in self.frozen:
            x.__dict__["was_constant"] = True
        note_changes(changed)
        if backend.lent:
            segment.is_urgent |= any(id(x._data) in backend.lent for x in inputs)
        if not result:
            return result
        behind = tuple([cut for x in given for cut in x.cuts_behind])
        return thawed(result, functools.partial(self.tensor_at, segment, behind))

    def tensor_at(self, segment: Segment, behind: cuts.Cuts, slot: int, _: object = None) -> Tensor:
        if segment.inputs[slot] is not NOT_AN_INPUT:
            return segment.inputs[slot]
        if slot in segment.placeholders and (held := segment.placeholders[slot]()) is not None:
            return held
        y = segment.placeholder(slot, segment.specs[slot])
        if not y.requires_grad:
            y.cuts_behind = cuts.merged(behind, (mode.cut,)) if slot in self.cut else behind
        for name, other in self.carried[slot]:
            setattr(y, name, self.tensor_at(segment, behind, other))
        return y


def skipping(parts: tuple[object, ...], key: Hashable, block: Callable[..., T], *args: Any) -> T:
    """`block(*args)`. It must do nothing but run ops and `backend.varying`, in a way that depends
    only on `parts`, `key` and the nest `args`. It is skipped if `parts` are tinynet's own."""
    trace: Any = mode.trace
    if not (trace and trace.is_on and not mode.vmap and all(map(own.is_own, parts))):
        return block(*args)
    with lock:
        given: list[Tensor] = []
        segment, layout = trace.segment, []
        try:
            for x in args:
                if isinstance(x, Tensor):
                    layout.append(argument_in(segment, given, x))
                else:
                    layout.append(frozen(x, functools.partial(argument_in, segment, given)))
        except Unfit:
            return block(*args)
        start, shortcuts = segment.at, trace.function.shortcuts
        key = key, start, mode.recording, mode.precision, mode.stepping, *map(id, parts), *layout
        if (known := shortcuts.get(key)) and known.fits(segment):
            result = known.take(segment, given)
        else:
            if len(shortcuts) > MOST_SHORTCUTS:
                shortcuts.clear()
            result, known = noted(trace, functools.partial(block, *args), given)
            if known:
                shortcuts[key] = known
        if known and not trace.depth:
            trace.whole = known if start is trace.function.root else None
            if segment.is_urgent:
                trace.finish(segment)
    return result


def argument_in(segment: Segment, given: list[Tensor], x: Any) -> Any:
    if not isinstance(x, Tensor):
        raise Unfit
    given.append(x)
    if x.assignable:
        x.was_constant = not x.requires_grad
    slot = segment.slot_of(x) if x.requires_grad else ~segment.slot_of(x)
    if x.logits is None and not hasattr(x, "sigmoid_logits"):
        return Tensor, slot
    return Tensor, slot, *[(name, argument_in(segment, given, y)) for name, y in carried_by(x)]


def note_changes(tensors: Sequence[Tensor]) -> None:
    """As `note_change` does, but quickly for the usual weight, which has no notes to clear."""
    for x in tensors:
        if x.cuts_ahead or x.exit or x.was_constant:
            x.note_change()
        else:
            x.__dict__["version"] = x.version + 1


def carried_by(x: Tensor) -> list[tuple[str, Tensor]]:
    return [(name, y) for name in CARRIED if (y := getattr(x, name, None)) is not None]


def skippable(*names: str) -> Callable[[F], F]:
    """Marks a method for `skipping`. `names` are the attributes that hold its parts. With
    none, its one part is any `Watched` object that it belongs to."""

    def decorate(method: F) -> F:
        @functools.wraps(method)
        def skip_or_run(self: object, *args: object) -> object:
            if not mode.trace:
                return method(self, *args)
            parts = tuple(map(vars(self).__getitem__, names)) or (self,) * isinstance(
                self, own.Watched
            )
            return skipping(parts, method, method.__get__(self), *args)

        return cast(F, skip_or_run)

    return decorate


def relies_on(*parts: object) -> None:
    """Inside a block, name further parts that have turned up."""
    if mode.trace and not own.is_own(parts):
        cast(Trace, mode.trace).looks += 1


def noted(trace: Trace, block: Callable[[], T], given: list[Tensor]) -> tuple[T, Shortcut | None]:
    segment, changes, start = trace.segment, own.changes, trace.segment.at
    first, first_number = len(segment.inputs), len(segment.numbers)
    first_compute = len(segment.computes)
    versions, looks = list(map(VERSION, segment.inputs)), trace.looks
    trace.depth += 1
    try:
        result = block()
    finally:
        trace.depth -= 1
    # A look at a value may have decided something, and an outside graph may hold a user's rules.
    if looks != trace.looks or any(x.node for x in segment.inputs) or segment.cuts:
        return result, None

    results: list[Tensor] = []
    frozen(result, functools.partial(argument_in, segment, results))
    layout, by_slot = frozen(result, segment.slot_of), {segment.slot_of(y): y for y in results}
    used = set[int]()
    for entry in itertools.takewhile(lambda entry: entry is not start, segment.at.path()[::-1]):
        what = entry.what
        used.update(
            itertools.compress(what.stops, what.needs) if isinstance(what, Gradient) else entry.uses
        )
    fresh = {id(x) for x in given if not (x.requires_grad or isinstance(x, own.Watched))}
    earlier = {
        slot: x
        for slot, x in enumerate(segment.inputs[:first])
        if x is not NOT_AN_INPUT and slot in used and id(x) not in fresh
    }
    versions += segment.versions[first:]
    return result, Shortcut(
        changes,
        segment.at,
        earlier,
        segment.inputs[first:],
        segment.specs[first:],
        {key: slot for key, slot in segment.slots.items() if slot >= first},
        segment.numbers[first_number:],
        segment.computes[first_compute:],
        [x for x, version in zip(segment.inputs, versions) if x.version != version],
        [x for x in segment.inputs[first:] if x.was_constant],
        layout,
        {
            slot: [(name, segment.slot_of(x)) for name, x in carried_by(y)]
            for slot, y in by_slot.items()
        },
        {slot for slot, y in by_slot.items() if mode.cut in y.cuts_behind},
    )
