"""The further functions of `keras.ops` that custom layers and losses use."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tinynet.autodiff import Axes, Primitive, Tensor, as_tensor, op, wrap
from tinynet.backend import mode
from tinynet.ops.core import axes_of, broadcast_to, cast, log, matmul, stepwise
from tinynet.ops.elementwise import exp, maximum, sqrt, square, where
from tinynet.ops.shaping import moveaxis
from tinynet.spellings import hinted


def unary_step(function: np.ufunc, doc: str) -> Callable[..., Tensor]:
    """For NumPy's functions whose results are masks or steps, and so have no gradient."""

    def apply(x: Any) -> Tensor:
        return stepwise(x, function=function)

    apply.__name__ = apply.__qualname__ = function.__name__
    apply.__doc__ = doc
    return apply


def binary_step(function: np.ufunc, doc: str) -> Callable[..., Tensor]:
    def apply(x1: Any, x2: Any) -> Tensor:
        return stepwise(x1, x2, function=function)

    apply.__name__ = apply.__qualname__ = function.__name__
    apply.__doc__ = doc
    return apply


equal, not_equal = binary_step(np.equal, "x1 == x2"), binary_step(np.not_equal, "x1 != x2")
less, less_equal = binary_step(np.less, "x1 < x2"), binary_step(np.less_equal, "x1 <= x2")
greater = binary_step(np.greater, "x1 > x2")
greater_equal = binary_step(np.greater_equal, "x1 >= x2")
logical_and = binary_step(np.logical_and, "Whether both are true, or other than 0.")
logical_or = binary_step(np.logical_or, "Whether either is true, or other than 0.")
logical_not = unary_step(np.logical_not, "Whether x is false, or 0.")
isnan = unary_step(np.isnan, "Whether x is NaN.")
isinf = unary_step(np.isinf, "Whether x is infinite.")
isfinite = unary_step(np.isfinite, "Whether x is neither infinite nor NaN.")
sign = unary_step(np.sign, "-1, 0 or 1, as x is negative, zero or positive.")
floor = unary_step(np.floor, "The largest whole number that is at most x.")
ceil = unary_step(np.ceil, "The smallest whole number that is at least x.")


def round(x: Any, decimals: int = 0) -> Tensor:
    """To the nearest multiple of 10 ** -decimals. Halves go to the even one."""
    return stepwise(x, function=partial(np.round, decimals=decimals) if decimals else np.round)


@hinted
def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    """start, start + step, ... up to but without `stop`; or from 0 up to `start`."""
    values = mode.xp.arange(start, stop, 1 if step is None else step)
    return wrap(values.astype(dtype or (np.float32 if values.dtype.kind == "f" else np.int32)))


@hinted
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`; with `retstep`, also their spacing."""
    if operator.index(num) < 0:
        raise ValueError(f"num must not be negative, but is {num}.")
    given = [x.dtype for x in (start, stop) if isinstance(x, Tensor) and x.dtype.kind == "f"]
    floats = np.result_type(np.float32, *given)
    start, stop, gaps = cast(start, np.float64), cast(stop, np.float64), num - bool(endpoint)
    step = (stop - start) / max(gaps, 1)
    places = arange(num, dtype=np.float64).reshape(num, *[1] * step.ndim)
    values = moveaxis(where(places == max(gaps, 1), stop, start + places * step), 0, axis)
    dtype = np.dtype(dtype or floats)
    values = cast(values if dtype.kind == "f" else floor(values), dtype)
    return (values, cast(step * (1 if gaps > 0 else math.nan), floats)) if retstep else values


@hinted
def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Tensor:
    """A matrix of zeros with ones on its k-th diagonal."""
    return wrap(mode.xp.eye(N, M, k, dtype or np.float32))


@hinted
def full(shape: int | Sequence[int], fill_value: Any, dtype: Any = None) -> Tensor:
    """A tensor of one value, float32 unless `dtype` is given."""
    return cast(broadcast_to(fill_value, np.atleast_1d(shape).tolist()), dtype or np.float32)


@op
def log1p(x: Tensor) -> Primitive:
    """log(1 + x), accurate near 0."""
    return np.log1p(x.data), lambda g, y: g / (1 + x)


@op
def expm1(x: Tensor) -> Primitive:
    """exp(x) - 1, accurate near 0."""
    return np.expm1(x.data), lambda g, y: g * (y + 1)


@op
def erf(x: Tensor) -> Primitive:
    """The integral of 2 / sqrt(pi) * exp(-t**2) from 0 to x."""
    from scipy import special  # whose ufuncs CuPy takes over, as it does NumPy's

    return special.erf(x.data), lambda g, y: g * (2 / math.sqrt(math.pi)) * exp(-x * x)


def rsqrt(x: Any) -> Tensor:
    """1 / sqrt(x)"""
    return 1 / sqrt(x)


def dot(x1: Any, x2: Any) -> Tensor:
    """x1 @ x2, for a vector or a matrix on the right."""
    if as_tensor(x2).ndim > 2:
        raise ValueError("dot takes a vector or a matrix on its right. For batches, use matmul.")
    return matmul(x1, x2)


@hinted
def var(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """mean((x - mean(x)) ** 2) over `axis`."""
    x = as_tensor(x)
    return square(x - x.mean(axis, keepdims=True)).mean(axis, keepdims)


def root(squares: Tensor) -> Tensor:
    """The root of a sum of squares. At 0 that has a kink, like `abs`, and the slope is 0."""
    is_zero = squares == 0
    return where(is_zero, 0, sqrt(where(is_zero, 1, squares)))


@hinted
def std(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """sqrt(var(x)), whose gradient is 0 where all the values are equal."""
    x = as_tensor(x)
    # A mean is rounded, so only this shift gives equal values a variance of exactly 0.
    return root(var(x - x.max(axis, keepdims=True).detach(), axis, keepdims))


@hinted
def norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The Euclidean norm, or along one axis sum(|x| ** ord) ** (1 / ord)."""
    x = as_tensor(x)
    is_of_vectors = len(axes_of(x, axis)) == 1
    if ord is None or ord == (2 if is_of_vectors else "fro"):
        return root(square(x).sum(axis, keepdims))
    if not is_of_vectors or isinstance(ord, str) or ord <= 0:
        raise ValueError(f"norm does not support ord={ord!r} on axis {axis} of shape {x.shape}.")
    if ord == math.inf:
        return abs(x).max(axis, keepdims)
    return (abs(x) ** ord).sum(axis, keepdims) ** (1 / ord)


@hinted
def normalize(x: Any, axis: int = -1, *, epsilon: float | None = None) -> Tensor:
    """Scale to a Euclidean norm of 1."""
    x, least = as_tensor(x), 1e-7 if epsilon is None else epsilon
    return x * rsqrt(maximum(square(x).sum(axis, keepdims=True), least**2))


@hinted
def logsumexp(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """log(sum(exp(x))) over `axis`, without overflow."""
    x = as_tensor(x)
    top = x.max(axis, keepdims=True).detach()
    shift = where(stepwise(top, function=np.isfinite), top, 0)  # keeps exp from overflowing
    total = log(exp(x - shift).sum(axis, keepdims))
    return total + shift.reshape(total.shape)
