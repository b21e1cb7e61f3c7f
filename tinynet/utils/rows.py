"""Data sets whose elements are made from row numbers: windows of a series, and parts of a whole."""

import operator
import random
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from tinynet import nests, ops
from tinynet.arguments import positive
from tinynet.autodiff import Tensor
from tinynet.nests import Nest
from tinynet.utils.dataset import Dataset, arrays_of


def any_seed(seed: int | None) -> int:
    """As in Keras, `np.random.seed` decides what is not given."""
    return int(np.random.randint(2**31)) if seed is None else seed  # noqa: NPY002


def dataset_of_rows(
    rows: ArrayLike, make: Callable[[np.ndarray], Nest], batch_size: int | None, seed: int | None
) -> Dataset:
    """`make` gives the batch for some rows. With a `seed`, each pass mixes nearby rows anew."""

    def element(rows: Tensor) -> Nest:
        batch = make(ops.convert_to_numpy(rows))
        return nests.apply(operator.itemgetter(0), batch) if batch_size is None else batch

    size = 1 if batch_size is None else positive("batch_size", batch_size)
    numbers = Dataset.from_tensor_slices(np.asarray(rows))
    if seed is not None:
        numbers = numbers.shuffle(1024 if batch_size is None else 8 * size, seed)
    return numbers.batch(size).map(element)


def timeseries_dataset_from_array(
    data: ArrayLike,
    targets: ArrayLike | None,
    sequence_length: int,
    sequence_stride: int = 1,
    sampling_rate: int = 1,
    batch_size: int | None = 128,
    shuffle: bool = False,
    seed: int | None = None,
    start_index: int | None = None,
    end_index: int | None = None,
) -> Dataset:
    """Batches of windows of a series. `targets[i]` belongs to the window that starts at `i`."""
    step = positive("sampling_rate", sampling_rate)
    offsets = step * np.arange(positive("sequence_length", sequence_length))
    x, y = arrays_of(data), None if targets is None else arrays_of(targets)
    start, end = start_index or 0, len(x) if end_index is None else end_index
    if not 0 <= start < end <= len(x):
        raise ValueError(f"start_index and end_index must be in order, from 0 to {len(x)}.")
    stop = min(end - offsets[-1], end if y is None else len(y))
    starts = np.arange(start, stop, positive("sequence_stride", sequence_stride))
    if shuffle:
        np.random.RandomState(seed := any_seed(seed)).shuffle(starts)

    def batch(rows: np.ndarray) -> Nest:
        windows = x.take(rows[:, None] + offsets, axis=0)
        return windows if y is None else (windows, y[rows])

    return dataset_of_rows(starts, batch, batch_size, seed if shuffle else None)


def split_dataset(
    dataset: Dataset | Nest,
    left_size: float | None = None,
    right_size: float | None = None,
    shuffle: bool = False,
    seed: int | None = None,
) -> tuple[Dataset, Dataset]:
    """The first and the last rows of arrays, or elements of a data set, which is read into memory.
    A size is a count or a share; one that is left out is the rest."""
    if not isinstance(dataset, Dataset):
        is_several = isinstance(dataset, list) and all(hasattr(x, "shape") for x in dataset)
        dataset = Dataset.from_tensor_slices(tuple(dataset) if is_several else dataset)
    if dataset.cardinality() == -1:
        raise ValueError("An endless data set cannot be split. Call repeat() on its parts.")
    elements = list(dataset.as_numpy_iterator())
    if shuffle:
        random.Random(any_seed(seed)).shuffle(elements)
    total = len(elements)
    left, right = (round(n * total) if isinstance(n, float) else n for n in (left_size, right_size))
    left = total - (right or total) if left is None else left
    right = total - left if right is None else right
    if min(left, right) < 1 or left + right > total:
        raise ValueError(f"Cannot split {total} elements into {left_size} and {right_size}.")
    return Dataset(lambda: elements[:left], left), Dataset(lambda: elements[-right:], right)
