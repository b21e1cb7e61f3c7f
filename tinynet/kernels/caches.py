"""What kernels work out for a shape is kept for the next call, within one limit for all of them."""

import functools
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")
MOST_BYTES = 128 << 20
BYTES_OF_AN_ENTRY = 1024  # its key, and the small objects around its arrays


def bytes_in(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, tuple | list):
        return sum(map(bytes_in, value))
    return sys.getsizeof(getattr(value, "code", value))  # a CUDA kernel is mostly its source


class Cache:
    """Drops what was used longest ago. An entry that is too large by itself is not kept."""

    def __init__(self, limit: int) -> None:
        self.entries: OrderedDict[Any, tuple[Any, int]] = OrderedDict()
        self.limit, self.held = limit, 0
        self.lock = threading.Lock()

    def keep(self, key: Any, value: Any) -> None:
        size = bytes_in(value) + BYTES_OF_AN_ENTRY
        # Waiting could be for ever: in a forked child, another thread's lock is never released.
        if size <= self.limit and self.lock.acquire(blocking=False):
            try:
                self.held += size - self.entries.get(key, (None, 0))[1]
                self.entries[key] = value, size
                while self.held > self.limit:
                    self.held -= self.entries.popitem(last=False)[1][1]
            finally:
                self.lock.release()

    def clear(self) -> None:
        self.entries, self.held = OrderedDict(), 0


shared = Cache(MOST_BYTES)


def cached(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def look_up(*args: P.args, **named: P.kwargs) -> T:
        key = (function, *args, *named.items())
        try:
            shared.entries.move_to_end(key)
            return shared.entries[key][0]
        except KeyError:
            pass
        shared.keep(key, value := function(*args, **named))
        return value

    return look_up
