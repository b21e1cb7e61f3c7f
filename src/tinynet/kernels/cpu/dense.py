"""Matrix products and dense layers. One blocked product serves the forward and both gradients."""

import functools
from typing import Any, NamedTuple

import numpy as np

from tinynet import ops
from tinynet.kernels.accepts import accepts_dense
from tinynet.kernels.cpu.copying import add_column_sums, copy, fill, fill_offsets, transpose
from tinynet.kernels.cpu.dropout import drop, dropout_settings, undo_relu
from tinynet.kernels.cpu.jit import LANES, inner
from tinynet.kernels.cpu.memory import NOTHING, empty
from tinynet.kernels.cpu.pointers import on_stack
from tinynet.kernels.cpu.product import (
    NO_FLOOR,
    Finish,
    Matrix,
    Pointer,
    Rows,
    mark_nonzeros,
    product,
    sparse_is_faster,
    sparse_product,
)
from tinynet.kernels.cpu.team import THREADS, Job, parallel, share, task_count
from tinynet.kernels.registry import Result

BLOCK = 128  # the most rows, columns and depth that are multiplied at a time
BLOCK_AREA, BLOCK_MARKS = BLOCK * BLOCK, BLOCK * BLOCK // 64


class Shape(NamedTuple):
    """c (m, n) = a (m, depth) @ b (depth, n), where `a` or `b` may be stored transposed."""

    m: int
    n: int
    depth: int
    a_is_transposed: bool
    b_is_transposed: bool
    task_rows: int
    task_columns: int


@inner
def block_of(
    source: Pointer,
    pitch: int,
    is_transposed: bool,
    top: int,
    left: int,
    rows: int,
    columns: int,
    should_copy: bool,
    spare: Rows,
) -> Rows:
    """A block with contiguous rows: the matrix's own memory if that will do, else `spare`."""
    if is_transposed:
        transpose(spare.data, BLOCK, source + (left * pitch + top), pitch, columns, rows)
    elif should_copy:
        for i in range(rows):
            copy(spare.data + i * BLOCK, source + ((top + i) * pitch + left), columns)
    else:
        return Rows(source + (top * pitch + left), fill_offsets(spare.rows, rows, pitch))
    return Rows(spare.data, fill_offsets(spare.rows, rows, BLOCK))


@parallel
def multiply_blocks(
    job: Job,
    c: Pointer,
    a: Pointer,
    b: Pointer,
    shape: Shape,
    bias: Pointer,
    has_bias: bool,
    floor: float,
    key: Pointer,
    drop_below: int,
    scale: float,
) -> None:
    m, n, depth, a_is_transposed, b_is_transposed, task_rows, task_columns = shape
    down = (m + task_rows - 1) // task_rows
    first_row, left = job.task % down * task_rows, job.task // down * task_columns
    end_row, columns = min(m, first_row + task_rows), min(task_columns, n - left)
    a_pitch, b_pitch = m if a_is_transposed else depth, depth if b_is_transposed else n
    # Rows far apart share a few cache sets, so a block that is used often is worth copying.
    copies_b = n > 2 * BLOCK and end_row - first_row >= 32

    a_spare = Rows(on_stack(BLOCK_AREA, np.float32), on_stack(BLOCK, np.intp))
    b_spare = Rows(on_stack(BLOCK_AREA, np.float32), on_stack(BLOCK, np.intp))
    c_rows = fill_offsets(on_stack(BLOCK, np.intp), min(m, BLOCK), n)
    steps = fill_offsets(on_stack(BLOCK, np.intp), min(depth, BLOCK), 1)
    marks = on_stack(BLOCK_MARKS, np.int64)

    for k in range(0, depth, BLOCK):
        deep = min(BLOCK, depth - k)
        b_block = block_of(b, b_pitch, b_is_transposed, k, left, deep, columns, copies_b, b_spare)
        last_floor = floor if k + deep == depth else NO_FLOOR
        finish = Finish(k > 0, has_bias and k == 0, bias + left, last_floor)
        for top in range(first_row, end_row, BLOCK):
            rows = min(BLOCK, end_row - top)
            a_block = block_of(a, a_pitch, a_is_transposed, top, k, rows, deep, top < 0, a_spare)
            c_block = Rows(c + (top * n + left), c_rows)
            nonzeros = rows * deep
            if columns > LANES:
                nonzeros = mark_nonzeros(marks, a_block, rows, deep)
            if columns > LANES and sparse_is_faster(nonzeros, rows, columns, deep):
                sparse_product(c_block, a_block, marks, b_block, rows, columns, deep, finish)
            else:
                a_matrix = Matrix(a_block.data, a_block.rows, steps)
                product(c_block, a_matrix, b_block, rows, columns, deep, finish)
    if drop_below:
        for at in range(first_row * n + left, end_row * n, n):
            drop(c + at, c + at, at, columns, key, drop_below, scale)


@functools.lru_cache(1024)
def plan(m: int, n: int, depth: int, a_is_transposed: bool, b_is_transposed: bool) -> Any:
    """The number of tasks, and the shape with each task's part of `c`."""
    columns = min(n, BLOCK)
    across = -(-n // columns)
    wanted = task_count(max(m, 4) * depth * -(-n // LANES) // 2, most=THREADS * (1 + m // 256))
    down = min(-(-wanted // across), -(-m // 8))
    rows = -(-m // down // 16) * 16 if m > 16 * down else -(-m // down)
    rows = min(rows, 8 * BLOCK)
    return -(-m // rows) * across, Shape(
        m, n, depth, a_is_transposed, b_is_transposed, rows, columns
    )


NO_EXTRAS = (NOTHING, False, NO_FLOOR, *dropout_settings(0, None))


def multiply(
    shape: tuple[int, ...],
    a: np.ndarray,
    b: np.ndarray,
    depth: int,
    transposed: tuple[bool, bool] = (False, False),
    extras: tuple[Any, ...] = NO_EXTRAS,
) -> np.ndarray:
    """An array of `shape`, whose last axis is the product's columns."""
    c = empty(shape)
    tasks, sizes = plan(c.size // shape[-1], shape[-1], depth, *transposed)
    multiply_blocks(tasks, c, a, b, sizes, *extras)
    return c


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
    """The gradient before the activation, and its column sums, which are the bias's gradient."""
    left, right = share(job, n, LANES)
    if is_relu:
        for at in range(left, m * n, n):
            undo_relu(gated + at, g + at, y + at, right - left, scale)
    fill(sums + left, right - left, 0.0)
    add_column_sums(sums + left, (gated if is_relu else g) + left, n, m, right - left)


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
        gated, d_bias = empty(y.shape) if is_relu else g, empty(units)
        if is_relu or bias is not None:
            tasks = task_count(y.size // 6, most=-(-units // LANES))
            target = gated if is_relu else NOTHING
            gate_and_sum(tasks, target, d_bias, g, y, rows, units, is_relu, dropping[-1])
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
