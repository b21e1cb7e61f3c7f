"""The further functions of `keras.ops` that custom layers and losses use."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinynet import backend
from tinynet.autodiff import Axes, Primitive, Tensor, as_tensor, log, matmul, op, wrap
from tinynet.ops.elementwise import exp, maximum, sqrt, square


def without_gradient(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """For NumPy's functions whose results are masks or steps."""

    def apply(x: Any, *others: Any) -> Tensor:
        x = as_tensor(x)
        return wrap(function(x.data, *(as_tensor(other, like=x).data for other in others)))

    apply.__name__ = function.__name__
    return apply


equal, not_equal = map(without_gradient, (np.equal, np.not_equal))
less, less_equal = map(without_gradient, (np.less, np.less_equal))
greater, greater_equal = map(without_gradient, (np.greater, np.greater_equal))
logical_and, logical_or = map(without_gradient, (np.logical_and, np.logical_or))
logical_not, isnan, sign = map(without_gradient, (np.logical_not, np.isnan, np.sign))
floor, ceil, round = map(without_gradient, (np.floor, np.ceil, np.rint))


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    values = backend.xp.arange(start, stop, 1 if step is None else step)
    return wrap(values.astype(dtype or (np.float32 if values.dtype.kind == "f" else np.int32)))


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Tensor:
    return wrap(backend.xp.eye(N, M, k, dtype or np.float32))


def full(shape: int | Sequence[int], fill_value: float, dtype: Any = None) -> Tensor:
    return wrap(backend.xp.full(shape, fill_value, dtype or np.float32))


@op
def log1p(x: Tensor) -> Primitive:
    return np.log1p(x.data), lambda g, y: g / (1 + x)


@op
def expm1(x: Tensor) -> Primitive:
    return np.expm1(x.data), lambda g, y: g * (y + 1)


def rsqrt(x: Any) -> Tensor:
    return 1 / sqrt(x)


def dot(x1: Any, x2: Any) -> Tensor:
    if as_tensor(x2).ndim > 2:
        raise ValueError("dot takes a vector or a matrix on its right. For batches, use matmul.")
    return matmul(x1, x2)


def var(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    x = as_tensor(x)
    return square(x - x.mean(axis, keepdims=True)).mean(axis, keepdims)


def std(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return sqrt(var(x, axis, keepdims))


def norm(x: Any, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The Euclidean norm."""
    return sqrt(square(x).sum(axis, keepdims))


def normalize(x: Any, axis: int = -1, *, epsilon: float = 1e-7) -> Tensor:
    """Scale to a Euclidean norm of 1."""
    return x * rsqrt(maximum(square(x).sum(axis, keepdims=True), epsilon**2))


def logsumexp(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    x = as_tensor(x)
    top = x.max(axis, keepdims=True).data
    shift = wrap(np.where(np.isfinite(top), top, 0))  # keeps exp from overflowing
    total = log(exp(x - shift).sum(axis, keepdims))
    return total + shift.reshape(total.shape)
