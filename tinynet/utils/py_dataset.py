"""Batches that a user's code makes."""

import collections
import itertools
from collections.abc import Iterable, Iterator
from concurrent import futures
from typing import Any

from tinynet.arguments import positive


class PyDataset:
    """Data that makes its batches on request. A subclass defines `__getitem__`, which gives `x`,
    `(x, y)` or `(x, y, sample_weight)`, and `__len__`. Several `workers` make up to
    `max_queue_size` batches ahead, as threads or, with `use_multiprocessing`, as processes."""

    workers, use_multiprocessing, max_queue_size = 1, False, 10

    def __init__(
        self, workers: int = 1, use_multiprocessing: bool = False, max_queue_size: int = 10
    ) -> None:
        self.workers, self.use_multiprocessing = workers, use_multiprocessing
        self.max_queue_size = positive("max_queue_size", max_queue_size)

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__(index).")

    def __iter__(self) -> Iterator[Any]:
        count = self.num_batches
        return batches_at(self, itertools.count() if count is None else range(count))

    @property
    def num_batches(self) -> int | None:
        """`len(self)`; or None, for data without an end."""
        return len(self) if hasattr(self, "__len__") else None

    def on_epoch_begin(self) -> None:
        """Called before each pass over the data."""

    def on_epoch_end(self) -> None:
        """Called after each pass over the data: the place to shuffle it."""


Sequence = PyDataset  # its earlier name
served: list[PyDataset] = []  # in a worker process, the one that it works for


def batches_at(data: PyDataset, indices: Iterable[int]) -> Iterator[Any]:
    """They come in order, whichever worker is quickest."""
    if data.workers <= 1:
        yield from (data[i] for i in indices)
        return
    if data.use_multiprocessing:
        pool: futures.Executor = futures.ProcessPoolExecutor(data.workers, None, serve, (data,))
    else:
        pool = futures.ThreadPoolExecutor(data.workers)
    make = served_batch if data.use_multiprocessing else data.__getitem__
    jobs = (pool.submit(make, i) for i in indices)
    try:
        ahead = collections.deque(itertools.islice(jobs, data.max_queue_size))
        while ahead:
            yield ahead.popleft().result()
            ahead.extend(itertools.islice(jobs, 1))
    finally:
        pool.shutdown(cancel_futures=True)


def serve(data: PyDataset) -> None:
    served[:] = [data]


def served_batch(index: int) -> Any:
    return served[0][index]


def unpack_x_y_sample_weight(data: Any) -> tuple[Any, Any, Any]:
    """The inputs, targets and weights of a batch, with None for those that it lacks."""
    if not isinstance(data, tuple | list):
        return data, None, None
    if not 1 <= len(data) <= 3:
        raise ValueError(f"A batch is x, (x, y) or (x, y, sample_weight), not {len(data)} things.")
    x, y, sample_weight = (*data, None, None)[:3]
    return x, y, sample_weight


def pack_x_y_sample_weight(x: Any, y: Any = None, sample_weight: Any = None) -> Any:
    """A batch as `train_step` gets it. Undoes `unpack_x_y_sample_weight`."""
    if sample_weight is not None:
        return x, y, sample_weight
    if y is not None:
        return x, y
    return (x,) if isinstance(x, tuple | list) else x
