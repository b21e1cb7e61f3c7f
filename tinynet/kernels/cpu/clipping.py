"""Limits on gradients."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinynet.kernels.cpu.jit import LANES
from tinynet.kernels.cpu.memory import empty
from tinynet.kernels.cpu.pointwise import CLIP, combine
from tinynet.kernels.cpu.product import Pointer
from tinynet.kernels.cpu.team import Job, parallel, share, task_count
from tinynet.kernels.cpu.vectors import filled, load, store, sum_of_lanes, where

SHRINK = 2.0**-70  # an exploded gradient's square would overflow float32


def clip_values(gradients: Sequence[np.ndarray], limit: float) -> Any:
    return [combine(CLIP, g, scale=limit) for g in gradients]


@parallel
def sum_squares(job: Job, sums: Pointer, g: Pointer, size: int) -> None:
    (first, end), total = share(job, size, LANES), 0.0
    for start in range(first, end, 1024):  # float32 holds only a short sum exactly enough
        plain = shrunk = filled(0.0, 1)
        for i in range(start, min(end, start + 1024), LANES):
            value = load(g + i, end - i)
            small = where(value * value > 1e30, value * SHRINK, 0)
            plain, shrunk = plain + where(small == 0, value * value, 0), shrunk + small * small
        total += np.float64(sum_of_lanes(plain)) + sum_of_lanes(shrunk) / SHRINK**2
    sums[job.task] = total


@parallel
def scale_down(
    job: Job, y: Pointer, g: Pointer, size: int, sums: Pointer, count: int, limit: float
) -> None:
    total = 0.0
    for i in range(count):
        total += sums[i]
    scale = 1.0 if total <= limit * limit else limit / math.sqrt(total)
    first, end = share(job, size, LANES)
    for i in range(first, end, LANES):
        store(y + i, end - i, load(g + i, end - i) * scale)


def clip_norm(gradients: Sequence[np.ndarray], limit: float) -> Any:
    tasks = [task_count(g.size // 2, g.size) for g in gradients]
    sums, clipped = empty(sum(tasks), np.float64), [empty(g.shape) for g in gradients]
    for g, count, end in zip(gradients, tasks, itertools.accumulate(tasks)):
        sum_squares(count, sums[end - count :], g, g.size)
    for g, y, count in zip(gradients, clipped, tasks):
        scale_down(count, y, g, g.size, sums, len(sums), float(limit))
    return clipped
