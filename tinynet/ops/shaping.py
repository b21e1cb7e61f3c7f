"""Cutting, repeating and reordering tensors. All are indexing or reshaping underneath."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinynet.autodiff import Axes, Tensor, as_tensor
from tinynet.ops.arrays import squeeze
from tinynet.ops.core import axes_of, broadcast_to, transpose
from tinynet.spellings import hinted


def along(x: Tensor, axis: int, index: Any) -> Tensor:
    """Index one axis, and leave the others whole."""
    return x[(*[slice(None)] * axes_of(x, axis)[0], index)]


@hinted
def split(x: Any, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Cut along `axis`, into this many equal parts or at these places."""
    x, cuts = as_tensor(x), indices_or_sections
    if isinstance(cuts, int | np.integer):
        if x.shape[axis] % cuts:
            raise ValueError(f"Axis {axis} of {x.shape} does not split into {cuts} equal parts.")
        cuts = [i * x.shape[axis] // cuts for i in range(1, cuts)]
    return [along(x, axis, slice(*edge)) for edge in itertools.pairwise([0, *cuts, None])]


@hinted
def unstack(x: Any, num: int | None = None, axis: int = 0) -> list[Tensor]:
    """A list of the slices along `axis`, without that axis. There must be `num`, if given."""
    # A slice's gradient is as large as what it was cut from, so this cuts by halves.
    x = as_tensor(x)
    if num not in (None, x.shape[axis]):
        raise ValueError(f"Axis {axis} of {x.shape} does not have num={num} slices.")
    if x.shape[axis] <= 1:
        return [squeeze(x, axis)] if x.shape[axis] else []
    halves = split(x, [x.shape[axis] // 2], axis)
    return [part for half in halves for part in unstack(half, axis=axis)]


@hinted
def take(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    """The slices at `indices` along `axis`, or else the elements of the flattened tensor."""
    x, indices = as_tensor(x), as_tensor(indices)  # a tuple would index several axes
    return x.reshape(-1)[indices] if axis is None else along(x, axis, indices)


@hinted
def flip(x: Any, axis: Axes = None) -> Tensor:
    """In reverse order along `axis`, or along all the axes."""
    x = as_tensor(x)
    return x[tuple(slice(None, None, -1 if i in axes_of(x, axis) else 1) for i in range(x.ndim))]


def moveaxis(x: Any, source: Any, destination: Any) -> Tensor:
    """With the axes `source` moved to `destination`, and the rest in their order."""
    x = as_tensor(x)
    order = np.moveaxis(np.empty(range(x.ndim)), source, destination).shape  # lengths name the axes
    return transpose(x, order)


@hinted
def repeat(x: Any, repeats: Any, axis: int | None = None) -> Tensor:
    """Each element `repeats` times in a row: one count, or one for each."""
    x = as_tensor(x).reshape(-1) if axis is None else as_tensor(x)
    (axis,) = axes_of(x, axis)
    if np.ndim(repeats):
        return along(x, axis, np.arange(x.shape[axis]).repeat(np.asarray(repeats)))
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    copies = broadcast_to(x.reshape(*before, length, 1, *after), (*before, length, repeats, *after))
    return copies.reshape((*before, length * repeats, *after))


def tile(x: Any, repeats: int | Sequence[int]) -> Tensor:
    """The whole of `x`, repeated this many times along each axis."""
    x, counts = as_tensor(x), np.atleast_1d(repeats).tolist()
    shape = (1,) * (len(counts) - x.ndim) + x.shape
    pairs = list(zip([1] * (x.ndim - len(counts)) + counts, shape))  # (copies, length)
    x = x.reshape([n for length in shape for n in (1, length)])
    return broadcast_to(x, [n for pair in pairs for n in pair]).reshape([a * b for a, b in pairs])
