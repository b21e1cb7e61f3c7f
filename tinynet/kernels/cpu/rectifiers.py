"""ReLU's relatives. One pass gives each value, and its slope for the backward pass."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tinynet.kernels.cpu.activation import exp_of_negative, sigmoid_of, split_exp, tanh_of
from tinynet.kernels.cpu.errors import log_one_plus
from tinynet.kernels.cpu.jit import LANES, inline
from tinynet.kernels.cpu.memory import empty
from tinynet.kernels.cpu.pointwise import PRODUCT, combine
from tinynet.kernels.cpu.product import Pointer
from tinynet.kernels.cpu.team import Job, parallel, share, task_count
from tinynet.kernels.cpu.vectors import at_least, filled, load, store, where
from tinynet.kernels.registry import Result
from tinynet.ops import rectifiers

normal_tail_series = inline(rectifiers.normal_tail_series)
ROOT_TWO_PI = math.sqrt(2 * math.pi)


@inline
def size_of(x: Any) -> Any:
    return where(x > 0, x, 0 - x)


def elu_of(x: Any, alpha: float) -> Any:
    power, p = split_exp(where(x > 0, 0, x))
    below = alpha * ((power - 1) + power * p)
    return where(x > 0, x, below), where(x > 0, 1, alpha * (power + power * p))


def gelu_of(x: Any, _: float) -> Any:
    bell = exp_of_negative(x * x * -0.5) / ROOT_TWO_PI
    tail = normal_tail_series(size_of(x)) * bell
    below = where(x > 0, 1 - tail, tail)
    return x * below, below + x * bell


def approximate_gelu_of(x: Any, _: float) -> Any:
    below = sigmoid_of(4 / ROOT_TWO_PI * x * (1 + 0.044715 * x * x))  # (1 + tanh(z / 2)) / 2
    steepness = 4 / ROOT_TWO_PI * (1 + 3 * 0.044715 * x * x)
    return x * below, below + below * (1 - below) * x * steepness


def silu_of(x: Any, _: float) -> Any:
    s = sigmoid_of(x)
    return x * s, s + x * s * (1 - s)


@inline
def softplus_and_slope(x: Any) -> Any:
    return at_least(x, 0) + log_one_plus(exp_of_negative(0 - size_of(x))), sigmoid_of(x)


def softplus_of(x: Any, _: float) -> Any:
    return softplus_and_slope(x)


def mish_of(x: Any, _: float) -> Any:
    soft, slope = softplus_and_slope(x)
    t = tanh_of(soft)
    return x * t, t + x * (1 - t * t) * slope


def softsign_of(x: Any, _: float) -> Any:
    scale = 1 / (1 + size_of(x))
    return x * scale, scale * scale


def relu6_of(x: Any, _: float) -> Any:
    slope = where(x >= 6, 0, where(x > 0, filled(1.0, 1), 0))
    return where(x >= 6, 6, at_least(x, 0)), slope


def kernel_of(formula: Callable[[Any, float], Any]) -> Callable[..., Result]:
    both = inline(formula)

    def apply(job: Job, y: Pointer, slopes: Pointer, x: Pointer, size: int, alpha: float) -> None:
        first, end = share(job, size, LANES)
        for i in range(first, end, LANES):
            value, slope = both(load(x + i, end - i), alpha)
            store(y + i, end - i, value)
            store(slopes + i, end - i, slope)

    apply.__name__ = formula.__name__
    launch = parallel(apply)

    def kernel(x: np.ndarray, alpha: float = 1.0) -> Result:
        if not isinstance(alpha, int | float):  # a tensor, which may want a gradient
            return NotImplemented
        y, slopes = empty(x.shape), empty(x.shape)
        launch(task_count(x.size, x.size), y, slopes, x, x.size, float(alpha))
        return y, lambda g, needs: [combine(PRODUCT, g, slopes)]

    return kernel


elu, silu, softplus = map(kernel_of, (elu_of, silu_of, softplus_of))
mish, softsign, relu6 = map(kernel_of, (mish_of, softsign_of, relu6_of))
exact_gelu, approximate_gelu = map(kernel_of, (gelu_of, approximate_gelu_of))


def gelu(x: np.ndarray, approximate: bool = True) -> Result:
    return approximate_gelu(x) if approximate else exact_gelu(x)
