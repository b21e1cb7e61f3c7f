"""Average pooling, and pooling over the whole of (batch, *space, channels)."""

from typing import Any

from tinynet.arguments import refuse_unsupported
from tinynet.autodiff import Tensor, as_tensor, composite
from tinynet.ops.arrays import ones
from tinynet.ops.windows import Window, patches


@composite
def window_mean(x: Tensor, /, window: Window) -> Tensor:
    """Padding does not count towards the mean."""
    counts = patches(ones((min(len(x), 1), *x.shape[1:-1], 1), x.dtype), window).sum(-2)
    return patches(x, window).sum(-2) / counts


def average_pool(
    inputs: Any, pool_size: Any, strides: Any = None, padding: str = "valid", **others: Any
) -> Tensor:
    """The mean of each window of (batch, *space, channels). Padding does not count."""
    refuse_unsupported("average_pool", **others)
    x = as_tensor(inputs)
    return window_mean(x, Window.of(x.ndim - 2, pool_size, strides or pool_size, padding))


@composite
def spatial_mean(x: Tensor) -> Tensor:
    """(batch, *space, channels) -> (batch, channels), by the mean."""
    return x.mean(range(1, x.ndim - 1))


@composite
def spatial_max(x: Tensor) -> Tensor:
    """(batch, *space, channels) -> (batch, channels), by the maximum."""
    return x.max(range(1, x.ndim - 1))
