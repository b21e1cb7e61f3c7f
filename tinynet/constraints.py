"""Limits on a weight, which the optimizer restores after each update."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tinynet import ops
from tinynet.arguments import Configurable, look_up
from tinynet.autodiff import Tensor, as_tensor
from tinynet.backend import setting
from tinynet.compiler.shortcuts import relies_on
from tinynet.ops.crossentropy import EPSILON

Axis = int | Sequence[int]
Limit = Callable[[Tensor], Any]


class Constraint(Configurable):
    """The base of constraints. Calling one on a weight gives the nearest values that it allows."""

    def __call__(self, w: Any) -> Tensor:
        return as_tensor(w)


def lengths(w: Any, axis: Axis) -> Tensor:
    return ops.sqrt(ops.sum(ops.square(w), axis, keepdims=True))


def frozen(axis: Axis) -> Axis:
    return tuple(axis) if isinstance(axis, Sequence) else axis


class NonNeg(Constraint):
    """max(w, 0)"""

    def __call__(self, w: Any) -> Tensor:
        return ops.relu(w)


class UnitNorm(Constraint):
    """Scales each vector along `axis` to length 1. Axis 0 of a dense kernel is a unit's inputs."""

    def __init__(self, axis: Axis = 0) -> None:
        self.axis = frozen(axis)

    def __call__(self, w: Any) -> Tensor:
        return ops.divide(w, EPSILON + lengths(w, self.axis))


class MaxNorm(Constraint):
    """Shortens each vector along `axis` to a length of at most `max_value`."""

    def __init__(self, max_value: float = 2, axis: Axis = 0) -> None:
        if not max_value > 0:
            raise ValueError(f"max_value must be above 0, not {max_value!r}.")
        self.max_value, self.axis = max_value, frozen(axis)

    def __call__(self, w: Any) -> Tensor:
        length = lengths(w, self.axis)
        return ops.multiply(w, ops.minimum(length, self.max_value) / (EPSILON + length))


class MinMaxNorm(Constraint):
    """Moves the length of each vector along `axis` the share `rate` of the way into a range."""

    def __init__(
        self, min_value: float = 0.0, max_value: float = 1.0, rate: float = 1.0, axis: Axis = 0
    ) -> None:
        if not min_value <= max_value:
            raise ValueError(f"min_value is {min_value!r}, which is above max_value.")
        self.min_value, self.max_value = min_value, max_value
        self.rate, self.axis = rate, frozen(axis)

    def __call__(self, w: Any) -> Tensor:
        length = lengths(w, self.axis)
        allowed = ops.clip(length, self.min_value, self.max_value)
        return ops.multiply(
            w, (self.rate * allowed + (1 - self.rate) * length) / (EPSILON + length)
        )


max_norm, min_max_norm, non_neg, unit_norm = MaxNorm, MinMaxNorm, NonNeg, UnitNorm
BY_NAME = {kind.__name__: kind for kind in (MaxNorm, MinMaxNorm, NonNeg, UnitNorm)}


def get(identifier: str | type[Constraint] | Limit | None) -> Limit | None:
    """The constraint of this name, with its defaults; a function or None as it is."""
    if isinstance(identifier, type):
        return identifier()
    if identifier is None or callable(identifier):
        return identifier
    return look_up("constraint", identifier, BY_NAME)()


def enforce(weights: Iterable[Tensor], halted: Tensor) -> None:
    """Apply each weight's constraint, unless `halted` is non-zero."""
    for w in weights:
        if (constraint := getattr(w, "constraint", None)) is not None:
            relies_on(constraint)
            with setting(recording=False):
                w.assign(ops.where(halted != 0, w, constraint(w)))
