"""Direct convolution of any rank, with ReLU, max-pooling and dropout applied while in cache."""

from typing import Any

import numpy as np

from tinynet import ops
from tinynet.kernels.accepts import accepts_conv, output_shape
from tinynet.kernels.cpu import winograd
from tinynet.kernels.cpu.conv_backward import conv_gradients
from tinynet.kernels.cpu.conv_plan import Plan, padded, plan_conv
from tinynet.kernels.cpu.dropout import drop, dropout_settings
from tinynet.kernels.cpu.jit import LANES
from tinynet.kernels.cpu.memory import NOTHING, empty
from tinynet.kernels.cpu.pool import (
    NO_POOLING,
    Pooling,
    accepts_unpadded_pool,
    plan_pooling,
    pool_images,
)
from tinynet.kernels.cpu.product import NO_FLOOR, Finish, Matrix, Pointer, Rows, product
from tinynet.kernels.cpu.team import Job, flat, own, parallel, scratch, share, task_count
from tinynet.kernels.cpu.winograd import Tiling, convolve
from tinynet.kernels.registry import Result
from tinynet.ops.windows import Window

DEPTH_BLOCK = 512  # keeps the part of the kernel in use within the second-level cache


@parallel
def forward(
    job: Job,
    y: Pointer,
    winners: Pointer,
    x: Pointer,
    w: Pointer,
    images: int,
    plan: Plan,
    tiling: Tiling,
    pooling: Pooling,
    finish: Finish,
    dropping: Any,
    spare: Any,
) -> None:
    spare_x, spare_z, spare_tiles = own(spare[0], job), own(spare[1], job), own(spare[2], job)
    y_size = (pooling.positions if pooling.tap_count else plan.positions) * plan.filters
    first, end = share(job, images, 1)
    for n in range(first, end, plan.group):
        count, at = min(plan.group, end - n), n * y_size
        source = padded(spare_x, x + n * plan.padding.size, count, plan.padding)
        z = spare_z if pooling.tap_count else y + at
        if tiling.tiles:
            convolve(z, source, w, count, tiling, finish, spare_tiles)
        else:
            for k in range(0, plan.patch, DEPTH_BLOCK):
                depth = min(DEPTH_BLOCK, plan.patch - k)
                floor = finish.floor if k + depth == plan.patch else NO_FLOOR
                product(
                    Rows(z, plan.filter_rows),
                    Matrix(source, plan.origins, plan.taps + k),
                    Rows(w, plan.filter_rows + k),
                    count * plan.positions,
                    plan.filters,
                    depth,
                    Finish(k > 0, finish.add_bias and k == 0, finish.bias, floor),
                )
        if pooling.tap_count:
            pool_images(y + at, winners + at, z, count, pooling)
        if dropping[1]:
            drop(y + at, y + at, at, count * y_size, *dropping)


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
    shape, pooling = output_shape(x.shape, window, filters), NO_POOLING
    if pool:
        if not accepts_unpadded_pool(shape, pool):
            return NotImplemented
        shape, pooling = output_shape(shape, pool, filters), plan_pooling(shape[1:], pool)
    plan = plan_conv(x.shape[1:], window, filters)
    tiling, weights = winograd.plan_tiling(x.shape, window, filters, plan.group), kernel
    if tiling.tiles:
        size = kernel.size // 9
        weights = empty(16 * size)
        winograd.transform_kernel(task_count(2 * size, size), weights, kernel, size)

    y, winners = empty(shape), empty(shape if pool else 0, np.uint8)
    finish = Finish(
        False,
        bias is not None,
        NOTHING if bias is None else flat(bias),
        0.0 if is_relu else NO_FLOOR,
    )
    dropping = dropout_settings(rate, key)
    spare = scratch(
        plan.group * plan.padding.padded_size,
        plan.group * pooling.input_size,
        winograd.scratch_size(tiling),
    )
    work = len(x) * plan.positions * (plan.patch + 8) * -(-filters // LANES) // 2
    forward(
        task_count(work, most=len(x)),
        *(y, winners, x, weights, len(x), plan, tiling, pooling, finish, dropping, spare),
    )

    def backward(g: np.ndarray, needs: list[bool]) -> tuple[Any, ...]:
        gate = (flat(y) if is_relu else NOTHING, is_relu, dropping[-1])
        return conv_gradients(g, gate, winners, x, kernel, window, pooling, needs, work)

    return y, backward


def biased_conv(x: np.ndarray, kernel: np.ndarray, bias: Any, window: Window) -> Result:
    return conv_block(x, kernel, bias, window, ops.linear)
