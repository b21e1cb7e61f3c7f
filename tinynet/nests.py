"""Nests: one thing, or lists, tuples and dicts of things, as layers take and give tensors."""

from collections.abc import Callable, Iterable
from typing import Any

Nest = Any


def flatten(nest: Nest) -> list[Any]:
    if isinstance(nest, dict):
        nest = list(nest.values())
    if isinstance(nest, (list, tuple)):
        return [leaf for part in nest for leaf in flatten(part)]
    return [nest]


def apply(
    function: Callable[[Any], Any], nest: Nest, is_leaf: Callable[[Any], bool] | None = None
) -> Nest:
    """The same nest, with `function` applied to each leaf. `is_leaf` can make one of a list."""
    if isinstance(nest, dict):
        return {key: apply(function, part, is_leaf) for key, part in nest.items()}
    if isinstance(nest, (list, tuple)) and not (is_leaf and is_leaf(nest)):
        return same_kind(nest, [apply(function, part, is_leaf) for part in nest])
    return function(nest)


def apply_to_pairs(function: Callable[[Any, Nest], Any], outline: Nest, nest: Nest) -> Nest:
    """`nest`, with `function(leaf, part)` in place of its part at each leaf of `outline`."""
    if isinstance(outline, dict):
        if isinstance(nest, dict) and nest.keys() == outline.keys():
            return {key: apply_to_pairs(function, outline[key], x) for key, x in nest.items()}
    elif not isinstance(outline, (list, tuple)):
        return function(outline, nest)
    elif isinstance(nest, (list, tuple)) and len(nest) == len(outline):
        return same_kind(nest, [apply_to_pairs(function, *pair) for pair in zip(outline, nest)])
    first, second = (apply(lambda _: "*", x) for x in (outline, nest))
    raise ValueError(f"These must be nested alike: {first} and {second}.".replace("'*'", "*"))


def same_kind(like: list[Any] | tuple[Any, ...], parts: list[Any]) -> Nest:
    if hasattr(like, "_fields"):  # a named tuple
        return type(like)(*parts)
    return parts if isinstance(like, list) else tuple(parts)


def pack(leaves: Iterable[Any], like: Nest) -> Nest:
    """Undo `flatten`."""
    remaining = iter(leaves)
    return apply(lambda _: next(remaining), like)
