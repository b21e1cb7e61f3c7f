"""Sorting, and picking by place. Ties keep their order, and NaN counts as the largest value."""

from typing import Any, NamedTuple

import numpy as np

from tinynet.autodiff import Primitive, Tensor, as_tensor, selection, wrap
from tinynet.backend import mode
from tinynet.ops.core import axes_of, keeping_integers
from tinynet.spellings import hinted


def with_axis(x: Any, axis: int | None) -> tuple[Tensor, int]:
    """With no axis, NumPy works along the flattened array."""
    x = as_tensor(x)
    return (x.flatten(), 0) if axis is None else (x, axes_of(x, axis)[0])


def index_along(x: Tensor, indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    """`indices` for one axis, and 0, 1, 2, ... for each of the others."""
    return tuple(
        indices if i == axis else wrap(mode.xp.arange(n).reshape(n, *[1] * (x.ndim - i - 1)))
        for i, n in enumerate(x.shape)
    )


@hinted
def take_along_axis(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    """For axis 1 of a matrix, y[i, j] = x[i, indices[i, j]]; and likewise for any other."""
    (x, axis), indices = with_axis(x, axis), as_tensor(indices)
    if indices.ndim != x.ndim or indices.dtype.kind not in "iu":
        raise ValueError(
            f"take_along_axis needs integer indices with as many axes as x, of shape {x.shape}, "
            f"not {indices.dtype} of shape {indices.shape}."
        )
    return x[index_along(x, indices, axis)]


@keeping_integers
def picked(x: Tensor, order: Tensor, /, axis: int) -> Tensor:
    """`take_along_axis` for indices that must be in range, so `tn.jit` need not stop to look."""
    return x[index_along(x, order, axis)]


@selection
def sorting_order(x: Tensor, /, axis: int) -> Primitive:
    """`argsort`, along an axis that is given."""
    return (np.argsort(x.data, axis, kind="stable").astype(np.int32),)


@hinted
def argsort(x: Any, axis: int | None = -1) -> Tensor:
    """The places of the values along `axis`, from the smallest to the largest."""
    return sorting_order(*with_axis(x, axis))


@hinted
def sort(x: Any, axis: int | None = -1) -> Tensor:
    """The values along `axis`, from the smallest to the largest."""
    x, axis = with_axis(x, axis)
    return picked(x, sorting_order(x, axis), axis)


class TopK(NamedTuple):
    """What `top_k` gives."""

    values: Tensor
    indices: Tensor


@hinted
def top_k(x: Any, k: int, sorted: bool = True, is_stable: bool = True) -> TopK:
    """The `k` largest values along the last axis, largest first, and their indices. They are
    always sorted, and equal values keep their order."""
    x, axis = with_axis(x, -1)
    if not 0 <= k <= x.shape[-1]:
        raise ValueError(f"k must be from 0 to the last length of shape {x.shape}, not {k}.")
    # Reversing twice puts the first of equal values first.
    from_the_end = sorting_order(x[..., ::-1], axis)[..., : -k - 1 : -1]
    indices = (x.shape[-1] - 1 - from_the_end).astype(np.int32)
    return TopK(picked(x, indices, axis), indices)
