"""The rest of `keras.ops` that tutorials use. Each is a line or two of other ops."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from tinynet.autodiff import Axes, Tensor, as_tensor, as_tensors
from tinynet.ops import arrays
from tinynet.ops.arrays import concatenate, zeros_like
from tinynet.ops.core import axes_of, broadcast_to, cast, log, mean
from tinynet.ops.elementwise import cos, exp, sin, where
from tinynet.ops.maths import expm1, isfinite, isnan, var
from tinynet.ops.rectifiers import softplus
from tinynet.ops.shaping import along, moveaxis, take
from tinynet.ops.sorting import take_along_axis

T = TypeVar("T")


def logical_xor(x1: Any, x2: Any) -> Tensor:
    """Whether just one of the two is true, or other than 0."""
    return cast(x1, bool) != cast(x2, bool)


def tan(x: Any) -> Tensor:
    """The tangent, of radians."""
    return sin(x) / cos(x)


def sinh(x: Any) -> Tensor:
    """(exp(x) - exp(-x)) / 2"""
    return (expm1(x) - expm1(-as_tensor(x))) / 2


def cosh(x: Any) -> Tensor:
    """(exp(x) + exp(-x)) / 2"""
    return (exp(x) + exp(-as_tensor(x))) / 2


def log2(x: Any) -> Tensor:
    """The logarithm to base 2."""
    return log(x) / math.log(2)


def log10(x: Any) -> Tensor:
    """The logarithm to base 10."""
    return log(x) / math.log(10)


def log_sigmoid(x: Any) -> Tensor:
    """log(sigmoid(x)), without underflow."""
    return -softplus(-as_tensor(x))


def reciprocal(x: Any) -> Tensor:
    """1 / x"""
    return 1 / as_tensor(x)


def divide_no_nan(x1: Any, x2: Any) -> Tensor:
    """x1 / x2, and 0 where x2 is 0."""
    x1, x2 = as_tensors((x1, x2))
    return where(x2 == 0, 0, x1 / where(x2 == 0, 1, x2))


def nan_to_num(x: Any, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    """With NaN and the infinities replaced: unless given, by 0 and the type's extremes."""
    if (x := as_tensor(x)).dtype.kind != "f":
        return x
    most = float(np.finfo(x.dtype).max)
    high, low = most if posinf is None else posinf, -most if neginf is None else neginf
    return where(isnan(x), nan, where(x == math.inf, high, where(x == -math.inf, low, x)))


def count_nonzero(x: Any, axis: Axes = None) -> Tensor:
    """How many values are not 0."""
    return (as_tensor(x) != 0).sum(axis).astype(np.int32)


def moments(x: Any, axes: Axes, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The mean and the variance over `axes`."""
    return mean(x, axes, keepdims), var(x, axes, keepdims)


def in_top_k(targets: Any, predictions: Any, k: int) -> Tensor:
    """For each row, whether fewer than `k` scores are above the target's, which must be finite."""
    scores = as_tensor(predictions)
    own = take_along_axis(scores, as_tensor(targets)[..., None], -1)
    return ((scores > own).sum(-1) < k) & isfinite(own[..., 0])


def tensordot(x1: Any, x2: Any, axes: Any = 2) -> Tensor:
    """Products, summed over this many last axes of x1 and first of x2, or over a list for each."""
    x1, x2 = as_tensors((x1, x2))
    left, right = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left, right = axes_of(x1, left), axes_of(x2, right)
    if [x1.shape[i] for i in left] != [x2.shape[i] for i in right]:
        raise ValueError(f"Axes {left} of {x1.shape} do not fit axes {right} of {x2.shape}.")
    count, inner = len(left), math.prod(x1.shape[i] for i in left)
    x1, x2 = moveaxis(x1, left, range(-count, 0)), moveaxis(x2, right, range(count))
    rows, columns = x1.shape[: x1.ndim - count], x2.shape[count:]
    return (x1.reshape(-1, inner) @ x2.reshape(inner, -1)).reshape((*rows, *columns))


def ndim(x: Any) -> int:
    """The number of axes."""
    return as_tensor(x).ndim


def size(x: Any) -> int:
    """The number of elements."""
    return math.prod(as_tensor(x).shape)


def is_tensor(x: object) -> bool:
    """Whether it is a tensor or a variable."""
    return isinstance(x, Tensor)


def ravel(x: Any) -> Tensor:
    """All the elements in one axis."""
    return as_tensor(x).ravel()


def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    """One value, in the shape and the type of `x`."""
    blank = zeros_like(x, dtype)
    return blank + cast(fill_value, blank.dtype)


def hstack(xs: Sequence[Any]) -> Tensor:
    """Vectors joined end to end, or matrices side by side."""
    return concatenate(xs, min(ndim(xs[0]) - 1, 1))


def vstack(xs: Sequence[Any]) -> Tensor:
    """Vectors or matrices joined one below the other."""
    return concatenate([x if x.ndim > 1 else x.reshape(1, -1) for x in map(as_tensor, xs)])


def roll(x: Any, shift: Any, axis: Axes = None) -> Tensor:
    """Shifted along each `axis`, or else the flattened tensor. What falls off comes round again."""
    x = as_tensor(x)
    if axis is None:
        return roll(x.ravel(), shift, 0).reshape(x.shape)
    for places, each in np.broadcast(shift, axis):
        x = take(x, np.roll(np.arange(x.shape[each]), places), int(each))
    return x


def diff(a: Any, n: int = 1, axis: int = -1) -> Tensor:
    """a[i + 1] - a[i] along `axis`, taken `n` times."""
    x = as_tensor(a)
    for _ in range(n):
        x = along(x, axis, slice(1, None)) - along(x, axis, slice(-1))
    return x


def meshgrid(*x: Any, indexing: str = "xy") -> list[Tensor]:
    """Each vector, spread over the grid of them all. "xy" swaps the first two axes of "ij"."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f'indexing is "xy" or "ij", not {indexing!r}.')
    shape = [size(each) for each in x]
    spread = [
        moveaxis(broadcast_to(ravel(each), [*shape[:i], *shape[i + 1 :], shape[i]]), -1, i)
        for i, each in enumerate(x)
    ]
    return [each.swapaxes(0, 1) for each in spread] if indexing == "xy" and len(x) > 1 else spread


def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Tensor:
    """`pad_width` holds (before, after) for each axis. `mode` may be "reflect" or "symmetric"."""
    x = as_tensor(x)
    widths = np.broadcast_to(pad_width, (x.ndim, 2)).tolist()
    if mode == "constant":
        return arrays.pad(x, widths, constant_values=constant_values or 0)
    if mode not in ("reflect", "symmetric") or constant_values:
        raise ValueError(
            f'mode is "constant" or, with no value, "reflect" or "symmetric": {mode!r}.'
        )
    for axis, width in enumerate(widths):
        x = take(x, np.pad(np.arange(x.shape[axis]), width, mode), axis)  # type: ignore[call-overload]
    return x


def average(x: Any, axis: Axes = None, weights: Any = None) -> Tensor:
    """The mean, with `weights` in the shape of `x` or one for each place along `axis`."""
    if weights is None:
        return mean(x, axis)
    x, weights = as_tensor(x), as_tensor(weights)
    if weights.shape != x.shape:
        if not isinstance(axis, int) or weights.shape != (x.shape[axis],):
            raise ValueError(f"Weights of {weights.shape} do not fit axis {axis} of {x.shape}.")
        x, axis = moveaxis(x, axis, -1), -1
    return (x * weights).sum(axis) / weights.sum(axis)


def copy(x: Any) -> Tensor:
    """The same values, in a tensor of their own."""
    return arrays.array(x)


def dtype(x: Any) -> str:
    """The name of the values' type."""
    return as_tensor(x).dtype.name


def cond(pred: Any, true_fn: Callable[[], T], false_fn: Callable[[], T]) -> T:
    """The result of one function or the other."""
    return true_fn() if pred else false_fn()
