"""Transposed convolution, an image at a time: a product gives each position's patch, and a
table adds the patches into the output while they are in cache."""

import math
from typing import Any, NamedTuple

import numpy as np

from tinynet import ops
from tinynet.autodiff import Shape
from tinynet.kernels.caches import cached
from tinynet.kernels.cpu.ahead import QUEUE, emptied
from tinynet.kernels.cpu.conv_backward import turn
from tinynet.kernels.cpu.copying import add_column_sums, fill
from tinynet.kernels.cpu.dense import NO_DROPOUT, add_up
from tinynet.kernels.cpu.dropout import undo_relu
from tinynet.kernels.cpu.machine.hardware import LANES, THREADS
from tinynet.kernels.cpu.machine.memory import NOTHING, empty
from tinynet.kernels.cpu.machine.pointers import on_stack
from tinynet.kernels.cpu.machine.team import Job, own, parallel, scratch, share, task_count
from tinynet.kernels.cpu.mixing import Links, Mix, mix_image, tabulate
from tinynet.kernels.cpu.product import NO_FLOOR, Finish, Matrix, Pointer, Rows, plainly, product
from tinynet.kernels.cpu.tables import pitches
from tinynet.kernels.registry import Result
from tinynet.ops.conv_transpose import kept_part
from tinynet.ops.windows import Window

CHUNK = 128  # positions that the kernel's gradient sums at a time


class Plan(NamedTuple):
    positions: int  # of the input
    channels: int
    patch: int  # taps * filters
    paint: Mix  # from the patches to the output
    gather: Mix  # and back
    steps: Pointer  # i
    channel_rows: Pointer  # i * channels
    patch_rows: Pointer  # i * patch


@cached
def plan_painting(image: Shape, window: Window, filters: int, extra: Any) -> tuple[Shape, Plan]:
    """An output image's shape, and the plan."""
    space, axes = image[:-1], []
    patch_pitches = pitches((*space, *window.size))
    for axis, kept in enumerate(kept_part(space, window, extra)):
        position, tap = np.indices((space[axis], window.size[axis]))
        outputs = position * window.strides[axis] + tap * window.dilation[axis] - kept.start
        inputs = position * patch_pitches[axis] + tap * patch_pitches[len(space) + axis]
        is_kept = (outputs >= 0) & (outputs < kept.stop - kept.start)
        axes.append(Links(kept.stop - kept.start, outputs[is_kept], inputs[is_kept], 1))
    positions, channels, taps = math.prod(space), image[-1], math.prod(window.size)
    patch, tables = taps * filters, tabulate(axes, positions * taps, filters)
    steps = np.arange(max(positions, channels, patch))
    plan = Plan(positions, channels, patch, *tables, steps, steps * channels, steps * patch)
    return (*(axis.length for axis in axes), filters), plan


@parallel
def forward(
    job: Job, y: Pointer, x: Pointer, w: Pointer, images: int, plan: Plan, finish: Finish, room: Any
) -> None:
    """`w` is (channels, patch)."""
    positions, channels, patch, paint, gather, steps, channel_rows, patch_rows = plan
    patches, plain = Rows(own(room, job), patch_rows), plainly(False, w, finish.ahead)
    first, end = share(job, images, 1)
    for n in range(first, end):
        image = Matrix(x + n * positions * channels, channel_rows, steps)
        product(patches, image, Rows(w, patch_rows), positions, patch, channels, plain)
        mix_image(y + n * gather.input_size, patches.data, paint, finish, 0.0)


@parallel
def backward(
    job: Job,
    dx: Pointer,
    partials: Pointer,
    needs: Any,
    g: Pointer,
    y: Pointer,
    is_relu: bool,
    x: Pointer,
    w: Pointer,
    images: int,
    plan: Plan,
    rooms: Any,
) -> None:
    """`w` is (patch, channels). Each task sums its own gradients of it and of the bias."""
    positions, channels, patch, paint, gather, steps, channel_rows, patch_rows = plan
    filters, y_size = paint.channels, gather.input_size
    patches, gated = own(rooms[0], job), own(rooms[1], job)
    ahead = emptied(on_stack(QUEUE, np.int64))
    plain, adding = plainly(False, w, ahead), plainly(True, w, ahead)
    dw = partials + job.task * (patch * channels + filters)
    fill(dw, patch * channels + filters, 0.0)
    first, end = share(job, images, 1)
    for n in range(first, end):
        dz, at = g + n * y_size, n * positions * channels
        if is_relu:
            undo_relu(gated, dz, y + n * y_size, y_size, 1.0)
            dz = gated
        add_column_sums(dw + patch * channels, dz, filters, paint.pixels, filters)
        mix_image(patches, dz, gather, plain, 0.0)
        if needs[0]:
            slopes, target = Matrix(patches, patch_rows, steps), Rows(dx + at, channel_rows)
            product(target, slopes, Rows(w, channel_rows), positions, channels, patch, plain)
        for p in range(0, positions if needs[1] else 0, CHUNK):
            turned, image = Matrix(patches, steps, patch_rows + p), Rows(x + at, channel_rows + p)
            depth = min(CHUNK, positions - p)
            product(Rows(dw, channel_rows), turned, image, patch, channels, depth, adding)


def transposed_conv(
    x: np.ndarray,
    kernel: np.ndarray,
    bias: np.ndarray | None,
    window: Window,
    output_padding: Any = None,
    activation: Any = ops.linear,
) -> Result:
    filters, is_relu = kernel.shape[-2], activation is ops.relu
    fits = x.ndim == kernel.ndim and kernel.shape == (*window.size, filters, x.shape[-1])
    fits &= bias is None or bias.shape == (filters,)
    if not (fits and (is_relu or activation is ops.linear)):
        return NotImplemented
    shape, plan = plan_painting(x.shape[1:], window, filters, output_padding)
    y, turned, images = empty((len(x), *shape)), empty(kernel.size), len(x)
    turn(task_count(kernel.size // 4, plan.patch), turned, kernel, plan.patch, plan.channels)
    offsets = NOTHING if bias is None else bias
    finish = Finish(False, bias is not None, offsets, 0.0 if is_relu else NO_FLOOR)
    work = x.size * -(-plan.patch // LANES)
    room = scratch(plan.paint.input_size)[0]
    forward(task_count(work, images), y, x, turned, images, plan, finish, room)

    def gradients(g: np.ndarray, needs: list[bool]) -> tuple[Any, ...]:
        tasks, size = task_count(work, min(images, 2 * THREADS)), kernel.size + filters
        dx, partials, total = empty(x.shape if needs[0] else 0), empty(tasks * size), empty(size)
        rooms, wanted = scratch(plan.paint.input_size, y.size // images), (needs[0], needs[1])
        backward(tasks, dx, partials, wanted, g, y, is_relu, x, kernel, images, plan, rooms)
        add_up(task_count(size, size), total, partials, tasks, size, NO_FLOOR, NO_DROPOUT)
        return dx, total[: kernel.size].reshape(kernel.shape), total[kernel.size :]

    return y, gradients
