"""Numba kernels. Nothing here imports Numba until a kernel is first used."""

import functools
import sys
from typing import Any

import numpy as np

from tinynet.kernels.cpu.numbers import with_numbers
from tinynet.kernels.registry import register

KERNELS = {
    "activation": "relu sigmoid tanh normalized_exp",
    "clipping": "clip_values clip_norm",
    "conv": "biased_conv conv_block",
    "conv_transpose": "transposed_conv",
    "dense": "matrix_product affine dense_block",
    "dropout": "dropout",
    "embedding": "embed",
    "errors": "squared_error absolute_error sigmoid_crossentropy binary_hits row_mean "
    "penalty smoothed add_scaled",
    "loss": "softmax_crossentropy hits",
    "maxima": "window_max spatial_max",
    "mixing": "window_mean spatial_mean upsample pad",
    "normalization": "batch_norm standardize room_for_moments update_moving_averages",
    "pointwise": "add subtract multiply rescale leaky_relu join",
    "rectifiers": "elu gelu silu softplus softsign mish relu6",
    "recurrent": "recurrence",
    "replay": "repeat",
    "single": "predict call_on_one",
    "stepping": "take_batch tally halt_unless_finite predict_rows",
    "update": "update",
    "warp": "random_warp",
    "windows": "im2col col2im",
}


@functools.cache
def load() -> tuple[Any, dict[str, Any]]:
    return np, with_numbers(register(__name__, KERNELS, smallest=1024, largest=sys.maxsize))
