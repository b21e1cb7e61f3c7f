"""Max-pooling with padding."""

import math

import numpy as np

from tinynet.kernels.accepts import accepts_pool
from tinynet.kernels.cpu import pool
from tinynet.kernels.cpu.mixing import pad
from tinynet.kernels.registry import Result
from tinynet.ops.windows import Window


def window_max(x: np.ndarray, window: Window) -> Result:
    if not accepts_pool(x.shape, window) or not np.any(margins := window.margins(x.shape)):
        return pool.window_max(x, window)
    padded, unpad = pad(x, margins, constant_values=-math.inf)
    y, unpool = pool.window_max(padded, window._replace(padding="valid"))
    return y, lambda g, needs: unpad(*unpool(g, needs), needs)
