"""Layers that make one tensor of a list of them."""

import functools
from collections.abc import Sequence
from typing import Any

from tinynet import ops
from tinynet.autodiff import Tensor
from tinynet.layers.layer import Layer
from tinynet.ops.core import axes_of


def checked(inputs: Any) -> Sequence[Tensor]:
    if not isinstance(inputs, list | tuple):
        raise ValueError("It takes a list of tensors, as in layer([a, b]).")
    return inputs


def combine(function: Any, inputs: Any) -> Tensor:
    """As in Keras, an input with fewer axes gets more right after the batch's."""
    rank = max(x.ndim for x in checked(inputs))
    shapes = [(len(x), *[1] * (rank - x.ndim), *x.shape[1:]) for x in inputs]
    aligned = [x if x.ndim == rank else x.reshape(shape) for x, shape in zip(inputs, shapes)]
    return functools.reduce(function, aligned)


class Add(Layer):
    """The sum of a list of tensors."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return combine(ops.add, inputs)


class Multiply(Layer):
    """The elementwise product of a list of tensors."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return combine(ops.multiply, inputs)


class Average(Layer):
    """The elementwise mean of a list of tensors."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return combine(ops.add, inputs) * (1 / len(inputs))


class Subtract(Layer):
    """a - b, for the list [a, b]."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        if len(checked(inputs)) != 2:
            raise ValueError("It takes exactly two tensors.")
        return combine(ops.subtract, inputs)


class Concatenate(Layer):
    """Joins a list of tensors along `axis`."""

    def __init__(self, axis: int = -1, **others: Any) -> None:
        super().__init__(**others)
        self.axis = axis

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        (axis,) = axes_of(checked(inputs)[0], self.axis)
        if len({(x.ndim, *x.shape[:axis], *x.shape[axis + 1 :]) for x in inputs}) > 1:
            raise ValueError(f"The shapes must be equal, except along axis {self.axis}.")
        return ops.concatenate(inputs, axis)


def add(inputs: Any, **others: Any) -> Any:
    """Short for `Add()(inputs)`."""
    return Add(**others)(inputs)


def multiply(inputs: Any, **others: Any) -> Any:
    """Short for `Multiply()(inputs)`."""
    return Multiply(**others)(inputs)


def average(inputs: Any, **others: Any) -> Any:
    """Short for `Average()(inputs)`."""
    return Average(**others)(inputs)


def subtract(inputs: Any, **others: Any) -> Any:
    """Short for `Subtract()(inputs)`."""
    return Subtract(**others)(inputs)


def concatenate(inputs: Any, axis: int = -1, **others: Any) -> Any:
    """Short for `Concatenate(axis)(inputs)`."""
    return Concatenate(axis, **others)(inputs)
