"""Fetching a batch, and keeping its scores."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinynet.kernels.cpu.machine.hardware import LANES
from tinynet.kernels.cpu.machine.memory import empty
from tinynet.kernels.cpu.machine.pointers import clear, prefetch
from tinynet.kernels.cpu.machine.team import Job, parallel, share, task_count
from tinynet.kernels.cpu.machine.vectors import filled, load, load_like, sum_of_lanes
from tinynet.kernels.cpu.product import Pointer


@parallel
def take_rows(
    job: Job,
    batch: Pointer,
    source: Pointer,
    divisor: np.float32,
    order: Pointer,
    start: Pointer,
    rows: int,
    width: int,
) -> None:
    first, end = share(job, rows, 1)
    clear(batch + first * width, (end - first) * width)
    for i in range(first, end):
        target, row = batch + i * width, source + order[start[0] + i] * width
        if i + 2 < end:  # shuffled rows come from main memory, where no hardware predicts them
            ahead = source + order[start[0] + i + 2] * width
            for j in range(0, min(width, 1024), LANES):
                prefetch(ahead + j)
        for j in range(width):
            target[j] = np.float32(row[j]) / divisor


def can_take(x: np.ndarray) -> bool:
    return x.flags.c_contiguous and x.dtype.isnative and x.dtype.char in "BHILhilqfd"


def take_batch(
    sources: Sequence[np.ndarray], divisors: Sequence[Any], order: Any, start: Any, size: int
) -> Any:
    if None in divisors or not all(map(can_take, sources)):
        return NotImplemented
    batches = [empty((size, *x.shape[1:])) for x in sources]
    for batch, x, divisor in zip(batches, sources, divisors):
        tasks = task_count(batch.size // 2, most=size)
        take_rows(tasks, batch, x, np.float32(divisor), order, start, size, batch.size // size)
    return batches


@parallel
def add_score(
    job: Job,
    score: Pointer,
    rows: int,
    index: int,
    totals: Pointer,
    steps: Pointer,
    halted: Pointer,
) -> None:
    total = 0.0
    for i in range(rows):
        total += score[i]
    totals[index] = totals[index] + total
    if index == 0:
        steps[0] = steps[0] + 1
        if halted[0] == 0 and not math.isfinite(totals[0]):
            halted[0] = steps[0]


@parallel
def look_for_faults(job: Job, g: Pointer, size: int, steps: Pointer, halted: Pointer) -> None:
    """Zero times a value is zero, unless the value is infinite or NaN."""
    first, end = share(job, size, LANES)
    many, one = filled(0.0, 8), filled(0.0, 1)  # enough sums that none waits for itself
    middle = end - (end - first) % (8 * LANES)
    for i in range(first, middle, 8 * LANES):
        many += load_like(g + i, 8 * LANES, many) * 0.0
    for i in range(middle, end, LANES):
        one += load(g + i, end - i) * 0.0
    if sum_of_lanes(many) + sum_of_lanes(one) != 0 and halted[0] == 0:
        halted[0] = -steps[0]


def halt_unless_finite(gradients: Sequence[np.ndarray], steps: Any, halted: Any) -> None:
    for g in gradients:
        look_for_faults(task_count(g.size // 8, g.size), g, g.size, steps, halted)


def tally(scores: Sequence[np.ndarray], *counters: np.ndarray) -> Any:
    if any(score.dtype != np.float32 for score in scores):
        return NotImplemented
    for index, score in enumerate(scores):
        add_score(1, score, score.size, index, *counters)
    return None
