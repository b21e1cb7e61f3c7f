"""Numba kernels. Nothing here imports Numba until a kernel is first used."""

import functools
import sys
from typing import Any

import numpy as np

from tinynet.kernels.registry import Kernel, register

KERNELS = {
    "activation": "relu sigmoid tanh normalized_exp",
    "conv": "biased_conv conv_block",
    "dense": "matrix_product affine dense_block",
    "dropout": "dropout",
    "loss": "softmax_crossentropy hits",
    "pool": "window_max",
    "replay": "repeat",
    "stepping": "take_batch tally",
    "update": "update",
    "windows": "im2col col2im",
}


@functools.cache
def load() -> tuple[Any, dict[str, Kernel]]:
    return np, register(__name__, KERNELS, smallest=1024, largest=sys.maxsize)
