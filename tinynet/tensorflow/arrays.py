"""TensorFlow's functions for filling, shaping and picking."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinynet import ops
from tinynet.autodiff import Tensor
from tinynet.ops.shaping import along
from tinynet.tensorflow.tensors import (
    TensorShape,
    alike,
    convert_to_tensor,
    integers,
    named,
    tensor,
)


@named
def zeros(shape: Any, dtype: Any = None) -> Tensor:
    """float32 zeros, unless `dtype` is given."""
    return ops.zeros(integers(shape), dtype)


@named
def ones(shape: Any, dtype: Any = None) -> Tensor:
    """float32 ones, unless `dtype` is given."""
    return ops.ones(integers(shape), dtype)


@named
def zeros_like(input: Any, dtype: Any = None) -> Tensor:
    """Zeros in the shape and the type of `input`."""
    return ops.zeros_like(tensor(input), dtype)


@named
def ones_like(input: Any, dtype: Any = None) -> Tensor:
    """Ones in the shape and the type of `input`."""
    return ops.ones_like(tensor(input), dtype)


@named
def fill(dims: Any, value: Any) -> Tensor:
    """One value, in the shape `dims`."""
    return ops.broadcast_to(tensor(value), integers(dims))


@named
def eye(num_rows: int, num_columns: int | None = None, *, dtype: Any = None) -> Tensor:
    """An identity matrix."""
    return ops.eye(num_rows, num_columns, dtype=dtype)


@named
def range(start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None) -> Tensor:
    """start, start + delta, ... up to but without `limit`; or from 0 up to `start`."""
    return ops.arange(integers(start), integers(limit), integers(delta), dtype)


@named
def linspace(start: Any, stop: Any, num: int, *, axis: int = 0) -> Tensor:
    """`num` evenly spaced values, with both ends."""
    start, stop = alike(start, stop)
    return ops.linspace(start, stop, num, axis=axis)


@named
def cast(x: Any, dtype: Any) -> Tensor:
    """The same values in another type."""
    return ops.cast(x, dtype)


@named
def identity(input: Any) -> Tensor:
    """The same values, in a tensor of their own."""
    return ops.array(tensor(input))


@named
def stop_gradient(input: Any) -> Tensor:
    """The same values, as a constant."""
    return tensor(input).detach()


@named
def shape(input: Any) -> TensorShape:
    """The length of each axis, in Python's integers."""
    return TensorShape(tensor(input).shape)


@named
def size(input: Any) -> Tensor:
    """The number of elements."""
    return tensor(int(tensor(input).size))


@named
def rank(input: Any) -> Tensor:
    """The number of axes."""
    return tensor(tensor(input).ndim)


@named
def reshape(tensor: Any, shape: Any) -> Tensor:
    """The same elements in another shape, in which one length may be -1."""
    return ops.reshape(convert_to_tensor(tensor), integers(shape))


@named
def transpose(a: Any, perm: Any = None) -> Tensor:
    """The axes in the order `perm`, or else reversed."""
    return ops.transpose(tensor(a), integers(perm))


@named
def expand_dims(input: Any, axis: Any) -> Tensor:
    """With a new axis of length 1."""
    return ops.expand_dims(tensor(input), integers(axis))


@named
def squeeze(input: Any, axis: Any = None) -> Tensor:
    """Without these axes of length 1, or without all such."""
    return ops.squeeze(tensor(input), integers(axis))


@named
def broadcast_to(input: Any, shape: Any) -> Tensor:
    """`input`, repeated to fill `shape`."""
    return ops.broadcast_to(tensor(input), integers(shape))


@named
def concat(values: Sequence[Any], axis: int) -> Tensor:
    """The tensors joined along an axis that they have."""
    return ops.concatenate(alike(*values), axis)


@named
def stack(values: Sequence[Any], axis: int = 0) -> Tensor:
    """The tensors joined along a new axis."""
    return ops.stack(alike(*values), axis)


@named
def unstack(value: Any, num: int | None = None, axis: int = 0) -> list[Tensor]:
    """The slices along `axis`, of which there must be `num`."""
    return ops.unstack(tensor(value), num, axis)


@named
def split(value: Any, num_or_size_splits: Any, axis: int = 0) -> list[Tensor]:
    """This many equal parts, or parts of these sizes, of which one may be -1."""
    x, sizes = tensor(value), integers(num_or_size_splits)
    if isinstance(sizes, int):
        return ops.split(x, sizes, axis)
    lengths = [x.shape[axis] - sum(sizes) - 1 if n == -1 else n for n in sizes]
    if sum(lengths) != x.shape[axis] or min(lengths) < 0:
        raise ValueError(f"Axis {axis} of {x.shape} does not split into the sizes {sizes}.")
    return ops.split(x, list(itertools.accumulate(lengths[:-1])), axis)


@named
def tile(input: Any, multiples: Any) -> Tensor:
    """The whole of `input`, repeated this many times along each axis."""
    return ops.tile(tensor(input), integers(multiples))


@named
def repeat(input: Any, repeats: Any, axis: int | None = None) -> Tensor:
    """Each element `repeats` times in a row: one count, or one for each."""
    return ops.repeat(tensor(input), integers(repeats), axis)


@named
def reverse(tensor: Any, axis: Any) -> Tensor:
    """In reverse order along these axes."""
    return ops.flip(convert_to_tensor(tensor), integers(axis))


@named
def pad(tensor: Any, paddings: Any, mode: str = "CONSTANT", constant_values: float = 0) -> Tensor:
    """`paddings` holds (before, after) for each axis. `mode` may also be REFLECT or SYMMETRIC."""
    return ops.pad(convert_to_tensor(tensor), integers(paddings), mode.lower(), constant_values)


@named
def gather(params: Any, indices: Any, *, axis: int | None = None, batch_dims: int = 0) -> Tensor:
    """The slices at `indices` along `axis`. The first `batch_dims` axes are matched in pairs."""
    x, places = tensor(params), tensor(indices)
    if not batch_dims:
        return ops.take(x, places, axis or 0)
    if batch_dims < 0 or (axis is not None and axis % x.ndim != batch_dims):
        raise ValueError("gather supports batch_dims only with the axis that follows them.")
    grids = np.indices(places.shape, sparse=True)
    return x[(*grids[:batch_dims], places)]


@named
def gather_nd(params: Any, indices: Any) -> Tensor:
    """The parts that the rows of `indices` name."""
    return tensor(params)[tuple(ops.unstack(tensor(indices), axis=-1))]


@named
def boolean_mask(tensor: Any, mask: Any, axis: int | None = None) -> Tensor:
    """The slices where `mask` is true."""
    return along(convert_to_tensor(tensor), axis or 0, ops.cast(mask, bool))


@named
def where(condition: Any, x: Any = None, y: Any = None) -> Tensor:
    """`x` where the condition is true and `y` elsewhere; with neither, the places where it is."""
    if (x is None) != (y is None):
        raise ValueError("where takes both x and y, or neither.")
    if x is None:
        return tensor(np.argwhere(tensor(condition).numpy()))
    return ops.where(condition, *alike(x, y))


@named
def one_hot(
    indices: Any,
    depth: int,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
) -> Tensor:
    """A new axis of `depth` zeros, with a 1 at each index."""
    is_on = ops.one_hot(indices, integers(depth), -1 if axis is None else axis, bool)
    given = [tensor(x).dtype for x in (on_value, off_value) if x is not None]
    dtype = dtype or (given[0] if given else np.float32)
    on, off = 1 if on_value is None else on_value, 0 if off_value is None else off_value
    return ops.where(is_on, tensor(on, dtype), tensor(off, dtype))


@named
def argsort(values: Any, axis: int = -1, direction: str = "ASCENDING") -> Tensor:
    """The places of the values in their order, which may also be "DESCENDING"."""
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f'direction is "ASCENDING" or "DESCENDING", not {direction!r}.')
    return ops.argsort(tensor(values) if direction == "ASCENDING" else -tensor(values), axis)


@named
def sort(values: Any, axis: int = -1, direction: str = "ASCENDING") -> Tensor:
    """The values in their order, which may also be "DESCENDING"."""
    return ops.take_along_axis(tensor(values), argsort(values, axis, direction), axis)
