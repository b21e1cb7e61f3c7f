"""ReLU, sigmoid, tanh and softmax."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinynet.kernels.cpu.jit import LANES, inline
from tinynet.kernels.cpu.memory import empty
from tinynet.kernels.cpu.product import Pointer
from tinynet.kernels.cpu.team import Job, parallel, share, task_count
from tinynet.kernels.cpu.vectors import (
    at_least,
    filled,
    lane_numbers,
    load,
    max_of_lanes,
    reinterpret,
    store,
    sum_of_lanes,
    where,
)
from tinynet.kernels.registry import Result

RELU, SIGMOID, TANH = range(3)
ROUNDER = 1.5 * 2**23  # adding it rounds a float32 to an integer, left in the lowest bits


@inline
def split_exp(x: Any) -> Any:
    """(2**n, p) with exp(x) = 2**n * (1 + p), for x <= 0. At -88 and below, 2**n is 0."""
    rounded = at_least(x, -88.0) * 1.4426950408889634 + ROUNDER
    n = rounded - ROUNDER
    r = at_least(x, -88.0) - n * 0.693359375 + n * 2.1219444005469057e-4  # x - n ln 2, in two parts
    series = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))
    return reinterpret((reinterpret(rounded) + 127) << 23), r + r * r * (
        0.5 + r * (1 / 6 + r * series)
    )


@inline
def exp_of_negative(x: Any) -> Any:
    power, p = split_exp(x)
    return power + power * p


@inline
def sigmoid_of(x: Any) -> Any:
    small = exp_of_negative(where(x > 0, 0 - x, x))
    return where(x > 0, 1, small) / (1 + small)


@inline
def tanh_of(x: Any) -> Any:
    power, p = split_exp(where(x > 0, -2 * x, 2 * x))
    less_one = (power - 1) + power * p  # exp(-2|x|) - 1, accurate near 0
    return where(x > 0, 0 - less_one, less_one) / (2 + less_one)


@parallel
def activate(job: Job, y: Pointer, x: Pointer, size: int, kind: int) -> None:
    first, end = share(job, size, LANES)
    for i in range(first, end, LANES):
        z = load(x + i, end - i)
        z = at_least(z, 0) if kind == RELU else sigmoid_of(z) if kind == SIGMOID else tanh_of(z)
        store(y + i, end - i, z)


@parallel
def activate_backward(job: Job, dx: Pointer, g: Pointer, y: Pointer, size: int, kind: int) -> None:
    first, end = share(job, size, LANES)
    for i in range(first, end, LANES):
        slope, z = load(g + i, end - i), load(y + i, end - i)
        if kind == RELU:
            store(dx + i, end - i, where(z > 0, slope, 0))
        else:
            store(dx + i, end - i, slope * (z * (1 - z) if kind == SIGMOID else 1 - z * z))


def elementwise(kind: int) -> Callable[[np.ndarray], Result]:
    def kernel(x: np.ndarray) -> Result:
        y, tasks = empty(x.shape), task_count(x.size // 2, x.size)
        activate(tasks, y, x, x.size, kind)

        def backward(g: np.ndarray, needs: list[bool]) -> list[np.ndarray]:
            dx = empty(x.shape)
            activate_backward(tasks, dx, g, y, x.size, kind)
            return [dx]

        return y, backward

    return kernel


relu, sigmoid, tanh = map(elementwise, (RELU, SIGMOID, TANH))


@inline
def load_scores(row: Pointer, count: int) -> Any:
    """Lanes past the row's end hold -inf, which neither wins a maximum nor adds to a softmax."""
    return where(lane_numbers() < min(count, LANES), load(row, count), -np.inf)


@inline
def top_of(row: Pointer, classes: int) -> float:
    tops = filled(-np.inf, 1)
    for j in range(0, classes, LANES):
        tops = at_least(tops, load_scores(row + j, classes - j))
    return max_of_lanes(tops)


@inline
def top_and_total(row: Pointer, classes: int) -> Any:
    """The row's maximum, and the sum of exp(row - maximum)."""
    top, sums = top_of(row, classes), filled(0.0, 1)
    for j in range(0, classes, LANES):
        sums += exp_of_negative(load_scores(row + j, classes - j) - top)
    return top, sum_of_lanes(sums)


@parallel
def softmax_rows(job: Job, y: Pointer, x: Pointer, rows: int, classes: int) -> None:
    first, end = share(job, rows, 1)
    for at in range(first * classes, end * classes, classes):
        top, total = top_and_total(x + at, classes)
        for j in range(0, classes, LANES):
            powers = exp_of_negative(load_scores(x + (at + j), classes - j) - top)
            store(y + (at + j), classes - j, powers / total)


@parallel
def softmax_backward(
    job: Job, dx: Pointer, g: Pointer, y: Pointer, rows: int, classes: int
) -> None:
    first, end = share(job, rows, 1)
    for at in range(first * classes, end * classes, classes):
        sums, stop = filled(0.0, 1), at + classes
        for j in range(at, stop, LANES):
            sums += load(g + j, stop - j) * load(y + j, stop - j)
        mean = sum_of_lanes(sums)
        for j in range(at, stop, LANES):
            store(dx + j, stop - j, load(y + j, stop - j) * (load(g + j, stop - j) - mean))


def row_tasks(x: np.ndarray) -> tuple[int, int, int]:
    """The number of tasks, rows and classes."""
    rows = x.size // x.shape[-1]
    return task_count(2 * x.size + 30 * rows, rows), rows, x.shape[-1]


def normalized_exp(x: np.ndarray, axis: int = -1) -> Result:
    if x.ndim == 0 or axis not in (-1, x.ndim - 1):
        return NotImplemented
    y, (tasks, *sizes) = empty(x.shape), row_tasks(x)
    softmax_rows(tasks, y, x, *sizes)

    def backward(g: np.ndarray, needs: list[bool]) -> list[np.ndarray]:
        dx = empty(x.shape)
        softmax_backward(tasks, dx, g, y, *sizes)
        return [dx]

    return y, backward
