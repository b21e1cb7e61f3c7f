"""Looking up a vector for each id."""

import math
from functools import partial

import numpy as np

from tinynet.autodiff import Tensor, composite
from tinynet.backend import Array
from tinynet.ops.core import cast, stepwise
from tinynet.ops.elementwise import where


def names_a_row(ids: Array, rows: int) -> Array:
    """Whether each id is a whole number from 0 to `rows - 1`."""
    return (ids >= 0) & (ids < rows) & (ids == np.floor(ids))


@composite
def embed(table: Tensor, ids: Tensor) -> Tensor:
    """table[ids]. An id that names no row gives NaN, never another row."""
    # (rows, width) and (...) -> (..., width)
    is_valid = stepwise(ids, function=partial(names_a_row, rows=len(table)))
    rows = cast(where(is_valid, ids, 0), np.int64)
    return where(is_valid[..., None], table[rows], math.nan)
