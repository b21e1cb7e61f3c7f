"""Buffers that start on a cache line and are used again once nothing refers to them.

A fresh array of megabytes costs a page fault for every 4 KB, which can take longer than the kernel.
"""

import math
import sys

import numpy as np

from tinynet.backend import mode


def aligned(size: int) -> np.ndarray:
    raw = np.empty(size + 64, np.uint8)
    # Views of the result would refer to `raw` instead if a memoryview did not stand between.
    return np.frombuffer(raw.data, np.uint8, size, -raw.ctypes.data % 64)


def first_unused(buffers: list[np.ndarray], references: int) -> np.ndarray | None:
    for buffer in buffers:
        if sys.getrefcount(buffer) == references:
            return buffer
    return None


# How many references the search itself holds depends on the version of Python.
UNUSED = next(n for n in range(1, 9) if first_unused([np.empty(1)], n) is not None)


class Pool:
    """Buffers by size. Every view of one holds a reference to it."""

    def __init__(self, limit: float = math.inf) -> None:
        self.buffers: dict[int, list[np.ndarray]] = {}
        self.limit, self.held = limit, 0  # bytes, in use or not, before the pool starts afresh

    def take(self, size: int) -> np.ndarray:
        alike = self.buffers.setdefault(size, [])
        buffer = first_unused(alike, UNUSED)
        if buffer is None:
            alike.append(buffer := aligned(size))
            self.held += size + 16384 * len(alike)  # a long list is slow to search
            if self.held > self.limit:
                self.buffers, self.held = {}, 0
        return buffer


_shared = Pool(limit=192 << 20)


def empty(shape: int | tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, (mode.replay.pool if mode.replay else _shared).take(size))


NOTHING = np.empty(0, np.float32)  # stands for an array that a kernel is told not to touch
