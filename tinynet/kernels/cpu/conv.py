"""The convolution ops' kernels. `conv_forward` and `conv_backward` do the work."""

from typing import Any

import numpy as np

from tinynet import ops
from tinynet.kernels.accepts import accepts_conv
from tinynet.kernels.cpu.conv_backward import conv_gradients
from tinynet.kernels.cpu.conv_forward import convolve
from tinynet.kernels.cpu.conv_plan import Gate, Geometry
from tinynet.kernels.cpu.dropout import dropout_settings
from tinynet.kernels.cpu.machine.memory import NOTHING, empty
from tinynet.kernels.cpu.pool import NO_POOLING, accepts_unpadded_pool, plan_pooling
from tinynet.kernels.cpu.product import NO_FLOOR, Finish
from tinynet.kernels.registry import Result
from tinynet.ops.windows import Window


def conv_block(
    x: np.ndarray,
    kernel: np.ndarray,
    bias: np.ndarray | None,
    window: Window,
    activation: Any,
    pool: Window | None = None,
    rate: float = 0,
    key: Any = None,
) -> Result:
    if not accepts_conv(x, kernel, bias, window, activation, rate):
        return NotImplemented
    filters, is_relu = kernel.shape[-1], activation is ops.relu
    geometry = Geometry(x.shape[1:], window, window.margins(x.shape)[1:-1], filters)
    shape, pooling = (len(x), *geometry.positions, filters), NO_POOLING
    if pool:
        if not accepts_unpadded_pool(shape, pool):
            return NotImplemented
        shape, pooling = (len(x), *pool.positions(shape), filters), plan_pooling(shape[1:], pool)

    y, winners = empty(shape), empty(shape if pool else 0, np.uint8)
    offsets, dropping = NOTHING if bias is None else bias, dropout_settings(rate, key)
    finish = Finish(False, bias is not None, offsets, 0.0 if is_relu else NO_FLOOR)
    convolve(y, x, kernel, geometry, (finish, dropping), pooling, winners)
    gate = Gate(y, is_relu, dropping[-1])
    return y, lambda g, needs: conv_gradients(g, gate, winners, x, kernel, geometry, pooling, needs)


def biased_conv(x: np.ndarray, kernel: np.ndarray, bias: Any, window: Window) -> Result:
    return conv_block(x, kernel, bias, window, ops.linear)
