"""The non-linear functions between layers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tinynet.autodiff import Op, Primitive, Tensor, as_tensor, composite, op, selection
from tinynet.ops.core import identity, log
from tinynet.ops.elementwise import exp, where
from tinynet.spellings import hinted

Activation = Callable[[Tensor], Tensor]


def linear(x: Any) -> Tensor:
    """x itself."""
    return as_tensor(x)


@selection
def relu(x: Tensor) -> Primitive:
    """max(x, 0)"""
    return np.maximum(x.data, 0), lambda g, y: where(y > 0, g, 0)


@op
def tanh(x: Tensor) -> Primitive:
    """(exp(x) - exp(-x)) / (exp(x) + exp(-x))"""
    return np.tanh(x.data), lambda g, y: g * (1 - y * y)


class KeepsLogits(Op):
    """Leaves its input on its result, where binary cross-entropy finds it."""

    def __call__(self, *args: Any, **named: Any) -> Tensor:
        x = as_tensor(*args, **named)
        y = super().__call__(x)
        vars(y)["sigmoid_logits"] = identity(x) if x.assignable else x
        return y


@partial(KeepsLogits, is_primitive=True)
def sigmoid(x: Tensor) -> Primitive:
    """1 / (1 + exp(-x))"""
    small = np.exp(-np.abs(x.data))  # so that no exponent is positive
    return np.where(x.data > 0, 1, small) / (1 + small), lambda g, y: g * y * (1 - y)


@op
def normalized_exp(x: Tensor, axis: int = -1) -> Primitive:
    """`softmax`, without the note of its logits."""
    powers = np.exp(x.data - x.data.max(axis, keepdims=True))  # the shift cancels; no overflow
    value = powers / powers.sum(axis, keepdims=True)
    return value, lambda g, y: y * (g - (g * y).sum(axis, keepdims=True))


@hinted
def softmax(x: Any, axis: int = -1) -> Tensor:
    """exp(x) / sum(exp(x)) along `axis`."""
    x = as_tensor(x)
    probabilities = normalized_exp(x, axis)
    if axis in (-1, x.ndim - 1):
        probabilities.logits = identity(x) if x.assignable else x
    return probabilities


@composite
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """x - log(sum(exp(x))) along `axis`."""
    shifted = x - x.max(axis, keepdims=True).detach()
    return shifted - log(exp(shifted).sum(axis, keepdims=True))
