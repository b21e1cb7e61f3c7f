"""Changing each image of a batch as `ImageDataGenerator`'s parameters say."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tinynet import backend, ops
from tinynet.autodiff import wrap
from tinynet.ops import warp

Parameters = Mapping[str, Any]  # each is one number, or one for each image
UNMOVED = {"theta": 0, "tx": 0, "ty": 0, "shear": 0, "zx": 1, "zy": 1}
UNMOVED |= {"flip_horizontal": 0, "flip_vertical": 0}
TONES = ("channel_shift_intensity", "brightness")
EACH_IMAGE = (-3, -2, -1)


def changed(x: np.ndarray, given: Parameters, sampling: tuple[bool, int, float]) -> np.ndarray:
    """All movements are one resampling. `sampling` is the last arguments of `affine_warp`."""
    if unknown := given.keys() - {*UNMOVED, *TONES}:
        raise ValueError(f"Unknown parameters {sorted(unknown)}. Choose from {[*UNMOVED, *TONES]}.")
    moves = np.empty((len(UNMOVED), len(x)))
    for row, (name, default) in zip(moves, UNMOVED.items()):
        row[:] = given.get(name, default)
    if np.not_equal(moves.T, list(UNMOVED.values())).any():
        lines = placements(moves, *x.shape[1:3])
        x = ops.convert_to_numpy(warp.affine_warp(wrap(backend.to_backend(x)), lines, *sampling))
    if (shift := given.get("channel_shift_intensity")) is not None:
        x = (x + np.float32(shift).reshape(-1, 1, 1, 1)).clip(*extremes(x))
    if (brightness := given.get("brightness")) is not None:
        low, high = extremes(x)
        is_usual = (low >= 0) & (high <= 255)
        black = np.where(is_usual, 0, low)
        white = np.where(is_usual, np.where(high > 1, np.float32(255), 1), high)
        x = (black + (x - black) * np.float32(brightness).reshape(-1, 1, 1, 1)).clip(black, white)
    return x


def extremes(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return x.min(EACH_IMAGE, keepdims=True), x.max(EACH_IMAGE, keepdims=True)


def placements(moves: np.ndarray, height: int, width: int) -> np.ndarray:
    """From the centre, output pixel p = (x, y) shows turn @ (shift + shear @ zoom @ flip @ p)."""
    theta, tx, ty, shear, zx, zy, flip_x, flip_y = moves
    turn, slant = np.deg2rad(theta), np.deg2rad(theta + shear)
    zx, zy, cos, sin = zx * (1 - 2 * flip_x), zy * (1 - 2 * flip_y), np.cos(turn), np.sin(turn)
    rows = zy * np.cos(slant), zx * sin, sin * tx + cos * ty
    columns = -zy * np.sin(slant), zx * cos, cos * tx - sin * ty
    lines = np.array([rows, columns]).transpose(2, 0, 1).copy()
    centre = np.array([height - 1, width - 1]) / 2
    lines[..., 2] += centre - lines[..., :2] @ centre
    return lines
