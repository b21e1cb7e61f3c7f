"""Convolution over any number of spatial axes: a dense layer applied to every patch."""

import math
from typing import Any

from tinynet.arguments import refuse_unsupported
from tinynet.autodiff import Tensor, as_tensor, composite
from tinynet.backend import Array
from tinynet.ops.activation import Activation
from tinynet.ops.dense import affine
from tinynet.ops.dropout import dropout
from tinynet.ops.pool import window_max
from tinynet.ops.windows import Window, patches


@composite
def biased_conv(x: Tensor, kernel: Tensor, bias: Tensor | None, /, window: Window) -> Tensor:
    """`conv`, plus any bias."""
    # x is (batch, *space, channels) and the kernel (*window.size, channels, filters).
    if kernel.shape[:-1] != (*window.size, x.shape[-1]):
        raise ValueError(f"A kernel of shape {kernel.shape} does not fit an input of {x.shape}.")
    columns = patches(x, window)  # (batch, *positions, taps, channels)
    patch_size, filters = math.prod(kernel.shape[:-1]), kernel.shape[-1]
    # (batch * positions, patch_size) @ (patch_size, filters) -> (batch * positions, filters)
    y = affine(columns.reshape(-1, patch_size), kernel.reshape(patch_size, filters), bias)
    return y.reshape(*columns.shape[:-2], filters)


def conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    """Slide a kernel of (*window, channels, filters) over inputs of (batch, *space, channels)."""
    refuse_unsupported("conv", data_format=data_format)
    kernel = as_tensor(kernel)
    window = Window.of(kernel.ndim - 2, kernel.shape[:-2], strides, padding, dilation_rate)
    return biased_conv(inputs, kernel, None, window)


@composite
def conv_block(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    /,
    window: Window,
    activation: Activation,
    pool: Window | None = None,
    rate: float = 0,
    key: Array = None,
) -> Tensor:
    """A convolution layer, then any max-pooling, then any dropout."""
    if rate:
        return dropout(conv_block(x, kernel, bias, window, activation, pool), rate, key)
    if pool:
        return window_max(conv_block(x, kernel, bias, window, activation), pool)
    return activation(biased_conv(x, kernel, bias, window))
