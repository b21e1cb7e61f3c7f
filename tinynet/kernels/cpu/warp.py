"""Moving images at random, a pixel at a time, with the formulas of `ops/warp.py`."""

import math
from typing import Any

import numpy as np

from tinynet.kernels.cpu.dropout import random_bits
from tinynet.kernels.cpu.machine.jit import inline, inner
from tinynet.kernels.cpu.machine.memory import empty
from tinynet.kernels.cpu.machine.pointers import on_stack
from tinynet.kernels.cpu.machine.team import Job, parallel, share, task_count
from tinynet.kernels.cpu.machine.vectors import filled, store
from tinynet.kernels.cpu.product import Pointer
from tinynet.kernels.registry import Result
from tinynet.ops import warp
from tinynet.ops.warp import CONSTANT, Motion

placement, fold = inner(warp.placement), inline(warp.fold)
OUTSIDE = -(2**48)


@inline
def draw(key: Pointer, index: int) -> float:
    """Through a register, whose lanes wrap at 32 bits as a compiled scalar does not."""
    bits = on_stack(1, np.uint32)
    store(bits, 1, random_bits(key[0], filled(index, 1)))
    return bits[0] / 2**32


@inline
def offset_of(index: int, length: int, pitch: int, fill_mode: int) -> int:
    """Of a row or a column. For one that shows the fill value, it makes any sum negative."""
    if 0 <= index < length:
        return index * pitch
    return OUTSIDE if fill_mode == CONSTANT else fold(index, length, fill_mode) * pitch


@inline
def value_at(x: Pointer, offset: int, fill_value: float) -> Any:
    return x[offset] if offset >= 0 else np.float32(fill_value)


@inner
def move_image(y: Pointer, x: Pointer, shape: Any, rows: Any, columns: Any, sampling: Any) -> None:
    (height, width, channels), (is_bilinear, fill_mode, blank) = shape, sampling
    nudge = 0.0 if is_bilinear else 0.5
    for i in range(height):
        for j in range(width):
            row = rows[0] * i + rows[1] * j + rows[2]
            column = columns[0] * i + columns[1] * j + columns[2]
            first_row, first_column = math.floor(row + nudge), math.floor(column + nudge)
            top = offset_of(first_row, height, width * channels, fill_mode)
            left = offset_of(first_column, width, channels, fill_mode)
            if is_bilinear:
                bottom = offset_of(first_row + 1, height, width * channels, fill_mode)
                right = offset_of(first_column + 1, width, channels, fill_mode)
                down, across = np.float32(row - first_row), np.float32(column - first_column)
                for c in range(channels):
                    upper = value_at(x, top + left + c, blank)
                    upper += across * (value_at(x, top + right + c, blank) - upper)
                    lower = value_at(x, bottom + left + c, blank)
                    lower += across * (value_at(x, bottom + right + c, blank) - lower)
                    y[c] = upper + down * (lower - upper)
            else:
                for c in range(channels):
                    y[c] = value_at(x, top + left + c, blank)
            y = y + channels


@parallel
def move_all(
    job: Job, y: Pointer, x: Pointer, shape: Any, motion: Motion, key: Pointer, sampling: Any
) -> None:
    images, height, width, channels = shape
    first, end = share(job, images, 1)
    for n in range(first, end):
        rows, columns = placement(motion, draw(key, 2 * n), draw(key, 2 * n + 1), height, width)
        at = n * height * width * channels
        move_image(y + at, x + at, shape[1:], rows, columns, sampling)


def random_warp(
    x: np.ndarray, motion: Motion, key: Any, is_bilinear: bool, fill_mode: int, fill_value: float
) -> Result:
    y, sampling = empty(x.shape), (is_bilinear, fill_mode, fill_value)
    move_all(task_count(8 * x.size, len(x)), y, x, x.shape, motion, key, sampling)
    return y, lambda g, needs: NotImplemented  # it comes first in a model, where none is needed


@parallel
def place_all(job: Job, y: Pointer, x: Pointer, shape: Any, lines: Pointer, sampling: Any) -> None:
    images, height, width, channels = shape
    first, end = share(job, images, 1)
    for n in range(first, end):
        at = n * height * width * channels
        move_image(y + at, x + at, shape[1:], lines + 6 * n, lines + 6 * n + 3, sampling)


def affine_warp(
    x: np.ndarray, placements: np.ndarray, is_bilinear: bool, fill_mode: int, fill_value: float
) -> Result:
    if placements.shape != (len(x), 2, 3):
        return NotImplemented
    y, sampling = empty(x.shape), (is_bilinear, fill_mode, fill_value)
    place_all(task_count(8 * x.size, len(x)), y, x, x.shape, placements, sampling)
    return y, lambda g, needs: NotImplemented
