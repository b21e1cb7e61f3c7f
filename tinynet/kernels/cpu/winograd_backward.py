"""Both gradients of a 3x3 convolution by F(4x4, 3x3), with a quarter of the multiplications.

For a 6x6 tile d of the input, and the gradient dz of the 4x4 outputs that it gives:

    U = G w G'      V = B' d B      M = A dz A'
    dw = G' [V * M] G       summed over the tiles
    dd = B [U * M] B'       summed over the filters, and added where tiles overlap

Each of those sums is 36 matrix products, one for each plane: an element of the 6x6. A band is one
row of tiles. Its rows are transformed whole, which fills the vectors however few the channels.
"""

from typing import Any, NamedTuple

import numpy as np

from tinynet.kernels.caches import cached
from tinynet.kernels.cpu.ahead import QUEUE, emptied, expect
from tinynet.kernels.cpu.conv_plan import Gate, Geometry
from tinynet.kernels.cpu.copying import add_column_sums, add_to, copy, fill, transpose
from tinynet.kernels.cpu.dropout import undo_relu
from tinynet.kernels.cpu.machine.hardware import LANES
from tinynet.kernels.cpu.machine.jit import inner
from tinynet.kernels.cpu.machine.memory import NOTHING, empty
from tinynet.kernels.cpu.machine.pointers import on_stack
from tinynet.kernels.cpu.machine.team import Job, own, parallel, scratch, share, task_count
from tinynet.kernels.cpu.machine.vectors import filled, store
from tinynet.kernels.cpu.product import Matrix, Pointer, Rows, plainly, product
from tinynet.kernels.cpu.tables import odd_lines
from tinynet.kernels.cpu.toom_cook import (
    apply_a,
    apply_b,
    apply_b_transposed,
    apply_g,
    apply_g_transposed,
    times_b,
)


class Side(NamedTuple):
    """The input or the output: the sizes of its images, of a padded band and of its planes."""

    height: int
    row: int  # floats in a row of an image
    channels: int
    top: int  # rows of padding
    left: int  # floats of padding
    pitch: int  # floats in a row of a band
    plane: int
    offsets: Pointer  # i * channels


class Bands(NamedTuple):
    down: int  # bands in an image
    across: int  # tiles in a band
    group: int  # bands at a time
    x: Side
    z: Side
    steps: Pointer  # i


@cached
def plan_bands(geometry: Geometry, images: int, needs_dx: bool) -> Bands | None:
    """None where the direct products are cheaper."""
    if geometry.window[:3] != ((3, 3), (1, 1), (1, 1)):
        return None
    (rows, columns), channels, filters = geometry.positions, geometry.image[-1], geometry.filters
    down, across = -(-rows // 4), -(-columns // 4)
    # Enough channels must share a tile's transforms, and enough whole tiles the kernel's.
    is_deep = channels * filters >= (6 if needs_dx else 16) * LANES
    if not is_deep or 6 * down * across > rows * columns or images * down * across < 16:
        return None
    # As many tiles at a time as keep their planes well within the second-level cache.
    group = max(1, min(96, max(32, 2304 // (channels + filters))) // across)
    steps = np.arange(max(group * across, channels, filters))

    def side(height: int, width: int, depth: int, top: int = 0, left: int = 0) -> Side:
        pitch, plane = odd_lines((4 * across + 2) * depth), odd_lines(group * across * depth)
        return Side(height, width * depth, depth, top, left * depth, pitch, plane, steps * depth)

    x = side(*geometry.image, *(before for before, _ in geometry.margins))
    return Bands(down, across, group, x, side(rows, columns, filters), steps)


@inner
def span(first: int, end: int, side: Side, down: int) -> tuple[int, int]:
    """Roughly where some bands start, and how many floats they have."""
    top, bottom = (
        first // down * side.height + first % down * 4,
        end // down * side.height + end % down * 4,
    )
    return top * side.row, (bottom - top + (end > first)) * side.row


@inner
def fetch(
    band: Pointer, source: Pointer, gate: Gate, number: int, rows: int, side: Side, down: int
) -> None:
    """Copy the rows of band `number` between margins that are already zero."""
    for i in range(rows):
        target, row = band + (i * side.pitch + side.left), number % down * 4 + i - side.top
        at = (number // down * side.height + row) * side.row
        if not 0 <= row < side.height:
            fill(target, side.row, 0.0)
        elif gate.is_relu:
            undo_relu(target, source + at, gate.y + at, side.row, gate.scale)
        else:
            copy(target, source + at, side.row)


@inner
def transform_input(v: Pointer, band: Pointer, x: Side, across: int) -> None:
    apply_b_transposed(band + x.left, x.pitch, band + x.left, x.pitch, x.row)
    for i in range(6):
        for at in range(0, across * x.channels, x.channels):
            tile = band + (i * x.pitch + 4 * at)
            apply_b_transposed(v + (6 * i * x.plane + at), x.plane, tile, x.channels, x.channels)


@inner
def transform_gradient(m: Pointer, band: Pointer, z: Side, across: int) -> None:
    apply_a(band, z.pitch, band, z.pitch, z.row)
    for i in range(6):
        for at in range(0, across * z.channels, z.channels):
            tile = band + (i * z.pitch + 4 * at)
            apply_a(m + (6 * i * z.plane + at), z.plane, tile, z.channels, z.channels)


@inner
def return_to_image(dx: Pointer, dv: Pointer, band: Pointer, number: int, plan: Bands) -> None:
    """A tile's first two columns are the last two of the tile before, and so are a band's rows."""
    x, channels = plan.x, plan.x.channels
    for i in range(6):
        for k in range(0, channels, LANES):
            target, count = band + (i * x.pitch + k), channels - k
            fifth = sixth = filled(0.0, 1)
            for at in range(k, k + plan.across * channels, channels):
                values = times_b(dv + (6 * i * x.plane + at), x.plane, count)
                store(target, count, values[0] + fifth)
                store(target + channels, count, values[1] + sixth)
                store(target + 2 * channels, count, values[2])
                store(target + 3 * channels, count, values[3])
                target, fifth, sixth = target + 4 * channels, values[4], values[5]
            store(target, count, fifth)
            store(target + channels, count, sixth)
    apply_b(band + x.left, x.pitch, band + x.left, x.pitch, x.row)
    top = number % plan.down * 4 - x.top
    for i in range(max(0, -top), min(6, x.height - top)):
        target = dx + (number // plan.down * x.height + top + i) * x.row
        if i < 2 and number % plan.down:
            add_to(target, band + (i * x.pitch + x.left), x.row)
        else:
            copy(target, band + (i * x.pitch + x.left), x.row)


@parallel
def transform_kernel(job: Job, u: Pointer, w: Pointer, channels: int, filters: int) -> None:
    """(3, 3, channels, filters) -> (6, 6, filters, channels)"""
    first, end = share(job, filters, LANES)
    size, part, u = channels * filters, (end - first) * channels, u + first * channels
    for i in range(3):
        row = u + 6 * i * size
        for j in range(3):
            tap = w + ((3 * i + j) * size + first)
            transpose(row + j * size, channels, tap, filters, channels, end - first)
        apply_g(row, size, row, size, part)
    for j in range(6):
        apply_g(u + j * size, 6 * size, u + j * size, 6 * size, part)


@parallel
def backward(
    job: Job, arrays: Any, gate: Gate, needs: Any, images: int, plan: Bands, spare: Any
) -> None:
    dx, partials, g, x, u = arrays
    v, m, du = own(spare[0], job), own(spare[1], job), own(spare[2], job)
    x_band, z_band, dx_band = own(spare[3], job), own(spare[4], job), own(spare[5], job)
    channels, filters = plan.x.channels, plan.z.channels
    size = channels * filters
    dw = partials + job.task * (9 * size + filters)
    fill(dw + 9 * size, filters, 0.0)
    fill(x_band, 6 * plan.x.pitch, 0.0)
    fill(z_band, 6 * plan.z.pitch, 0.0)

    (first, end), ahead = share(job, images * plan.down, plan.down), on_stack(QUEUE, np.int64)
    for start in range(first, end, plan.group):
        bands = min(plan.group, end - start)
        for b in range(bands):
            fetch(z_band, g, gate, start + b, 4, plan.z, plan.down)
            for i in range(4):
                row, pixels = z_band + i * plan.z.pitch, plan.z.row // filters
                add_column_sums(dw + 9 * size, row, filters, pixels, filters)
            transform_gradient(m + b * plan.across * filters, z_band, plan.z, plan.across)
            if needs[1]:
                fetch(x_band, x, Gate(x, False, 1.0), start + b, 6, plan.x, plan.down)
                transform_input(v + b * plan.across * channels, x_band, plan.x, plan.across)
        tiles = bands * plan.across
        now, then = start + bands, min(start + bands + plan.group, end)
        at, count = span(now, then, plan.z, plan.down)
        expect(emptied(ahead), g + at, count)
        expect(ahead, gate.y + at, count * gate.is_relu)
        at, count = span(now, then, plan.x, plan.down)
        expect(ahead, x + at, count * needs[1])
        at, count = span(start, now, plan.x, plan.down)
        expect(ahead, dx + at, count * needs[0])
        adding, plain = plainly(start > first, u, ahead), plainly(False, u, ahead)
        for p in range(36):
            inputs, slopes = v + p * plan.x.plane, m + p * plan.z.plane
            if needs[1]:
                sums, by_channel = (
                    Rows(du + p * size, plan.z.offsets),
                    Matrix(inputs, plan.steps, plan.x.offsets),
                )
                product(
                    sums, by_channel, Rows(slopes, plan.z.offsets), channels, filters, tiles, adding
                )
            if needs[0]:  # the inputs' gradient takes their place
                by_tile, weights = (
                    Matrix(slopes, plan.z.offsets, plan.steps),
                    Rows(u + p * size, plan.x.offsets),
                )
                product(
                    Rows(inputs, plan.x.offsets), by_tile, weights, tiles, channels, filters, plain
                )
        for b in range(bands if needs[0] else 0):
            return_to_image(dx, v + b * plan.across * channels, dx_band, start + b, plan)

    apply_g_transposed(du, 6 * size, du, 6 * size, 6 * size)
    for i in range(3):
        apply_g_transposed(dw + 3 * i * size, size, du + 6 * i * size, size, size)


def banded_gradients(
    dx: np.ndarray,
    partials: np.ndarray,
    g: np.ndarray,
    gate: Gate,
    x: np.ndarray,
    kernel: np.ndarray,
    plan: Bands,
    needs: list[bool],
) -> None:
    """Fills `dx`, and a row of `partials` for each task: its dw, then its bias's gradient."""
    u, filters = empty(4 * kernel.size) if needs[0] else NOTHING, plan.z.channels
    if needs[0]:
        transform_kernel(
            task_count(u.size, -(-filters // LANES)), u, kernel, plan.x.channels, filters
        )
    planes, bands = (36 * plan.x.plane, 36 * plan.z.plane), (6 * plan.x.pitch, 6 * plan.z.pitch)
    spare = scratch(*planes, 4 * kernel.size, *bands, bands[0])
    arrays = tuple(array.ravel() for array in (dx, partials, g, x, u))
    backward(len(partials), arrays, gate, (needs[0], needs[1]), len(x), plan, spare)
