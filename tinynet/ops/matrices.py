"""Triangles and diagonals. A tensor with more than two axes is a stack of matrices."""

from typing import Any

import numpy as np

from tinynet.autodiff import Tensor, as_tensor, wrap
from tinynet.backend import mode
from tinynet.ops.arrays import pad, zeros_like
from tinynet.ops.core import broadcast_to, keeping_integers
from tinynet.ops.elementwise import where
from tinynet.ops.shaping import moveaxis
from tinynet.spellings import hinted


@keeping_integers
def triangles(lower: Tensor, upper: Tensor, /, k: int) -> Tensor:
    """`lower` on and below the k-th diagonal, and `upper` above it."""
    if len(shape := np.broadcast_shapes(lower.shape, upper.shape)) < 2:
        raise ValueError(f"Only a matrix or a stack of them has triangles, not shape {shape}.")
    rows, columns = (mode.xp.arange(n, dtype=np.int32) for n in shape[-2:])
    return where(wrap(columns - rows[:, None] <= k), lower, upper)


@hinted
def tril(x: Any, k: int = 0) -> Tensor:
    """`x` with zeros above its k-th diagonal. 0 is the main one, and those above are positive."""
    return triangles(x, zeros_like(x), k)


@hinted
def triu(x: Any, k: int = 0) -> Tensor:
    """`x` with zeros below its k-th diagonal."""
    return triangles(zeros_like(x), x, k - 1)


def diagonal(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The elements x[i, i + offset] of these two axes, in a new last axis."""
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    x = x[..., max(-offset, 0) :, max(offset, 0) :]
    rows, columns = x.shape[-2:]
    return x.flatten(-2)[..., : min(rows, columns) * (columns + 1) : columns + 1]


def trace(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The sum of a diagonal."""
    return diagonal(x, offset, axis1, axis2).sum(-1)


@hinted
def diag(x: Any, k: int = 0) -> Tensor:
    """The k-th diagonal of a matrix, or the square matrix that has a vector there."""
    x = as_tensor(x)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(f"diag takes a vector or a matrix, not shape {x.shape}.")
    row = pad(x, [(max(k, 0), max(-k, 0))])
    return triu(tril(broadcast_to(row, row.shape * 2), k), k)


def outer(x1: Any, x2: Any) -> Tensor:
    """The matrix of x1[i] * x2[j]. Both are flattened first."""
    return as_tensor(x1).flatten()[:, None] * as_tensor(x2).flatten()
