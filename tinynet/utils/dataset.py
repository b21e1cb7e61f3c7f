"""`tf.data.Dataset`: a recipe for a stream of elements, each a tensor or a tuple or dict of them.

Until a step needs the values, a data set of arrays passes on row numbers. So shuffling moves no
data, and a batch is one indexing of each array.
"""

from __future__ import annotations

import builtins
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import numpy as np

from tinynet import absent, backend, nests, seeds
from tinynet.arguments import positive
from tinynet.autodiff import Tensor, no_grad, wrap
from tinynet.nests import Nest
from tinynet.ops.arrays import convert_to_numpy

AUTOTUNE = -1
INFINITE_CARDINALITY, UNKNOWN_CARDINALITY = -1, -2


def arrays_of(nest: Nest) -> Nest:
    """Copies on the host. As in TensorFlow a list is one array, of float32 or int32."""

    def convert(x: Any) -> np.ndarray | Dataset:
        if isinstance(x, Dataset):  # a window
            return x
        array = convert_to_numpy(x) if isinstance(x, Tensor) else np.array(x)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"A Dataset holds numbers, not values of type {array.dtype}.")
        if array.dtype.kind == "b" or not array.size:
            return array
        while isinstance(x, list | tuple | range):
            x = x[0]
        if type(x) not in (int, float):
            return array
        narrow = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
        return narrow if array.dtype.kind == "f" or np.array_equal(narrow, array) else array

    return nests.apply(convert, nest, lambda x: isinstance(x, list))


def tensors_of(arrays: Nest) -> Nest:
    return nests.apply(
        lambda x: x if isinstance(x, Dataset) else wrap(backend.to_backend(np.array(x))), arrays
    )


def as_declared(value: Any, dtype: Any, shape: Any) -> Nest:
    """What a generator gave, in a nest of types. A shape, or a length in it, may be None."""
    if isinstance(dtype, dict):
        if not isinstance(value, dict) or value.keys() != dtype.keys():
            raise TypeError(f"The generator must give dicts with the keys {[*dtype]}.")
        return {key: as_declared(value[key], dtype[key], shape and shape[key]) for key in dtype}
    if isinstance(dtype, tuple):
        if not isinstance(value, tuple | list) or len(value) != len(dtype):
            raise TypeError(f"The generator must give tuples of {len(dtype)}.")
        shapes = shape or [None] * len(dtype)
        return nests.same_kind(dtype, [*map(as_declared, value, dtype, shapes)])
    array = np.array(convert_to_numpy(value) if isinstance(value, Tensor) else value, dtype)
    shape = array.shape if shape is None else tuple(shape)
    if len(shape) != array.ndim or any(n not in (None, m) for n, m in zip(shape, array.shape)):
        raise TypeError(f"The generator gave the shape {array.shape} in place of {shape}.")
    return array


def called(function: Callable[..., Nest], element: Nest) -> Nest:
    """A tuple is spread over the function's parameters."""
    with no_grad():
        element = tensors_of(element)
        return function(*element) if type(element) is tuple else function(element)


def stacked(elements: list[Nest]) -> Nest:
    first = elements[0]
    if isinstance(first, dict):
        return {key: stacked([each[key] for each in elements]) for key in first}
    if isinstance(first, tuple):
        return nests.same_kind(first, [stacked(list(part)) for part in zip(*elements, strict=True)])
    if len(shapes := {each.shape for each in elements}) > 1:
        raise ValueError(f"One batch cannot hold the shapes {sorted(shapes)}. Resize or pad them.")
    return np.array(elements)


class Explaining(type):
    def __getattr__(cls, name: str) -> NoReturn:
        raise AttributeError(absent.text("tf.data.Dataset", name))


class Dataset(metaclass=Explaining):
    """A stream of elements, which `fit` takes as its batches. Each method gives a new data set.

    `source()` starts a pass over `length` elements: infinitely many, or None if that is unknown.
    """

    def __init__(self, source: Callable[[], Iterable[Nest]], length: float | None = None) -> None:
        self._items: Callable[[], Iterable[Any]] = lambda: map(arrays_of, source())
        self._length, self._arrays = length, None

    @staticmethod
    def _of(
        items: Callable[[], Iterable[Any]], length: float | None, arrays: Nest = None
    ) -> Dataset:
        """The items are nests of NumPy's arrays, or else row numbers of `arrays`."""
        made = Dataset(items, length)
        made._items, made._arrays = items, arrays
        return made

    def _elements(self) -> Iterator[Nest]:
        if self._arrays is None:
            return iter(self._items())
        return (nests.apply(operator.itemgetter(rows), self._arrays) for rows in self._items())

    def __iter__(self) -> Iterator[Nest]:
        return map(tensors_of, self._elements())

    def as_numpy_iterator(self) -> Iterator[Nest]:
        """The elements as NumPy's arrays."""
        return (nests.apply(lambda x: np.array(x)[()], each) for each in self._elements())

    def __len__(self) -> int:
        if self._length is None or self._length == math.inf:
            raise TypeError(
                f"The data set's length is {'infinite' if self._length else 'unknown'}."
            )
        return int(self._length)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(absent.text("tf.data.Dataset", name))

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<Dataset of length {'unknown' if self._length is None else self._length}>"

    def cardinality(self) -> Tensor:
        """The number of elements; -1 if it is infinite, and -2 if it is unknown."""
        special = {math.inf: INFINITE_CARDINALITY, None: UNKNOWN_CARDINALITY}
        return Tensor(special.get(self._length, self._length))

    @staticmethod
    def from_tensor_slices(tensors: Nest) -> Dataset:
        """The rows of an array, or of each array in a tuple or a dict."""
        arrays = arrays_of(tensors)
        shapes = [x.shape for x in nests.flatten(arrays)]
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
            raise ValueError(f"The arrays need the same number of rows, but have shapes {shapes}.")
        return Dataset._of(lambda: builtins.range(shapes[0][0]), shapes[0][0], arrays)

    @staticmethod
    def from_tensors(tensors: Nest) -> Dataset:
        """One element."""
        arrays = arrays_of(tensors)
        return Dataset._of(lambda: [arrays], 1)

    @staticmethod
    def from_generator(
        generator: Callable[..., Iterable[Any]],
        output_types: Nest = None,
        output_shapes: Nest = None,
        args: Iterable[Any] | None = None,
        output_signature: Nest = None,
    ) -> Dataset:
        """What `generator(*args)` gives at each pass, in the types and shapes that are declared."""
        if not callable(generator):
            raise TypeError("from_generator takes a function that starts the generator anew.")
        if (output_signature is None) == (output_types is None and output_shapes is None):
            raise TypeError("Give either output_signature, or output_types and any output_shapes.")
        if output_signature is not None:
            output_types, output_shapes = (
                nests.apply(get, output_signature, lambda spec: hasattr(spec, "dtype"))
                for get in map(operator.attrgetter, ("dtype", "shape"))
            )
        if any(x is None for x in nests.flatten(output_types)):
            raise TypeError("Each of the generator's outputs needs a type.")
        given = () if args is None else tuple(args)
        given = nests.apply(lambda x: convert_to_numpy(x) if isinstance(x, Tensor) else x, given)
        return Dataset(
            lambda: (as_declared(x, output_types, output_shapes) for x in generator(*given))
        )

    @staticmethod
    def range(*bounds: int) -> Dataset:
        """The numbers of Python's `range`, as int64."""
        numbers = builtins.range(*bounds)
        return Dataset._of(lambda: map(np.int64, numbers), len(numbers))

    @staticmethod
    def zip(*datasets: Nest) -> Dataset:
        """One element of each at a time, nested as the data sets are."""
        nest = datasets[0] if len(datasets) == 1 else datasets
        parts = nests.flatten(nest)
        lengths = [part._length for part in parts]
        return Dataset._of(
            lambda: (nests.pack(row, nest) for row in zip(*(part._elements() for part in parts))),
            None if None in lengths else min(lengths),
        )

    def shuffle(
        self, buffer_size: int, seed: int | None = None, reshuffle_each_iteration: bool = True
    ) -> Dataset:
        """Each element is drawn from a buffer of the next `buffer_size`."""
        size, passes = positive("buffer_size", buffer_size), itertools.count()
        seed = seeds.next_seed() if seed is None else seed

        def shuffled() -> Iterator[Any]:
            generator = np.random.default_rng([seed, next(passes) * reshuffle_each_iteration])
            items = iter(self._items())
            buffer = list(itertools.islice(items, size))
            draws = (generator.integers(size, size=1024).tolist() for _ in itertools.count())
            for item, place in zip(items, itertools.chain.from_iterable(draws)):
                yield buffer[place]
                buffer[place] = item
            generator.shuffle(buffer)
            yield from buffer

        return self._of(shuffled, self._length, self._arrays)

    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
    ) -> Dataset:
        """Stack each `batch_size` elements along a new first axis."""
        size, length = positive("batch_size", batch_size), self._length

        def batches() -> Iterator[Any]:
            items = iter(self._items())
            while len(group := list(itertools.islice(items, size))) >= (
                size if drop_remainder else 1
            ):
                yield stacked(group) if self._arrays is None else np.array(group)

        if length and length != math.inf:
            length = length // size if drop_remainder else -(-length // size)
        return self._of(batches, length, self._arrays)

    def unbatch(self) -> Dataset:
        """The rows of each element in turn."""
        slices = Dataset.from_tensor_slices
        return self._of(
            lambda: (x for xs in self._elements() for x in slices(xs)._elements()), None
        )

    def map(
        self,
        map_func: Callable[..., Nest],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
    ) -> Dataset:
        """The function's result for each element, in order and in the caller's thread."""

        def mapped(element: Nest) -> Nest:
            result = called(map_func, element)
            return tuple(result) if isinstance(result, list) else result

        return Dataset(lambda: map(mapped, self._elements()), self._length)

    def flat_map(self, map_func: Callable[..., Dataset]) -> Dataset:
        """The elements of the data set that the function gives for each element, in turn."""

        def flattened() -> Iterator[Nest]:
            for element in self._elements():
                if not isinstance(part := called(map_func, element), Dataset):
                    raise TypeError(f"flat_map needs a Dataset, not a {type(part).__name__}.")
                yield from part._elements()

        return self._of(flattened, None)

    def window(
        self, size: int, shift: int | None = None, stride: int = 1, drop_remainder: bool = False
    ) -> Dataset:
        """Data sets of `size` elements that are `stride` apart. One begins every `shift` elements,
        or else every `size`. Tuples and dicts give tuples and dicts of data sets."""
        span = (positive("size", size) - 1) * positive("stride", stride) + 1
        hop, least = (
            positive("shift", size if shift is None else shift),
            span if drop_remainder else 1,
        )

        def parts(group: list[Any]) -> Nest:
            if self._arrays is not None:
                return nests.apply(lambda x: self._of(group.__iter__, len(group), x), self._arrays)
            columns = zip(*map(nests.flatten, group))
            return nests.pack((self._of(x.__iter__, len(x)) for x in columns), group[0])

        def windows() -> Iterator[Nest]:
            items, kept = iter(self._items()), list[Any]()
            while len(kept := [*kept, *itertools.islice(items, span - len(kept))]) >= least:
                yield parts(kept[::stride])
                kept = [*kept, *itertools.islice(items, max(hop - span, 0))][hop:]

        if (length := self._length) and length != math.inf:
            length = max((length - least) // hop + 1, 0)
        return self._of(windows, length)

    def filter(self, predicate: Callable[..., Any]) -> Dataset:
        """The elements for which the function is true."""
        return self._of(lambda: (x for x in self._elements() if called(predicate, x)), None)

    def take(self, count: int) -> Dataset:
        """The first `count` elements, or all for -1."""
        stop = operator.index(count) if count >= 0 else None
        length = self._length and min(self._length, math.inf if stop is None else stop)
        return self._of(lambda: itertools.islice(self._items(), stop), length, self._arrays)

    def skip(self, count: int) -> Dataset:
        """All but the first `count` elements, or none for -1."""
        if (start := operator.index(count)) < 0:
            return self.take(0)
        length = self._length and max(self._length - start, 0)
        return self._of(lambda: itertools.islice(self._items(), start, None), length, self._arrays)

    def repeat(self, count: int | None = None) -> Dataset:
        """`count` passes, or else passes without end."""
        times = math.inf if count is None or count < 0 else operator.index(count)

        def repeated() -> Iterator[Any]:
            for _ in itertools.takewhile(lambda done: done < times, itertools.count()):
                item = None
                for item in self._items():
                    yield item
                if item is None:
                    return

        return self._of(repeated, times and self._length and self._length * times, self._arrays)

    def concatenate(self, dataset: Dataset) -> Dataset:
        """These elements, then the other's."""
        first, second = self._length, dataset._length
        length = None if first is None or second is None else first + second
        return self._of(lambda: itertools.chain(self._elements(), dataset._elements()), length)

    def enumerate(self, start: int = 0) -> Dataset:
        """Pairs of a count and an element."""
        pairs = lambda: zip(map(np.int64, itertools.count(start)), self._elements())  # noqa: E731
        return self._of(pairs, self._length)

    def cache(self) -> Dataset:
        """Keep the first whole pass in memory, and give it again."""
        kept: list[list[Any]] = []

        def keeping() -> Iterator[Any]:
            items = []
            for item in self._items():
                items.append(item)
                yield item
            kept[:] = [items]

        return self._of(lambda: kept[0] if kept else keeping(), self._length, self._arrays)

    def prefetch(self, buffer_size: int) -> Dataset:
        """The same elements. None is made ahead, since a step already uses every core."""
        return self._of(self._items, self._length, self._arrays)
