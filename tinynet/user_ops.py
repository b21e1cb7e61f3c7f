"""Checks on what a user's `@tn.op` returns, which name the usual mistakes."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tinynet import autodiff, backend
from tinynet.autodiff import Inputs, Op, Primitive, Tensor, as_tensor
from tinynet.backend import mode, setting
from tinynet.cuts import LostGradient
from tinynet.ops.core import filled_like

Rule = Callable[[Tensor, Tensor], Any]
FORM = "An op returns its value, then a rule `lambda g, y: ...` for each input."
NUDGE = 1e-3


def op(function: Callable[..., Primitive]) -> Op:
    """Declare a primitive: a function that returns its value, then a gradient rule for each input.

    Compute the value from the inputs' `.data`. Write the rules with tensors, so that they can be
    differentiated in turn; the engine undoes any broadcasting.
    """
    return UserOp(function, is_primitive=True)


class UserOp(Op):
    """An op whose value and rules are checked at each call."""

    def evaluate(self, inputs: Inputs, settings: tuple[Any, ...], named: dict[str, Any]) -> Any:
        versions = [x.version for x in inputs if x is not None]
        result = self.function(*inputs, *settings, **named)
        if versions != [x.version for x in inputs if x is not None]:
            raise ValueError(f"The op {self.name} changed an input in place. Make a new array.")
        if not isinstance(result, tuple | list) or not result:
            raise TypeError(f"The op {self.name} returned no gradient rule. {FORM}")
        value, rules = self.checked_value(result[0], inputs), result[1:]
        if len(rules) > len(inputs):
            raise TypeError(
                f"The op {self.name} returned {len(rules)} rules for {len(inputs)} inputs. {FORM} "
                "Its inputs are the parameters that have no default, or that come before a `/`."
            )
        if not all(rule is None or callable(rule) for rule in rules):
            raise TypeError(f"The op {self.name} returned a rule that is not a function. {FORM}")
        if value.dtype.kind != "f":  # a mask or a place has no slope
            return (value,)

        def rules_for(others: Inputs) -> tuple[Any, ...]:
            return self.function(*others, *settings, **named)

        rules = [*rules, *[None] * (len(inputs) - len(rules))]
        return value, *(
            self.checked_rule(rule, i, inputs, rules_for) for i, rule in enumerate(rules)
        )

    def checked_value(self, value: Any, inputs: Inputs) -> Any:
        if isinstance(value, Tensor):
            raise TypeError(
                f"The op {self.name} returned a Tensor as its value. Compute the value from each "
                "input's .data; or, if it is made of other ops, leave out @tn.op and the rules."
            )
        if not backend.on_device(value):
            if callable(value) or np.asarray(value).dtype.kind not in "biuf":
                raise TypeError(f"The op {self.name} returned {value!r} as its value. {FORM}")
            value = np.asarray(value)
        return value.copy() if any(x is not None and value is x.data for x in inputs) else value

    def checked_rule(
        self, rule: Rule | None, position: int, inputs: Inputs, rules_for: Callable[..., Any]
    ) -> Rule:
        whose = f"rule for input {position} of the op {self.name}"

        def apply(g: Tensor, y: Tensor) -> Tensor:
            if rule is None:
                raise ValueError(f"The {whose} is missing. {FORM}")
            share, operands = with_numpy_operands(rule, g, y, whose)
            if not (operands and mode.recording):
                return share

            @functools.cache
            def check_that_they_are_constants(of_g: bool) -> None:
                others = [x if x is None or of_g else nudged(x) for x in inputs]
                with setting(recording=True, watcher=None):
                    value, *rules = rules_for(others)
                    again = rules[position], nudged(g) if of_g else g, Tensor(value, True)
                    _, moved = with_numpy_operands(*again, whose)
                if len(moved) != len(operands) or not all(map(np.array_equal, moved, operands)):
                    raise LostGradient(
                        f"The {whose} computes with NumPy's arrays, which cuts the graph of its "
                        "gradient. For a second derivative, write the rule with tensors and tn.ops."
                    )

            # Apart, since `tn.jvp` differentiates a rule for `g` alone.
            share = guarded(share, g, check=lambda: check_that_they_are_constants(True))
            return guarded(share, *inputs, check=lambda: check_that_they_are_constants(False))

        return apply


def with_numpy_operands(rule: Rule, g: Tensor, y: Tensor, whose: str) -> tuple[Tensor, list[Any]]:
    """A rule's result, and the floats from NumPy that went into it."""
    operands: list[Any] = []
    try:
        with setting(numpy_operands=operands):
            if (share := rule(g, y)) is None:
                raise TypeError(f"The {whose} returned nothing.")
            return as_tensor(share), [backend.to_host(x) for x in operands if mode.recording]
    except TypeError:
        try:
            inspect.signature(rule).bind(g, y)
        except TypeError:
            raise TypeError(f"The {whose} must take two arguments. {FORM}") from None
        raise


def nudged(x: Tensor) -> Tensor:
    """Signs stay as they are, so that a mask such as `x.data > 0` counts as the constant it is."""
    return Tensor(x.data - NUDGE * (abs(x.data) + (x.data == 0)), True) if x.requires_grad else x


@autodiff.op
def guarded(*xs: Tensor, check: Callable[[], None]) -> Primitive:
    """The first input. The others get a gradient only once `check` has passed."""

    def rule_for(position: int) -> Rule:
        def rule(g: Tensor, y: Tensor) -> Tensor:
            if not position:
                return g
            check()
            return filled_like(xs[position], 0)

        return rule

    return xs[0].data.view(), *map(rule_for, range(len(xs)))
