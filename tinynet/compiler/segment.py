"""The ops of one call that have been put off, from one look at a value to the next."""

from __future__ import annotations

import math
import operator
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from tinynet import backend
from tinynet.autodiff import Node, Shape, Tensor, wrap
from tinynet.backend import Array, mode
from tinynet.compiler.entries import Entry, Input, Spec
from tinynet.cuts import Cuts, merged, serials
from tinynet.spellings import Size

T = TypeVar("T")
new_object, ref = object.__new__, weakref.ref
NOT_AN_INPUT = wrap(np.zeros(()))
lock = threading.RLock()  # another thread may want a value, and must find the work in one piece


class Owner(Protocol):
    def finish(self, segment: Segment, only: int | None = None) -> None: ...
    def link(self, segment: Segment) -> None: ...


class when_asked(Generic[T]):
    """An attribute that a method sets, if it is read before anything else has."""

    def __init__(self, method: Callable[[Any], T]) -> None:
        self.method = method

    def __get__(self, tensor: Placeholder, kind: object = None) -> T:
        with lock:
            return self.method(tensor)


class Placeholder(Tensor):
    """The result of an op that has not run. It gets its values and its node when they are read."""

    _segment: Segment
    _slot: int
    _spec: Spec

    # fmt: off
    @property
    def shape(self) -> Shape: return self._spec.shape
    @property
    def dtype(self) -> np.dtype: return self._spec.dtype
    @property
    def size(self) -> int: return Size(math.prod(self._spec.shape))
    # fmt: on

    @when_asked
    def _data(self) -> Array:
        if not self._segment.is_done:
            self._segment.owner.finish(self._segment, only=self._slot)
        return self.resolve()

    @when_asked
    def node(self) -> Node | None:
        if self._spec.is_tracked:
            self._segment.owner.link(self._segment)
        return vars(self).get("node")

    def resolve(self) -> Array:
        """Take a copy of the result, whose buffer the next run will use again."""
        state = vars(self)
        if "_data" not in state:
            state["_data"] = self._segment.result(self._slot).copy()
        if type(self) is Placeholder and self._segment.is_done:  # noqa: SIM102
            if "node" in state or not self._spec.is_tracked:
                self.__class__ = Tensor  # type: ignore[assignment]
                del state["_segment"], state["_slot"], state["_spec"]
        return state["_data"]

    def alias(self) -> Tensor:
        return wrap(self._data) if self._segment.is_done or self._spec.is_tracked else self

    def __reduce_ex__(self, protocol: Any) -> Any:
        self.read(may_change=True)
        self.node, Placeholder.resolve(self)  # (after which it is a plain tensor)
        return self.__reduce_ex__(protocol)


def fetched(x: Tensor) -> Array:
    with backend.setting(trace=None):  # since this is no look at its values
        return x.read()


class Segment:
    def __init__(self, owner: Owner, root: Entry) -> None:
        self.owner, self.at = owner, root
        # By slot:
        self.inputs: list[Tensor] = []
        self.specs: list[Spec] = []
        self.versions: list[int] = []
        self.serials: list[int] = []
        self.placeholders: dict[int, weakref.ref[Placeholder]] = {}
        self.cuts: dict[int, Cuts] = {}  # behind the constants that a tracked result was made with
        self.results: dict[int, Array] = {}

        self.slots: dict[int, int] = {}  # by an input's id
        self.numbers: list[float] = []
        self.computes: list[tuple[int, Callable[[], float]]] = []  # for the numbers that vary
        self.varying: dict[int, tuple[int, Array]] = {}  # slots, by those numbers' arrays' ids
        self.is_urgent = False  # the user could change an input unseen, so the work cannot wait
        self.is_done = False
        self.held: tuple[int, ...] = ()  # the tracked slots that the user had when it was done
        self.sources: Sequence[int] = ()  # the results that a later backward pass would need

    def advance(self, entry: Entry) -> None:
        for _ in entry.specs:
            self.inputs.append(NOT_AN_INPUT)
            self.versions.append(0)
            self.serials.append(next(serials))
        self.specs += entry.specs
        self.at = entry

    def add(self, entry: Entry) -> Placeholder:
        """`advance` and `placeholder` in one, for an entry with one result."""
        y = new_object(Placeholder)
        (spec,) = entry.specs
        y._segment, y._slot, y._spec = self, entry.first, spec
        y.requires_grad = spec.is_tracked
        self.placeholders[entry.first] = ref(y)
        self.inputs.append(NOT_AN_INPUT)
        self.versions.append(0)
        self.serials.append(next(serials))
        self.specs.append(spec)
        self.at = entry
        return y

    def add_all(self, entry: Entry) -> list[Placeholder] | None:
        if not entry.specs:
            self.at = entry
            return None
        self.advance(entry)
        return [self.placeholder(*pair) for pair in enumerate(entry.specs, entry.first)]

    def note_cuts(self, y: object, entry: Entry, behind: Cuts) -> None:
        if not isinstance(y, Tensor):
            return
        if y.requires_grad:
            self.cuts[entry.first] = behind
        elif entry.passes_cuts:
            y.cuts_behind = merged(behind, (mode.cut,)) if entry.is_cut and mode.cut else behind

    def placeholder(self, slot: int, spec: Spec) -> Placeholder:
        y = new_object(Placeholder)
        y._segment, y._slot, y._spec, y.requires_grad = self, slot, spec, spec.is_tracked
        self.placeholders[slot] = ref(y)
        return y

    def is_pending(self, x: object) -> bool:
        return type(x) is Placeholder and x._segment is self

    def slot_of(self, x: Tensor | np.ndarray) -> int:
        """A tensor from outside gets a slot when it is first used, and another once it changes."""
        if type(x) is Placeholder and x._segment is self:
            return x._slot
        if not isinstance(x, Tensor):
            return self.varying[id(x)][0] if id(x) in self.varying else self.slot_of(wrap(x.copy()))
        earlier = self.slots.get(id(x))
        if earlier is not None and self.versions[earlier] == x.version:
            return earlier
        is_at_hand = len(backend.traces) == 1 and type(x._data) is backend.xp.ndarray
        array = x._data if is_at_hand or earlier is not None else fetched(x)
        self.is_urgent |= id(array) in backend.lent
        key = array.shape, array.dtype, x.requires_grad, x.assignable, earlier
        if not (entry := self.at.next.get(key)):
            spec = Spec(*key[:3], depth=0 if earlier is None else math.inf)
            entry = self.at.next[key] = Entry(self.at, Input(*key), (spec,), len(self.inputs))
        self.inputs.append(x)
        self.versions.append(x.version)
        self.serials.append(0)
        self.specs += entry.specs
        self.at, self.slots[id(x)] = entry, entry.first
        return entry.first

    def live(self) -> list[Placeholder]:
        """Those that somebody still holds, and that have not become plain tensors."""
        return [y for y in map(operator.call, self.placeholders.values()) if type(y) is Placeholder]

    def result(self, slot: int) -> Array:
        if slot not in self.results:
            raise RuntimeError("This tensor has no values: the call that made it was broken off.")
        return self.results[slot]

    def give_back_buffers(self) -> None:
        for y in self.live():
            y.resolve()
        self.results = {slot: self.results[slot].copy() for slot in self.sources}
