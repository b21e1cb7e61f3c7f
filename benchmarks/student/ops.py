"""The few ops in which every network here is written, so that each library runs the same lines."""

from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any  # a tensor of whichever library is being timed

# Each library supplies these, with the meaning that they have in `tn.ops`.
SUPPLIED = (
    *("exp", "sqrt", "tanh", "sigmoid", "relu", "silu", "gelu", "softplus"),
    *("softmax", "log_softmax", "sum", "mean", "reshape", "swapaxes", "split", "stack"),
    *("conv", "max_pool", "embed", "cross_entropy"),
)
EPSILON = 1e-5


class Ops:
    """The methods are written by hand. A library that has one built in gives it in `given`."""

    def __init__(self, *modules: Any, **given: Callable[..., Array]) -> None:
        for name in SUPPLIED:
            if name not in given:
                given[name] = getattr(next(m for m in modules if hasattr(m, name)), name)
        vars(self).update(given)

    def dense(self, x: Array, kernel: Array, bias: Array) -> Array:
        return x @ kernel + bias

    def standardize(self, x: Array, axis: int) -> Array:
        centred = x - self.mean(x, axis, keepdims=True)
        return centred / self.sqrt(self.mean(centred * centred, axis, keepdims=True) + EPSILON)

    def layer_norm(self, x: Array, gain: Array, shift: Array) -> Array:
        return self.standardize(x, -1) * gain + shift

    def attention(self, q: Array, k: Array, v: Array, is_causal: bool) -> Array:
        """Takes and gives (batch, time, heads, depth)."""
        _, time, _, depth = q.shape
        q, k, v = (self.swapaxes(each, 1, 2) for each in (q, k, v))
        scores = q @ self.swapaxes(k, 2, 3) * depth**-0.5
        if is_causal:
            scores = scores + np.triu(np.full((time, time), -1e9, np.float32), 1)
        return self.swapaxes(self.softmax(scores, -1) @ v, 1, 2)
