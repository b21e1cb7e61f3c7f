"""Moving images at random, a pixel at a time, with the formulas of `ops/warp.py`."""

from typing import Any

import numpy as np

from tinynet.kernels.cpu.dropout import random_bits
from tinynet.kernels.cpu.jit import LANES, inline, inner
from tinynet.kernels.cpu.memory import empty
from tinynet.kernels.cpu.pointers import on_stack
from tinynet.kernels.cpu.product import Pointer
from tinynet.kernels.cpu.team import Job, parallel, share, task_count
from tinynet.kernels.cpu.vectors import filled, load, store
from tinynet.kernels.registry import Result
from tinynet.ops import warp
from tinynet.ops.warp import CONSTANT, Motion

placement, fold = inner(warp.placement), inner(warp.fold)


@inline
def draw(key: Pointer, index: int) -> float:
    """Through a register, whose lanes wrap at 32 bits as a compiled scalar does not."""
    bits = on_stack(1, np.uint32)
    store(bits, 1, random_bits(key[0], filled(index, 1)))
    return bits[0] / 2**32


@inline
def pixel(image: Pointer, i: int, j: int, count: int, shape: Any, filling: Any) -> Any:
    (height, width, channels), (fill_mode, fill_value) = shape, filling
    if not (0 <= i < height and 0 <= j < width):
        if fill_mode == CONSTANT:
            return filled(fill_value, 1)
        i, j = fold(i, height, fill_mode), fold(j, width, fill_mode)
    return load(image + (i * width + j) * channels, count)


@inner
def move_image(
    y: Pointer, x: Pointer, shape: Any, rows: Any, columns: Any, is_bilinear: bool, filling: Any
) -> None:
    height, width, channels = shape
    nudge = 0.0 if is_bilinear else 0.5
    for i in range(height):
        for j in range(width):
            row = rows[0] * i + rows[1] * j + rows[2]
            column = columns[0] * i + columns[1] * j + columns[2]
            top, left = int(np.floor(row + nudge)), int(np.floor(column + nudge))
            down, right = np.float32(row - top), np.float32(column - left)
            for c in range(0, channels, LANES):
                image, count = x + c, channels - c
                value = pixel(image, top, left, count, shape, filling)
                if is_bilinear:
                    value += right * (pixel(image, top, left + 1, count, shape, filling) - value)
                    below = pixel(image, top + 1, left, count, shape, filling)
                    corner = pixel(image, top + 1, left + 1, count, shape, filling)
                    value += down * (below + right * (corner - below) - value)
                store(y + ((i * width + j) * channels + c), count, value)


@parallel
def move_all(
    job: Job, y: Pointer, x: Pointer, shape: Any, motion: Motion, key: Pointer, sampling: Any
) -> None:
    images, height, width, channels = shape
    first, end = share(job, images, 1)
    for n in range(first, end):
        rows, columns = placement(motion, draw(key, 2 * n), draw(key, 2 * n + 1), height, width)
        at = n * height * width * channels
        move_image(y + at, x + at, shape[1:], rows, columns, sampling[0], sampling[1:])


def random_warp(
    x: np.ndarray, motion: Motion, key: Any, is_bilinear: bool, fill_mode: int, fill_value: float
) -> Result:
    y, sampling = empty(x.shape), (is_bilinear, fill_mode, fill_value)
    move_all(task_count(8 * x.size, len(x)), y, x, x.shape, motion, key, sampling)
    return y, lambda g, needs: NotImplemented  # it comes first in a model, where none is needed
