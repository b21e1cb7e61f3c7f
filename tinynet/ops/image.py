"""Enlarging an image."""

import numpy as np

from tinynet.autodiff import Shape, Tensor, composite, wrap
from tinynet.backend import Array, mode
from tinynet.ops.shaping import along, repeat


def neighbours(length: int, factor: int) -> tuple[Array, Array, Array]:
    """For each pixel of an enlarged axis: the old pixels on either side, and the second's share."""
    place = np.clip((mode.xp.arange(length * factor) + 0.5) / factor - 0.5, 0, length - 1)
    return np.floor(place).astype(np.int64), np.ceil(place).astype(np.int64), place % 1


@composite
def upsample(x: Tensor, /, factors: Shape, interpolation: str = "nearest") -> Tensor:
    """Enlarge each spatial axis of (batch, *space, channels) by its factor."""
    for axis, factor in enumerate(factors, start=1):
        if interpolation == "nearest" or not len(x):  # an empty batch only shows the shape
            x = repeat(x, factor, axis)
        else:
            low, high, share = neighbours(x.shape[axis], factor)
            weight = wrap(share.astype(x.dtype).reshape(-1, *[1] * (x.ndim - 1 - axis)))
            x = along(x, axis, wrap(low)) * (1 - weight) + along(x, axis, wrap(high)) * weight
    return x
