"""A clock for training, which stands still while this thread compiles."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Spent(threading.local):
    compiling = 0.0  # seconds


spent = Spent()


def now() -> float:
    return time.perf_counter() - spent.compiling


@contextmanager
def compiling() -> Iterator[None]:
    began = now()
    try:
        yield
    finally:
        spent.compiling = time.perf_counter() - began
