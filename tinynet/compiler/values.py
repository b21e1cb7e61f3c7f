"""What array code does, as a graph of values.

kind       is                                              detail
input      an array from outside                           its slot, or -1 - a number's place
constant   one number everywhere                           the number
count      0, 1, 2, ...
map        a function of each element of its inputs        the name of the ufunc
view       a slice, transpose or broadcast                 a `Row` for each axis of its input
strided    a view of its input's buffer                    a `Layout`
take       the same, moved by an offset for each element   a `Layout`
reduce     a sum, maximum or minimum, with its axes kept   (the name of the ufunc, the axes)
assemble   its inputs, each in a region of one array       (the number for the rest, the regions)
scatter    zeros, plus its input at offsets                a `Layout`
call       a kernel or a library's product                 a function from arrays to a list
result     one entry of that list                          its place
write      an input's buffer after a change
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tinynet.autodiff import Shape

Row = tuple[int, tuple[tuple[int, int], ...]]  # an index: a start, plus (axis, step) for some axes
INDEX = np.dtype(np.int64)
_serials = itertools.count()


class Unsupported(Exception):
    """No loop does this, so the op runs by itself."""


class Layout(NamedTuple):
    offset: int
    strides: Shape  # in elements


class Region(NamedTuple):
    shape: Shape
    rows: tuple[Row, ...]


class Value:
    __slots__ = ("detail", "dtype", "inputs", "kind", "serial", "shape", "size")

    def __init__(
        self, kind: str, shape: Shape, dtype: np.dtype, *inputs: Value, detail: Any = None
    ) -> None:
        if dtype.char not in "?bBhHiIlLqQfd" or not dtype.isnative:
            raise Unsupported(dtype)
        self.kind, self.shape, self.dtype, self.size = kind, shape, dtype, math.prod(shape)
        self.inputs, self.detail, self.serial = inputs, detail, next(_serials)


def constant(number: Any, dtype: Any, shape: Shape = ()) -> Value:
    scalar = np.array(number, dtype)[()]
    return Value("constant", shape, scalar.dtype, detail=scalar)


def mapped(name: str, dtype: np.dtype, *inputs: Value) -> Value:
    shapes = {x.shape for x in inputs}
    shape = inputs[0].shape if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    return Value("map", shape, dtype, *[broadcast(x, shape) for x in inputs], detail=name)


def cast(x: Value, dtype: np.dtype) -> Value:
    if x.kind == "constant":
        return constant(x.detail.astype(dtype), dtype, x.shape)
    return x if x.dtype == dtype else mapped("cast", dtype, x)


# ---- Views


@functools.lru_cache(1024)
def pitches(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@functools.lru_cache(4096)
def composed(rows: tuple[Row, ...], index: tuple[Row, ...]) -> tuple[Row, ...]:
    """`rows`, in terms of the axes that `index` is in terms of."""
    return tuple(
        (
            start + sum(step * index[axis][0] for axis, step in terms),
            tuple((to, step * by) for axis, step in terms for to, by in index[axis][1]),
        )
        for start, terms in rows
    )


@functools.lru_cache(1024)
def whole(shape: Shape) -> tuple[Row, ...]:
    return tuple((0, ((axis, 1),) if n > 1 else ()) for axis, n in enumerate(shape))


def laid_out(layout: Layout, index: Sequence[Row], rank: int) -> Layout:
    offset, strides = layout.offset, [0] * rank
    for pitch, (start, terms) in zip(layout.strides, index):
        offset += pitch * start
        for axis, step in terms:
            strides[axis] += pitch * step
    return Layout(offset, tuple(strides))


@functools.lru_cache(1024)
def contiguous(shape: Shape) -> Layout:
    return Layout(0, tuple(pitch * (n > 1) for n, pitch in zip(shape, pitches(shape))))


def view(x: Value, shape: Shape, rows: Sequence[Row]) -> Value:
    if x.kind == "constant":
        return constant(x.detail, x.dtype, shape)
    rows = tuple(rows)
    if x.kind == "view":
        x, rows = x.inputs[0], composed(x.detail, rows)
    if (rows := composed(rows, whole(shape))) == whole(x.shape) and shape == x.shape:
        return x
    return Value("view", shape, x.dtype, x, detail=rows)


def broadcast(x: Value, shape: Shape) -> Value:
    if x.shape == shape:
        return x
    rows = whole(shape)[len(shape) - len(x.shape) :]
    return view(x, shape, [row if n > 1 else (0, ()) for n, row in zip(x.shape, rows)])


def peeled(x: Value) -> tuple[Value, Layout]:
    """What lies under any views, and where the elements of `x` are in a buffer of that."""
    if x.kind == "view":
        base, layout = peeled(x.inputs[0])
        return base, laid_out(layout, x.detail, len(x.shape))
    return (x.inputs[0], x.detail) if x.kind == "strided" else (x, contiguous(x.shape))


def packed(x: Value) -> tuple[Value, int]:
    """A value in whose buffer the elements of `x` follow one another, and where they start."""
    base, (offset, strides) = peeled(x)
    if strides == contiguous(x.shape).strides:
        return base, offset
    return mapped("copy", x.dtype, x), 0


def reshaped(x: Value, shape: Shape) -> Value:
    """Splitting axes is a view like any other. Only to merge them does it take a buffer."""
    if x.kind == "constant" or not x.size:
        return constant(x.detail if x.size else 0, x.dtype, shape)
    rows, axes = [], iter(enumerate(shape))
    for length in x.shape:
        terms = []
        while length > 1:
            axis, n = next(axes)
            if length % n:
                base, offset = packed(x)
                layout = Layout(offset, contiguous(shape).strides)
                return Value("strided", shape, x.dtype, base, detail=layout)
            length //= n
            terms.append((axis, length))
        rows.append((0, tuple(terms)))
    return view(x, shape, rows)


# ---- Indexing


def located(shape: Shape, key: Any) -> tuple[Region, Value | None]:
    """The elements that a NumPy index selects. Its arrays move each of them by an offset."""
    key = key if isinstance(key, tuple) else (key,)
    arrays = [part for part in key if isinstance(part, Value)]
    if any(x.dtype.kind == "b" for x in arrays) or any(isinstance(part, bool) for part in key):
        raise Unsupported("the result's shape depends on a mask")
    blanks = (np.zeros(p.shape, p.dtype) if isinstance(p, Value) else p for p in key)
    result = np.broadcast_to(False, shape)[tuple(blanks)].shape

    # The arrays' axes take their place if they are neighbours, and else go first.
    picks = [i for i, p in enumerate(key) if not (p is ... or isinstance(p, slice | None))]
    picked = np.broadcast_shapes(*(x.shape for x in arrays))
    is_together = picks and picks[-1] - picks[0] < len(picks)
    first, axis = 0, 0 if is_together else len(picked)
    rest = len(shape) - sum(p is not None and p is not ... for p in key)
    rows: list[Row] = []
    offsets = None
    for i, part in enumerate(key if any(p is ... for p in key) else (*key, ...)):
        if is_together and i == picks[0]:
            first, axis = axis, axis + len(picked)
        if part is None:
            axis += 1
        elif part is ... or isinstance(part, slice):
            for each in [slice(None)] * rest if part is ... else [part]:
                start, _, step = each.indices(shape[len(rows)])
                rows.append((start, ((axis, step),)))
                axis += 1
        elif isinstance(part, Value):
            length, pitch = constant(shape[len(rows)], INDEX), pitches(shape)[len(rows)]
            place = mapped("place", INDEX, cast(part, INDEX), length)
            offset = mapped("multiply", INDEX, place, constant(pitch, INDEX))
            offsets = mapped("add", INDEX, offsets, offset) if offsets else offset
            rows.append((0, ()))
        else:
            rows.append((int(part) % shape[len(rows)], ()))
    region = Region(result, tuple(rows))
    return region, offsets and view(offsets, result, whole(result)[first : first + len(picked)])


def layout_of(region: Region, shape: Shape) -> Layout:
    return laid_out(
        contiguous(shape), composed(region.rows, whole(region.shape)), len(region.shape)
    )


def item(x: Value, key: Any) -> Value:
    region, offsets = located(x.shape, key)
    if offsets is None:
        return view(x, *region)
    base, start = packed(x)
    offset, strides = layout_of(region, x.shape)
    return Value(
        "take", region.shape, x.dtype, base, offsets, detail=Layout(start + offset, strides)
    )


def with_item(x: Value, key: Any, part: Value) -> Value:
    region, offsets = located(x.shape, key)
    if offsets is not None:
        raise Unsupported("the last of repeated indices would have to win")
    part = broadcast(cast(part, x.dtype), region.shape)
    if key is ...:
        return part
    if x.kind == "constant":
        return assembled(x.shape, x.detail, [part], [region])
    return assembled(x.shape, None, [x, part], [Region(x.shape, whole(x.shape)), region])


def assembled(shape: Shape, rest: Any, parts: Sequence[Value], regions: Sequence[Region]) -> Value:
    """With `rest` None, the parts cover everything, and later ones overwrite earlier ones."""
    return Value("assemble", shape, parts[0].dtype, *parts, detail=(rest, tuple(regions)))


def sum_of_parts(a: Value, b: Value) -> Value | None:
    """The gradients of separate slices of one tensor need no adding up: they lie side by side."""
    if not (a.kind == b.kind == "assemble" and a.shape == b.shape):
        return None
    (rest, these), (other_rest, those) = a.detail, b.detail
    if rest != 0 or other_rest != 0 or any(may_meet(p, q) for p in these for q in those):
        return None
    return assembled(a.shape, rest, a.inputs + b.inputs, these + those)


def may_meet(*regions: Region) -> bool:
    def ends(region: Region, row: Row) -> list[int]:
        return sorted([row[0], row[0] + sum(by * (region.shape[at] - 1) for at, by in row[1])])

    for rows in zip(regions[0].rows, regions[1].rows):
        (low, high), (other_low, other_high) = map(ends, regions, rows)
        if high < other_low or other_high < low:
            return False
    return True
