"""The gradients of `conv`, a group of images at a time.

With dz the gradient of the convolution's own output, as (positions, filters):

    dw = patches' @ dz        summed by each task, and then over the tasks in a fixed order
    dx: dz @ w' gives each patch's gradient, which is added into the image one run at a time

Behind max-pooling and ReLU most of dz is zero, and then both products visit only the rest. Where
the forward pass has a better method than the direct one, dx goes through that instead. Most 3x3
convolutions without pooling go to `winograd_backward`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tinynet.kernels.caches import cached
from tinynet.kernels.cpu.ahead import QUEUE, Queue, emptied, expect
from tinynet.kernels.cpu.conv_forward import beats_direct, convolve, cycles_of
from tinynet.kernels.cpu.conv_plan import Gate, Geometry, Plan, crop, pad, plan_conv
from tinynet.kernels.cpu.copying import add_column_sums, fill, transpose
from tinynet.kernels.cpu.dense import NO_DROPOUT, add_up
from tinynet.kernels.cpu.dropout import undo_relu
from tinynet.kernels.cpu.machine.hardware import LANES, THREADS
from tinynet.kernels.cpu.machine.jit import inner
from tinynet.kernels.cpu.machine.memory import NOTHING, empty
from tinynet.kernels.cpu.machine.pointers import on_stack
from tinynet.kernels.cpu.machine.team import Job, own, parallel, scratch, share, task_count
from tinynet.kernels.cpu.pool import Pooling, unpool_images
from tinynet.kernels.cpu.product import NO_FLOOR, Matrix, Pointer, Rows, plainly, product
from tinynet.kernels.cpu.sparse import (
    Marked,
    dense_cycles,
    mark_nonzeros,
    mark_nonzeros_across,
    sparse_cycles,
    sparse_product,
)
from tinynet.kernels.cpu.winograd_backward import banded_gradients, plan_bands

CHUNK = 192  # positions at a time
FILTER_CHUNK = 64
SAMPLE = 1024  # elements of the gradient that decide between the dense and the sparse products


class Scatter(NamedTuple):
    """Positions in column-major order: neighbours in it do not add to the same memory."""

    origins: Pointer
    dz_rows: Pointer
    patch_rows: Pointer  # i * patch
    steps: Pointer  # i


@cached
def plan_scatter(geometry: Geometry) -> Scatter:
    plan, steps = plan_conv(geometry), np.arange(geometry.filters)
    numbers = np.arange(len(plan.origins)).reshape(plan.group, *geometry.positions)
    order = np.concatenate([each.ravel(order="F") for each in numbers])
    dz_rows = order * geometry.filters
    return Scatter(plan.origins[order], dz_rows, steps * plan.patch, steps)


@inner
def mostly_zero(g: Pointer, gate: Gate, size: int, plan: Plan, pooling: Pooling) -> bool:
    """Judged on a sample, which every task takes alike."""
    y, is_relu, _ = gate
    found = 0
    for i in range(SAMPLE):
        at = i * 0x9E3779B1 % min(size, 1 << 15)
        found += g[at] != 0 and (not is_relu or y[at] > 0)
    density = found / SAMPLE * (pooling.positions / plan.positions if pooling.tap_count else 1.0)
    # Cycles for each position and run. With few filters the dense product's lanes are mostly idle.
    sparse = sparse_cycles(density * plan.filters, plan.filters / 64, plan.run)
    return sparse + plan.filters / 8 < dense_cycles(plan.run, plan.filters, 1)


@inner
def add_kernel_gradient(
    dw: Pointer,
    x: Pointer,
    dz: Pointer,
    rows: int,
    plan: Plan,
    scatter: Scatter,
    is_sparse: bool,
    ahead: Queue,
) -> None:
    """The sparse product gives dw transposed, as (filters, patch)."""
    adding = plainly(True, dw, ahead)
    marks = on_stack(CHUNK, np.int64)
    chunk = CHUNK if is_sparse else max(CHUNK, 32 * CHUNK // plan.filters)
    for p in range(0, rows, chunk):
        depth, origins = min(chunk, rows - p), plan.origins + p
        if not is_sparse:
            patches, slopes = Matrix(x, plan.taps, origins), Rows(dz, plan.filter_rows + p)
            sums = Rows(dw, plan.filter_rows)
            product(sums, patches, slopes, plan.patch, plan.filters, depth, adding)
            continue
        for f in range(0, plan.filters, FILTER_CHUNK):
            filters = min(FILTER_CHUNK, plan.filters - f)
            mark_nonzeros_across(marks, Rows(dz + f, plan.filter_rows + p), filters, depth)
            by_filter = Marked(dz + (p * plan.filters + f), scatter.steps, plan.filters, marks)
            for k in range(0, plan.patch, plan.run):
                sums, runs = Rows(dw + k, scatter.patch_rows + f), Rows(x + plan.taps[k], origins)
                sparse_product(sums, by_filter, runs, filters, plan.run, depth, adding)


@inner
def add_input_gradient(
    dx: Pointer,
    w: Pointer,
    dz: Pointer,
    rows: int,
    plan: Plan,
    scatter: Scatter,
    is_sparse: bool,
    ahead: Queue,
) -> None:
    """`w` is the kernel transposed, as (filters, patch)."""
    adding = plainly(True, dx, ahead)
    marks = on_stack(CHUNK, np.int64)
    deepest = FILTER_CHUNK if is_sparse else 4 * FILTER_CHUNK
    for p in range(0, rows, CHUNK):
        count = min(CHUNK, rows - p)
        for f in range(0, plan.filters, deepest):
            depth, slopes = min(deepest, plan.filters - f), Rows(dz + f, scatter.dz_rows + p)
            if is_sparse:
                mark_nonzeros(marks, slopes, count, depth)
            for k in range(0, plan.patch, plan.run):
                runs = Rows(dx + plan.taps[k], scatter.origins + p)
                weights = Rows(w + k, scatter.patch_rows + f)
                if is_sparse:
                    sparse = Marked(slopes.data, slopes.rows, 1, marks)
                    sparse_product(runs, sparse, weights, count, plan.run, depth, adding)
                else:
                    dense = Matrix(slopes.data, slopes.rows, scatter.steps)
                    product(runs, dense, weights, count, plan.run, depth, adding)


@parallel
def backward(
    job: Job,
    dx: Pointer,
    partials: Pointer,
    needs: Any,
    g: Pointer,
    gate: Gate,
    winners: Pointer,
    x: Pointer,
    turned_kernel: Pointer,
    images: int,
    plan: Plan,
    scatter: Scatter,
    pooling: Pooling,
    spare: Any,
) -> None:
    y, is_relu, scale = gate
    spare_x, spare_g, spare_z = own(spare[0], job), own(spare[1], job), own(spare[2], job)
    filters, padding, kernel_size = plan.filters, plan.padding, plan.patch * plan.filters
    y_rows = pooling.positions if pooling.tap_count else plan.positions
    is_sparse = mostly_zero(g, gate, images * y_rows * filters, plan, pooling)
    partial = partials + job.task * (kernel_size + filters)  # dw, then the bias's gradient
    dw = own(spare[3], job) if is_sparse else partial
    fill(dw, kernel_size, 0.0)
    fill(partial + kernel_size, filters, 0.0)
    is_padded = padding.size != padding.padded_size
    fill(spare_x, plan.group * padding.padded_size * is_padded, 0.0)

    (first, end), ahead = share(job, images, 1), on_stack(QUEUE, np.int64)
    for n in range(first, end, plan.group):
        count, at = min(plan.group, end - n), n * y_rows * filters
        dz, rows = g + at, count * plan.positions
        coming, following = min(plan.group, end - n - count), at + count * y_rows * filters
        expect(emptied(ahead), x + (n + count) * padding.size, needs[1] * coming * padding.size)
        expect(ahead, y + following, is_relu * coming * y_rows * filters)
        expect(ahead, g + following, coming * y_rows * filters)
        expect(ahead, dx + n * padding.size, needs[0] * count * padding.size)
        if is_relu:
            undo_relu(spare_g, dz, y + at, count * y_rows * filters, scale)
            dz = spare_g
        add_column_sums(partial + kernel_size, dz, filters, count * y_rows, filters)
        if pooling.tap_count:
            unpool_images(spare_z, dz, winners + at, count, pooling)
            dz = spare_z
        if needs[1]:
            if is_padded:
                pad(spare_x, x, Gate(x, False, 1.0), n, count, padding)
            source = spare_x if is_padded else x + n * padding.size
            add_kernel_gradient(dw, source, dz, rows, plan, scatter, is_sparse, ahead)
        if needs[0]:
            target = own(spare[4], job) if is_padded else dx + n * padding.size
            fill(target, count * padding.padded_size, 0.0)
            add_input_gradient(target, turned_kernel, dz, rows, plan, scatter, is_sparse, ahead)
            if is_padded:
                crop(dx + n * padding.size, target, count, padding)
    if is_sparse:
        transpose(partial, filters, dw, plan.patch, filters, plan.patch)


@parallel
def turn(job: Job, target: Pointer, source: Pointer, rows: int, columns: int) -> None:
    first, end = share(job, rows, LANES)
    transpose(target + first, rows, source + first * columns, columns, end - first, columns)


@parallel
def flip(job: Job, target: Pointer, w: Pointer, taps: int, channels: int, filters: int) -> None:
    """(taps, channels, filters) -> (taps in reverse, filters, channels)"""
    first, end = share(job, taps, 1)
    for t in range(first, end):
        source = w + (taps - 1 - t) * channels * filters
        transpose(target + t * channels * filters, channels, source, filters, channels, filters)


def direct_gradients(
    dx: np.ndarray,
    partials: np.ndarray,
    g: np.ndarray,
    gate: Gate,
    winners: np.ndarray,
    x: np.ndarray,
    kernel: np.ndarray,
    geometry: Geometry,
    pooling: Pooling,
    needs: list[bool],
) -> None:
    plan, images, scatters = plan_conv(geometry), len(x), needs[0]
    turned = empty(kernel.size) if needs[0] else NOTHING
    is_plain = set(geometry.window.strides) == {1} and not pooling.tap_count
    if needs[0] and is_plain and beats_direct(geometry.reversed(), images):
        taps, scatters = math.prod(geometry.window.size), False
        flip(task_count(kernel.size // 4, taps), turned, kernel, taps, *kernel.shape[-2:])
        convolve(dx, g, turned, geometry.reversed(), gate=gate)
    elif needs[0]:
        turn(task_count(kernel.size // 4, plan.patch), turned, kernel, plan.patch, plan.filters)
    padded_size = plan.padding.padded_size
    rooms = (padded_size, g.size // images, pooling.input_size)
    spare = scratch(*(plan.group * room for room in rooms), kernel.size, plan.group * padded_size)
    arrays = (dx, partials, (scatters, needs[1]), g, gate, winners, x, turned)
    backward(len(partials), *arrays, images, plan, plan_scatter(geometry), pooling, spare)


def conv_gradients(
    g: np.ndarray,
    gate: Gate,
    winners: np.ndarray,
    x: np.ndarray,
    kernel: np.ndarray,
    geometry: Geometry,
    pooling: Pooling,
    needs: list[bool],
) -> tuple[np.ndarray, ...]:
    plan, images = plan_conv(geometry), len(x)
    # Each task's own dw has to be cleared and added, so it must have enough positions to earn it.
    most = min(images, max(THREADS, images * plan.positions // 1024))
    tasks, size = task_count(2 * cycles_of(plan, images), most), kernel.size + plan.filters
    dx, partials, total = empty(x.shape) if needs[0] else NOTHING, empty((tasks, size)), empty(size)
    if not pooling.tap_count and (bands := plan_bands(geometry, images, needs[0])):
        banded_gradients(dx, partials, g, gate, x, kernel, bands, needs)
    else:
        direct_gradients(dx, partials, g, gate, winners, x, kernel, geometry, pooling, needs)
    add_up(task_count(partials.size // 4, size), total, partials, tasks, size, NO_FLOOR, NO_DROPOUT)
    return dx, total[: kernel.size].reshape(kernel.shape), total[kernel.size :]
