"""Transposed convolution: each input position paints a patch, and overlapping patches add up."""

import math
from typing import Any

from tinynet.arguments import refuse_unsupported
from tinynet.autodiff import Shape, Tensor, as_tensor, composite
from tinynet.ops.activation import Activation, linear
from tinynet.ops.windows import Window, col2im


def kept_part(space: Shape, window: Window, output_padding: Any) -> list[slice]:
    """For each axis, the part of the painted canvas that is the output. It may reach past the
    last patch, by less than a stride."""
    if window.padding == "causal":
        raise ValueError('A transposed convolution takes padding "valid" or "same".')
    parts, extras = [], output_padding
    extras = extras if isinstance(extras, tuple) else [extras] * len(space)
    for n, stride, reach, extra in zip(space, window.strides, window.reach, extras, strict=True):
        if extra is not None and not 0 <= extra < stride:
            raise ValueError(f"output_padding must be from 0 to strides - 1, not {output_padding}.")
        if window.padding == "valid":
            last = max(reach, stride) if extra is None else reach + extra
        else:
            last = stride if extra is None else reach % 2 + extra
        start = max(reach - last, 0) // 2
        parts.append(slice(start, start + (n - 1) * stride + last))
    return parts


@composite
def transposed_conv(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    /,
    window: Window,
    output_padding: Any = None,
    activation: Activation = linear,
) -> Tensor:
    """`conv_transpose`, plus any bias, and then the activation."""
    # x is (batch, *space, channels) and the kernel (*window.size, filters, channels).
    if activation is not linear:
        return activation(transposed_conv(x, kernel, bias, window, output_padding))
    *size, filters, channels = kernel.shape
    if (x.ndim, x.shape[-1], window.size) != (kernel.ndim, channels, tuple(size)):
        raise ValueError(f"A kernel of shape {kernel.shape} does not fit an input of {x.shape}.")
    # (batch * positions, channels) @ (channels, taps * filters)
    columns = x.reshape(-1, channels) @ kernel.reshape(-1, channels).T
    columns = columns.reshape(*x.shape[:-1], math.prod(size), filters)
    kept = kept_part(x.shape[1:-1], window, output_padding)
    axes = zip(x.shape[1:-1], window.strides, window.reach, kept)
    canvas = [max((n - 1) * stride + reach, part.stop) for n, stride, reach, part in axes]
    y = col2im(columns, window, (len(x), *canvas, filters))[:, *kept]
    return y if bias is None else y + bias


def conv_transpose(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    output_padding: Any = None,
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    """The gradient of `conv` for its inputs. The kernel is (*window, filters, channels)."""
    refuse_unsupported("conv_transpose", data_format=data_format)
    kernel = as_tensor(kernel)
    window = Window.of(kernel.ndim - 2, kernel.shape[:-2], strides, padding, dilation_rate)
    extra = tuple(output_padding) if isinstance(output_padding, list) else output_padding
    return transposed_conv(inputs, kernel, None, window, extra)
