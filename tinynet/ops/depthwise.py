"""Convolution of each channel by itself."""

import math
from typing import Any

from tinynet.arguments import refuse_unsupported
from tinynet.autodiff import Tensor, as_tensor, composite
from tinynet.ops.conv import conv
from tinynet.ops.shaping import repeat
from tinynet.ops.windows import Window, patches
from tinynet.spellings import hinted


@composite
def channel_conv(x: Tensor, kernel: Tensor, /, window: Window) -> Tensor:
    """One filter for each channel: the kernel is (*window.size, channels)."""
    taps = kernel.reshape(math.prod(window.size), x.shape[-1])
    return (patches(x, window) * taps).sum(-2)  # over (batch, *positions, taps, channels)


@hinted
def depthwise_conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    """With a kernel of (*window, channels, n), each channel alone makes n neighbouring outputs."""
    refuse_unsupported("depthwise_conv", data_format=data_format)
    x, kernel = as_tensor(inputs), as_tensor(kernel)
    if x.ndim != kernel.ndim or x.ndim < 3 or x.shape[-1] != kernel.shape[-2]:
        raise ValueError(f"A kernel of shape {kernel.shape} does not fit an input of {x.shape}.")
    *size, channels, copies = kernel.shape
    window = Window.of(len(size), size, strides, padding, dilation_rate)
    x = x if copies == 1 else repeat(x, copies, -1)
    return channel_conv(x, kernel.reshape(*size, channels * copies), window)


@hinted
def separable_conv(
    inputs: Any,
    depthwise_kernel: Any,
    pointwise_kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    """`depthwise_conv`, then a convolution of size 1 that mixes the channels."""
    y = depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return conv(y, pointwise_kernel)
