"""Products, running totals, and whether any or all of the values are true."""

import math
from typing import Any

import numpy as np

from tinynet.autodiff import Axes, Primitive, Tensor, op
from tinynet.ops.arrays import concatenate, convert_to_tensor
from tinynet.ops.core import axes_of, keeping_integers
from tinynet.ops.shaping import along, flip, moveaxis
from tinynet.ops.sorting import with_axis
from tinynet.spellings import hinted


@keeping_integers
def any(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether any value is true, or other than 0."""
    return x.astype(bool).sum(axis, keepdims) > 0


@keeping_integers
def all(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether every value is true, or other than 0."""
    return ~any(~x.astype(bool), axis, keepdims)


@keeping_integers
def prod(x: Tensor, axis: Axes = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    """The product over `axis`. Nothing is divided, so its gradient is right at zeros too."""
    axes, x = axes_of(x, axis), convert_to_tensor(x, dtype)
    shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes]
    count = math.prod(x.shape[i] for i in axes)
    x = moveaxis(x, axes, range(-len(axes), 0)).reshape(*shape, count)
    total = x[..., :0].sum(-1) + 1
    while count:  # multiply one half by the other, after taking out any odd one
        total = total * x[..., -1] if count % 2 else total
        count //= 2
        x = x[..., :count] * x[..., count : 2 * count]
    return convert_to_tensor(total, dtype)


@op
def running_sum(x: Tensor, /, axis: int) -> Primitive:
    """`cumsum`, along an axis that is given."""
    wide = x.data.astype(np.float64) if x.dtype.kind == "f" else x.data  # or rounding adds up
    totals = wide.cumsum(axis).astype(x.dtype)
    return totals, lambda g, y: flip(running_sum(flip(g, axis), axis), axis)


@hinted
def cumsum(x: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    """y[i] = x[0] + ... + x[i], along `axis` or else the flattened tensor."""
    return convert_to_tensor(running_sum(*with_axis(convert_to_tensor(x, dtype), axis)), dtype)


@keeping_integers
def cumprod(x: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    """y[i] = x[0] * ... * x[i], along `axis` or else the flattened tensor."""
    x, axis = with_axis(convert_to_tensor(x, dtype) * 1, axis)
    for power in range((x.shape[axis] - 1).bit_length()):
        span = 2**power  # each element is already the product of this many
        further = along(x, axis, slice(span, None)) * along(x, axis, slice(-span))
        x = concatenate([along(x, axis, slice(span)), further], axis)
    return convert_to_tensor(x, dtype)
