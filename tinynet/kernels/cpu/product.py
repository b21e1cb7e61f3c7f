"""The matrix product that every dense and convolution kernel is built on: c = a @ b.

Element (i, k) of a matrix is at `data + rows[i] + columns[k]`. With the right tables, `a` is a
matrix, its transpose, or an image's patches, and nothing is copied. Rows of `b` and `c` are
contiguous, and vectors run along them. `c` is m x n, and `depth` is the length of the sums.
"""

from typing import Any, NamedTuple

import numpy as np

from tinynet.kernels.cpu.ahead import Queue, fetch_some
from tinynet.kernels.cpu.machine.hardware import LANES, REGISTERS
from tinynet.kernels.cpu.machine.jit import inline, inner
from tinynet.kernels.cpu.machine.memory import NOTHING
from tinynet.kernels.cpu.machine.pointers import on_stack
from tinynet.kernels.cpu.machine.units import shared
from tinynet.kernels.cpu.machine.vectors import (
    at_least,
    filled,
    keep_order,
    load,
    load_like,
    registers_in,
    store,
)
from tinynet.kernels.cpu.pairs import comes_in_pairs, interleave, pair_at, separate

Pointer = Any
TILE_REGISTERS = 4 if REGISTERS == 32 else 2  # across a tile of 6 rows
TILE_WIDTH = TILE_REGISTERS * LANES
WOVEN = 512 * LANES  # floats of `b`, with its rows interleaved in pairs
NO_FLOOR = -np.inf
STRETCH = 64  # steps of a sum between two bursts of fetching
NOTHING_AHEAD = np.zeros(1, np.int64)


class Rows(NamedTuple):
    data: Pointer
    rows: Pointer


class Matrix(NamedTuple):
    data: Pointer
    rows: Pointer
    columns: Pointer


class Finish(NamedTuple):
    """What happens to a sum on its way into `c`."""

    accumulate: bool  # add what `c` held
    add_bias: bool
    bias: Pointer
    floor: float  # 0 for ReLU
    ahead: Queue = NOTHING_AHEAD  # what to fetch meanwhile


OFFSETS = np.empty(0, np.intp)
ROWS, PLAIN = Rows(NOTHING, OFFSETS), Finish(False, False, NOTHING, NO_FLOOR)


@inline
def plainly(accumulate: bool, anything: Pointer, ahead: Queue) -> Finish:
    return Finish(accumulate, False, anything, NO_FLOOR, ahead)


@inline
def starting_value(zeros: Any, j: int, count: int, finish: Finish) -> Any:
    return load_like(finish.bias + j, count, zeros) if finish.add_bias else zeros


@inline
def put(target: Pointer, count: int, y: Any, finish: Finish) -> None:
    if finish.accumulate:
        y += load_like(target, count, y)
    store(target, count, at_least(y, finish.floor))


@inner
def tiles(
    c: Rows, a: Matrix, b: Rows, m: int, j: int, count: int, depth: int, finish: Finish, zeros: Any
) -> None:
    """Columns j to j + count of `c`, a few rows at a time. The sums stay in registers: as many
    across as `zeros` has, and 8 rows down if that leaves enough for `b`, else 6."""
    is_tall = 9 * registers_in(zeros) < REGISTERS
    b_data, c_data = b.data + j, c.data + j
    for i in range(0, m, 8 if is_tall else 6):
        # Past the last row, repeat it; those sums are not stored.
        rows, last = a.rows + i, m - 1 - i
        a0, a1, a2 = a.data + rows[0], a.data + rows[min(1, last)], a.data + rows[min(2, last)]
        a3, a4 = a.data + rows[min(3, last)], a.data + rows[min(4, last)]
        a5, a6 = a.data + rows[min(5, last)], a.data + rows[min(6, last)]
        a7 = a.data + rows[min(7, last)]
        y0 = y1 = y2 = y3 = y4 = y5 = y6 = y7 = starting_value(zeros, j, count, finish)
        for start in range(0, depth, STRETCH):
            end = min(start + STRETCH, depth)
            # A line for every 12 cycles or so, which is what memory can give.
            fetch_some(finish.ahead, (end - start) * (registers_in(zeros) + 1) * 3 // 16)
            for k in range(start, end):
                keep_order()
                column, row = a.columns[k], load_like(b_data + b.rows[k], count, zeros)
                y0 += a0[column] * row
                y1 += a1[column] * row
                y2 += a2[column] * row
                y3 += a3[column] * row
                y4 += a4[column] * row
                y5 += a5[column] * row
                if is_tall:
                    y6 += a6[column] * row
                    y7 += a7[column] * row
        put(c_data + c.rows[i], count, y0, finish)
        if last >= 1:
            put(c_data + c.rows[i + 1], count, y1, finish)
        if last >= 2:
            put(c_data + c.rows[i + 2], count, y2, finish)
        if last >= 3:
            put(c_data + c.rows[i + 3], count, y3, finish)
        if last >= 4:
            put(c_data + c.rows[i + 4], count, y4, finish)
        if last >= 5:
            put(c_data + c.rows[i + 5], count, y5, finish)
        if last >= 6 and is_tall:
            put(c_data + c.rows[i + 6], count, y6, finish)
        if last >= 7 and is_tall:
            put(c_data + c.rows[i + 7], count, y7, finish)


@inline
def put_pair(c: Rows, i: int, n: int, sums: Any, finish: Finish, pairs_rows: bool) -> None:
    first, second = separate(sums)
    if pairs_rows:
        put(c.data + c.rows[2 * i], n, first, finish)
        put(c.data + c.rows[2 * i + 1], n, second, finish)
    else:
        put(c.data + c.rows[i], n, first + second, finish)


@inline
def paired_tiles(
    c: Rows, a: Matrix, b: Rows, sizes: Any, finish: Finish, pairs_rows: bool, zeros: Any
) -> int:
    """Whole tiles of 8 rows, or of 8 pairs of rows; see `pairs`. Returns the rows done."""
    (m, n, depth), step, width = sizes, 2 if pairs_rows else 1, registers_in(zeros) * LANES
    bias, woven = starting_value(filled(0.0, 1), 0, n, finish), on_stack(WOVEN, np.float32)
    start = interleave(bias, bias if pairs_rows else filled(0.0, 1), zeros)
    for k in range(0 if pairs_rows else depth // 2):
        upper, lower = load(b.data + b.rows[2 * k], n), load(b.data + b.rows[2 * k + 1], n)
        store(woven + k * width, width, interleave(upper, lower, zeros))
    for i in range(0, m // step - 7, 8):
        rows = a.rows + step * i
        a0, a1, a2 = a.data + rows[0], a.data + rows[step], a.data + rows[2 * step]
        a3, a4, a5 = a.data + rows[3 * step], a.data + rows[4 * step], a.data + rows[5 * step]
        a6, a7 = a.data + rows[6 * step], a.data + rows[7 * step]
        y0 = y1 = y2 = y3 = y4 = y5 = y6 = y7 = start
        fetch_some(finish.ahead, min(depth, STRETCH) // 2)
        for k in range(depth if pairs_rows else depth // 2):
            keep_order()
            if pairs_rows:
                column, plain = a.columns[k], load(b.data + b.rows[k], n)
                row = interleave(plain, plain, zeros)
            else:
                column, row = a.columns[2 * k], load_like(woven + k * width, width, zeros)
            y0 += pair_at(a0 + column, row) * row
            y1 += pair_at(a1 + column, row) * row
            y2 += pair_at(a2 + column, row) * row
            y3 += pair_at(a3 + column, row) * row
            y4 += pair_at(a4 + column, row) * row
            y5 += pair_at(a5 + column, row) * row
            y6 += pair_at(a6 + column, row) * row
            y7 += pair_at(a7 + column, row) * row
        put_pair(c, i, n, y0, finish, pairs_rows)
        put_pair(c, i + 1, n, y1, finish, pairs_rows)
        put_pair(c, i + 2, n, y2, finish, pairs_rows)
        put_pair(c, i + 3, n, y3, finish, pairs_rows)
        put_pair(c, i + 4, n, y4, finish, pairs_rows)
        put_pair(c, i + 5, n, y5, finish, pairs_rows)
        put_pair(c, i + 6, n, y6, finish, pairs_rows)
        put_pair(c, i + 7, n, y7, finish, pairs_rows)
    return m - m % (8 * step)


@inner
def in_pairs(
    c: Rows, a: Matrix, b: Rows, m: int, n: int, depth: int, finish: Finish, zeros: Any
) -> int:
    if m >= 16 and depth * LANES <= WOVEN and comes_in_pairs(a.columns, depth):
        return paired_tiles(c, a, b, (m, n, depth), finish, False, zeros)
    if m >= 16 and comes_in_pairs(a.rows, m):
        return paired_tiles(c, a, b, (m, n, depth), finish, True, zeros)
    return 0


@shared(ROWS, Matrix(NOTHING, OFFSETS, OFFSETS), ROWS, 0, 0, 0, PLAIN)
def product(c: Rows, a: Matrix, b: Rows, m: int, n: int, depth: int, finish: Finish) -> None:
    j = done = 0
    if 2 * n <= LANES and REGISTERS == 32:
        done = in_pairs(c, a, b, m, n, depth, finish, filled(0.0, 1))
    elif n <= LANES and REGISTERS == 32:
        done = in_pairs(c, a, b, m, n, depth, finish, filled(0.0, 2))
    c, a, m = Rows(c.data, c.rows + done), Matrix(a.data, a.rows + done, a.columns), m - done
    while j < n:
        registers = (n - j + LANES - 1) // LANES
        if registers == 1:
            count = n - j
            tiles(c, a, b, m, j, count, depth, finish, filled(0.0, 1))
        elif registers == 3 and TILE_REGISTERS > 3:
            count = n - j
            tiles(c, a, b, m, j, count, depth, finish, filled(0.0, 3))
        elif registers < TILE_REGISTERS:
            count = min(n - j, 2 * LANES)
            tiles(c, a, b, m, j, count, depth, finish, filled(0.0, 2))
        else:
            count = min(n - j, TILE_WIDTH)
            tiles(c, a, b, m, j, count, depth, finish, filled(0.0, TILE_REGISTERS))
        j += count
