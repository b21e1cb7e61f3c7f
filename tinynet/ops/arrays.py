"""Making, joining and padding tensors, and the ops that have no gradient."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinynet import nests
from tinynet.arguments import refuse_unsupported
from tinynet.autodiff import (
    Primitive,
    Shape,
    Tensor,
    as_tensor,
    as_tensors,
    selection,
    unrounded,
    wrap,
)
from tinynet.backend import mode
from tinynet.ops.core import axes_of, cast, filled_like, identity, join
from tinynet.spellings import hinted


@hinted
def zeros(shape: int | Sequence[int], dtype: Any = None) -> Tensor:
    """A tensor of zeros, float32 unless `dtype` is given."""
    return wrap(mode.xp.zeros(shape, dtype or np.float32))


@hinted
def ones(shape: int | Sequence[int], dtype: Any = None) -> Tensor:
    """A tensor of ones, float32 unless `dtype` is given."""
    return wrap(mode.xp.ones(shape, dtype or np.float32))


@hinted
def zeros_like(x: Any, dtype: Any = None) -> Tensor:
    """Zeros in the shape and the type of `x`."""
    return filled_like(x, 0, dtype)


@hinted
def ones_like(x: Any, dtype: Any = None) -> Tensor:
    """Ones in the shape and the type of `x`."""
    return filled_like(x, 1, dtype)


def shape(x: Any) -> Shape:
    """The length of each axis, as a tuple."""
    return as_tensor(x).shape


def convert_to_tensor(x: Any, dtype: Any = None, sparse: Any = None, ragged: Any = None) -> Tensor:
    """`x` as a tensor, in the type that NumPy would give it unless `dtype` is given."""
    refuse_unsupported("convert_to_tensor", sparse=sparse, ragged=ragged)
    x = as_tensor(x) if dtype is None else unrounded(x)
    return x if dtype is None or x.dtype == dtype else cast(x, dtype)


@hinted
def array(x: Any, dtype: Any = None) -> Tensor:
    """A tensor of these values. As in Keras, Python's numbers become float32 or int32."""
    if dtype is None and all(type(leaf) in (bool, int, float) for leaf in nests.flatten(x)):
        dtype = {"f": np.float32, "b": bool}.get(np.array(x).dtype.kind, np.int32)
        x = np.array(x, dtype)  # which refuses an integer that does not fit
    return identity(convert_to_tensor(x, dtype))


def convert_to_numpy(x: Any) -> np.ndarray:
    """A copy of the values that can be changed."""
    return as_tensor(x).numpy().copy()


def stop_gradient(variable: Any) -> Tensor:
    """The same values, as a constant."""
    return as_tensor(variable).detach()


@selection
def argmax(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Primitive:
    """The place of the first largest value, along `axis` or else the flattened tensor."""
    return (x.data.argmax(axis, keepdims=keepdims),)


@selection
def argmin(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Primitive:
    """The place of the first smallest value, along `axis` or else the flattened tensor."""
    return (x.data.argmin(axis, keepdims=keepdims),)


def one_hot(x: Any, num_classes: int, axis: int = -1, dtype: Any = None) -> Tensor:
    """A new axis of `num_classes` zeros, with a 1 at each label."""
    if not isinstance(axis, int | np.integer):
        raise TypeError(f"one_hot's third argument is the axis, not {axis!r}. Write dtype=...")
    x = expand_dims(x, axis)
    classes = [num_classes if i in axes_of(x, axis) else 1 for i in range(x.ndim)]
    return cast(x == wrap(mode.xp.arange(num_classes).reshape(classes)), dtype or np.float32)


@hinted
def expand_dims(x: Any, axis: int) -> Tensor:
    """With a new axis of length 1."""
    x = as_tensor(x)
    return x.reshape(np.expand_dims(np.broadcast_to(0, x.shape), axis).shape)


@hinted
def squeeze(x: Any, axis: int | None = None) -> Tensor:
    """Without `axis`, whose length must be 1; or without all such axes."""
    x = as_tensor(x)
    return x.reshape(np.broadcast_to(0, x.shape).squeeze(axis).shape)


@hinted
def concatenate(xs: Sequence[Any], axis: int = 0) -> Tensor:
    """The tensors joined along an axis that they have."""
    return join(*xs, axis=axis)


@hinted
def stack(x: Sequence[Any], axis: int = 0) -> Tensor:
    """The tensors joined along a new axis."""
    return concatenate([expand_dims(each, axis) for each in as_tensors(tuple(x))], axis)


@selection
def pad(
    x: Tensor, /, pad_width: Sequence[Sequence[int]], *, constant_values: float = 0
) -> Primitive:
    """Surround `x` with a constant. `pad_width` holds (before, after) for each axis."""
    axes = list(zip(x.shape, pad_width, strict=True))
    inside = tuple(slice(before, before + n) for n, (before, _) in axes)
    fill = float(constant_values)
    fits = x.dtype.kind == "f" or (
        fill.is_integer() and np.array(int(fill)).astype(x.dtype) == fill
    )
    padded = mode.xp.full([n + sum(widths) for n, widths in axes], fill, x.dtype if fits else float)
    padded[inside] = x.data
    return padded, lambda g, y: g[inside]
