"""`tf.math`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinynet import ops
from tinynet.autodiff import Tensor
from tinynet.ops.sorting import TopK
from tinynet.tensorflow.tensors import alike, integers, named, standing_for, tensor

Function = Callable[..., Tensor]


def _like(op: Function, function: Function) -> Function:
    function.__name__, function.__doc__ = op.__name__, op.__doc__
    return named(function)


def _unary(op: Function) -> Function:
    return _like(op, lambda x: op(tensor(x)))


def _binary(op: Function) -> Function:
    return _like(op, lambda x, y: op(*alike(x, y)))


def _reduction(op: Function) -> Function:
    def reduce(input_tensor: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
        return op(tensor(input_tensor), integers(axis), keepdims)

    return _like(op, reduce)


def _place(op: Function) -> Function:
    def find(input: Any, axis: Any = None, output_type: Any = np.int64) -> Tensor:
        return ops.convert_to_tensor(op(tensor(input), integers(axis) or 0), output_type)

    find.__doc__ = f"`ops.{op.__name__}` along `axis`, or else along the first axis."
    return named(find)


abs, negative, sign = _unary(ops.abs), _unary(ops.negative), _unary(ops.sign)
exp, expm1, log, log1p = _unary(ops.exp), _unary(ops.expm1), _unary(ops.log), _unary(ops.log1p)
square, sqrt, rsqrt = _unary(ops.square), _unary(ops.sqrt), _unary(ops.rsqrt)
sin, cos, tan = _unary(ops.sin), _unary(ops.cos), _unary(ops.tan)
sinh, cosh, tanh = _unary(ops.sinh), _unary(ops.cosh), standing_for("tanh", _unary(ops.tanh))
floor, ceil, round, erf = _unary(ops.floor), _unary(ops.ceil), _unary(ops.round), _unary(ops.erf)
sigmoid, log_sigmoid = standing_for("sigmoid", _unary(ops.sigmoid)), _unary(ops.log_sigmoid)
softplus = standing_for("softplus", _unary(ops.softplus))
reciprocal, logical_not = _unary(ops.reciprocal), _unary(ops.logical_not)
is_nan, is_inf, is_finite = _unary(ops.isnan), _unary(ops.isinf), _unary(ops.isfinite)

add, subtract, multiply = _binary(ops.add), _binary(ops.subtract), _binary(ops.multiply)
divide = truediv = _binary(ops.divide)
mod = floormod = _binary(ops.mod)
floordiv, divide_no_nan = _binary(ops.floor_divide), _binary(ops.divide_no_nan)
pow, maximum, minimum = _binary(ops.power), _binary(ops.maximum), _binary(ops.minimum)
equal, not_equal = _binary(ops.equal), _binary(ops.not_equal)
less, less_equal = _binary(ops.less), _binary(ops.less_equal)
greater, greater_equal = _binary(ops.greater), _binary(ops.greater_equal)
logical_and, logical_or = _binary(ops.logical_and), _binary(ops.logical_or)
logical_xor = _binary(ops.logical_xor)

reduce_sum, reduce_prod = _reduction(ops.sum), _reduction(ops.prod)
reduce_max, reduce_min = _reduction(ops.max), _reduction(ops.min)
reduce_any, reduce_all = _reduction(ops.any), _reduction(ops.all)
reduce_std, reduce_variance = _reduction(ops.std), _reduction(ops.var)
reduce_logsumexp = _reduction(ops.logsumexp)
argmax, argmin = _place(ops.argmax), _place(ops.argmin)


@named
def reduce_mean(input_tensor: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The mean over `axis`. That of integers is rounded towards zero, as in TensorFlow."""
    x = tensor(input_tensor)
    mean = ops.mean(x, integers(axis), keepdims)
    return mean.astype(x.dtype) if x.dtype.kind in "iu" else mean


@named
def squared_difference(x: Any, y: Any) -> Tensor:
    """(x - y) ** 2"""
    return ops.square(subtract(x, y))


@named
def add_n(inputs: Sequence[Any]) -> Tensor:
    """The sum of a list of tensors."""
    return functools.reduce(ops.add, alike(*inputs))


@named
def count_nonzero(
    input: Any, axis: Any = None, keepdims: bool = False, dtype: Any = np.int64
) -> Tensor:
    """How many values are not 0."""
    return reduce_sum(tensor(input) != 0, axis, keepdims).astype(dtype)


@named
def cumsum(x: Any, axis: int = 0) -> Tensor:
    """y[i] = x[0] + ... + x[i]"""
    return ops.cumsum(tensor(x), axis)


@named
def cumprod(x: Any, axis: int = 0) -> Tensor:
    """y[i] = x[0] * ... * x[i]"""
    return ops.cumprod(tensor(x), axis)


@named
def l2_normalize(x: Any, axis: Any = None, epsilon: float = 1e-12) -> Tensor:
    """x / sqrt(max(sum(x ** 2), epsilon))"""
    return multiply(x, rsqrt(maximum(reduce_sum(square(x), axis, True), epsilon)))


@named
def top_k(input: Any, k: int = 1, sorted: bool = True) -> TopK:
    """The `values` and `indices` of the `k` largest along the last axis."""
    return ops.top_k(tensor(input), integers(k), sorted)


@named
def in_top_k(targets: Any, predictions: Any, k: int) -> Tensor:
    """For each row, whether fewer than `k` scores are above the target's."""
    return ops.in_top_k(targets, predictions, k)


@named
def confusion_matrix(
    labels: Any,
    predictions: Any,
    num_classes: int | None = None,
    weights: Any = None,
    dtype: Any = np.int32,
) -> Tensor:
    """counts[i, j] is how often the label i met the prediction j."""
    pairs = np.array([tensor(x).numpy().reshape(-1) for x in (labels, predictions)], np.int64)
    if pairs.min(initial=0) < 0:
        raise ValueError(f"Labels and predictions must not be negative, as {pairs.min()} is.")
    counts = np.zeros([num_classes or pairs.max(initial=-1) + 1] * 2, dtype)
    np.add.at(counts, tuple(pairs), 1 if weights is None else np.asarray(weights, dtype))
    return tensor(counts)


@named
def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any) -> Tensor:
    """min(max(t, clip_value_min), clip_value_max)"""
    return ops.clip(*alike(tensor(t), clip_value_min, clip_value_max))


@named
def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None) -> Tensor:
    """`t`, scaled down if its Euclidean norm over `axes` is above `clip_norm`."""
    norm = ops.norm(tensor(t), axis=integers(axes), keepdims=True)
    return multiply(t, divide(clip_norm, maximum(norm, clip_norm)))


@named
def clip_by_global_norm(t_list: Sequence[Any], clip_norm: Any) -> tuple[list[Any], Tensor]:
    """The tensors, scaled down if their joint norm is above `clip_norm`; and that norm."""
    norm = sqrt(add_n([reduce_sum(square(t)) for t in t_list if t is not None]))
    scale = divide(clip_norm, maximum(norm, clip_norm))
    return [t if t is None else multiply(t, scale) for t in t_list], norm
