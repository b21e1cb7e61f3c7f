"""The recordings: a tree of ops, in which each call of a function follows one path from the root.

Every tensor on a path has a slot, numbered from 0. Entries name slots and hold no tensors, so all
functions share one tree.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tinynet import own
from tinynet.autodiff import Op, Shape, Tensor

ATOMS = {int, str, type(None), type(...), range, type, np.ufunc}
Frozen = Any  # a nest of tuples, which can be a key


class Spec(NamedTuple):
    """What is known of a tensor before it has values."""

    shape: Shape
    dtype: np.dtype
    is_tracked: bool = False
    depth: float = 0  # ops between it and the inputs; infinite if a change must come first


class Input(NamedTuple):
    """A tensor from outside."""

    shape: Shape
    dtype: np.dtype
    is_tracked: bool
    is_assignable: bool
    earlier: int | None  # its slot before it was changed


class Number(NamedTuple):
    """One that `backend.varying` gave."""

    dtype: np.dtype


class Call(NamedTuple):
    op: Op
    recording: bool
    precision: np.dtype | None
    inputs: tuple[Hashable, ...]  # a slot; None; `int` or `float` for a number; or (constant,)
    settings: Frozen
    named: Frozen


class Gradient(NamedTuple):
    """A backward pass from one slot as far as some others."""

    root: int
    seed: int
    stops: tuple[int, ...]
    needs: tuple[bool, ...]
    precision: np.dtype | None


@dataclass(eq=False, slots=True)
class Entry:
    parent: Entry | None = None
    what: Input | Number | Call | Gradient | None = None
    specs: tuple[Spec, ...] = ()  # of the slots that it adds
    first: int = 0  # of those slots
    first_number: int = 0
    uses: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()
    written: frozenset[int] = frozenset()  # by it and all before it
    passes_cuts: bool = False  # on from its inputs
    is_cut: bool = False  # it would have been tracked, but the graph was off
    next: dict[Hashable, Any] = field(default_factory=dict)
    made: dict[Hashable, Any] = field(default_factory=dict)  # from the path that ends here

    def __post_init__(self) -> None:
        self.written = self.parent.written if self.parent else frozenset()

    @property
    def call(self) -> Call:
        assert isinstance(self.what, Call)
        return self.what

    def path(self) -> list[Entry]:
        entries = [self]
        while entries[-1].parent:
            entries.append(entries[-1].parent)
        return entries[-2::-1]


def by_slot(path: list[Entry]) -> list[Entry]:
    return [entry for entry in path for _ in entry.specs]


class Unfit(Exception):
    """A setting that is not plain data, or that might be the user's code."""


def frozen(value: Any, slot_of: Callable[[Any], int]) -> Frozen:
    """A nest of settings as a key, with slots in place of its tensors and arrays."""
    kind = type(value)
    if kind in ATOMS:
        return value
    if isinstance(value, (tuple, list)):
        key: list[Frozen] = [kind]
        for x in value:  # the usual parts, without a call
            if type(x) in ATOMS:
                key.append(x)
            else:
                key.append((Tensor, slot_of(x)) if isinstance(x, Tensor) else frozen(x, slot_of))
        return tuple(key)
    if kind is bool or kind is float:
        return None, kind, value  # with its type, since 1.0 == 1 == True
    if kind is slice:
        if type(value.start) in ATOMS and type(value.stop) in ATOMS and type(value.step) in ATOMS:
            return slice, (tuple, value.start, value.stop, value.step)
        return slice, frozen((value.start, value.stop, value.step), slot_of)
    if kind is dict:
        return dict, *[frozen(item, slot_of) for item in value.items()]
    if isinstance(value, Tensor):
        return Tensor, slot_of(value)
    if kind is np.ndarray and not value.ndim:
        return np.ndarray, slot_of(value)
    if isinstance(value, np.dtype) or own.is_function(value) or isinstance(value, own.PLAIN):
        return None, kind, value
    raise Unfit


def thawed(key: Any, at: Callable[[int, type], Any]) -> Any:
    """Undoes `frozen`. `at` gives the tensor or the array in a slot."""
    if type(key) is not tuple:
        return key
    if (kind := key[0]) is Tensor or kind is np.ndarray:
        return at(key[1], kind)
    if kind is None:
        return key[2]
    parts = []
    for x in key[1:]:
        parts.append(thawed(x, at))
    if kind is tuple or kind is list or kind is dict:
        return kind(parts)
    return slice(*parts[0]) if kind is slice else kind(*parts)


def arguments(
    entry: Entry, at: Callable[[int, type], Any], number: Callable[[int, type], Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """What to call an entry's op with."""
    call = entry.call
    places: Iterator[int] = iter(range(entry.first_number, 2**62))

    def given(x: Any) -> Any:
        if isinstance(x, type):
            return number(next(places), x)
        return at(x, Tensor) if isinstance(x, int) else x and x[0]

    inputs = [given(x) for x in call.inputs]
    return (*inputs, *(thawed(call.settings, at) or ())), thawed(call.named, at) or {}
