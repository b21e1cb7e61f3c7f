"""Running a user's optimizer rule, with checks that name the usual mistakes."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

from tinynet.autodiff import Tensor, unrounded
from tinynet.backend import Array
from tinynet.compiler.lazy import copy_of, tensor_of
from tinynet.ops.update import RULES, Arrays, Rule, replace, update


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
        results = rule(w, *others)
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
        return tuple(results)

    return checked, constants


def apply_rule(
    rule: Rule, groups: Sequence[tuple[Tensor, ...]], rate: Array, constants: Any, halted: Tensor
) -> None:
    if rule in RULES:
        update(rule, groups, rate, constants, halted)
        return
    for w, g, *state in groups:
        # Copies, since it may work in place, and one gradient's array may serve two weights.
        news = rule(*map(copy_of, (w, g, *state, rate)), *constants)
        replace((w, *state), tuple([unrounded(tensor_of(new)) for new in news]), halted)
        for slot in state:
            slot.note_change()
