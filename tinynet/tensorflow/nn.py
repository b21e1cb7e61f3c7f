"""`tf.nn`."""

from functools import partial
from typing import Any

from tinynet import activations, ops, random
from tinynet.autodiff import Tensor
from tinynet.tensorflow import math
from tinynet.tensorflow.random import stream
from tinynet.tensorflow.tensors import alike, integers, named, standing_for, tensor


def _activation(name: str) -> Any:
    def apply(features: Any) -> Tensor:
        return op(tensor(features))

    op = activations.get(name)
    apply.__name__, apply.__doc__ = name, op.__doc__
    return standing_for(name, named(apply))


relu, relu6, elu, selu = map(_activation, ["relu", "relu6", "elu", "selu"])
softsign, silu, swish = map(_activation, ["softsign", "silu", "swish"])
sigmoid, tanh, softplus = math.sigmoid, math.tanh, math.softplus
top_k, in_top_k, l2_normalize = math.top_k, math.in_top_k, math.l2_normalize


@partial(standing_for, "leaky_relu")
@named
def leaky_relu(features: Any, alpha: float = 0.2) -> Tensor:
    """x where x > 0, and alpha * x elsewhere."""
    return ops.leaky_relu(tensor(features), alpha)


@partial(standing_for, "gelu")
@named
def gelu(features: Any, approximate: bool = False) -> Tensor:
    """x times the probability that a unit normal is below x."""
    return ops.gelu(tensor(features), approximate)


@partial(standing_for, "softmax")
@named
def softmax(logits: Any, axis: int | None = None) -> Tensor:
    """exp(x) / sum(exp(x)) along `axis`, or else the last."""
    return ops.softmax(tensor(logits), -1 if axis is None else axis)


@partial(standing_for, "log_softmax")
@named
def log_softmax(logits: Any, axis: int | None = None) -> Tensor:
    """x - log(sum(exp(x))) along `axis`, or else the last."""
    return ops.log_softmax(tensor(logits), -1 if axis is None else axis)


@named
def softmax_cross_entropy_with_logits(labels: Any, logits: Any, axis: int = -1) -> Tensor:
    """-sum(labels * log_softmax(logits)) over `axis`."""
    return ops.categorical_crossentropy(labels, tensor(logits), True, axis)


@named
def sparse_softmax_cross_entropy_with_logits(labels: Any, logits: Any) -> Tensor:
    """-log_softmax(logits)[label] for each row."""
    return ops.sparse_categorical_crossentropy(labels, tensor(logits), True)


@named
def sigmoid_cross_entropy_with_logits(labels: Any, logits: Any) -> Tensor:
    """The binary cross-entropy of sigmoid(logits), for each element."""
    return ops.binary_crossentropy(labels, tensor(logits), True)


@named
def l2_loss(t: Any) -> Tensor:
    """sum(t ** 2) / 2"""
    return ops.square(tensor(t)).sum() / 2


@named
def bias_add(value: Any, bias: Any) -> Tensor:
    """value + bias, along the last axis."""
    return ops.add(*alike(value, bias))


@named
def dropout(x: Any, rate: float, noise_shape: Any = None, seed: int | None = None) -> Tensor:
    """Zero each element with probability `rate`, and divide the rest by 1 - rate."""
    return random.dropout(tensor(x), rate, noise_shape, stream(seed))


@named
def embedding_lookup(params: Any, ids: Any) -> Tensor:
    """The rows of `params` at `ids`."""
    return ops.take(tensor(params), ids, 0)


@named
def moments(x: Any, axes: Any, *, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The mean and the variance over `axes`."""
    return ops.moments(tensor(x), integers(axes), keepdims)


@named
def batch_normalization(
    x: Any, mean: Any, variance: Any, offset: Any, scale: Any, variance_epsilon: float
) -> Tensor:
    """scale * (x - mean) / sqrt(variance + epsilon) + offset. Either of the two may be None."""
    scale, offset = 1.0 if scale is None else scale, 0.0 if offset is None else offset
    x, mean, variance, offset, scale = alike(x, mean, variance, offset, scale)
    return (x - mean) * ops.rsqrt(variance + variance_epsilon) * scale + offset


def _spatial(lengths: Any, x: Tensor, data_format: str | None) -> Any:
    """TensorFlow's windows and strides may also list a 1 for the batch and for the channels."""
    if data_format not in (None, "NWC", "NHWC", "NDHWC"):
        raise ValueError(f"Channels must come last, so data_format cannot be {data_format!r}.")
    if not isinstance(lengths, list | tuple):
        return 1 if lengths is None else lengths
    if len(lengths) == x.ndim and lengths[0] == lengths[-1] == 1:
        return tuple(lengths[1:-1])
    return lengths[0] if len(lengths) == 1 else tuple(lengths)


@named
def conv2d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: str,
    data_format: str | None = None,
    dilations: Any = None,
) -> Tensor:
    """Slide filters of (*window, channels, outputs) over (batch, *space, channels)."""
    x, kernel = alike(input, filters)
    strides, dilations = (_spatial(each, x, data_format) for each in (strides, dilations))
    return ops.conv(x, kernel, strides, str(padding).lower(), None, dilations)


def _pooling(op: Any) -> Any:
    def pool(
        input: Any, ksize: Any, strides: Any, padding: str, data_format: str | None = None
    ) -> Tensor:
        x = tensor(input)
        ksize, strides = (_spatial(each, x, data_format) for each in (ksize, strides))
        return op(x, ksize, strides, str(padding).lower())

    pool.__doc__ = op.__doc__
    return named(pool)


max_pool = max_pool1d = max_pool2d = _pooling(ops.max_pool)
avg_pool = avg_pool1d = avg_pool2d = _pooling(ops.average_pool)
