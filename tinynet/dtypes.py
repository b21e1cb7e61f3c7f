"""Where an op's types and arrays differ from what NumPy alone would give."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tinynet.backend import Array, mode

if TYPE_CHECKING:
    from tinynet.autodiff import Inputs, Op, Tensor


def widened(op: Op, inputs: Inputs, cast: Op) -> Inputs:
    """With no float among them, NumPy would let small integers wrap, or go on in float16."""
    kinds = {x.dtype.kind for x in inputs if x is not None}
    if "f" in kinds or (kinds == {"b"} and op.name in ("add", "multiply")):  # "or" and "and"
        return inputs

    def wide(x: Tensor) -> Tensor:
        floats = np.float64 if mode.precision is None else mode.precision
        return cast(x, np.promote_types(x.dtype, np.int64) if op.is_primitive else floats)

    return tuple(x if x is None else wide(x) for x in inputs)


def settled(op: Op, value: Array, inputs: Inputs) -> Array:
    if isinstance(value, np.generic):
        value = np.array(value)
    elif value.base is not None and any(x is not None and x.assignable for x in inputs):
        value = value.copy()  # a view would change when its parameter does
    if mode.precision is None or value.dtype != np.float64 or op.name in ("cast", "filled_like"):
        return value
    is_given = any(x is not None and x.dtype == np.float64 for x in inputs)
    return value if is_given else value.astype(mode.precision)  # integers among floats
