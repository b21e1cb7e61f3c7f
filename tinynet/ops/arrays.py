"""Making, joining and padding tensors, and the ops that have no gradient."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinynet import backend
from tinynet.autodiff import Primitive, Shape, Tensor, as_tensor, axes_of, op, wrap


def zeros(shape: int | Sequence[int], dtype: Any = None) -> Tensor:
    return wrap(backend.xp.zeros(shape, dtype or np.float32))


def ones(shape: int | Sequence[int], dtype: Any = None) -> Tensor:
    return wrap(backend.xp.ones(shape, dtype or np.float32))


def zeros_like(x: Any, dtype: Any = None) -> Tensor:
    return wrap(np.zeros_like(as_tensor(x).data, dtype))


def ones_like(x: Any, dtype: Any = None) -> Tensor:
    return wrap(np.ones_like(as_tensor(x).data, dtype))


def shape(x: Any) -> Shape:
    return as_tensor(x).shape


def convert_to_numpy(x: Any) -> np.ndarray:
    return np.array(as_tensor(x))


def stop_gradient(variable: Any) -> Tensor:
    return Tensor(variable)


def argmax(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return wrap(as_tensor(x).data.argmax(axis, keepdims=keepdims))


def argmin(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return wrap(as_tensor(x).data.argmin(axis, keepdims=keepdims))


def one_hot(x: Any, num_classes: int, dtype: Any = None) -> Tensor:
    is_class = as_tensor(x).data[..., None] == backend.xp.arange(num_classes)
    return wrap(is_class.astype(dtype or np.float32))


def expand_dims(x: Any, axis: int) -> Tensor:
    x = as_tensor(x)
    return x.reshape(np.expand_dims(x.data, axis).shape)


def squeeze(x: Any, axis: int | None = None) -> Tensor:
    x = as_tensor(x)
    return x.reshape(x.data.squeeze(axis).shape)


@op
def join(*xs: Tensor, axis: int) -> Primitive:
    before = (slice(None),) * axes_of(xs[0], axis)[0]
    edges = itertools.accumulate((x.shape[axis] for x in xs), initial=0)
    parts = [(*before, slice(*edge)) for edge in itertools.pairwise(edges)]
    joined = np.concatenate([x.data for x in xs], axis)
    return joined, *(lambda g, y, part=part: g[part] for part in parts)


def concatenate(xs: Sequence[Any], axis: int = 0) -> Tensor:
    return join(*map(as_tensor, xs), axis=axis)


def stack(x: Sequence[Any], axis: int = 0) -> Tensor:
    return concatenate([expand_dims(each, axis) for each in x], axis)


@op
def pad(
    x: Tensor, /, pad_width: Sequence[Sequence[int]], *, constant_values: float = 0
) -> Primitive:
    """Surround `x` with a constant. `pad_width` holds (before, after) for each axis."""
    axes = list(zip(x.shape, pad_width, strict=True))
    inside = tuple(slice(before, before + n) for n, (before, _) in axes)
    padded = backend.xp.full([n + sum(widths) for n, widths in axes], constant_values, x.dtype)
    padded[inside] = x.data
    return padded, lambda g, y: g[inside]
