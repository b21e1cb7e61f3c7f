"""Checks on a user's optimizer rule, which name the usual mistakes before any weight changes."""

import functools
import inspect
from typing import Any

from tinynet.autodiff import Tensor
from tinynet.backend import Array
from tinynet.ops.update import RULES, Arrays, Rule


def checked_rule(optimizer: Any) -> tuple[Rule, tuple[float, ...]]:
    whose, found = type(optimizer).__name__, optimizer.rule()
    is_pair = isinstance(found, tuple | list) and len(found) == 2
    if not (is_pair and callable(found[0]) and isinstance(found[1], tuple | list)):
        raise TypeError(f"{whose}.rule() must return (formula, constants), such as (formula, ()).")
    if isinstance(optimizer.slots, str):
        raise TypeError(f"{whose}.slots must be a tuple of names: ({optimizer.slots!r},).")
    rule, constants, names = found[0], tuple(found[1]), ["w", *optimizer.slots]
    arguments = ["w", "g", *optimizer.slots, "rate", *map(repr, constants)]
    if rule in RULES and rule.__code__.co_argcount == len(arguments):
        return rule, constants
    try:
        inspect.signature(rule).bind(*arguments)
    except TypeError:
        raise TypeError(
            f"The formula of {whose} is called with ({', '.join(arguments)}), which it does not "
            f"take. {whose}.slots must name each array of state, and rule() give each constant."
        ) from None
    wanted = f"The formula of {whose} must return the tuple ({', '.join(names)},)"

    @functools.wraps(rule)
    def checked(w: Array, *others: Any) -> Arrays:
        # Copies, since it may work in place, and one gradient's array may serve two weights.
        results = rule(w.copy(), *(x.copy() for x in others[: len(names)]), *others[len(names) :])
        if not isinstance(results, tuple | list):
            given = "nothing" if results is None else "a bare array"
            raise TypeError(f"{wanted}, but returned {given}.")
        if len(results) != len(names):
            raise ValueError(
                f"{wanted}, the new weight and its state; it has {len(results)} entries."
            )
        for name, new in zip(names, results):
            if getattr(new, "shape", ()) != w.shape:
                raise ValueError(f"{wanted}, each of shape {w.shape}; but {name} is {new!r}.")
        return tuple(new.data if isinstance(new, Tensor) else new for new in results)

    return checked, constants
