"""Buffers that start on a cache line and are used again once nothing refers to them.

A fresh array of megabytes costs a page fault for every 4 KB, which can take longer than the kernel.
"""

import math
import weakref

import numpy as np
from numpy.typing import DTypeLike

from tinynet.backend import mode

BYTES_OF_A_LOAN = 1024


def aligned(size: int) -> np.ndarray:
    raw = np.empty(size + 64, np.uint8)
    # Views of the result would refer to `raw` instead if a memoryview did not stand between.
    return np.frombuffer(raw.data, np.uint8, size, -raw.ctypes.data % 64)


class Loan(weakref.ref[np.ndarray]):
    """Ends when a buffer and all its views are gone. Counting references would not do: a debugger
    holds some of its own."""

    __slots__ = ("room",)
    room: memoryview


class Pool:
    """Room for buffers, by size."""

    def __init__(self, limit: float = math.inf) -> None:
        self.loans: dict[int, Loan] = {}  # the latest of each room
        self.ended: dict[int, list[Loan]] = {}
        self.limit, self.held = limit, 0  # bytes, in use or not, before the pool starts afresh

    def take(self, size: int) -> np.ndarray:
        ended = self.ended.setdefault(size, [])
        try:
            room = ended.pop().room
        except IndexError:
            room = aligned(size).data
            self.held += size + BYTES_OF_A_LOAN
        buffer = np.frombuffer(room, np.uint8)
        # The callback is no Python function, which could swallow a Ctrl-C.
        loan = self.loans[id(room)] = Loan(buffer, ended.append)
        loan.room = room
        if self.held > self.limit:
            self.loans, self.ended, self.held = {}, {}, 0
        return buffer

    def owns(self, buffer: np.ndarray) -> bool:
        loans = [ref for ref in weakref.getweakrefs(buffer) if isinstance(ref, Loan)]
        return bool(loans) and id(loans[0].room) in self.loans


_shared = Pool(limit=192 << 20)


def empty(shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
    shape = (shape,) if isinstance(shape, int) else shape
    if not (pool := getattr(mode.tape, "pool", None) if mode.tape else _shared):
        return blank(shape, dtype)
    return np.ndarray(shape, dtype, pool.take(math.prod(shape) * np.dtype(dtype).itemsize))


def blank(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array with no memory behind it, for a kernel whose launches go nowhere."""
    one = np.empty(1, dtype)
    strides = [one.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return np.lib.stride_tricks.as_strided(one, shape, strides)


NOTHING = np.empty(0, np.float32)  # stands for an array that a kernel is told not to touch
