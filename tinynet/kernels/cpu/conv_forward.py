"""Convolution of any rank, with ReLU, max-pooling and dropout applied while it is in cache."""

from typing import Any

import numpy as np

from tinynet.kernels.cpu import planar, winograd
from tinynet.kernels.cpu.ahead import QUEUE, emptied, expect
from tinynet.kernels.cpu.conv_plan import NO_GATE, Gate, Geometry, Plan, pad, plan_conv
from tinynet.kernels.cpu.copying import fill
from tinynet.kernels.cpu.dense import NO_DROPOUT
from tinynet.kernels.cpu.dropout import drop
from tinynet.kernels.cpu.machine.hardware import LANES
from tinynet.kernels.cpu.machine.jit import inner
from tinynet.kernels.cpu.machine.memory import empty
from tinynet.kernels.cpu.machine.pointers import on_stack
from tinynet.kernels.cpu.machine.team import Job, own, parallel, scratch, share, task_count
from tinynet.kernels.cpu.planar import Planes, convolve_planes, plan_planes
from tinynet.kernels.cpu.pool import NO_POOLING, Pooling, pool_images
from tinynet.kernels.cpu.product import NO_FLOOR, PLAIN, Finish, Matrix, Pointer, Rows, product
from tinynet.kernels.cpu.winograd import Tiling, convolve_tiles, plan_tiling

DEPTH_BLOCK = 512  # keeps the part of the kernel in use within the second-level cache
NO_WINNERS = np.empty(0, np.uint8)


@inner
def convolve_directly(
    y: Pointer, x: Pointer, w: Pointer, images: int, plan: Plan, finish: Finish
) -> None:
    for k in range(0, plan.patch, DEPTH_BLOCK):
        depth = min(DEPTH_BLOCK, plan.patch - k)
        floor = finish.floor if k + depth == plan.patch else NO_FLOOR
        step = Finish(k > 0, finish.add_bias and k == 0, finish.bias, floor, finish.ahead)
        patches, weights = Matrix(x, plan.origins, plan.taps + k), Rows(w, plan.filter_rows + k)
        rows = images * plan.positions
        product(Rows(y, plan.filter_rows), patches, weights, rows, plan.filters, depth, step)


@parallel
def forward(
    job: Job,
    arrays: Any,
    images: int,
    plan: Plan,
    tiling: Tiling | None,
    planes: Planes | None,
    pooling: Pooling,
    ending: Any,
    spare: Any,
) -> None:
    """A method whose plan is None is left out of the machine code."""
    y, winners, x, w, gate = arrays
    (given, dropping), padding, ahead = ending, plan.padding, on_stack(QUEUE, np.int64)
    finish = Finish(False, given.add_bias, given.bias, given.floor, ahead)
    spare_x, spare_z, room = own(spare[0], job), own(spare[1], job), own(spare[2], job)
    y_size = (pooling.positions if pooling.tap_count else plan.positions) * plan.filters
    copies = padding.size != padding.padded_size or gate.is_relu or planes is not None
    fill(spare_x, spare[0][1] if copies else 0, 0.0)

    first, end = share(job, images, 1)
    for n in range(first, end, plan.group):
        count, at = min(plan.group, end - n), n * y_size
        if copies:
            pad(spare_x, x, gate, n, count, padding)
        coming = min(plan.group, end - n - count)
        expect(
            emptied(ahead),
            gate.y + (n + count) * padding.size,
            gate.is_relu * coming * padding.size,
        )
        expect(ahead, x + (n + count) * padding.size, coming * padding.size)
        expect(ahead, y + (at + count * y_size), coming * y_size)
        source = spare_x if copies else x + n * padding.size
        z = spare_z if pooling.tap_count else y + at
        if tiling is not None:
            convolve_tiles(z, source, w, count, tiling, finish, room)
        elif planes is not None:
            convolve_planes(z, source, w, count, planes, finish, room)
        else:
            convolve_directly(z, source, w, count, plan, finish)
        if pooling.tap_count:
            pool_images(y + at, winners + at, z, count, pooling)
        if dropping[1]:
            drop(y + at, y + at, at, count * y_size, *dropping)


def beats_direct(geometry: Geometry, images: int) -> bool:
    return bool(plan_tiling(geometry, images) or plan_planes(geometry))


def cycles_of(plan: Plan, images: int) -> int:
    return images * plan.positions * (plan.patch + 8) * -(-plan.filters // LANES) // 2


def convolve(
    y: np.ndarray,
    x: np.ndarray,
    kernel: np.ndarray,
    geometry: Geometry,
    ending: tuple[Finish, Any] = (PLAIN, NO_DROPOUT),
    pooling: Pooling = NO_POOLING,
    winners: np.ndarray = NO_WINNERS,
    gate: Gate = NO_GATE,
) -> None:
    plan, tiling, planes = plan_conv(geometry), plan_tiling(geometry, len(x)), plan_planes(geometry)
    if tiling:
        size, plain = tiling.channels * plan.filters, kernel
        kernel = empty(16 * tiling.depth * plan.filters)
        winograd.transform_kernel(
            task_count(kernel.size // 8, size), kernel, plain, size, tiling.pieces
        )
    spare = scratch(
        plan.group * plan.padding.padded_size
        + LANES * (geometry.image[-1] + 1),  # see convolve_planes
        plan.group * pooling.input_size,
        winograd.scratch_size(tiling) if tiling else planar.scratch_size(planes) if planes else 0,
    )
    arrays, plans = (y, winners, x, kernel, gate), (plan, tiling, planes, pooling)
    # Winograd's tasks take unequal times, as it skips what is blank, so they are cut finer.
    tasks = task_count(cycles_of(plan, len(x)), len(x), 16 if tiling and plan.group == 1 else 4)
    forward(tasks, arrays, len(x), *plans, ending, spare)
