"""Numba kernels. Nothing here imports Numba until a kernel is first used."""

import functools
import sys
from typing import Any

import numpy as np

from tinynet.kernels.registry import register

KERNELS = {
    "conv": "biased_conv conv_block",
    "conv_transpose": "transposed_conv",
    "dense": "matrix_product affine dense_block",
    "depthwise": "channel_conv",
    "embedding": "embed",
    "maxima": "window_max",
    "mixing": "window_mean upsample resample",
    "normalization": "batch_norm standardize",
    "recurrent": "recurrence",
    "stepping": "take_batch tally halt_unless_finite",
    "warp": "affine_warp random_warp",
    "windows": "im2col col2im",
}


@functools.cache
def load() -> tuple[Any, dict[str, Any]]:
    return np, register(__name__, KERNELS, smallest=1024, largest=sys.maxsize)
