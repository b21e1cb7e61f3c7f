"""Pooling: one value for each window and channel."""

import math
from typing import Any

from tinynet.arguments import refuse_unsupported
from tinynet.autodiff import Primitive, Tensor, as_tensor, composite, op, wrap
from tinynet.backend import mode
from tinynet.ops.arrays import argmax
from tinynet.ops.elementwise import where
from tinynet.ops.windows import Window, patches


@op
def first_max(columns: Tensor) -> Primitive:
    # (..., taps, channels) -> (..., channels)
    def credit_the_first(g: Tensor, y: Tensor) -> Tensor:
        tap = wrap(mode.xp.arange(columns.shape[-2])[:, None])
        return where(tap == argmax(columns, -2, keepdims=True), g[..., None, :], 0)

    return columns.data.max(axis=-2), credit_the_first


@composite
def window_max(x: Tensor, /, window: Window) -> Tensor:
    return first_max(patches(x, window, fill=-math.inf))


def max_pool(
    inputs: Any, pool_size: Any, strides: Any = None, padding: str = "valid", **others: Any
) -> Tensor:
    """The largest value in each window of (batch, *space, channels)."""
    refuse_unsupported("max_pool", **others)
    x = as_tensor(inputs)
    strides = pool_size if strides is None else strides
    return window_max(x, Window.of(x.ndim - 2, pool_size, strides, padding))
