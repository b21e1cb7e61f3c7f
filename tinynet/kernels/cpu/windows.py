"""im2col and col2im, for any window. They serve the convolutions that `conv` does not take."""

from typing import Any

import numpy as np

from tinynet.autodiff import Shape
from tinynet.kernels.caches import cached
from tinynet.kernels.cpu.copying import add_to, copy, fill
from tinynet.kernels.cpu.machine.memory import empty
from tinynet.kernels.cpu.machine.team import Job, parallel, share, task_count
from tinynet.kernels.cpu.product import Pointer
from tinynet.kernels.cpu.tables import window_origins, window_taps
from tinynet.kernels.registry import Result
from tinynet.ops.windows import Window


@parallel
def move_patches(
    job: Job,
    columns: Pointer,
    x: Pointer,
    into_columns: bool,
    images: int,
    image_size: int,
    origins: Pointer,
    positions: int,
    runs: Pointer,
    run_count: int,
    run: int,
) -> None:
    first, end = share(job, images, 1)
    for n in range(first, end):
        image, column = x + n * image_size, columns + n * positions * run_count * run
        if not into_columns:
            fill(image, image_size, 0.0)
        for p in range(positions):
            for r in range(run_count):
                if into_columns:
                    copy(column, image + (origins[p] + runs[r]), run)
                else:
                    add_to(image + (origins[p] + runs[r]), column, run)
                column = column + run


def pixels_in_run(window: Window) -> int:
    """How many of a window's pixels in a row are neighbours in memory."""
    return window.size[-1] if window.dilation[-1] == 1 else 1


@cached
def plan(image: Shape, window: Window) -> tuple[Any, ...]:
    origins, pixels = window_origins((1, *image), window).ravel(), pixels_in_run(window)
    runs = window_taps((1, *image), window)[::pixels].copy()
    return int(np.prod(image)), origins, len(origins), runs, len(runs), pixels * image[-1]


def move(columns: np.ndarray, x: np.ndarray, into_columns: bool, window: Window) -> np.ndarray:
    tasks = task_count(columns.size // 4, most=len(x))
    move_patches(tasks, columns, x, into_columns, len(x), *plan(x.shape[1:], window))
    return columns if into_columns else x


def im2col(x: np.ndarray, window: Window) -> Result:
    shape = (len(x), *window.positions(x.shape), int(np.prod(window.size)), x.shape[-1])
    columns = move(empty(shape), x, True, window)
    return columns, lambda g, needs: [move(g, empty(x.shape), False, window)]


def col2im(columns: np.ndarray, window: Window, shape: Shape) -> Result:
    if columns.shape != (shape[0], *window.positions(shape), np.prod(window.size), shape[-1]):
        return NotImplemented
    x = move(columns, empty(shape), False, window)
    return x, lambda g, needs: [move(empty(columns.shape), g, True, window)]
