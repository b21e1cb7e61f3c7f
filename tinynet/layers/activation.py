"""Activations that have settings, as layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinynet import constraints, initializers, ops, regularizers
from tinynet.autodiff import Tensor
from tinynet.layers.core import fixed_length, refuse_softmax_of_one
from tinynet.layers.layer import Layer
from tinynet.ops.masking import as_mask, mask_of, spread


class ReLU(Layer):
    """x above `threshold`, but at most `max_value`; below it, a line of `negative_slope`."""

    casts_integers = supports_masking = True

    def __init__(
        self,
        max_value: float | None = None,
        negative_slope: float = 0.0,
        threshold: float = 0.0,
        **others: Any,
    ) -> None:
        super().__init__(**others)
        self.max_value = None if max_value is None else not_negative("max_value", max_value)
        self.negative_slope = not_negative("negative_slope", negative_slope)
        self.threshold = not_negative("threshold", threshold)

    def call(self, inputs: Tensor) -> Tensor:
        if self.max_value is None and not (self.negative_slope or self.threshold):
            return ops.relu(inputs)
        below = (inputs - self.threshold) * self.negative_slope
        y = ops.where(inputs <= self.threshold, below, inputs)
        return y if self.max_value is None else ops.minimum(y, self.max_value)


class LeakyReLU(Layer):
    """x where it is positive, and negative_slope * x elsewhere."""

    casts_integers = supports_masking = True

    def __init__(self, negative_slope: float = 0.3, **others: Any) -> None:
        slope = others.pop("alpha", negative_slope)  # its older name, which Keras still takes
        super().__init__(**others)
        self.negative_slope = not_negative("negative_slope", slope)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.leaky_relu(inputs, self.negative_slope)


class PReLU(Layer):
    """x where it is positive, and alpha * x elsewhere. It learns an alpha for each value of an
    example, or one along each of `shared_axes`, such as [1, 2] for images."""

    casts_integers = supports_masking = True
    fixed_by_build = ("shared_axes",)

    def __init__(
        self,
        alpha_initializer: Any = "Zeros",
        alpha_regularizer: Any = None,
        alpha_constraint: Any = None,
        shared_axes: int | Sequence[int] | None = None,
        **others: Any,
    ) -> None:
        super().__init__(**others)
        self.alpha_initializer = initializers.get(alpha_initializer)
        self.alpha_regularizer = regularizers.get(alpha_regularizer)
        self.alpha_constraint = constraints.get(alpha_constraint)
        self.shared_axes = None if shared_axes is None else tuple(np.ravel(shared_axes).tolist())

    def alpha_shape(self, shape: Any) -> tuple[int, ...]:
        shared = self.shared_axes or ()
        if not all(0 < axis < len(shape) for axis in shared):
            raise ValueError(f"shared_axes must be from 1 to {len(shape) - 1}, not {shared}.")
        return tuple(1 if axis in shared else n for axis, n in enumerate(shape[1:], start=1))

    def build(self, input_shape: Any) -> None:
        self.alpha = self.add_named("alpha", self.alpha_shape(input_shape), "alpha")

    def call(self, inputs: Tensor) -> Tensor:
        if self.alpha_shape(inputs.shape) != self.alpha.shape:
            raise ValueError(f"That does not fit its alpha of shape {self.alpha.shape}.")
        return ops.relu(inputs) - self.alpha * ops.relu(-inputs)


class ELU(Layer):
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""

    casts_integers = supports_masking = True

    def __init__(self, alpha: float = 1.0, **others: Any) -> None:
        super().__init__(**others)
        self.alpha = float(alpha)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.elu(inputs, self.alpha)


class Softmax(Layer):
    """exp(x) / sum(exp(x)) along `axis`."""

    casts_integers = supports_masking = True

    def __init__(self, axis: int = -1, **others: Any) -> None:
        super().__init__(**others)
        self.axis = tuple(axis) if isinstance(axis, list) else axis

    def build(self, input_shape: Any) -> None:
        if isinstance(self.axis, int):
            refuse_softmax_of_one(ops.softmax, fixed_length(input_shape or (), self.axis))

    def call(self, inputs: Tensor, mask: Any = None) -> Tensor:
        """Where a `mask` is false, the result is 0."""
        if mask is None:
            return ops.softmax(inputs, self.axis)
        mask = spread(mask, inputs) if mask is mask_of(inputs) else as_mask(mask)
        mask = ops.broadcast_to(mask, inputs.shape)
        return ops.where(mask, ops.softmax(ops.where(mask, inputs, -1e9), self.axis), 0)


def not_negative(name: str, value: float) -> float:
    if not value >= 0:
        raise ValueError(f"{name} must be at least 0, not {value!r}.")
    return float(value)
