"""Elementary functions and choices between values."""

from typing import Any

import numpy as np

from tinynet import autodiff
from tinynet.autodiff import Axes, Primitive, Tensor, as_tensor, op


@op
def exp(x: Tensor) -> Primitive:
    return np.exp(x.data), lambda g, y: g * y


@op
def sqrt(x: Tensor) -> Primitive:
    return np.sqrt(x.data), lambda g, y: g / (2 * y)


@op
def sin(x: Tensor) -> Primitive:
    return np.sin(x.data), lambda g, y: g * cos(x)


@op
def cos(x: Tensor) -> Primitive:
    return np.cos(x.data), lambda g, y: -g * sin(x)


@op
def select(a: Tensor, b: Tensor, mask: Tensor) -> Primitive:
    return (
        np.where(mask.data, a.data, b.data),
        lambda g, y: select(g, 0, mask),
        lambda g, y: select(0, g, mask),
        lambda g, y: g * 0,
    )


def where(condition: Any, x1: Any, x2: Any) -> Tensor:
    # The mask goes last, so that a Python number takes the precision of the other value.
    return select(x1, x2, condition)


@op
def maximum(a: Tensor, b: Tensor) -> Primitive:
    # A tie goes to `a`, as in TensorFlow.
    return (
        np.maximum(a.data, b.data),
        lambda g, y: where(a >= b, g, 0),
        lambda g, y: where(a >= b, 0, g),
    )


@op
def minimum(a: Tensor, b: Tensor) -> Primitive:
    return (
        np.minimum(a.data, b.data),
        lambda g, y: where(a <= b, g, 0),
        lambda g, y: where(a <= b, 0, g),
    )


def clip(x: Any, x_min: Any, x_max: Any) -> Tensor:
    return minimum(maximum(x, x_min), x_max)


def min(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return -autodiff.max(-as_tensor(x), axis, keepdims)


def abs(x: Any) -> Tensor:
    return as_tensor(x).__abs__()


def square(x: Any) -> Tensor:
    x = as_tensor(x)
    return x * x
