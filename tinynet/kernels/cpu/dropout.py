"""Dropout, as the products and convolutions do it to their results."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from tinynet import seeds
from tinynet.kernels.cpu.jit import LANES, OPTIONS, inner
from tinynet.kernels.cpu.product import Pointer
from tinynet.kernels.cpu.team import flat
from tinynet.kernels.cpu.vectors import lane_numbers, load, store, where
from tinynet.ops.dropout import drop_below
from tinynet.seeds import random_bits

for _function in (seeds.scramble, seeds.random_bits):
    register_jitable(forceinline=True, **OPTIONS)(_function)

NO_KEY = np.zeros(1, np.uint32)


def dropout_settings(rate: float, key: Any) -> tuple[np.ndarray, int, float]:
    """The key, the threshold and the scale. A threshold of 0 means no dropout."""
    return flat(key) if rate else NO_KEY, drop_below(rate), 1 / (1 - rate)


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
