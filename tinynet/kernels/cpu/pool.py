"""Max-pooling without padding: a kernel, and the loops that `conv` shares with it."""

import math
from typing import NamedTuple

import numpy as np

from tinynet.autodiff import Shape
from tinynet.kernels.accepts import accepts_pool, output_shape, padded_shape
from tinynet.kernels.caches import cached
from tinynet.kernels.cpu.copying import fill
from tinynet.kernels.cpu.machine.hardware import LANES
from tinynet.kernels.cpu.machine.jit import inner
from tinynet.kernels.cpu.machine.memory import empty
from tinynet.kernels.cpu.machine.team import Job, parallel, share, task_count
from tinynet.kernels.cpu.machine.vectors import filled, load, store, where
from tinynet.kernels.cpu.product import Pointer
from tinynet.kernels.cpu.tables import window_origins, window_taps
from tinynet.kernels.registry import Result
from tinynet.ops.windows import Window


class Pooling(NamedTuple):
    """One image's windows. No taps means no pooling."""

    origins: Pointer
    positions: int
    taps: Pointer
    tap_count: int
    channels: int
    input_size: int
    is_tiling: bool  # each input belongs to exactly one window


NO_POOLING = Pooling(np.empty(0, np.intp), 0, np.empty(0, np.intp), 0, 0, 0, False)


@cached
def plan_pooling(image: Shape, window: Window) -> Pooling:
    origins, taps = window_origins((1, *image), window).ravel(), window_taps((1, *image), window)
    size, visits = math.prod(image), (origins[:, None] + taps).ravel()
    is_tiling = len(np.unique(visits)) == len(visits) == size // image[-1]
    return Pooling(origins, len(origins), taps, len(taps), image[-1], size, is_tiling)


def accepts_unpadded_pool(shape: Shape, window: Window) -> bool:
    return accepts_pool(shape, window) and padded_shape(shape, window) == shape


@inner
def pool_images(y: Pointer, winners: Pointer, x: Pointer, images: int, plan: Pooling) -> None:
    at = 0
    for n in range(images):
        for p in range(plan.positions):
            window = x + (n * plan.input_size + plan.origins[p])
            for c in range(0, plan.channels, LANES):
                count = plan.channels - c
                best, winner = load(window + c, count), filled(0, 1)
                for t in range(1, plan.tap_count):
                    value = load(window + (plan.taps[t] + c), count)
                    winner = where(value > best, t, winner)
                    best = where(value != value, value, where(value > best, value, best))
                store(y + (at + c), count, best)
                store(winners + (at + c), count, winner)
            at += plan.channels


@inner
def unpool_images(dx: Pointer, g: Pointer, winners: Pointer, images: int, plan: Pooling) -> None:
    if not plan.is_tiling:
        fill(dx, images * plan.input_size, 0.0)
    at = 0
    for n in range(images):
        for p in range(plan.positions):
            window = dx + (n * plan.input_size + plan.origins[p])
            for c in range(0, plan.channels, LANES):
                count = plan.channels - c
                value, winner = load(g + (at + c), count), load(winners + (at + c), count)
                for t in range(plan.tap_count):
                    target, credit = window + (plan.taps[t] + c), where(winner == t, value, 0)
                    store(target, count, credit if plan.is_tiling else credit + load(target, count))
            at += plan.channels


@parallel
def pool_all(
    job: Job, y: Pointer, winners: Pointer, x: Pointer, images: int, plan: Pooling, forward: bool
) -> None:
    first, end = share(job, images, 1)
    small, large = first * plan.positions * plan.channels, x + first * plan.input_size
    if forward:
        pool_images(y + small, winners + small, large, end - first, plan)
    else:
        unpool_images(large, y + small, winners + small, end - first, plan)


def window_max(x: np.ndarray, window: Window) -> Result:
    if not accepts_unpadded_pool(x.shape, window):
        return NotImplemented
    shape, plan = output_shape(x.shape, window, x.shape[-1]), plan_pooling(x.shape[1:], window)
    y, winners, tasks = empty(shape), empty(shape, np.uint8), task_count(x.size // 4, len(x))
    pool_all(tasks, y, winners, x, len(x), plan, True)

    def backward(g: np.ndarray, needs: list[bool]) -> list[np.ndarray]:
        dx = empty(x.shape)
        pool_all(tasks, g, winners, dx, len(x), plan, False)
        return [dx]

    return y, backward
