"""Which Python is tinynet's own, and so does the same each time until something is assigned.

The classes and functions are those that `declare` was shown. An object is own if its class is and
all that it holds is. From then on, an assignment to it raises the count of `changes`.
"""

from __future__ import annotations

import functools
import weakref
from abc import ABCMeta
from collections.abc import Iterable
from types import ModuleType
from typing import ClassVar

import numpy as np

PLAIN = (bool, int, float, str, type(None), np.generic)
changes = 0
functions: dict[int, object] = {}  # by their ids
classes: set[type] = set()
_scopes: list[tuple[object, dict[str, object]]] = []  # each class and module, as it was declared
_watched: dict[int, weakref.ref[Watched]] = {}
_verdicts: dict[int, bool] = {}


@functools.cache
def is_as_declared() -> bool:
    """Whether no method of the classes, and no function of the modules, has been replaced."""
    return all(
        value is before.get(name) or not (callable(value) or hasattr(value, "__get__"))
        for scope, before in _scopes
        for name, value in vars(scope).items()
    )


def note_change(*_: object) -> None:
    global changes
    changes += 1
    _verdicts.clear()


def note_new_code() -> None:
    note_change()
    is_as_declared.cache_clear()


def forget(key: int, _: object) -> None:
    """Another object may now get the same id."""
    _watched.pop(key, None)
    note_change()


class WatchedModule(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        note_new_code()
        super().__setattr__(name, value)


class WatchedClass(ABCMeta):
    """An `ABCMeta` only so that a user's class may also derive from `ABC`."""

    __instancecheck__, __subclasscheck__ = type.__instancecheck__, type.__subclasscheck__

    def __setattr__(cls, name: str, value: object) -> None:
        note_new_code()
        super().__setattr__(name, value)

    def __delattr__(cls, name: str) -> None:
        note_new_code()
        super().__delattr__(name)


class Watched(metaclass=WatchedClass):
    # What changes as it is used, and which a skipped call reads afresh or not at all.
    unwatched: ClassVar[frozenset[str]] = frozenset()

    def __setattr__(self, name: str, value: object) -> None:
        if name not in self.unwatched and id(self) in _watched:  # noqa: SIM102
            if not (isinstance(value, PLAIN) and vars(self).get(name, self) is value):
                note_change()
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        note_change()
        object.__delattr__(self, name)

    def parts(self) -> Iterable[object]:
        """Whatever decides what it does."""
        return [value for name, value in vars(self).items() if name not in self.unwatched]


def declare(modules: Iterable[ModuleType]) -> None:
    for module in modules:
        module.__class__ = WatchedModule
        functions.update((id(x), x) for x in vars(module).values() if callable(x))
        _scopes.append((module, dict(vars(module))))
    for kind in (kinds := [Watched]):
        kinds += kind.__subclasses__()
        classes.add(kind)
        _scopes.append((kind, dict(vars(kind))))
    note_new_code()


def is_own(thing: object) -> bool:
    """False for a list, an array or a tensor too, which can change with no assignment."""
    if (verdict := _verdicts.get(id(thing))) is not None:
        return verdict
    if isinstance(thing, tuple):
        return all(map(is_own, thing))
    if not isinstance(thing, Watched):
        return isinstance(thing, PLAIN) or is_function(thing)
    if type(thing) not in classes:
        return False
    watch(thing)
    _verdicts[id(thing)] = True  # while its parts are asked, in case they hold it
    verdict = _verdicts[id(thing)] = is_own(tuple(thing.parts())) and is_as_declared()
    return verdict


def is_function(thing: object) -> bool:
    return id(thing) in functions


def watch(thing: Watched) -> None:
    if id(thing) not in _watched:
        _watched[id(thing)] = weakref.ref(thing, functools.partial(forget, id(thing)))
