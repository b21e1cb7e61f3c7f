"""Layers that make one tensor of a list of them."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from tinynet import ops
from tinynet.autodiff import Tensor
from tinynet.layers.layer import Layer
from tinynet.ops.core import axes_of
from tinynet.ops.masking import mask_of, spread, without_padding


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


class Merge(Layer):
    """Combines tensors element by element. A step is masked if it is masked in all of them."""

    def compute_mask(self, inputs: Sequence[Tensor], mask: Any = None) -> Tensor | None:
        if mask is None or any(each is None for each in mask):
            return None
        return functools.reduce(ops.logical_or, mask)


class Add(Merge):
    """The sum of a list of tensors."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return combine(ops.add, inputs)


class Multiply(Merge):
    """The elementwise product of a list of tensors."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        # As in Keras, a masked step counts as 1, and gives 0 if it is masked in all.
        masks = [mask_of(x) for x in checked(inputs)]
        factors = [x if m is None else ops.where(spread(m, x), x, 1) for x, m in zip(inputs, masks)]
        y, mask = combine(ops.multiply, factors), self.compute_mask(inputs, masks)
        return y if mask is None else without_padding(y, mask)


class Average(Merge):
    """The elementwise mean of a list of tensors."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return combine(ops.add, inputs) * (1 / len(inputs))


class Maximum(Merge):
    """The elementwise maximum of a list of tensors."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return combine(ops.maximum, inputs)


class Minimum(Merge):
    """The elementwise minimum of a list of tensors."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return combine(ops.minimum, inputs)


class Subtract(Merge):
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

    def compute_mask(self, inputs: Sequence[Tensor], mask: Any = None) -> Tensor | None:
        if mask is None or all(each is None for each in mask):
            return None
        steps = [  # each with all of its input's axes but the last
            ops.ones(x.shape[:-1], bool)
            if m is None
            else ops.broadcast_to(ops.any(spread(m, x), -1), x.shape[:-1])
            for x, m in zip(inputs, mask)
        ]
        (axis,) = axes_of(inputs[0], self.axis)
        is_last = axis == inputs[0].ndim - 1
        return functools.reduce(ops.logical_or, steps) if is_last else ops.concatenate(steps, axis)


class Dot(Layer):
    """For each example of [a, b], the sum of products along `axes`: one for both, or a pair. With
    `normalize`, that is the cosine of their angle."""

    casts_integers = True

    def __init__(self, axes: int | Sequence[int], normalize: bool = False, **others: Any) -> None:
        super().__init__(**others)
        self.axes, self.normalize = tuple(axes) if isinstance(axes, Sequence) else axes, normalize

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        axes = self.axes if isinstance(self.axes, Sequence) else (self.axes, self.axes)
        if len(checked(inputs)) != 2 or len(axes) != 2:
            raise ValueError("It takes exactly two tensors, and an axis for each.")
        if any(axes_of(x, axis) == (0,) for x, axis in zip(inputs, axes)):
            raise ValueError(f"axes={self.axes} names the batch's axis.")
        a, b = (ops.moveaxis(x, axis, -1) for x, axis in zip(inputs, axes))
        if (len(a), a.shape[-1]) != (len(b), b.shape[-1]):
            raise ValueError(f"The lengths must be equal for the batch and for axes={self.axes}.")
        if self.normalize:
            a, b = ops.normalize(a), ops.normalize(b)
        if a.ndim == b.ndim == 2:
            return (a * b).sum(-1, keepdims=True)
        # (batch, m, k) @ (batch, k, n)
        left, right = (x.reshape(len(x), math.prod(x.shape[1:-1]), x.shape[-1]) for x in (a, b))
        return (left @ ops.swapaxes(right, 1, 2)).reshape(*a.shape[:-1], *b.shape[1:-1])

    def compute_mask(self, inputs: Sequence[Tensor], mask: Any = None) -> None:
        return None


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


def maximum(inputs: Any, **others: Any) -> Any:
    """Short for `Maximum()(inputs)`."""
    return Maximum(**others)(inputs)


def minimum(inputs: Any, **others: Any) -> Any:
    """Short for `Minimum()(inputs)`."""
    return Minimum(**others)(inputs)


def dot(inputs: Any, axes: int | Sequence[int] = -1, **others: Any) -> Any:
    """Short for `Dot(axes)(inputs)`."""
    return Dot(axes, **others)(inputs)
