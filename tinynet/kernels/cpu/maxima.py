"""Max-pooling with padding, and over a whole image."""

import math
from typing import Any

import numpy as np

from tinynet.kernels.accepts import accepts_pool
from tinynet.kernels.cpu import pool
from tinynet.kernels.cpu.jit import LANES
from tinynet.kernels.cpu.memory import empty
from tinynet.kernels.cpu.mixing import pad
from tinynet.kernels.cpu.product import Pointer
from tinynet.kernels.cpu.team import Job, parallel, share, task_count
from tinynet.kernels.cpu.vectors import at_least, filled, load, store, where
from tinynet.kernels.registry import Result
from tinynet.ops.windows import Window


def window_max(x: np.ndarray, window: Window) -> Result:
    if not accepts_pool(x.shape, window) or not np.any(margins := window.margins(x.shape)):
        return pool.window_max(x, window)
    padded, unpad = pad(x, margins, constant_values=-math.inf)
    y, unpool = pool.window_max(padded, window._replace(padding="valid"))
    return y, lambda g, needs: unpad(*unpool(g, needs), needs)


@parallel
def find_maxima(job: Job, y: Pointer, x: Pointer, images: int, size: int, channels: int) -> None:
    first, end = share(job, images, 1)
    for n in range(first, end):
        for c in range(0, channels, LANES):
            count, best, spoiled = channels - c, filled(-np.inf, 1), filled(0.0, 1)
            for at in range(n * size + c, (n + 1) * size, channels):
                value = load(x + at, count)
                best, spoiled = at_least(best, value), where(value != value, value, spoiled)
            store(y + (n * channels + c), count, best + spoiled)


@parallel
def split_among_ties(
    job: Job, dx: Pointer, g: Pointer, y: Pointer, x: Pointer, images: int, size: int, channels: int
) -> None:
    first, end = share(job, images, 1)
    for n in range(first, end):
        for c in range(0, channels, LANES):
            count, ties = channels - c, filled(0.0, 1)
            best = load(y + (n * channels + c), count)
            for at in range(n * size + c, (n + 1) * size, channels):
                ties += where(load(x + at, count) == best, filled(1.0, 1), 0)
            credit = load(g + (n * channels + c), count) / ties
            for at in range(n * size + c, (n + 1) * size, channels):
                store(dx + at, count, where(load(x + at, count) == best, credit, 0))


def spatial_max(x: np.ndarray) -> Result:
    if x.ndim < 3:
        return NotImplemented
    y, tasks = empty((len(x), x.shape[-1])), task_count(x.size // 4, len(x))
    sizes = (len(x), x.size // len(x), x.shape[-1])
    find_maxima(tasks, y, x, *sizes)

    def backward(g: np.ndarray, needs: list[bool]) -> list[Any]:
        dx = empty(x.shape)
        split_among_ties(tasks, dx, g, y, x, *sizes)
        return [dx]

    return y, backward
