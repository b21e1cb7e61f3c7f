"""Dropout's arguments, for the kernels that do it to their results."""

from typing import Any

import numpy as np

from tinynet import backend
from tinynet.backend import Array
from tinynet.ops.dropout import drop_below

PARAMETERS = "const unsigned* key, unsigned drop_below, float scale"


def dropout_arguments(rate: float, key: Array) -> tuple[Any, ...]:
    """The values of `PARAMETERS`."""
    return backend.to_backend(key) if rate else None, np.uint32(drop_below(rate)), 1 / (1 - rate)
