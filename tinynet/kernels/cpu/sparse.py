"""The product of `product`, visiting only the non-zeros of `a`."""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from tinynet.kernels.cpu.ahead import fetch_some
from tinynet.kernels.cpu.machine.hardware import LANES
from tinynet.kernels.cpu.machine.jit import inner
from tinynet.kernels.cpu.machine.memory import NOTHING
from tinynet.kernels.cpu.machine.pointers import on_stack
from tinynet.kernels.cpu.machine.units import shared
from tinynet.kernels.cpu.machine.vectors import (
    count_bits,
    filled,
    load,
    load_like,
    registers_in,
    store,
    to_bits,
    where,
)
from tinynet.kernels.cpu.product import (
    OFFSETS,
    PLAIN,
    ROWS,
    Finish,
    Pointer,
    Rows,
    put,
    starting_value,
)

BOTH_HALVES = 2 * LANES
WIDEST = 12  # registers of sums


class Marked(NamedTuple):
    data: Pointer
    rows: Pointer
    step: int  # from one column to the next
    marks: Pointer  # see `mark_nonzeros`


@inner
def mark_nonzeros(marks: Pointer, a: Rows, m: int, depth: int) -> int:
    """Set a bit for each non-zero, 64 to a word, each row starting a word. Returns their number."""
    total, word = 0, 0
    for i in range(m):
        row = a.data + a.rows[i]
        for start in range(0, depth, 64):
            bits = 0
            for k in range(0, 64, LANES):
                if start + k < depth:
                    bits |= to_bits(load(row + (start + k), depth - start - k) != 0) << k
            marks[word] = bits
            word += 1
            total += count_bits(bits)
    return total


@inner
def mark_nonzeros_across(marks: Pointer, a: Rows, m: int, depth: int) -> int:
    """The same marks for the transpose of `a`, which has `depth` rows of `m` values."""
    total, words, halves = 0, (depth + 63) // 64, on_stack(BOTH_HALVES, np.uint32)
    for word in range(words):
        for i in range(0, m, LANES):
            for half in range(2):
                start, bits = 64 * word + 32 * half, filled(0, 1)
                for k in range(min(depth, start + 32) - 1, start - 1, -1):
                    is_set = load(a.data + (a.rows[k] + i), m - i) != 0
                    bits = where(is_set, bits + bits + 1, bits + bits)
                store(halves + half * LANES, LANES, bits)
            for lane in range(min(LANES, m - i)):
                both = np.int64(halves[lane]) | np.int64(halves[LANES + lane]) << 32
                marks[(i + lane) * words + word] = both
                total += count_bits(both)
    return total


@inner
def dense_cycles(m: int, n: int, depth: int) -> float:
    return 0.55 * max(m, 6) * depth * ((n + LANES - 1) // LANES)


@inner
def sparse_cycles(nonzeros: float, words: float, n: int) -> float:
    """The sparse product loads a register for each multiply-add, has fewer sums in flight, and
    mispredicts a branch for each word of marks."""
    registers = (n + LANES - 1) // LANES
    passes = -(-registers // WIDEST)
    return nonzeros * max(4.5 * passes, 0.9 * registers) + 20 * words * passes


@inner
def sparse_is_faster(nonzeros: int, m: int, n: int, depth: int) -> bool:
    words = float(m * ((depth + 63) // 64))
    return sparse_cycles(float(nonzeros), words, n) < dense_cycles(m, n, depth)


@inner
def sparse_rows(
    c: Rows,
    a: Marked,
    b: Rows,
    m: int,
    j: int,
    count: int,
    depth: int,
    finish: Finish,
    zeros: Any,
) -> None:
    words, b_data = (depth + 63) // 64, b.data + j
    may_skip = finish.accumulate and finish.floor < 0 and words == 1
    for i in range(m):
        if may_skip and a.marks[i] == 0:
            continue
        fetch_some(finish.ahead, words * (registers_in(zeros) * 3 // 4 + 1))
        y = starting_value(zeros, j, count, finish)
        for word in range(words):
            bits = a.marks[i * words + word]
            values, rows = a.data + (a.rows[i] + 64 * word * a.step), b.rows + 64 * word
            while bits:
                k = trailing_zeros(bits)
                bits &= bits - 1
                y += values[k * a.step] * load_like(b_data + rows[k], count, zeros)
        put(c.data + (c.rows[i] + j), count, y, finish)


@shared(ROWS, Marked(NOTHING, OFFSETS, 0, OFFSETS), ROWS, 0, 0, 0, PLAIN)
def sparse_product(c: Rows, a: Marked, b: Rows, m: int, n: int, depth: int, finish: Finish) -> None:
    j = 0
    while j < n:
        registers = (n - j + LANES - 1) // LANES
        registers = -(-registers // -(-registers // WIDEST))  # passes of like widths
        registers = registers & ~1 if registers > 1 else 1
        count = min(n - j, registers * LANES)
        if registers == 12:
            sparse_rows(c, a, b, m, j, count, depth, finish, filled(0.0, 12))
        elif registers == 10:
            sparse_rows(c, a, b, m, j, count, depth, finish, filled(0.0, 10))
        elif registers == 8:
            sparse_rows(c, a, b, m, j, count, depth, finish, filled(0.0, 8))
        elif registers == 6:
            sparse_rows(c, a, b, m, j, count, depth, finish, filled(0.0, 6))
        elif registers == 4:
            sparse_rows(c, a, b, m, j, count, depth, finish, filled(0.0, 4))
        elif registers == 2:
            sparse_rows(c, a, b, m, j, count, depth, finish, filled(0.0, 2))
        else:
            sparse_rows(c, a, b, m, j, count, depth, finish, filled(0.0, 1))
        j += count
