"""Which inputs the fused kernels take, on every backend. The rest run as smaller ops."""

import math
from typing import Any

from tinynet import ops
from tinynet.autodiff import Shape
from tinynet.backend import Array
from tinynet.ops.windows import Window


def accepts_ending(kernel: Array, bias: Array, activation: Any, rate: float) -> bool:
    """Dropout is fused only behind ReLU, where a positive output shows that both let it pass."""
    fits = bias is None or bias.shape == kernel.shape[-1:]
    return fits and (activation is ops.relu or (activation is ops.linear and not rate))


def accepts_dense(x: Array, kernel: Array, bias: Array, activation: Any, rate: float) -> bool:
    fits = kernel.ndim == 2 and x.shape[-1:] == kernel.shape[:1]
    return fits and accepts_ending(kernel, bias, activation, rate)


def accepts_conv(
    x: Array, kernel: Array, bias: Array, window: Window, activation: Any, rate: float
) -> bool:
    fits = x.ndim == kernel.ndim and kernel.shape[:-1] == (*window.size, x.shape[-1])
    return fits and accepts_ending(kernel, bias, activation, rate)


def accepts_pool(shape: Shape, window: Window) -> bool:
    """The winning tap is kept in a byte."""
    return len(shape) == len(window.size) + 2 and math.prod(window.size) < 256


def padded_shape(shape: Shape, window: Window) -> Shape:
    return tuple(n + sum(margin) for n, margin in zip(shape, window.margins(shape)))


def output_shape(shape: Shape, window: Window, channels: int) -> Shape:
    return (shape[0], *window.positions(padded_shape(shape, window)), channels)


def accepts_targets(target: Array, scores: Array) -> bool:
    return scores.ndim > 1 and target.shape in (scores.shape, scores.shape[:-1])
