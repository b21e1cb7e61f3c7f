"""Softmax cross-entropy and accuracy, for one-hot targets and for labels."""

import math
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from tinynet.kernels.accepts import accepts_targets
from tinynet.kernels.cpu.activation import (
    exp_of_negative,
    load_scores,
    row_tasks,
    top_and_total,
    top_of,
)
from tinynet.kernels.cpu.jit import LANES, inline
from tinynet.kernels.cpu.memory import empty
from tinynet.kernels.cpu.pointwise import row_factors
from tinynet.kernels.cpu.product import Pointer
from tinynet.kernels.cpu.team import Job, parallel, share
from tinynet.kernels.cpu.vectors import (
    filled,
    lane_numbers,
    load,
    store,
    sum_of_lanes,
    to_bits,
    to_float,
    where,
)
from tinynet.kernels.registry import Result


@inline
def load_target(targets: Pointer, are_labels: bool, row: int, j: int, classes: int) -> Any:
    """Part of a row's one-hot target; all NaN for a label that is no class."""
    if not are_labels:
        return load(targets + (row * classes + j), classes - j)
    label = targets[row]
    if not (0 <= label < classes and label == np.floor(label)):
        return filled(np.nan, 1)
    return where(to_float(lane_numbers() + j) == label, filled(1.0, 1), 0)


@parallel
def crossentropy_rows(
    job: Job,
    losses: Pointer,
    slopes: Pointer,
    targets: Pointer,
    are_labels: bool,
    logits: Pointer,
    rows: int,
    classes: int,
) -> None:
    """Each row's loss, and its gradient: softmax * sum(target) - target."""
    first, end = share(job, rows, 1)
    for i in range(first, end):
        row = logits + i * classes
        top, total = top_and_total(row, classes)
        log_total, sums, weights = math.log(total), filled(0.0, 1), filled(0.0, 1)
        for j in range(0, classes, LANES):
            target = load_target(targets, are_labels, i, j, classes)
            sums += target * (log_total - (load(row + j, classes - j) - top))
            weights += target
        losses[i], share_of_one = sum_of_lanes(sums), sum_of_lanes(weights) / total
        for j in range(0, classes, LANES):
            powers = exp_of_negative(load_scores(row + j, classes - j) - top)
            slope = powers * share_of_one - load_target(targets, are_labels, i, j, classes)
            store(slopes + (i * classes + j), classes - j, slope)


@parallel
def scale_rows(
    job: Job, y: Pointer, x: Pointer, factors: Pointer, step: int, rows: int, classes: int
) -> None:
    first, end = share(job, rows, 1)
    for i in range(first, end):
        for j in range(i * classes, (i + 1) * classes, LANES):
            count = (i + 1) * classes - j
            store(y + j, count, load(x + j, count) * factors[i * step])


def softmax_crossentropy(target: np.ndarray, logits: np.ndarray) -> Result:
    if not accepts_targets(target, logits):
        return NotImplemented
    losses, slopes, (tasks, *sizes) = (
        empty(logits.shape[:-1]),
        empty(logits.shape),
        row_tasks(logits),
    )
    crossentropy_rows(tasks, losses, slopes, target, target.ndim < logits.ndim, logits, *sizes)

    def backward(g: np.ndarray, needs: list[bool]) -> Any:
        if needs[0]:
            return NotImplemented
        dx = empty(logits.shape)
        scale_rows(tasks, dx, slopes, *row_factors(g), *sizes)
        return None, dx

    return losses, backward


@inline
def first_largest(row: Pointer, classes: int) -> int:
    """As in NumPy, the first NaN counts as the largest."""
    top, best = top_of(row, classes), classes
    for j in range(0, classes, LANES):
        scores = load_scores(row + j, classes - j)
        nans, tops = to_bits(scores != scores), to_bits(scores == top)
        if nans:
            return j + trailing_zeros(nans)
        best = min(best, j + trailing_zeros(tops) if tops else classes)
    return best


@parallel
def hit_rows(
    job: Job, y: Pointer, targets: Pointer, are_labels: bool, x: Pointer, rows: int, classes: int
) -> None:
    first, end = share(job, rows, 1)
    for i in range(first, end):
        label = targets[i] if are_labels else first_largest(targets + i * classes, classes)
        y[i] = 1.0 if first_largest(x + i * classes, classes) == label else 0.0


def hits(target: np.ndarray, scores: np.ndarray) -> Result:
    if not accepts_targets(target, scores):
        return NotImplemented
    y, (tasks, *sizes) = empty(scores.shape[:-1]), row_tasks(scores)
    hit_rows(tasks, y, target, target.ndim < scores.ndim, scores, *sizes)
    return y, None
