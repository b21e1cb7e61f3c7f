"""The losses and metrics that are a mean of something over each row, and the penalties."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinynet.kernels.cpu.activation import exp_of_negative, sigmoid_of
from tinynet.kernels.cpu.jit import LANES, inline
from tinynet.kernels.cpu.memory import empty
from tinynet.kernels.cpu.pointwise import rescale, row_factors
from tinynet.kernels.cpu.product import Pointer
from tinynet.kernels.cpu.team import Job, parallel, share, task_count
from tinynet.kernels.cpu.vectors import (
    at_least,
    filled,
    lane_numbers,
    load,
    store,
    sum_of_lanes,
    where,
)
from tinynet.kernels.registry import Result

PLAIN, SQUARED, ABSOLUTE, CROSSENTROPY, HITS, PENALTY = range(6)


@inline
def log_one_plus(x: Any) -> Any:
    """For x from 0 to 1: 2 * atanh(s), with s = x / (2 + x), by its series."""
    s = x / (2 + x)
    z = s * s
    tail = 1 / 9 + z * (1 / 11 + z * (1 / 13 + z * (1 / 15)))
    return 2 * s * (1 + z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * tail))))


@inline
def sign_of(x: Any) -> Any:
    return where(x > 0, 1, where(x < 0, -1, x))


@inline
def value_of(kind: int, t: Any, x: Any, a: float, b: float) -> Any:
    if kind == SQUARED:
        return (x - t) * (x - t)
    if kind == ABSOLUTE:
        return (x - t) * sign_of(x - t)
    if kind == CROSSENTROPY:
        return at_least(x, 0) - t * x + log_one_plus(exp_of_negative(where(x > 0, 0 - x, x)))
    if kind == HITS:
        return where(where(x > a, filled(1.0, 1), 0) == t, filled(1.0, 1), 0)
    return x * (a * sign_of(x) + b * x) if kind == PENALTY else x


@inline
def slope_of(kind: int, t: Any, x: Any, a: float, b: float) -> Any:
    if kind == SQUARED:
        return 2 * (x - t)
    if kind == ABSOLUTE:
        return sign_of(x - t)
    if kind == CROSSENTROPY:
        return sigmoid_of(x) - t
    return a * sign_of(x) + 2 * b * x if kind == PENALTY else filled(1.0, 1)


@parallel
def row_sums(job: Job, y: Pointer, t: Pointer, x: Pointer, rows: int, width: int, how: Any) -> None:
    kind, factor, a, b = how
    first, end = share(job, rows, LANES if width == 1 else 1)
    for i in range(first, end, LANES if width == 1 else 1):
        if width == 1:  # lanes go across the rows
            store(
                y + i,
                end - i,
                value_of(kind, load(t + i, end - i), load(x + i, end - i), a, b) * factor,
            )
            continue
        total, stop = 0.0, (i + 1) * width
        for start in range(i * width, stop, 1024):  # float32 holds only a short sum exactly enough
            sums = filled(0.0, 1)
            for j in range(start, min(stop, start + 1024), LANES):
                value = value_of(kind, load(t + j, stop - j), load(x + j, stop - j), a, b)
                sums += where(lane_numbers() < min(stop - j, LANES), value, 0)
            total += sum_of_lanes(sums)
        y[i] = total * factor


@parallel
def row_slopes(
    job: Job,
    dx: Pointer,
    g: Pointer,
    step: int,
    t: Pointer,
    x: Pointer,
    rows: int,
    width: int,
    how: Any,
) -> None:
    kind, factor, a, b = how
    first, end = share(job, rows, LANES if width == 1 else 1)
    if width == 1:
        for i in range(first, end, LANES):
            slope = slope_of(kind, load(t + i, end - i), load(x + i, end - i), a, b) * factor
            store(dx + i, end - i, slope * (load(g + i, end - i) if step else filled(g[0], 1)))
        return
    for i in range(first, end):
        stop, scale = (i + 1) * width, g[i * step] * factor
        for j in range(i * width, stop, LANES):
            slope = slope_of(kind, load(t + j, stop - j), load(x + j, stop - j), a, b)
            store(dx + j, stop - j, slope * scale)


def reduce_rows(
    kind: int, t: np.ndarray, x: np.ndarray, axes: int, a: float = 0, b: float = 0
) -> Any:
    """Keeps the first `axes` axes. Gives the result, and a function for x's gradient."""
    y = empty(x.shape[:axes])
    rows, width = y.size, x.size // y.size
    how = (kind, 1.0 if kind == PENALTY else 1 / width, float(a), float(b))
    tasks = task_count(x.size, rows)
    row_sums(tasks, y, t, x, rows, width, how)

    def slopes(g: np.ndarray) -> np.ndarray:
        dx = empty(x.shape)
        row_slopes(tasks, dx, *row_factors(g), t, x, rows, width, how)
        return dx

    return y, slopes


def loss_kernel(kind: int) -> Callable[..., Result]:
    def kernel(target: np.ndarray, x: np.ndarray, threshold: float = 0) -> Result:
        if target.shape != x.shape or x.ndim == 0:
            return NotImplemented
        y, slopes = reduce_rows(kind, target, x, x.ndim - 1, threshold)
        if kind == HITS:
            return y, None
        return y, lambda g, needs: NotImplemented if needs[0] else [None, slopes(g)]

    return kernel


squared_error, absolute_error = loss_kernel(SQUARED), loss_kernel(ABSOLUTE)
sigmoid_crossentropy, binary_hits = loss_kernel(CROSSENTROPY), loss_kernel(HITS)


def row_mean(values: np.ndarray) -> Result:
    y, slopes = reduce_rows(PLAIN, values, values, 1)
    return y, lambda g, needs: [slopes(g)]


def penalty(w: np.ndarray, l1: float, l2: float) -> Result:
    y, slopes = reduce_rows(PENALTY, w, w, 0, l1, l2)
    return y, lambda g, needs: [slopes(g)]


def smoothed(target: np.ndarray, smoothing: float, classes: int) -> Result:
    return rescale(target, 1 - smoothing, smoothing / classes)


@parallel
def add_term(
    job: Job, y: Pointer, total: Pointer, term: Pointer, step: int, factor: float, rows: int
) -> None:
    for i in range(rows):
        y[i] = total[i] + factor * term[i * step]


@parallel
def scale_term(
    job: Job, d_term: Pointer, term_step: int, g: Pointer, step: int, factor: float, rows: int
) -> None:
    total = 0.0
    for i in range(rows):
        total = factor * g[i * step] + (0.0 if term_step else total)
        d_term[i * term_step] = total


def add_scaled(total: np.ndarray, term: np.ndarray, factor: float) -> Result:
    if total.ndim != 1 or term.shape not in ((), total.shape):
        return NotImplemented
    y = empty(total.shape)
    add_term(1, y, total, term, term.ndim, float(factor), len(y))

    def backward(g: np.ndarray, needs: list[bool]) -> list[np.ndarray]:
        d_term = empty(term.shape)
        scale_term(1, d_term, term.ndim, *row_factors(g), float(factor), len(y))
        return [g, d_term]

    return y, backward
