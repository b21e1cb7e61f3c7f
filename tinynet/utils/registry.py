"""Users' own classes and functions, by the names that files know them by."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
Maker = Callable[..., object]  # a class or a function
M = TypeVar("M", bound=Maker)
CustomObjects = Mapping[str, Maker]

_registered: dict[str, Maker] = {}
_in_scope: ContextVar[CustomObjects | None] = ContextVar("custom_objects", default=None)


def get_custom_objects() -> dict[str, Maker]:
    """The dict of registered classes and functions, by the names that files know them by."""
    return _registered


def register_keras_serializable(
    package: str = "Custom", name: str | None = None
) -> Callable[[M], M]:
    """A decorator, after which loading finds the class or function without `custom_objects`."""

    def register(thing: M) -> M:
        _registered[f"{package}>{name or thing.__name__}"] = thing
        return thing

    return register


@contextmanager
def assigned(variable: ContextVar[T], value: T) -> Iterator[None]:
    before = variable.set(value)
    try:
        yield
    finally:
        variable.reset(before)


@contextmanager
def custom_object_scope(custom_objects: CustomObjects | None) -> Iterator[None]:
    """Inside this `with` block, loading also finds these classes and functions by name."""
    with assigned(_in_scope, {**(_in_scope.get() or {}), **(custom_objects or {})}):
        yield


def registered_name(thing: Maker) -> str:
    return next((name for name, known in _registered.items() if known is thing), thing.__name__)


def find(*names: str | None) -> Maker | None:
    known = {**_registered, **(_in_scope.get() or {})}
    return next((known[name] for name in names if name in known), None)
