"""Activations that have settings, as layers."""

from typing import Any

from tinynet import ops
from tinynet.autodiff import Tensor
from tinynet.layers.core import fixed_length, refuse_softmax_of_one
from tinynet.layers.layer import Layer


class ReLU(Layer):
    """x above `threshold`, but at most `max_value`; below it, a line of `negative_slope`."""

    casts_integers = True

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

    casts_integers = True

    def __init__(self, negative_slope: float = 0.3, **others: Any) -> None:
        slope = others.pop("alpha", negative_slope)  # its older name, which Keras still takes
        super().__init__(**others)
        self.negative_slope = not_negative("negative_slope", slope)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.leaky_relu(inputs, self.negative_slope)


class Softmax(Layer):
    """exp(x) / sum(exp(x)) along `axis`."""

    casts_integers = True

    def __init__(self, axis: int = -1, **others: Any) -> None:
        super().__init__(**others)
        self.axis = tuple(axis) if isinstance(axis, list) else axis

    def build(self, input_shape: Any) -> None:
        if isinstance(self.axis, int):
            refuse_softmax_of_one(ops.softmax, fixed_length(input_shape or (), self.axis))

    def call(self, inputs: Tensor) -> Tensor:
        return ops.softmax(inputs, self.axis)


def not_negative(name: str, value: float) -> float:
    if not value >= 0:
        raise ValueError(f"{name} must be at least 0, not {value!r}.")
    return float(value)
