"""The op behind each NumPy function that has one. A function here takes NumPy's parameters, or the
first few of them, and gives NotImplemented for values that it does not cover."""

import math
from typing import Any

import numpy as np

from tinynet import ops
from tinynet.autodiff import Axes, Tensor, as_tensor
from tinynet.methods import FUNCTIONS
from tinynet.numpy_calls import WITH_OPS
from tinynet.ops.core import axes_of, identity
from tinynet.ops.maths import root


def reduction(op: Any) -> Any:
    return lambda a, axis=None, *, keepdims=False: op(a, axis, keepdims)


def var(a: Any, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    variance = ops.var(a, axis, keepdims)
    return variance * correction(a, axis, ddof) if ddof else variance


def std(a: Any, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    deviation = ops.std(a, axis, keepdims)
    return deviation * math.sqrt(correction(a, axis, ddof)) if ddof else deviation


def correction(x: Tensor, axis: Axes, ddof: float) -> float:
    count = math.prod(x.shape[i] for i in axes_of(x, axis))
    return count / (count - ddof) if count > ddof else math.nan


def norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Any:
    is_vector = len(axes_of(x, axis)) == 1
    if ord is None or ord == (2 if is_vector else "fro"):
        return ops.norm(x, axis=axis, keepdims=keepdims)
    return abs(x).sum(axis, keepdims) if is_vector and ord == 1 else NotImplemented


def dot(a: Any, b: Any) -> Any:
    if 0 in (np.ndim(a), np.ndim(b)):
        return ops.multiply(a, b)
    return ops.matmul(a, b) if np.ndim(b) <= 2 else NotImplemented


def einsum(*operands: Any, optimize: Any = False) -> Any:
    return ops.einsum(*operands) if isinstance(operands[0], str) else NotImplemented


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    return np.nonzero(condition) if x is None and y is None else ops.where(condition, x, y)


def clip(a: Any, a_min: Any = None, a_max: Any = None) -> Tensor:
    a = a if a_min is None else ops.maximum(a, a_min)
    return a if a_max is None else ops.minimum(a, a_max)


def concatenate(arrays: Any, axis: int | None = 0) -> Tensor:
    return ops.concatenate(list(map(ravel, arrays)) if axis is None else arrays, axis or 0)


def ravel(a: Any) -> Tensor:
    return as_tensor(a).reshape(-1)


def with_axes(a: Any, count: int) -> Tensor:
    a = as_tensor(a)
    return a.reshape((1,) * (count - a.ndim) + a.shape)


def hstack(tup: Any) -> Tensor:
    parts = [with_axes(x, 1) for x in tup]
    return ops.concatenate(parts, min(parts[0].ndim - 1, 1))


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    return NotImplemented if np.ndim(repeats) else ops.repeat(a, int(repeats), axis)


def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    if mode != "constant" or np.ndim(constant_values) or isinstance(pad_width, dict):
        return NotImplemented
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    return ops.pad(array, widths, constant_values=constant_values)


SAME_NAME = """
add subtract multiply divide power matmul negative absolute square sqrt exp expm1 log log1p sin cos
tanh maximum minimum mod
"""
WITH_OPS |= {getattr(np, name): getattr(ops, name) for name in SAME_NAME.split()}
WITH_OPS |= {
    np.fabs: ops.abs,
    np.positive: identity,
    np.reciprocal: lambda x: 1 / x,
    np.exp2: lambda x: 2**x,
    np.log2: lambda x: ops.log(x) / math.log(2),
    np.log10: lambda x: ops.log(x) / math.log(10),
    np.hypot: lambda x1, x2: root(ops.square(x1) + ops.square(x2)),
    np.sum: reduction(ops.sum),
    np.mean: reduction(ops.mean),
    np.average: reduction(ops.mean),
    np.max: reduction(ops.max),
    np.amax: reduction(ops.max),
    np.min: reduction(ops.min),
    np.amin: reduction(ops.min),
    np.var: var,
    np.std: std,
    np.linalg.norm: norm,
    np.linalg.matmul: ops.matmul,
    np.dot: dot,
    np.outer: lambda a, b: ops.outer(a, b),
    np.einsum: einsum,
    np.prod: reduction(ops.prod),
    np.cumsum: lambda a, axis=None: ops.cumsum(a, axis),
    np.cumprod: lambda a, axis=None: ops.cumprod(a, axis),
    np.sort: lambda a, axis=-1: ops.sort(a, axis),
    np.take_along_axis: lambda arr, indices, axis=-1: ops.take_along_axis(arr, indices, axis),
    np.tril: lambda m, k=0: ops.tril(m, k) if m.ndim > 1 else NotImplemented,
    np.triu: lambda m, k=0: ops.triu(m, k) if m.ndim > 1 else NotImplemented,
    np.diag: lambda v, k=0: ops.diag(v, k),
    np.diagonal: lambda a, offset=0, axis1=0, axis2=1: ops.diagonal(a, offset, axis1, axis2),
    np.trace: lambda a, offset=0, axis1=0, axis2=1: ops.trace(a, offset, axis1, axis2),
    np.where: where,
    np.clip: clip,
    np.concatenate: concatenate,
    np.stack: lambda arrays, axis=0: ops.stack(arrays, axis),
    np.hstack: hstack,
    np.vstack: lambda tup: ops.concatenate([with_axes(x, 2) for x in tup]),
    np.split: lambda ary, indices_or_sections, axis=0: ops.split(ary, indices_or_sections, axis),
    np.pad: pad,
    np.copy: lambda a: identity(a),
    np.ravel: ravel,
    np.atleast_1d: lambda a: with_axes(a, 1),
    np.atleast_2d: lambda a: with_axes(a, 2),
    np.reshape: lambda a, shape: ops.reshape(a, shape),
    np.transpose: lambda a, axes=None: ops.transpose(a, axes),
    np.swapaxes: lambda a, axis1, axis2: ops.swapaxes(a, axis1, axis2),
    np.moveaxis: lambda a, source, destination: ops.moveaxis(a, source, destination),
    np.expand_dims: lambda a, axis: ops.expand_dims(a, axis),
    np.squeeze: lambda a, axis=None: ops.squeeze(a, axis),
    np.broadcast_to: lambda array, shape: ops.broadcast_to(array, np.atleast_1d(shape).tolist()),
    np.full_like: lambda a, fill_value: ops.full(a.shape, fill_value, a.dtype),
    np.flip: lambda m, axis=None: ops.flip(m, axis),
    np.take: lambda a, indices, axis=None: ops.take(a, indices, axis),
    np.tile: lambda A, reps: ops.tile(A, reps),
    np.repeat: repeat,
}
# NumPy 2.0 has only some of these.
NEWER = {"astype": lambda x, dtype: ops.cast(x, dtype), "unstack": ops.unstack}
WITH_OPS |= {getattr(np, name): op for name, op in NEWER.items() if hasattr(np, name)}

FUNCTIONS |= vars(ops) | {"var": var, "std": std, "clip": clip}
