"""Winograd's F(2x2, 3x3): a 3x3 convolution with 16 multiplications where the direct one has 36.

    Y = A' [(G w G') * (B' d B)] A     for a 4x4 tile d of the input and a 2x2 tile Y of the output

Summed over channels, the * becomes 16 matrix products. Larger tiles would save more, but in this
size alone each output depends only on its own 3x3 patch: a blank patch gives exactly the bias,
which keeps ReLU's gradient the same as the readable op's.
"""

from typing import Any, NamedTuple

import numpy as np

from tinynet.kernels.caches import cached
from tinynet.kernels.cpu.conv_plan import Geometry, plan_conv
from tinynet.kernels.cpu.machine.hardware import LANES
from tinynet.kernels.cpu.machine.jit import inline, inner
from tinynet.kernels.cpu.machine.pointers import on_stack
from tinynet.kernels.cpu.machine.team import Job, parallel, share
from tinynet.kernels.cpu.machine.vectors import at_least, filled, load, store, to_bits
from tinynet.kernels.cpu.product import NO_FLOOR, Finish, Matrix, Pointer, Rows, product

TILES = 48  # transformed at a time
BOTH_KINDS = 2 * TILES
GAP = 16  # between the 16 planes, so that they fall in different cache sets


class Tiling(NamedTuple):
    tiles: int  # in one image
    channels: int
    filters: int
    input_pitch: int
    output_pitch: int
    inputs: Pointer  # where each tile of a group of images starts
    outputs: Pointer
    channel_rows: Pointer  # i * channels
    filter_rows: Pointer  # i * filters
    steps: Pointer  # i


@cached
def plan_tiling(geometry: Geometry, images: int) -> Tiling | None:
    """None where the direct product is cheaper."""
    if geometry.window[:3] != ((3, 3), (1, 1), (1, 1)):
        return None
    (height, width, channels), filters = geometry.padded, geometry.filters
    rows, columns = height - 2, width - 2
    # Where a side is odd, the last tile overlaps the one before.
    down, across = (np.minimum(np.arange(0, side, 2), side - 2) for side in (rows, columns))
    tiles = len(down) * len(across)
    saves = 16 * tiles * (1 + 12 / channels + 12 / filters) < 0.85 * 9 * rows * columns
    if min(rows, columns) < 2 or not saves or images * tiles < 64:
        return None
    n, i, j = np.meshgrid(np.arange(plan_conv(geometry).group), down, across, indexing="ij")
    inputs = (((n * height + i) * width + j) * channels).ravel()
    outputs = (((n * rows + i) * columns + j) * filters).ravel()
    steps = np.arange(max(TILES, channels))
    sizes = (tiles, channels, filters, width * channels, columns * filters)
    return Tiling(*sizes, inputs, outputs, steps * channels, steps * filters, steps)


def scratch_size(tiling: Tiling) -> int:
    return 16 * (TILES * (tiling.channels + tiling.filters) + 2 * GAP)


@inline
def store_four(target: Pointer, pitch: int, count: int, values: Any) -> None:
    store(target, count, values[0])
    store(target + pitch, count, values[1])
    store(target + 2 * pitch, count, values[2])
    store(target + 3 * pitch, count, values[3])


@inline
def load_four(source: Pointer, pitch: int, count: int) -> Any:
    first, second = load(source, count), load(source + pitch, count)
    return first, second, load(source + 2 * pitch, count), load(source + 3 * pitch, count)


@inline
def times_g(a: Any, b: Any, c: Any) -> Any:
    return a, (a + c + b) * 0.5, (a + c - b) * 0.5, c


@inline
def times_b(a: Any, b: Any, c: Any, d: Any) -> Any:
    return a - c, b + c, c - b, b - d


@inline
def times_a(a: Any, b: Any, c: Any, d: Any) -> Any:
    return a + (b + c), (b - c) - d


@inline
def kernel_row(source: Pointer, pitch: int, count: int) -> Any:
    return times_g(
        load(source, count), load(source + pitch, count), load(source + 2 * pitch, count)
    )


@parallel
def transform_kernel(job: Job, u: Pointer, w: Pointer, size: int) -> None:
    """(3, 3, size) -> (4, 4, size), where size is channels * filters."""
    first, end = share(job, size, LANES)
    for i in range(first, end, LANES):
        count = end - i
        a, b = kernel_row(w + i, size, count), kernel_row(w + (i + 3 * size), size, count)
        c = kernel_row(w + (i + 6 * size), size, count)
        for j in range(4):
            store_four(u + (j * size + i), 4 * size, count, times_g(a[j], b[j], c[j]))


@inline
def is_flat(d: Pointer, plan: Tiling) -> bool:
    """Whether a tile's 16 pixels are all alike, as they are in a picture's blank parts."""
    three_pixels = 3 * plan.channels
    for i in range(4):
        row = d + i * plan.input_pitch
        for k in range(0, three_pixels, LANES):
            values = load(row + k, three_pixels - k)
            differs = to_bits(values != load(row + (k + plan.channels), three_pixels - k))
            if differs | to_bits(values != load(d + k, three_pixels - k)):
                return False
    return True


@inner
def convolve_tiles(
    y: Pointer, x: Pointer, u: Pointer, images: int, plan: Tiling, finish: Finish, spare: Pointer
) -> None:
    """Sorts the tiles into flat ones and the rest, and works on each kind when it has enough."""
    inputs, outputs = on_stack(BOTH_KINDS, np.intp), on_stack(BOTH_KINDS, np.intp)
    varied, flat, last = 0, 0, images * plan.tiles - 1
    for t in range(last + 1):
        if is_flat(x + plan.inputs[t], plan):
            slot, flat = TILES + flat, flat + 1
        else:
            slot, varied = varied, varied + 1
        inputs[slot], outputs[slot] = plan.inputs[t], plan.outputs[t]
        if varied == TILES or t == last:
            varied_tiles(Rows(y, outputs), Rows(x, inputs), u, varied, plan, finish, spare)
            varied = 0
        if flat == TILES or t == last:
            places = Rows(y, outputs + TILES), Rows(x, inputs + TILES)
            flat_tiles(places[0], places[1], u, flat, plan, finish, spare)
            flat = 0


@inner
def flat_tiles(
    y: Rows, x: Rows, u: Pointer, tiles: int, plan: Tiling, finish: Finish, m: Pointer
) -> None:
    """B' d B is zero but for its element (1, 1), which is 4 d. So one product of the 16 is left."""
    channels, filters, plain = plan.channels, plan.filters, Finish(False, False, u, NO_FLOOR)
    pixels = Matrix(x.data, x.rows, plan.steps)
    weights = Rows(u + 5 * channels * filters, plan.filter_rows)
    product(Rows(m, plan.filter_rows), pixels, weights, tiles, filters, channels, plain)
    for t in range(tiles):
        for k in range(0, filters, LANES):
            count, target = filters - k, y.data + (y.rows[t] + k)
            bias = load(finish.bias + k, count) if finish.add_bias else filled(0.0, 1)
            value = at_least(4 * load(m + (t * filters + k), count) + bias, finish.floor)
            for i in range(4):
                store(target + (i // 2 * plan.output_pitch + i % 2 * filters), count, value)


@inner
def varied_tiles(
    y: Rows, x: Rows, u: Pointer, tiles: int, plan: Tiling, finish: Finish, spare: Pointer
) -> None:
    channels, filters, plain = plan.channels, plan.filters, Finish(False, False, u, NO_FLOOR)
    v_plane, m_plane = TILES * channels + GAP, TILES * filters + GAP
    v, m = spare, spare + 16 * v_plane
    for t in range(tiles):
        for k in range(0, channels, LANES):
            count, d = channels - k, x.data + (x.rows[t] + k)
            a = times_b(*load_four(d, channels, count))
            b = times_b(*load_four(d + plan.input_pitch, channels, count))
            c = times_b(*load_four(d + 2 * plan.input_pitch, channels, count))
            e = times_b(*load_four(d + 3 * plan.input_pitch, channels, count))
            for j in range(4):
                target = v + (j * v_plane + t * channels + k)
                store_four(target, 4 * v_plane, count, times_b(a[j], b[j], c[j], e[j]))
    for plane in range(16):
        sums = Rows(m + plane * m_plane, plan.filter_rows)
        inputs = Matrix(v + plane * v_plane, plan.channel_rows, plan.steps)
        weights = Rows(u + plane * channels * filters, plan.filter_rows)
        product(sums, inputs, weights, tiles, filters, channels, plain)
    for t in range(tiles):
        for k in range(0, filters, LANES):
            count, s = filters - k, m + (t * filters + k)
            bias = load(finish.bias + k, count) if finish.add_bias else filled(0.0, 1)
            p = times_a(*load_four(s, m_plane, count))
            q = times_a(*load_four(s + 4 * m_plane, m_plane, count))
            r = times_a(*load_four(s + 8 * m_plane, m_plane, count))
            z = times_a(*load_four(s + 12 * m_plane, m_plane, count))
            for j in range(2):
                top, bottom = times_a(p[j], q[j], r[j], z[j])
                target = y.data + (y.rows[t] + j * filters + k)
                store(target, count, at_least(top + bias, finish.floor))
                store(target + plan.output_pitch, count, at_least(bottom + bias, finish.floor))
