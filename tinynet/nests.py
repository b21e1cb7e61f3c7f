"""Nests: one thing, or lists, tuples and dicts of things, as layers take and give tensors."""

from collections.abc import Callable, Iterable
from typing import Any


def flatten(nest: Any) -> list[Any]:
    if isinstance(nest, dict):
        nest = list(nest.values())
    if isinstance(nest, (list, tuple)):
        return [leaf for part in nest for leaf in flatten(part)]
    return [nest]


def apply(function: Callable[[Any], Any], nest: Any) -> Any:
    """The same nest, with `function` applied to each leaf."""
    if isinstance(nest, dict):
        return {key: apply(function, part) for key, part in nest.items()}
    if isinstance(nest, (list, tuple)):
        parts = [apply(function, part) for part in nest]
        if hasattr(nest, "_fields"):  # a named tuple
            return type(nest)(*parts)
        return parts if isinstance(nest, list) else tuple(parts)
    return function(nest)


def pack(leaves: Iterable[Any], like: Any) -> Any:
    """Undo `flatten`."""
    remaining = iter(leaves)
    return apply(lambda _: next(remaining), like)
