"""Sequences of unequal lengths."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tinynet.arguments import look_up


def pad_sequences(
    sequences: Iterable[ArrayLike],
    maxlen: int | None = None,
    dtype: DTypeLike = "int32",
    padding: str = "pre",
    truncating: str = "pre",
    value: ArrayLike = 0.0,
) -> np.ndarray:
    """One array of (sequences, maxlen, ...). Each is padded or cut at its start or its end."""
    ends = {"pre": True, "post": False}
    pads_start, cuts_start = (
        look_up("padding", padding, ends),
        look_up("truncating", truncating, ends),
    )
    rows = [np.asarray(sequence, dtype) for sequence in sequences]
    if any(row.ndim == 0 for row in rows):
        raise ValueError("pad_sequences takes a list of sequences, such as [[1, 2], [3]].")
    shapes = {row.shape[1:] for row in rows if len(row)} or {()}
    if len(shapes) > 1:
        raise ValueError(f"The sequences' elements differ in shape: {sorted(shapes)}.")
    length = max(map(len, rows), default=0) if maxlen is None else maxlen
    padded = np.full((len(rows), length, *shapes.pop()), value, dtype)
    for target, row in zip(padded, rows):
        if count := min(len(row), length):
            kept = row[-count:] if cuts_start else row[:count]
            target[slice(-count, None) if pads_start else slice(count)] = kept
    return padded
