"""Arithmetic, leaky ReLU and concatenation: one pass over the values each."""

import math
from typing import Any

import numpy as np

from tinynet.kernels.cpu.copying import copy
from tinynet.kernels.cpu.dense import gated_sums
from tinynet.kernels.cpu.jit import LANES
from tinynet.kernels.cpu.memory import NOTHING, empty
from tinynet.kernels.cpu.pointers import AHEAD, claim
from tinynet.kernels.cpu.product import Pointer
from tinynet.kernels.cpu.team import Job, parallel, share, task_count
from tinynet.kernels.cpu.vectors import at_least, filled, load, store, where
from tinynet.kernels.registry import Result

SUM, PRODUCT, LINE, LEAK, CLIP = range(5)


@parallel
def combine_all(
    job: Job, y: Pointer, a: Pointer, step: int, b: Pointer, size: int, how: Any
) -> None:
    kind, scale, offset = how
    first, end = share(job, size, LANES)
    for i in range(first, end, LANES):
        claim(y + min(i + AHEAD, end - 1))
        value, count = load(a + i, end - i) if step else filled(a[0], 1), end - i
        if kind == SUM:
            value += load(b + i, count) * scale
        elif kind == PRODUCT:
            value = value * load(b + i, count)
        elif kind == LINE:
            value = value * scale + offset
        elif kind == LEAK:
            value = where(load(b + i, count) > 0, value, value * scale)
        else:
            value = where(value > scale, scale, at_least(value, -scale))
        store(y + i, count, value)


def row_factors(g: np.ndarray) -> tuple[np.ndarray, int]:
    """A gradient and the step from one row's to the next, which is 0 where all are one value."""
    return (g[:1], 0) if g.strides == (0,) else (g, 1)


def combine(
    kind: int, a: np.ndarray, b: np.ndarray = NOTHING, scale: float = 1, offset: float = 0
) -> Any:
    y, how = empty(a.shape), (kind, float(scale), float(offset))
    combine_all(task_count(a.size // 2, a.size), y, *row_factors(a), b, a.size, how)
    return y


@parallel
def add_to_rows(job: Job, y: Pointer, x: Pointer, row: Pointer, rows: int, width: int) -> None:
    first, end = share(job, rows, 1)
    for at in range(first * width, end * width, width):
        for j in range(0, width, LANES):
            count = width - j
            store(y + (at + j), count, load(x + (at + j), count) + load(row + j, count))


def add(a: np.ndarray, b: np.ndarray) -> Result:
    if a.shape == b.shape:
        return combine(SUM, a, b), lambda g, needs: [g, g]
    if not b.ndim or a.shape[-b.ndim :] != b.shape:  # else `b` is a bias
        return NotImplemented
    y, rows = empty(a.shape), a.size // b.size
    add_to_rows(task_count(a.size // 2 + 2 * rows, rows), y, a, b, rows, b.size)

    def backward(g: np.ndarray, needs: list[bool]) -> list[Any]:
        return [g, gated_sums(g, b.size)[1].reshape(b.shape) if needs[1] else None]

    return y, backward


def subtract(a: np.ndarray, b: np.ndarray) -> Result:
    if a.shape != b.shape:
        return NotImplemented
    return combine(SUM, a, b, -1), lambda g, needs: [g, needs[1] and combine(LINE, g, scale=-1)]


def multiply(a: np.ndarray, b: np.ndarray) -> Result:
    if a.shape != b.shape:
        return NotImplemented

    def backward(g: np.ndarray, needs: list[bool]) -> list[Any]:
        return [need and combine(PRODUCT, g, other) for need, other in zip(needs, (b, a))]

    return combine(PRODUCT, a, b), backward


def rescale(x: np.ndarray, scale: float, offset: float) -> Result:
    y = combine(LINE, x, scale=scale, offset=offset)
    return y, lambda g, needs: [combine(LINE, g, scale=scale)]


def leaky_relu(x: np.ndarray, negative_slope: float = 0.2) -> Result:
    y = combine(LEAK, x, x, negative_slope)
    return y, lambda g, needs: [combine(LEAK, g, x, negative_slope)]


@parallel
def copy_columns(
    job: Job, whole: Pointer, part: Pointer, rows: int, span: Any, into_whole: bool
) -> None:
    pitch, left, width = span
    first, end = share(job, rows, 1)
    for i in range(first, end):
        there, here = whole + (i * pitch + left), part + i * width
        copy(there if into_whole else here, here if into_whole else there, width)


def join(*xs: np.ndarray, axis: int) -> Result:
    axis = np.lib.array_utils.normalize_axis_index(axis, xs[0].ndim)
    before, after = xs[0].shape[:axis], xs[0].shape[axis + 1 :]
    if any(x.ndim <= axis or (x.shape[:axis], x.shape[axis + 1 :]) != (before, after) for x in xs):
        return NotImplemented
    y, rows = empty((*before, sum(x.shape[axis] for x in xs), *after)), math.prod(before)
    pitch, widths = y.size // rows, [x.size // rows for x in xs]

    def move(whole: np.ndarray, i: int, part: np.ndarray, into_whole: bool) -> np.ndarray:
        span = (pitch, sum(widths[:i]), widths[i])
        copy_columns(task_count(part.size // 2, rows), whole, part, rows, span, into_whole)
        return part

    for i, x in enumerate(xs):
        move(y, i, x, True)
    return y, lambda g, needs: [
        move(g, i, empty(x.shape), False) if needs[i] else None for i, x in enumerate(xs)
    ]
