"""Loops that move floats about, for other kernels to call."""

from typing import Any

from tinynet.kernels.cpu.machine.hardware import LANES
from tinynet.kernels.cpu.machine.jit import inline, inner
from tinynet.kernels.cpu.machine.vectors import filled, load, store, transpose_square
from tinynet.kernels.cpu.product import Pointer


@inline
def fill(target: Pointer, count: int, value: Any) -> None:
    for i in range(0, count, LANES):
        store(target + i, count - i, filled(value, 1))


@inline
def copy(target: Pointer, source: Pointer, count: int) -> None:
    for i in range(0, count, LANES):
        store(target + i, count - i, load(source + i, count - i))


@inline
def add_to(target: Pointer, source: Pointer, count: int) -> None:
    for i in range(0, count, LANES):
        store(target + i, count - i, load(target + i, count - i) + load(source + i, count - i))


@inline
def fill_offsets(table: Pointer, count: int, pitch: int) -> Pointer:
    for i in range(count):
        table[i] = i * pitch
    return table


@inner
def transpose(
    target: Pointer, target_pitch: int, source: Pointer, source_pitch: int, rows: int, columns: int
) -> None:
    """target[j, i] = source[i, j], for a source of rows x columns."""
    if rows < LANES or columns < LANES:
        for i in range(rows):
            for j in range(columns):
                target[j * target_pitch + i] = source[i * source_pitch + j]
        return
    for top in range(0, rows, LANES):
        for left in range(0, columns, LANES):
            i, j = min(top, rows - LANES), min(left, columns - LANES)  # the last squares overlap
            corner = source + (i * source_pitch + j)
            transpose_square(target + (j * target_pitch + i), target_pitch, corner, source_pitch)


@inner
def add_column_sums(totals: Pointer, source: Pointer, pitch: int, rows: int, columns: int) -> None:
    for j in range(0, columns, LANES):
        count = columns - j
        even, odd = load(totals + j, count), filled(0.0, 1)
        for i in range(0, rows - 1, 2):
            even += load(source + (i * pitch + j), count)
            odd += load(source + ((i + 1) * pitch + j), count)
        if rows % 2:
            even += load(source + ((rows - 1) * pitch + j), count)
        store(totals + j, count, even + odd)
