"""NumPy's indexing in ONNX's terms."""

import functools
from typing import Any

import numpy as np

from tinynet.saving.exporting.graph import BOOL, INT64, Length, Value, Writer
from tinynet.saving.exporting.recording import Span

LAST = 2**63 - 1


def count_up(g: Writer, length: Value) -> Value:
    return g("Range", np.array(0), g("Squeeze", length), np.array(1))


def get_item(g: Writer, x: Value, key: tuple[Any, ...]) -> Value:
    """Slices first, then new axes, then the integers and tensors, all together."""
    parts = [each for part in key for each in without_masks(g, part)]
    places = [i for i, part in enumerate(parts) if isinstance(part, Value | Length | int)]
    are_neighbours = not places or places[-1] - places[0] < len(places)
    rest = x.ndim - sum(part is not None and part is not ... for part in parts)
    at = next((i for i, part in enumerate(parts) if part is ...), len(parts))
    parts[at : at + 1] = [Span(None, None, None)] * rest

    for axis, (part, n) in enumerate(zip([p for p in parts if p is not None], x.shape)):
        if isinstance(part, Span) and part != (None, None, None):
            start, stop, step = bounds(part, n)
            x = g("Slice", x, [start], [stop], [axis], [step])
    if new_axes := [i for i, part in enumerate(parts) if part is None]:
        x = g("Unsqueeze", x, new_axes)
    picks = {i: part for i, part in enumerate(parts) if isinstance(part, Value | Length | int)}
    indices = [index(g, part) for part in picks.values()]
    if len(picks) == 1 or not any(isinstance(part, Value) for part in picks.values()):
        for axis, each in reversed([*zip(picks, indices)]):
            x = g("Gather", x, each, axis=axis)
        return x

    others = [i for i in range(len(parts)) if i not in picks]
    shape = g("Shape", functools.reduce(functools.partial(g, "Add"), indices))
    columns = [g("Unsqueeze", g("Expand", each, shape), [-1]) for each in indices]
    y = g("GatherND", g("Transpose", x, perm=[*picks, *others]), g("Concat", *columns, axis=-1))
    # The indices' axes have come first. NumPy leaves them in place, if they stood together.
    rank, before = len(g.step.shape), min(picks) * are_neighbours
    count = rank - len(others)
    order = [*range(count, count + before), *range(count), *range(count + before, rank)]
    return g("Transpose", y, perm=order) if before else y


def without_masks(g: Writer, part: Any) -> list[Any]:
    if not (isinstance(part, bool) or (isinstance(part, Value) and part.dtype == BOOL)):
        return [part]
    if isinstance(part, bool) or part.name not in g.constants or not part.ndim:
        raise NotImplementedError("indexes with a mask, so its shapes depend on values. Use where")
    return [g.constant(places) for places in np.nonzero(g.constants[part.name])]


def index(g: Writer, part: Value | Length | int) -> Value:
    if isinstance(part, Value):
        return g.cast(part, INT64)
    return g("Squeeze", g.length(part)) if isinstance(part, Length) else g.value(np.array(part))


def bounds(span: Span, length: int | None) -> tuple[Any, Any, Any]:
    start, stop, step = span
    if length is not None and not any(isinstance(each, Length) for each in span):
        start, stop, step = slice(*span).indices(length)
        if not range(start, stop, step):
            return 0, 0, 1
        return start, -LAST if stop < 0 else stop, step
    if span == (None, None, -1):
        return LAST, -LAST, -1
    # The result's length must follow the input's: that of x[:10] or x[::2] does not.
    is_from_start = not isinstance(start, int) or start >= 0
    is_to_end = not isinstance(stop, int) or stop < 0
    if step not in (None, 1) or (length is None and not (is_from_start and is_to_end)):
        raise NotImplementedError(f"takes {slice(*span)} of an axis whose length varies")
    return start or 0, LAST if stop is None else stop, 1


def embed(g: Writer, table: Value, ids: Value) -> Value:
    """An id that names no row is sent past the last one, which makes the runtime fail."""
    is_whole = g("And", g("GreaterOrEqual", ids, 0), g("Equal", ids, g("Floor", ids)))
    beyond = g.cast(g.length_of(table, 0))
    rows = g("Where", is_whole, g("Min", ids, g("Squeeze", beyond)), g("Squeeze", beyond))
    return g("Gather", table, g.cast(rows, INT64))
