"""ReLU's relatives, and the other activations that Keras knows by name."""

import math
from typing import Any

from tinynet.autodiff import Tensor, as_tensor, composite
from tinynet.ops.activation import sigmoid, tanh
from tinynet.ops.elementwise import exp, minimum, where
from tinynet.ops.maths import expm1, log1p


@composite
def leaky_relu(x: Tensor, /, negative_slope: float = 0.2) -> Tensor:
    """x where x > 0, and negative_slope * x elsewhere."""
    return where(x > 0, x, x * negative_slope)


@composite
def relu6(x: Tensor) -> Tensor:
    """min(max(x, 0), 6)"""
    return where(x <= 0, 0, where(x >= 6, 6, x))


@composite
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """x where x > 0, and alpha * (exp(x) - 1) elsewhere."""
    return where(x > 0, x, alpha * expm1(minimum(x, 0)))


def selu(x: Any) -> Tensor:
    """1.0507 * elu(x, 1.6733), which keeps a mean of 0 and a variance of 1 from layer to layer."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


def normal_tail_series(x: Any) -> Any:
    """A unit normal's chance of exceeding x >= 0, over its density at x.

    NumPy has no erf. Abramowitz and Stegun's formula 26.2.17 is within 7.5e-8 of the tail.
    """
    t = 1 / (1 + 0.2316419 * x)
    series = 1.781477937 + t * (-1.821255978 + t * 1.330274429)
    return t * (0.319381530 + t * (-0.356563782 + t * series))


@composite
def gelu(x: Tensor, approximate: bool = True) -> Tensor:
    """x times the probability that a unit normal is below x."""
    if approximate:
        return x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) / 2
    tail = normal_tail_series(where(x > 0, x, -x)) * exp(-x * x / 2) / math.sqrt(2 * math.pi)
    return x * where(x > 0, 1 - tail, tail)


@composite
def silu(x: Tensor) -> Tensor:
    """x * sigmoid(x)"""
    return x * sigmoid(x)


@composite
def softplus(x: Tensor) -> Tensor:
    """log(1 + exp(x)), arranged so that no exponent is positive."""
    return where(x > 0, x, 0) + log1p(exp(where(x > 0, -x, x)))


@composite
def softsign(x: Tensor) -> Tensor:
    """x / (1 + |x|)"""
    return x / (1 + abs(x))


@composite
def mish(x: Tensor) -> Tensor:
    """x * tanh(softplus(x))"""
    return x * tanh(softplus(x))


def hard_sigmoid(x: Any) -> Tensor:
    """relu6(x + 3) / 6"""
    return relu6(as_tensor(x) + 3.0) / 6


def exponential(x: Any) -> Tensor:
    """exp(x)"""
    return exp(x)
