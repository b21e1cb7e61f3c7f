"""Looking up a vector for each id."""

import math

import numpy as np

from tinynet.autodiff import Tensor, composite, wrap
from tinynet.backend import Array
from tinynet.ops.elementwise import where


def names_a_row(ids: Array, rows: int) -> Array:
    return (ids >= 0) & (ids < rows) & (ids == np.floor(ids))


@composite
def embed(table: Tensor, ids: Tensor) -> Tensor:
    # (rows, width) and (...) -> (..., width). An id that names no row gives NaN, never another row.
    is_valid = names_a_row(ids.data, len(table))
    rows = np.where(is_valid, ids.data, 0).astype(np.int64)
    return where(wrap(is_valid[..., None]), table[wrap(rows)], math.nan)
