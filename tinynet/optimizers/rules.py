"""Running a user's optimizer rule, with checks that name the usual mistakes."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

from tinynet.autodiff import Tensor, wrap
from tinynet.backend import Array
from tinynet.compiler.lazy import run_rule
from tinynet.ops.update import Arrays, Rule, replace, update
from tinynet.origins import is_ours


def checked_rule(optimizer: Any) -> tuple[Rule, tuple[float, ...]]:
    whose, found = type(optimizer).__name__, optimizer.rule()
    is_pair = isinstance(found, tuple | list) and len(found) == 2
    if not (is_pair and callable(found[0]) and isinstance(found[1], tuple | list)):
        raise TypeError(f"{whose}.rule() must return (formula, constants), such as (formula, ()).")
    if isinstance(optimizer.slots, str):
        raise TypeError(f"{whose}.slots must be a tuple of names: ({optimizer.slots!r},).")
    rule, constants, names = found[0], tuple(found[1]), ["w", *optimizer.slots]
    arguments = ["w", "g", *optimizer.slots, "rate", *map(repr, constants)]
    if is_ours(rule) and rule.__code__.co_argcount == len(arguments):
        return rule, constants
    if optimizer.weight_decay:  # which comes first, and changes the weights
        refuse_other_arguments(whose, rule, arguments)
    wanted = f"The formula of {whose} must return the tuple ({', '.join(names)},)"

    @functools.wraps(rule)
    def checked(w: Array, *others: Any) -> Arrays:
        try:
            results = rule(w, *others)
        except TypeError:
            refuse_other_arguments(whose, rule, arguments)
            raise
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


def refuse_other_arguments(whose: str, rule: Rule, arguments: list[str]) -> None:
    try:
        inspect.signature(rule).bind(*arguments)
    except TypeError:
        raise TypeError(
            f"The formula of {whose} is called with ({', '.join(arguments)}), which it does not "
            f"take. {whose}.slots must name each array of state, and rule() give each constant."
        ) from None


def apply_rule(
    rule: Rule, groups: Sequence[tuple[Tensor, ...]], rate: Array, constants: Any, halted: Tensor
) -> None:
    if is_ours(rule):
        update(rule, groups, rate, constants, halted)
        return
    step_size = wrap(rate.copy())
    for w, g, *state in groups:
        replace((w, *state), run_rule(rule, (w, g, *state, step_size), constants), halted)
        for slot in state:
            slot.note_change()
