"""Moving each image of a batch at random. `placement` and `fold` take arrays or single numbers,
and the CPU's kernel is compiled from these same lines."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from tinynet import backend
from tinynet.autodiff import Tensor, composite, wrap
from tinynet.backend import Array, mode
from tinynet.ops.elementwise import where
from tinynet.seeds import random_bits

CONSTANT, NEAREST, REFLECT, WRAP = range(4)
FILL_MODES = {"constant": CONSTANT, "nearest": NEAREST, "reflect": REFLECT, "wrap": WRAP}
Range = tuple[float, float]


class Motion(NamedTuple):
    """The ranges that an image's movement is drawn from."""

    turn: Range = (0.0, 0.0)  # of a whole circle, anticlockwise
    down: Range = (0.0, 0.0)  # of the height
    right: Range = (0.0, 0.0)
    zoom_rows: Range = (0.0, 0.0)  # 0.1 shows 10% more
    zoom_columns: Range = (0.0, 0.0)
    keeps_aspect: bool = False
    flip_rows: float = 0.0  # a probability
    flip_columns: float = 0.0


def placement(m: Motion, u: Any, v: Any, height: int, width: int) -> tuple[Any, Any]:
    """From two uniform draws: the row, and then the column, that output pixel (i, j) shows, each
    as (a, b, c) in a * i + b * j + c."""
    angle = 2 * np.pi * (m.turn[0] + u * (m.turn[1] - m.turn[0]))
    down = height * (m.down[0] + u * (m.down[1] - m.down[0]))
    right = width * (m.right[0] + v * (m.right[1] - m.right[0]))
    tall = 1 + m.zoom_rows[0] + u * (m.zoom_rows[1] - m.zoom_rows[0])
    wide = 1 + m.zoom_columns[0] + v * (m.zoom_columns[1] - m.zoom_columns[0])
    wide = (tall if m.keeps_aspect else wide) * (1 - 2 * (v < m.flip_columns))
    tall = tall * (1 - 2 * (u < m.flip_rows))
    cos, sin, i, j = np.cos(angle), np.sin(angle), (height - 1) / 2, (width - 1) / 2
    return (
        (tall * cos, tall * sin, i - tall * (cos * i + sin * j) - down),
        (-wide * sin, wide * cos, j - wide * (cos * j - sin * i) - right),
    )


def fold(index: Any, length: int, fill_mode: int) -> Any:
    """The pixel that stands in for one outside the image."""
    if fill_mode == WRAP:
        return index % length
    if fill_mode == REFLECT:  # c b a | a b c | c b a
        return np.minimum(index % (2 * length), (-1 - index) % (2 * length))
    return np.minimum(np.maximum(index, 0), length - 1)


def draws(key: Array, images: int) -> Array:
    """Two uniform numbers for each image."""
    index = mode.xp.arange(2 * images, dtype=np.uint32)
    return (random_bits(backend.to_backend(key), index) / 2**32).reshape(images, 2)


@composite
def random_warp(
    x: Tensor, /, motion: Motion, key: Array, is_bilinear: bool, fill_mode: int, fill_value: float
) -> Tensor:
    """Turn, shift, zoom and flip each of (images, height, width, channels) by a draw of its own."""
    u, v = draws(key, len(x)).T[..., None, None]
    return sampled(x, placement(motion, u, v, *x.shape[1:3]), is_bilinear, fill_mode, fill_value)


@composite
def affine_warp(
    x: Tensor, /, placements: Array, is_bilinear: bool, fill_mode: int, fill_value: float
) -> Tensor:
    """Move each image as it is told: `placements` is (images, 2, 3), as `placement` gives them."""
    lines = backend.to_backend(placements).transpose(1, 2, 0)[..., None, None]
    return sampled(x, lines, is_bilinear, fill_mode, fill_value)


def sampled(x: Tensor, lines: Any, is_bilinear: bool, fill_mode: int, fill_value: float) -> Tensor:
    _, height, width, _ = x.shape
    n, i, j = (mode.xp.arange(length) for length in x.shape[:3])
    n, i = wrap(n[:, None, None]), i[:, None]
    choices = []  # for rows, then for columns: each pixel that counts, with its weight
    for a, b, c in lines:
        place = a * i + b * j + c
        low = np.floor(place if is_bilinear else place + 0.5).astype(np.int64)
        share = place - low if is_bilinear else np.zeros_like(place)
        choices.append([(low, 1 - share), (low + 1, share)][: 1 + is_bilinear])

    parts = []
    for (row, row_weight), (column, column_weight) in itertools.product(*choices):
        near_row, near_column = fold(row, height, fill_mode), fold(column, width, fill_mode)
        pixels = x[n, wrap(near_row), wrap(near_column)]
        if fill_mode == CONSTANT:
            is_inside = (row == near_row) & (column == near_column)
            pixels = where(wrap(is_inside[..., None]), pixels, fill_value)
        parts.append(pixels * wrap((row_weight * column_weight)[..., None].astype(x.dtype)))
    return sum(parts[1:], parts[0])
