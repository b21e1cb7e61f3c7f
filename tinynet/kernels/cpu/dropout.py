"""Dropout, as the products and convolutions do it to their results."""

from typing import Any

import numpy as np

from tinynet import seeds
from tinynet.kernels.cpu.machine.hardware import LANES
from tinynet.kernels.cpu.machine.jit import inline, inner
from tinynet.kernels.cpu.machine.vectors import lane_numbers, load, store, where
from tinynet.kernels.cpu.product import Pointer
from tinynet.ops.dropout import drop_below
from tinynet.seeds import random_bits

inline(seeds.scramble)
inline(seeds.random_bits)

NO_KEY = np.zeros(1, np.uint32)


def dropout_settings(rate: float, key: Any) -> tuple[np.ndarray, int, float]:
    """The key, the threshold and the scale. A threshold of 0 means no dropout."""
    return key if rate else NO_KEY, drop_below(rate), 1 / (1 - rate)


@inner
def drop(
    target: Pointer, source: Pointer, first: int, count: int, key: Pointer, below: int, scale: float
) -> None:
    """Dropout on `count` values, of which the first is element `first` of its tensor."""
    bits = key[0]
    for i in range(0, count, LANES):
        keep = random_bits(bits, lane_numbers() + (first + i)) >= below
        store(target + i, count - i, where(keep, load(source + i, count - i) * scale, 0))


@inner
def undo_relu(target: Pointer, g: Pointer, y: Pointer, count: int, scale: float) -> None:
    """The gradient through ReLU and dropout together: `y` is positive where both let it pass."""
    for i in range(0, count, LANES):
        passed = load(y + i, count - i) > 0
        store(target + i, count - i, where(passed, load(g + i, count - i) * scale, 0))
