"""Batches that come one by one, from a generator, a `PyDataset` or any other iterable. None is
fetched before its step, since the code that makes it may depend on the steps so far."""

import itertools
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from tinynet import nests
from tinynet.autodiff import wrap
from tinynet.models.batches import Batches, checked_steps, divisor_of, is_iterable
from tinynet.ops.stepping import converted
from tinynet.utils import Scaled
from tinynet.utils.py_dataset import PyDataset, batches_at

END = object()


class NoBatches(ValueError):
    """A pass over a stream found nothing in it."""


def is_stream(x: Any) -> bool:
    return isinstance(x, PyDataset) or (is_iterable(x) and not isinstance(x, dict | set))


class Stream:
    """Stands in for `Batches`. `prepare` checks a batch, and makes it a nest of `Scaled`s. If it
    `continues`, each pass of `steps` batches goes on from the one before."""

    def __init__(
        self, source: Any, steps: int | None, prepare: Callable[[Any], Any], continues: bool = False
    ) -> None:
        self.source, self.steps, self.prepare = source, checked_steps(steps), prepare
        self.continues = continues and steps is not None
        self.shuffler: np.random.Generator | None = None
        self.iterator: Iterator[Any] | None = None
        self.position = self.done = 0  # batches taken from the iterator, and in this pass
        self.count = self.count_batches()
        if isinstance(source, PyDataset):
            first = END if self.count == 0 else source[0]
        else:
            first = next(rest := iter(source), END)
            self.iterator = itertools.chain([first], rest)
        if first is END:
            raise self.no_batches()
        self.sources = prepare(first)
        self.batch_size = len(nests.flatten(self.sources)[0])
        self.rows = self.count * self.batch_size if self.count else sys.maxsize
        # The values may be random, so a backup knows the stream by its length alone.
        self.fingerprint = Scaled(np.array([self.count or 0]), 1)

    def length(self) -> int | None:
        with suppress(TypeError):
            is_own = isinstance(self.source, PyDataset)
            return self.source.num_batches if is_own else len(self.source)
        return None

    def count_batches(self) -> int | None:
        return min((n for n in (self.steps, self.length()) if n is not None), default=None)

    def no_batches(self) -> NoBatches:
        return NoBatches(
            f"The {type(self.source).__name__} has no batches left. A generator can be gone "
            "through only once: let it loop for ever, and give the number of steps."
        )

    def arrange(self, shuffler: np.random.Generator | None, epoch: int) -> None:
        """Only a `PyDataset` can be asked for its batches in another order."""
        self.shuffler = shuffler

    def restart(self) -> None:
        if isinstance(self.source, PyDataset):
            self.source.on_epoch_begin()
        if self.position and not self.continues:
            self.iterator = None
        self.done, self.count = 0, self.count_batches()

    def go_back_to(self, step: int) -> bool:
        return step == self.done

    def new_iterator(self) -> Iterator[Any]:
        if not isinstance(self.source, PyDataset):
            return iter(self.source)
        if self.shuffler and (length := self.length()):
            return batches_at(self.source, self.shuffler.permutation(length).tolist())
        return PyDataset.__iter__(self.source)  # a subclass's own may go on from its last `next`

    def fetch(self) -> Any:
        if self.iterator is None:
            self.position, self.iterator = 0, self.new_iterator()
        if (batch := next(self.iterator, END)) is END:
            self.iterator = None
        return batch

    def has_more(self) -> bool:
        """Fetches the next batch."""
        batch = END if self.done == self.count else self.fetch()
        if self.iterator is None and self.position > self.done:  # an earlier pass began it
            batch = self.fetch()
        if batch is not END:
            self.position, self.done = self.position + 1, self.done + 1
            self.sources = self.prepare(batch)
        elif not self.done:
            raise self.no_batches()
        elif self.done < (self.steps or 0):
            message = f"The data ran out after {self.done} of the {self.steps} steps asked for."
            warnings.warn(message, stacklevel=4)
        return batch is not END

    def finish(self) -> None:
        if isinstance(self.source, PyDataset):
            self.source.on_epoch_end()

    def next_run(self, longest: int) -> tuple[int, int]:
        return len(nests.flatten(self.sources)[0]), 1

    def take(self, size: int) -> Any:
        """Copies, since a generator may fill the same arrays again."""
        return nests.apply(lambda x: wrap(converted(x.values, divisor_of(x))), self.sources)


Source = Batches | Stream
