"""The primitives behind `Tensor`'s operators and methods.

In a gradient rule, `y` is the op's result and `g` is the gradient of the loss with respect to `y`.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tinynet import backend
from tinynet.autodiff import Axes, Op, Primitive, Rule, Shape, Tensor, composite, op, selection
from tinynet.backend import mode

Index = tuple[Any, ...]  # integers, slices, None, ... and tensors


def keeping_integers(function: Callable[..., Tensor]) -> Op:
    """Declare a composite that gets integers as they are, where another would get floats."""
    declared = composite(function)
    declared.keeps_integers = True
    return declared


@selection
def identity(x: Tensor) -> Primitive:
    """The same values, in a tensor with a node of its own."""
    return x.data.view(), lambda g, y: g


@selection
def cast(x: Tensor, /, dtype: DTypeLike) -> Primitive:
    """The same values in another type."""
    value = x.data.astype(dtype)
    return (value, lambda g, y: g) if value.dtype.kind == "f" else (value,)  # steps have no slope


@op
def negative(x: Tensor) -> Primitive:
    """-x"""
    return -x.data, lambda g, y: -g


@op
def absolute(x: Tensor) -> Primitive:
    """|x|, whose slope at 0 is 0."""
    return np.abs(x.data), lambda g, y: g * stepwise(x, function=np.sign)


@op
def add(x1: Tensor, x2: Tensor) -> Primitive:
    """x1 + x2"""
    return x1.data + x2.data, lambda g, y: g, lambda g, y: g


@op
def subtract(x1: Tensor, x2: Tensor) -> Primitive:
    """x1 - x2"""
    return x1.data - x2.data, lambda g, y: g, lambda g, y: -g


@op
def multiply(x1: Tensor, x2: Tensor) -> Primitive:
    """x1 * x2"""
    return x1.data * x2.data, lambda g, y: g * x2, lambda g, y: g * x1


@op
def divide(x1: Tensor, x2: Tensor) -> Primitive:
    """x1 / x2"""
    return x1.data / x2.data, lambda g, y: g / x2, lambda g, y: -g * y / x2


@keeping_integers
def floor_divide(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 // x2, which has no slope."""
    return stepwise(x1, x2, function=np.floor_divide)


@op
def mod(x1: Tensor, x2: Tensor) -> Primitive:
    """x1 % x2, which has the sign of x2."""
    return x1.data % x2.data, lambda g, y: g, lambda g, y: -g * (x1 // x2)


@op
def log(x: Tensor) -> Primitive:
    """The natural logarithm."""
    return np.log(x.data), lambda g, y: g / x


@op
def power(x1: Tensor, x2: Tensor) -> Primitive:
    """x1 ** x2"""
    # The comparisons turn 0 * inf into the 0 that the limit gives, for x1 ** 0 and 0 ** x2.
    return (
        x1.data**x2.data,
        lambda g, y: g * x2 * x1 ** (x2 - 1 + ((x1 == 0) * (x2 == 0))),
        lambda g, y: g * y * log(x1 + (x1 == 0)),
    )


@op
def matrix_product(a: Tensor, b: Tensor) -> Primitive:
    # (..., m, k) @ (..., k, n) -> (..., m, n)
    return (
        a.data @ b.data,
        lambda g, y: g @ swapaxes(b, -1, -2),
        lambda g, y: swapaxes(a, -1, -2) @ g,
    )


@keeping_integers
def matmul(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 @ x2. A vector on the left counts as a row, and one on the right as a column."""
    if 0 in (x1.ndim, x2.ndim) or x1.shape[-1] != x2.shape[-2 if x2.ndim > 1 else 0]:
        raise ValueError(f"Shapes {x1.shape} and {x2.shape} do not fit in a matrix product.")
    if x2.ndim == 1:
        return matmul(x1, x2[:, None])[..., 0]
    return matrix_product(x1[None], x2)[..., 0, :] if x1.ndim == 1 else matrix_product(x1, x2)


@op
def sum(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Primitive:
    """The sum over `axis`, or over all the axes."""
    total = x.data.sum(axes_of(x, axis), keepdims=keepdims)
    return total, lambda g, y: broadcast_to(keep_axes(g, x, axis), x.shape)


@selection
def max(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Primitive:
    """The largest value over `axis`. Ties share its gradient equally."""
    return x.data.max(axes_of(x, axis), keepdims=keepdims), split_among_ties(x, axis)


@selection
def min(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Primitive:
    """The smallest value over `axis`. Ties share its gradient equally."""
    return x.data.min(axes_of(x, axis), keepdims=keepdims), split_among_ties(x, axis)


def split_among_ties(x: Tensor, axis: Axes) -> Rule:
    def rule(g: Tensor, y: Tensor) -> Tensor:
        ties = cast(x == keep_axes(y, x, axis), x.dtype)
        return keep_axes(g, x, axis) * ties / ties.sum(axis, keepdims=True)

    return rule


@composite
def mean(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean over `axis`, or over all the axes."""
    return sum(x, axis, keepdims) / math.prod(x.shape[i] for i in axes_of(x, axis))


def axes_of(x: Tensor, axis: Any) -> Shape:
    return np.lib.array_utils.normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)


def keep_axes(reduced: Tensor, x: Tensor, axis: Axes) -> Tensor:
    """Put back, with length 1, the axes of `x` that a reduction removed."""
    axes = axes_of(x, axis)
    return reduced.reshape([1 if i in axes else n for i, n in enumerate(x.shape)])


@selection
def broadcast_to(x: Tensor, /, shape: Sequence[int]) -> Primitive:
    """`x` repeated along its axes of length 1, and any new first ones, to fill `shape`."""
    return np.broadcast_to(x.data, tuple(shape)), lambda g, y: g


@selection
def reshape(x: Tensor, /, newshape: int | Sequence[int]) -> Primitive:
    """The same elements in another shape, in which one length may be -1."""
    return x.data.reshape(newshape), lambda g, y: g.reshape(x.shape)


@selection
def transpose(x: Tensor, axes: Sequence[int] | None = None) -> Primitive:
    """The axes in this order, or else reversed."""
    order = axes_of(x, range(x.ndim)[::-1] if axes is None else axes)
    return x.data.transpose(order), lambda g, y: transpose(g, np.argsort(order).tolist())


@selection
def swapaxes(x: Tensor, /, axis1: int, axis2: int) -> Primitive:
    """With two axes exchanged."""
    return x.data.swapaxes(axis1, axis2), lambda g, y: swapaxes(g, axis1, axis2)


@selection
def get_item(x: Tensor, /, key: Index) -> Primitive:
    """x[key]"""
    backend.check_index(x.shape, index := arrays_in(key))
    return x.data[index], lambda g, y: scatter_add(g, key, x.shape)


def arrays_in(key: Index) -> Index:
    return tuple(part.data if isinstance(part, Tensor) else part for part in key)


@op
def scatter_add(x: Tensor, /, key: Index, shape: Shape) -> Primitive:
    """The reverse of indexing: zeros, plus `x` at `key`. Repeated indices add up."""
    # Adding in float64 hides the order, which on a GPU differs from run to run.
    may_repeat = any(isinstance(part, Tensor) for part in key)
    total = mode.xp.zeros(shape, np.float64 if may_repeat else x.dtype)
    if may_repeat:
        mode.xp.add.at(total, arrays_in(key), x.data.astype(np.float64))
    else:
        total[key] = x.data
    return total.astype(x.dtype, copy=False), lambda g, y: get_item(g, key)


@selection
def join(*xs: Tensor, axis: int) -> Primitive:
    """`concatenate`, with a parameter for each tensor."""
    before = (slice(None),) * axes_of(xs[0], axis)[0]
    edges = accumulate((x.shape[axis] for x in xs), initial=0)
    parts = [(*before, slice(*edge)) for edge in pairwise(edges)]
    joined = np.concatenate([x.data for x in xs], axis)
    return joined, *(lambda g, y, part=part: g[part] for part in parts)


@selection
def stepwise(*xs: Tensor, function: Callable[..., Any]) -> Primitive:
    """An elementwise function of arrays whose results are masks or steps, with no gradient."""
    return (function(*(x.data for x in xs)),)


@keeping_integers
def bitwise_and(x: Tensor, y: Tensor) -> Tensor:
    """x & y, for masks or integers."""
    return stepwise(x, y, function=np.bitwise_and)


@keeping_integers
def bitwise_or(x: Tensor, y: Tensor) -> Tensor:
    """x | y, for masks or integers."""
    return stepwise(x, y, function=np.bitwise_or)


@keeping_integers
def bitwise_xor(x: Tensor, y: Tensor) -> Tensor:
    """x ^ y, for masks or integers."""
    return stepwise(x, y, function=np.bitwise_xor)


@selection
def copy(x: Tensor) -> Primitive:
    """The values in an array of their own, with no gradient."""
    return (backend.own_copy(x.data),)


@selection
def filled_like(x: Tensor, /, value: float, dtype: DTypeLike | None = None) -> Primitive:
    """One value, in the shape of `x`."""
    return (mode.xp.full(x.shape, value, dtype or x.dtype),)
