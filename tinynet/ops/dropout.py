"""Dropout, as a pure function of its input and a key."""

import numpy as np

from tinynet import backend
from tinynet.autodiff import Tensor, composite, wrap
from tinynet.backend import Array, mode
from tinynet.ops.elementwise import where
from tinynet.seeds import random_bits


def drop_below(rate: float) -> int:
    """A share `rate` of all uint32s lies below this."""
    return int(rate * 2**32)


@composite
def dropout(x: Tensor, /, rate: float, key: Array) -> Tensor:
    """Zero a share `rate` of the elements, and scale the rest so that the mean is kept."""
    if rate == 0:
        return x
    index = mode.xp.arange(x.size, dtype=np.uint32)
    keep = random_bits(backend.to_backend(key), index) >= drop_below(rate)
    return where(wrap(keep.reshape(x.shape)), x * (1 / (1 - rate)), 0)
