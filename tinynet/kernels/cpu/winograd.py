"""Winograd's F(2x2, 3x3): a 3x3 convolution with 16 multiplications where the direct one has 36.

    Y = A' [(G w G') * (B' d B)] A     for a 4x4 tile d of the input and a 2x2 tile Y of the output

Summed over channels, the * becomes 16 matrix products. Larger tiles would save more, but in this
size alone each output depends only on its own 3x3 patch: a blank patch gives exactly the bias,
which keeps ReLU's gradient the same as the readable op's.

A larger kernel is cut into pieces, 5 taps into 2 + 3, which count as further channels. Where a
piece has no third row or column, G w G' has no fourth. So 5x5 takes 49 multiplications, not 100.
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
from tinynet.kernels.cpu.product import Finish, Matrix, Pointer, Rows, plainly, product

TILES = 48  # transformed at a time; half as many if the kernel has several pieces
BOTH_KINDS = 2 * TILES
TRANSFORM = 192  # what a tile's transform costs, in multiplications
GAP = 16  # between the 16 planes, so that they fall in different cache sets


class Pieces(NamedTuple):
    """Those with a third row come first. The last of them is the first with a third column."""

    down: int
    across: int
    inputs: Pointer  # where each starts, from the start of a tile
    taps: Pointer  # and in the kernel


class Tiling(NamedTuple):
    tiles: int  # in one image
    batch: int  # tiles at a time
    channels: int
    depth: int  # pieces * channels
    filters: int
    input_pitch: int
    output_pitch: int
    pieces: Pieces
    inputs: Pointer  # where each tile of a group of images starts
    outputs: Pointer
    depth_rows: Pointer  # i * depth
    filter_rows: Pointer  # i * filters
    steps: Pointer  # i
    cycle: Pointer  # i % channels


def pieces_of(geometry: Geometry) -> Pieces:
    (height, width), (_, pixels, channels) = geometry.window.size, geometry.padded
    rows, columns = range(0, height - 2, 2), range(0, width - 2, 2)
    order = [(rows[-1], j) for j in columns] + [(i, j) for j in columns[::-1] for i in rows[:-1]]
    i, j = np.transpose(order)
    return Pieces(len(rows), len(columns), (i * pixels + j) * channels, i * width + j)


@cached
def plan_tiling(geometry: Geometry, images: int) -> Tiling | None:
    """None where the direct product is cheaper."""
    size, strides, dilation = geometry.window[:3]
    if (strides, dilation) != ((1, 1), (1, 1)) or not set(size) <= {3, 5, 7}:
        return None
    (height, width, channels), filters = geometry.padded, geometry.filters
    (rows, columns), pieces = geometry.positions, pieces_of(geometry)
    # Where a side is odd, the last tile overlaps the one before.
    down, across = (np.minimum(np.arange(0, side, 2), side - 2) for side in (rows, columns))
    tiles, count = len(down) * len(across), len(pieces.taps)
    products = (3 * pieces.down + 1) * (3 * pieces.across + 1)
    transforms = TRANSFORM * (1 / channels + count / filters * max(1, LANES / channels))
    saves = tiles * (products + transforms) < 0.85 * size[0] * size[1] * rows * columns
    if min(rows, columns) < 2 or not saves or images * tiles < 64:
        return None
    n, i, j = np.meshgrid(np.arange(plan_conv(geometry).group), down, across, indexing="ij")
    inputs = (((n * height + i) * width + j) * channels).ravel()
    outputs = (((n * rows + i) * columns + j) * filters).ravel()
    steps = np.arange(max(TILES, depth := count * channels))
    batch = TILES if count == 1 else TILES // 2
    sizes = (tiles, batch, channels, depth, filters, width * channels, columns * filters)
    tables = (inputs, outputs, steps * depth, steps * filters, steps, steps % channels)
    return Tiling._make([*sizes, pieces, *tables])


def scratch_size(tiling: Tiling) -> int:
    return 16 * (tiling.batch * (tiling.depth + tiling.filters) + 2 * GAP)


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
def kernel_row(source: Pointer, pitch: int, count: int, is_wide: bool) -> Any:
    third = load(source + 2 * pitch, count) if is_wide else filled(0.0, 1)
    return times_g(load(source, count), load(source + pitch, count), third)


@parallel
def transform_kernel(job: Job, u: Pointer, w: Pointer, size: int, pieces: Pieces) -> None:
    """(rows, columns, size) -> (4, 4, pieces, size), where size is channels * filters."""
    (first, end), (down, across, _, taps) = share(job, size, LANES), pieces
    plane, pitch, zeros = down * across * size, (2 * across + 1) * size, filled(0.0, 1)
    for p in range(down * across):
        is_wide = 0 <= p - (across - 1) < down
        for i in range(first, end, LANES):
            count, top = end - i, w + (taps[p] * size + i)
            a, b = (
                kernel_row(top, size, count, is_wide),
                kernel_row(top + pitch, size, count, is_wide),
            )
            c = (
                kernel_row(top + 2 * pitch, size, count, is_wide)
                if p < across
                else (zeros, zeros, zeros, zeros)
            )
            for j in range(4):
                target = u + (j * plane + p * size + i)
                store_four(target, 4 * plane, count, times_g(a[j], b[j], c[j]))


@inline
def is_flat(d: Pointer, plan: Tiling) -> bool:
    """Whether a tile's pixels are all alike, as they are in a picture's blank parts."""
    run = (2 * plan.pieces.across + 1) * plan.channels  # all of a row but its last pixel
    for i in range(2 * plan.pieces.down + 2):
        row = d + i * plan.input_pitch
        for k in range(0, run, LANES):
            values = load(row + k, run - k)
            differs = to_bits(values != load(row + (k + plan.channels), run - k))
            if differs | to_bits(values != load(d + k, run - k)):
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
        if varied == plan.batch or t == last:
            varied_tiles(Rows(y, outputs), Rows(x, inputs), u, varied, plan, finish, spare)
            varied = 0
        if flat == plan.batch or t == last:
            places = Rows(y, outputs + TILES), Rows(x, inputs + TILES)
            flat_tiles(places[0], places[1], u, flat, plan, finish, spare)
            flat = 0


@inner
def flat_tiles(
    y: Rows, x: Rows, u: Pointer, tiles: int, plan: Tiling, finish: Finish, m: Pointer
) -> None:
    """B' d B is zero but for its element (1, 1), which is 4 d. So one product of the 16 is left."""
    depth, filters, plain = plan.depth, plan.filters, plainly(False, u, finish.ahead)
    pixels = Matrix(x.data, x.rows, plan.cycle)
    weights = Rows(u + 5 * depth * filters, plan.filter_rows)
    product(Rows(m, plan.filter_rows), pixels, weights, tiles, filters, depth, plain)
    for t in range(tiles):
        for k in range(0, filters, LANES):
            count, target = filters - k, y.data + (y.rows[t] + k)
            bias = load(finish.bias + k, count) if finish.add_bias else filled(0.0, 1)
            value = at_least(4 * load(m + (t * filters + k), count) + bias, finish.floor)
            for i in range(4):
                store(target + (i // 2 * plan.output_pitch + i % 2 * filters), count, value)


@inline
def transform_tile(v: Pointer, plane: int, d: Pointer, plan: Tiling) -> None:
    channels, pitch = plan.channels, plan.input_pitch
    for k in range(0, channels, LANES):
        count = channels - k
        a = times_b(*load_four(d + k, channels, count))
        b = times_b(*load_four(d + (pitch + k), channels, count))
        c = times_b(*load_four(d + (2 * pitch + k), channels, count))
        e = times_b(*load_four(d + (3 * pitch + k), channels, count))
        for j in range(4):
            store_four(v + (j * plane + k), 4 * plane, count, times_b(a[j], b[j], c[j], e[j]))


@inner
def varied_tiles(
    y: Rows, x: Rows, u: Pointer, tiles: int, plan: Tiling, finish: Finish, spare: Pointer
) -> None:
    channels, depth, filters = plan.channels, plan.depth, plan.filters
    (down, across, starts, _), plain = plan.pieces, plainly(False, u, finish.ahead)
    v_plane, m_plane = plan.batch * depth + GAP, plan.batch * filters + GAP
    v, m = spare, spare + 16 * v_plane
    for t in range(tiles):
        for piece in range(down * across):
            source, target = (
                x.data + (x.rows[t] + starts[piece]),
                v + (t * depth + piece * channels),
            )
            transform_tile(target, v_plane, source, plan)
    for plane in range(16):
        first = (across - 1) * channels if plane % 4 == 3 else 0
        end = (
            across * channels
            if plane >= 12
            else first + down * channels
            if plane % 4 == 3
            else depth
        )
        sums = Rows(m + plane * m_plane, plan.filter_rows)
        inputs = Matrix(v + (plane * v_plane + first), plan.depth_rows, plan.steps)
        weights = Rows(u + (plane * depth + first) * filters, plan.filter_rows)
        product(sums, inputs, weights, tiles, filters, end - first, plain)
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
