"""Matrix products and dense layers. One blocked product serves the forward and both gradients."""

import math
from typing import Any, NamedTuple

import numpy as np

from tinynet import ops
from tinynet.kernels.accepts import accepts_dense
from tinynet.kernels.caches import cached
from tinynet.kernels.cpu.ahead import QUEUE, Queue, emptied, expect_block
from tinynet.kernels.cpu.copying import add_column_sums, copy, fill, fill_offsets, transpose
from tinynet.kernels.cpu.dropout import drop, dropout_settings, undo_relu
from tinynet.kernels.cpu.machine.hardware import LANES, THREADS
from tinynet.kernels.cpu.machine.jit import inline, inner
from tinynet.kernels.cpu.machine.memory import NOTHING, empty
from tinynet.kernels.cpu.machine.pointers import clear, on_stack
from tinynet.kernels.cpu.machine.team import Job, parallel, share, task_count
from tinynet.kernels.cpu.machine.vectors import at_least, load, store
from tinynet.kernels.cpu.product import NO_FLOOR, Finish, Matrix, Pointer, Rows, product
from tinynet.kernels.cpu.sparse import (
    Marked,
    mark_nonzeros,
    mark_nonzeros_across,
    sparse_is_faster,
    sparse_product,
)
from tinynet.kernels.cpu.tables import odd_lines
from tinynet.kernels.registry import Result

ROWS, COLUMNS = 256, 128  # of `c` at a time
PANEL = 8192  # floats of `b` at a time, which fit the first-level cache
DEEPEST = 256
NEAR = 1 << 16  # floats; smaller operands are in the cache already
MARKS = ROWS * DEEPEST // 64
A_PITCH = odd_lines(ROWS)
A_BLOCK = A_PITCH * DEEPEST // 4
BY_ROWS, BY_COLUMNS, BY_DEPTH = range(3)


class Shape(NamedTuple):
    """c (m, n) = a (m, depth) @ b (depth, n), where `a` or `b` may be stored transposed."""

    m: int
    n: int
    depth: int
    a_is_transposed: bool
    b_is_transposed: bool
    split: int  # the axis that the tasks divide


@inner
def block_of(
    source: Pointer, pitch: int, is_transposed: bool, span: Any, should_copy: bool, spare: Rows
) -> Rows:
    """A block with contiguous rows: the matrix's own memory if that will do, else `spare`."""
    top, left, rows, columns = span
    packed = (columns + LANES - 1) // LANES * LANES
    if is_transposed:
        transpose(spare.data, packed, source + (left * pitch + top), pitch, columns, rows)
    elif should_copy:
        for i in range(rows):
            copy(spare.data + i * packed, source + ((top + i) * pitch + left), columns)
    else:
        return Rows(source + (top * pitch + left), fill_offsets(spare.rows, rows, pitch))
    return Rows(spare.data, fill_offsets(spare.rows, rows, packed))


@inner
def mark(marks: Pointer, a: Matrix, is_transposed: bool, m: int, depth: int) -> int:
    if is_transposed:
        return mark_nonzeros_across(marks, Rows(a.data, a.columns), m, depth)
    return mark_nonzeros(marks, Rows(a.data, a.rows), m, depth)


@inline
def expect_part(ahead: Queue, matrix: Pointer, sizes: Any, is_transposed: bool, span: Any) -> None:
    (height, width), (top, left, rows, columns) = sizes, span
    if is_transposed:
        expect_block(ahead, matrix + (left * height + top), columns, rows, height)
    else:
        expect_block(ahead, matrix + (top * width + left), rows, columns, width)


@parallel
def multiply_blocks(
    job: Job, c: Pointer, a: Pointer, b: Pointer, shape: Shape, finish: Finish, dropping: Any
) -> None:
    """When the depth is split, each task has a `c` of its own."""
    m, n, depth, a_is_transposed, b_is_transposed, split = shape
    first_row, end_row = share(job, m, 16 if m >= 256 else 1) if split == BY_ROWS else (0, m)
    first_column, end_column = share(job, n, LANES) if split == BY_COLUMNS else (0, n)
    first_k, end_k = share(job, depth, 8) if split == BY_DEPTH else (0, depth)
    c = c + job.task * m * n if split == BY_DEPTH else c
    a_down, a_across = (1, m) if a_is_transposed else (depth, 1)
    b_pitch, width = depth if b_is_transposed else n, min(COLUMNS, end_column - first_column)
    deepest = DEEPEST if width <= 32 else DEEPEST // 2 if width <= 64 else DEEPEST // 4
    # Rows far apart share a few cache sets, so a block that is used often is worth copying.
    copies_a = a_is_transposed and m % 64 == 0 and width > 64
    copies_b = n > width and end_row - first_row >= 24
    looks_ahead = (m + n) * depth >= NEAR and m > 4

    a_step, a_spare = A_PITCH if copies_a else a_across, on_stack(A_BLOCK, np.float32)
    a_rows = fill_offsets(on_stack(ROWS, np.intp), min(m, ROWS), a_down)
    a_columns = fill_offsets(on_stack(DEEPEST, np.intp), min(depth, deepest), a_step)
    b_spare = Rows(on_stack(PANEL, np.float32), on_stack(DEEPEST, np.intp))
    c_rows = fill_offsets(on_stack(ROWS, np.intp), min(m, ROWS), n)
    marks, ahead = on_stack(MARKS, np.int64), emptied(on_stack(QUEUE, np.int64))
    unmarked = 0  # blocks that are taken as dense, since the last one looked at clearly was

    for top in range(first_row, end_row, ROWS):
        rows = min(ROWS, end_row - top)
        for k in range(first_k, end_k, deepest):
            deep, corner = min(deepest, end_k - k), a + (top * a_down + k * a_across)
            for i in range(deep if copies_a else 0):
                copy(a_spare + i * A_PITCH, corner + i * m, rows)
            a_block = Matrix(a_spare if copies_a else corner, a_rows, a_columns)
            is_sparse, unmarked = False, unmarked - 1
            if width > LANES and deep >= 8 and unmarked < 0:
                nonzeros = mark(marks, a_block, a_is_transposed, rows, deep)
                is_sparse = sparse_is_faster(nonzeros, rows, width, deep)
                unmarked = 0 if sparse_is_faster(nonzeros * 2 // 3, rows, width, deep) else 3
            floor = finish.floor if k + deep == end_k else NO_FLOOR
            for left in range(first_column, end_column, COLUMNS):
                columns = min(COLUMNS, end_column - left)
                span, c_block = (k, left, deep, columns), Rows(c + (top * n + left), c_rows)
                b_block = block_of(b, b_pitch, b_is_transposed, span, copies_b, b_spare)
                if looks_ahead:  # to the next panel of `b`, and any new block of `a` or `c`
                    is_last = left + columns == end_column
                    at_k, at = (k + deep, first_column) if is_last else (k, left + columns)
                    down, across = min(deepest, end_k - at_k), min(COLUMNS, end_column - at)
                    emptied(ahead)
                    expect_part(
                        ahead, c, (m, n), False, (top, at, rows * (at_k == first_k), across)
                    )
                    expect_part(
                        ahead, a, (m, depth), a_is_transposed, (top, at_k, rows * is_last, down)
                    )
                    expect_part(ahead, b, (depth, n), b_is_transposed, (at_k, at, down, across))
                add_bias = finish.add_bias and k == 0
                step = Finish(k > first_k, add_bias, finish.bias + left, floor, ahead)
                if is_sparse:
                    marked = Marked(a_block.data, a_rows, a_step, marks)
                    sparse_product(c_block, marked, b_block, rows, columns, deep, step)
                else:
                    product(c_block, a_block, b_block, rows, columns, deep, step)
        if dropping[1]:
            for at in range(top * n + first_column, (top + rows) * n, n):
                drop(c + at, c + at, at, end_column - first_column, *dropping)


@cached
def plan(m: int, n: int, depth: int, a_is_transposed: bool, b_is_transposed: bool) -> Any:
    """The number of tasks, and the shape with the split that moves least data between cores.

    Every kernel divides its arrays along their first axis, so that is where their parts are cached.
    Two cores that share no cache exchange data more slowly than they compute on it.
    """
    a, b, c = m * depth, depth * n, m * n
    moved = {
        BY_ROWS: a / 2 * a_is_transposed + b,
        BY_COLUMNS: a + b * (not b_is_transposed) + c / 2 if n >= 64 * THREADS else math.inf,
        BY_DEPTH: a / 2 * (not a_is_transposed) + b * b_is_transposed + c * (THREADS - 0.5),
    }
    split = min(moved, key=moved.__getitem__)
    most = {BY_ROWS: -(-m // 8), BY_COLUMNS: n // 64, BY_DEPTH: -(-depth // 64)}[split]
    most = min(most, THREADS * (1 if split == BY_DEPTH else 1 + most // 64))
    lanes = LANES if m >= 4 else 16  # a few rows wait for memory, whatever the registers
    tasks = task_count(max(m, 4) * depth * -(-n // lanes) // 2, most)
    return tasks, Shape(m, n, depth, a_is_transposed, b_is_transposed, split)


NO_DROPOUT = dropout_settings(0, None)
NO_EXTRAS = (NOTHING, False, NO_FLOOR, *NO_DROPOUT)


def multiply(
    shape: tuple[int, ...],
    a: np.ndarray,
    b: np.ndarray,
    depth: int,
    transposed: tuple[bool, bool] = (False, False),
    extras: tuple[Any, ...] = NO_EXTRAS,
) -> np.ndarray:
    """An array of `shape`, whose last axis is the product's columns.

    `extras` is the bias, whether to add it, the floor, and dropout's settings.
    """
    c, (bias, add_bias, floor), dropping = empty(shape), extras[:3], extras[3:]
    tasks, sizes = plan(c.size // shape[-1], shape[-1], depth, *transposed)
    if tasks == 1 or sizes.split != BY_DEPTH:
        multiply_blocks(tasks, c, a, b, sizes, Finish(False, add_bias, bias, floor), dropping)
    else:
        parts, finish = empty(tasks * c.size), Finish(False, add_bias, bias, NO_FLOOR)
        multiply_blocks(tasks, parts, a, b, sizes, finish, NO_DROPOUT)
        add_up(tasks, c, parts, tasks, c.size, floor, dropping)
    return c


@parallel
def add_up(
    job: Job, total: Pointer, parts: Pointer, count: int, size: int, floor: float, dropping: Any
) -> None:
    first, end = share(job, size, LANES)
    clear(total + first, end - first)
    for i in range(first, end, LANES):
        value = load(parts + i, end - i)
        for part in range(1, count):
            value += load(parts + (part * size + i), end - i)
        store(total + i, end - i, at_least(value, floor))
    if dropping[1]:
        drop(total + first, total + first, first, end - first, *dropping)


@parallel
def gate_and_sum(
    job: Job,
    gated: Pointer,
    sums: Pointer,
    g: Pointer,
    y: Pointer,
    m: int,
    n: int,
    is_relu: bool,
    scale: float,
) -> None:
    """The gradient before the activation, and each task's column sums of it, for the bias."""
    first, end = share(job, m, 1)
    at, own_sums = first * n, sums + job.task * n
    if is_relu:
        clear(gated + at, (end - first) * n)
        undo_relu(gated + at, g + at, y + at, (end - first) * n, scale)
    fill(own_sums, n, 0.0)
    add_column_sums(own_sums, (gated if is_relu else g) + at, n, end - first, n)


def gated_sums(g: np.ndarray, width: int, y: np.ndarray | None = None, scale: float = 1.0) -> Any:
    """`g` taken back through any ReLU that gave `y`, and the sum of that over its rows."""
    rows, is_relu, total = g.size // width, y is not None, empty(width)
    tasks = task_count(g.size, most=min(rows, max(THREADS, rows // 1024)))
    gated, sums = (
        empty(g.shape) if is_relu else NOTHING,
        empty(tasks * width) if tasks > 1 else total,
    )
    gate_and_sum(tasks, gated, sums, g, y if is_relu else NOTHING, rows, width, is_relu, scale)
    if tasks > 1:
        add_up(1, total, sums, tasks, width, NO_FLOOR, NO_DROPOUT)
    return gated if is_relu else g, total


def dense_block(
    x: np.ndarray,
    kernel: np.ndarray,
    bias: np.ndarray | None,
    activation: Any,
    rate: float = 0,
    key: Any = None,
) -> Result:
    if not accepts_dense(x, kernel, bias, activation, rate):
        return NotImplemented
    (inputs, units), is_relu = kernel.shape, activation is ops.relu
    rows, dropping = x.size // inputs, dropout_settings(rate, key)
    extras = (NOTHING if bias is None else bias, bias is not None, 0.0 if is_relu else NO_FLOOR)
    y = multiply((*x.shape[:-1], units), x, kernel, inputs, extras=(*extras, *dropping))

    def backward(g: np.ndarray, needs: list[bool]) -> list[Any]:
        gated, d_bias = g, None
        if is_relu or bias is not None:
            gated, d_bias = gated_sums(g, units, y if is_relu else None, dropping[-1])
        return [
            multiply(x.shape, gated, kernel, units, (False, True)) if needs[0] else None,
            multiply(kernel.shape, x, gated, rows, (True, False)) if needs[1] else None,
            d_bias,
        ]

    return y, backward


def affine(x: np.ndarray, kernel: np.ndarray, bias: np.ndarray | None) -> Result:
    return dense_block(x, kernel, bias, ops.linear)


def matrix_product(a: np.ndarray, b: np.ndarray) -> Result:
    return affine(a, b, None)
