"""Telling tinynet's own code from a user's, and refusing a user's method that would never run."""

from types import FunctionType

from tinynet.autodiff import Op
from tinynet.cuts import package_of


def is_ours(thing: object) -> bool:
    """A function goes by where its code is, since `functools.wraps` copies names. An object goes by
    its class."""
    if isinstance(thing, FunctionType):
        package = package_of(thing.__globals__)
        if hasattr(thing, "__wrapped__"):  # both a decorator's code and the function's will run
            return package in ("tinynet", "contextlib") and is_ours(thing.__wrapped__)
        return package == "tinynet"
    if isinstance(thing, Op):
        return thing.is_builtin
    kind = thing if isinstance(thing, type) else type(thing)
    return kind.__module__.startswith("tinynet.")


def is_overridden(thing: object, name: str) -> bool:
    """Whether the user has given `thing` a method or a property of this name."""
    found = vars(thing).get(name)
    if not callable(found):
        found = next((vars(kind)[name] for kind in type(thing).__mro__ if name in vars(kind)), None)
    function = found.fget if isinstance(found, property) else getattr(found, "__func__", found)
    return callable(function) and not is_ours(function)


def refuse_overridden(thing: object, names: str, advice: str) -> None:
    """`names` are methods that Keras would call at this point."""
    for name in names.split():
        if is_overridden(thing, name):
            raise ValueError(f"tinynet would never call {type(thing).__name__}.{name}. {advice}")
