"""Dropout: a kernel, and the code that fused kernels share with it."""

from typing import Any

import numpy as np

from tinynet import backend
from tinynet.backend import Array
from tinynet.kernels.cuda.launch import compiled, empty, launch, packed
from tinynet.kernels.registry import Result
from tinynet.ops.dropout import drop_below

PARAMETERS = "const unsigned* key, unsigned drop_below, float scale"


def dropout_arguments(rate: float, key: Array) -> tuple[Any, ...]:
    """The values of `PARAMETERS`."""
    return backend.to_backend(key) if rate else None, np.uint32(drop_below(rate)), 1 / (1 - rate)


SOURCE = f"""
KERNEL void dropout(float* y, const float* x, int size, {PARAMETERS}) {{
    unsigned i = thread_number();
    if (i < size) y[i] = dropped(x[i], *key, i, drop_below, scale);
}}"""


def dropout(x: Array, rate: float, key: Array) -> Result:
    if not rate:
        return NotImplemented
    arguments = dropout_arguments(rate, key)

    def apply(values: Array) -> Array:
        y = empty(x.shape)
        launch(compiled("dropout", SOURCE), y.size, y, packed(values), y.size, *arguments)
        return y

    return apply(x), lambda g, needs: [apply(g)]
