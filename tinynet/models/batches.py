"""A user's arrays, handed out in batches. The whole set is never converted."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinynet import backend, cuts, nests
from tinynet.arguments import positive
from tinynet.autodiff import is_tracked, wrap
from tinynet.backend import Array
from tinynet.compiler.shortcuts import skippable
from tinynet.ops.stepping import converted, take_batch
from tinynet.own import Watched
from tinynet.utils import Scaled


class Whole(Scaled):
    """Integers that reach the model as they are."""

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype.newbyteorder("=")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.values, dtype or self.dtype)


def is_iterable(data: Any) -> bool:
    """Whether it can only be gone through, unlike an array or a list."""
    return hasattr(data, "__iter__") and not (isinstance(data, Sequence) or hasattr(data, "shape"))


def as_rows(name: str, data: Any) -> Scaled:
    """Arrays, lists, pandas objects and memory maps, with one example in each row."""
    if data is None:
        raise ValueError(f"{name} is missing.")
    if is_tracked(data):
        cuts.refuse_inside_grad(data, "predict, evaluate or fit", cuts.CALL_THE_MODEL)
        cuts.note_exit([data], "predict, evaluate or fit", cuts.CALL_THE_MODEL)
    if is_iterable(data):
        raise ValueError(f"{name} must be an array, not a {type(data).__name__}.")
    values, divisor = (data.values, data.divisor) if isinstance(data, Scaled) else (data, 1)
    try:
        values = np.asarray(values)
        if values.dtype.kind == "O":
            values = values.astype(np.float32)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not values of type {values.dtype}.")
    if values.ndim == 0 or values.size == 0:
        raise ValueError(f"{name} has no examples: its shape is {values.shape}.")
    return Scaled(values, divisor)


class Batches(Watched):
    """Takes the same rows from each array in a nest, in a chosen order."""

    unwatched = frozenset({"_taken"})

    def __init__(self, nest: Any, batch_size: int | None, steps: int | None = None) -> None:
        self.sources, sources = nest, nests.flatten(nest)
        self.batch_size = positive("batch_size", 32 if batch_size is None else batch_size)
        length = rows_in(nest)
        self.rows = min(length, (checked_steps(steps) or length) * self.batch_size)  # in one pass
        self.count = -(-self.rows // self.batch_size)
        arrays = [source.values for source in sources]
        # Whether a compiled step can fetch its own rows.
        size = sum(x.nbytes for x in arrays)
        self.resident = all(map(is_usual, arrays)) and backend.has_room_for(size)
        self._place = placed if self.resident else np.asarray
        self._arrays = [self._place(x) for x in arrays]
        self._divisors = [divisor_of(x) for x in sources]
        self._order = self._place(np.arange(length))
        self._taken = 0

    def parts(self) -> list[object]:
        return [] if self.resident else [self._arrays]

    @property
    def fingerprint(self) -> Any:
        return self.sources

    def arrange(self, shuffler: np.random.Generator | None, epoch: int) -> None:
        """Without shuffling, an epoch that takes only some rows goes on from the one before."""
        if shuffler:
            self._order[...] = self._place(shuffler.permutation(len(self._order)))
        elif self.rows < len(self._order):
            self._order[...] = self._place(np.roll(np.arange(len(self._order)), -epoch * self.rows))

    def restart(self) -> None:
        self._taken = 0

    def go_back_to(self, step: int) -> bool:
        """Make the batch of this step, counting from 1, the next one."""
        self._taken = (step - 1) * self.batch_size
        return True

    def has_more(self) -> bool:
        return self._taken < self.rows

    def finish(self) -> None:
        """Arrays need not hear that a pass is over."""

    def refill(self, nest: Any) -> None:
        """Overwrite the arrays with others of the same shapes."""
        sources = zip(nests.flatten(self.sources), nests.flatten(nest), strict=True)
        for array, (old, new) in zip(self._arrays, sources):
            old.values[...] = new.values
            if backend.on_device(array):
                array[...] = self._place(new.values)

    def next_run(self, longest: int) -> tuple[int, int]:
        """The size and number of the next batches that are alike. A short one comes last."""
        full, rest = divmod(self.rows - self._taken, self.batch_size)
        return (self.batch_size, min(longest, full)) if full else (rest, 1)

    @skippable()
    def take(self, size: int) -> Any:
        def advance() -> int:
            self._taken += size
            return self._taken - size

        if self.resident:
            sources, start = [*map(wrap, self._arrays)], backend.varying(advance, np.int64)
            batch = take_batch(sources, self._divisors, wrap(self._order), start, size)
        else:
            rows = self._order[advance() :][:size]
            batch = [wrap(converted(x[rows], by)) for x, by in zip(self._arrays, self._divisors)]
        return nests.pack(batch, self.sources)


def rows_in(nest: Any) -> int:
    if len(lengths := {len(x) for x in nests.flatten(nest)}) != 1:
        shapes = [x.shape for x in nests.flatten(nest)]
        raise ValueError(f"The data needs arrays with equal numbers of rows, but has {shapes}.")
    return lengths.pop()


def checked_steps(steps: int | None) -> int | None:
    return None if steps is None else positive("The number of steps", steps)


def divisor_of(x: Scaled) -> float | None:
    return None if isinstance(x, Whole) else float(x.divisor)


def is_usual(x: np.ndarray) -> bool:
    is_packed = x.flags.c_contiguous or backend.xp is not np  # a GPU gets a copy anyway
    return is_packed and x.dtype.isnative and x.dtype.char not in "eg"


def placed(x: np.ndarray) -> Array:
    return backend.to_backend(np.ascontiguousarray(x))
