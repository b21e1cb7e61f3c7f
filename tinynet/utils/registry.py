"""Users' own classes and functions, by the names that files know them by."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_registered: dict[str, Any] = {}
_in_scope: ContextVar[Mapping[str, Any] | None] = ContextVar("custom_objects", default=None)


def get_custom_objects() -> dict[str, Any]:
    return _registered


def register_keras_serializable(
    package: str = "Custom", name: str | None = None
) -> Callable[[T], T]:
    """A decorator, after which loading finds the class or function without `custom_objects`."""

    def register(thing: Any) -> Any:
        _registered[f"{package}>{name or thing.__name__}"] = thing
        return thing

    return register


@contextmanager
def custom_object_scope(custom_objects: Mapping[str, Any] | None) -> Iterator[None]:
    before = _in_scope.set({**(_in_scope.get() or {}), **(custom_objects or {})})
    try:
        yield
    finally:
        _in_scope.reset(before)


def registered_name(thing: Any) -> str:
    return next((name for name, known in _registered.items() if known is thing), thing.__name__)


def find(*names: str | None) -> Any:
    known = {**_registered, **(_in_scope.get() or {})}
    return next((known[name] for name in names if name in known), None)
