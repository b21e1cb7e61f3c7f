"""Elementary functions and choices between values."""

from typing import Any

import numpy as np

from tinynet.autodiff import Primitive, Tensor, as_tensor, op, selection


@op
def exp(x: Tensor) -> Primitive:
    """e ** x"""
    return np.exp(x.data), lambda g, y: g * y


@op
def sqrt(x: Tensor) -> Primitive:
    """The square root."""
    return np.sqrt(x.data), lambda g, y: g / (2 * y)


@op
def sin(x: Tensor) -> Primitive:
    """The sine, of radians."""
    return np.sin(x.data), lambda g, y: g * cos(x)


@op
def cos(x: Tensor) -> Primitive:
    """The cosine, of radians."""
    return np.cos(x.data), lambda g, y: -g * sin(x)


@selection
def select(a: Tensor, b: Tensor, mask: Tensor) -> Primitive:
    """`where`, with the mask last."""
    return (
        np.where(mask.data, a.data, b.data),
        lambda g, y: select(g, 0, mask),
        lambda g, y: select(0, g, mask),
        lambda g, y: g * 0,
    )


def where(condition: Any, x1: Any, x2: Any) -> Tensor:
    """x1 where `condition` is true, and x2 elsewhere."""
    # The mask goes last, so that a Python number takes the precision of the other value.
    return select(x1, x2, condition)


@selection
def maximum(x1: Tensor, x2: Tensor) -> Primitive:
    """The larger of each pair. At a tie, x1 gets the gradient."""
    return (
        np.maximum(x1.data, x2.data),
        lambda g, y: where(x1 >= x2, g, 0),
        lambda g, y: where(x1 >= x2, 0, g),
    )


@selection
def minimum(x1: Tensor, x2: Tensor) -> Primitive:
    """The smaller of each pair. At a tie, x1 gets the gradient."""
    return (
        np.minimum(x1.data, x2.data),
        lambda g, y: where(x1 <= x2, g, 0),
        lambda g, y: where(x1 <= x2, 0, g),
    )


def clip(x: Any, x_min: Any, x_max: Any) -> Tensor:
    """min(max(x, x_min), x_max)"""
    return minimum(maximum(x, x_min), x_max)


def square(x: Any) -> Tensor:
    """x * x"""
    x = as_tensor(x)
    return x * x
