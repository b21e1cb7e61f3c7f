"""Ops as students write them, each with its right rules and with a faulty one."""

# ruff: noqa: E501

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import tinynet as tn
from tinynet import ops

EPSILON = 1e-3
IDS = np.array([0, 2, 2, 3, 0, 2])
WEIGHTS = np.array([[0.5, -1.0, 2.0], [1.5, 0.3, -0.7], [0.2, 0.9, 1.1]])


class Planted(NamedTuple):
    mistake: str | None  # what the check must call it
    shapes: list[tuple[int, ...]]
    value: Callable
    right: Callable  # the rule for the last input, as a function of g, y and the inputs, on arrays
    faulty: Callable

    def op(self, name, rule):
        """An op of the last input. It holds the others fixed, as constants."""

        def function(x, /, others):
            arrays = [*others, x.data]
            return self.value(*arrays), lambda g, y: rule(g.data, y.data, *arrays)

        function.__name__ = name
        return tn.op(function)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def batch_norm(x):
    return (x - x.mean(0)) / np.sqrt(x.var(0) + EPSILON)


def batch_norm_rule(epsilon):
    return lambda g, y, x: (g - g.mean(0) - y * (g * y).mean(0)) / np.sqrt(x.var(0) + epsilon)


def scattered(index, adds):
    def rule(g, y, x):
        out = np.zeros_like(x)
        if adds:
            np.add.at(out, index, g)
        else:
            out[index] += g
        return out

    return rule


def lookup(shape, index):
    rules = scattered(index, True), scattered(index, False)
    return Planted("assignment", [shape], lambda x: x[index], *rules)


def masking_g(g, y, x):
    g[x < 0] = 0
    return g


def scaling_g(g, y, x):
    g *= 3
    return g


def scaling_y(g, y, x):
    y *= g
    return y


V, M, SQUARE = [(7,)], [(4, 3)], [(3, 3)]
# fmt: off
PLANTED = {
    "sine": Planted("forgotten g", V, np.sin, lambda g, y, x: g * np.cos(x), lambda g, y, x: np.cos(x)),
    "exponential": Planted("forgotten g", M, np.exp, lambda g, y, x: g * y, lambda g, y, x: y),
    "squared_norm": Planted("forgotten g", V, lambda x: x @ x, lambda g, y, x: 2 * g * x, lambda g, y, x: 2 * x),
    "mean_error": Planted("forgotten g", V + V, lambda t, x: np.abs(x - t).mean(), lambda g, y, t, x: g * np.sign(x - t) / 7, lambda g, y, t, x: np.sign(x - t) / 7),
    "swish": Planted("forgotten g", V, lambda x: x * sigmoid(x), lambda g, y, x: g * (y + sigmoid(x) * (1 - y)), lambda g, y, x: g * y + sigmoid(x) * (1 - y)),
    "cube": Planted("factor", [(1,)], lambda x: x**3, lambda g, y, x: 3 * g * x**2, lambda g, y, x: 2 * g * x**2),
    "mean": Planted("factor", M, np.mean, lambda g, y, x: g * np.ones_like(x) / 12, lambda g, y, x: g * np.ones_like(x)),
    "root": Planted("factor", V, lambda x: np.sqrt(x + 9), lambda g, y, x: g / (2 * y), lambda g, y, x: g / y),
    "variance": Planted("factor", V, lambda x: x.var(ddof=1), lambda g, y, x: g * (x - x.mean()) / 3, lambda g, y, x: g * (x - x.mean()) / 3.5),
    "single_tanh": Planted("factor", M, lambda x: np.tanh(x.astype("float32")), lambda g, y, x: g * (1 - y * y), lambda g, y, x: 2 * g * (1 - y * y)),
    "offset_square": Planted("factor", V, lambda x: x * x + 1e6, lambda g, y, x: 2 * g * x, lambda g, y, x: 3 * g * x),
    "cosine": Planted("sign", V, np.cos, lambda g, y, x: -g * np.sin(x), lambda g, y, x: g * np.sin(x)),
    "quotient": Planted("sign", M + M, lambda a, b: a / (b + 9), lambda g, y, a, b: -g * y / (b + 9), lambda g, y, a, b: g * y / (b + 9)),
    "squared_error": Planted("sign", V + V, lambda t, x: ((t - x) ** 2).sum(), lambda g, y, t, x: 2 * g * (x - t), lambda g, y, t, x: 2 * g * (t - x)),
    "logistic": Planted("sign", V, sigmoid, lambda g, y, x: g * y * (1 - y), lambda g, y, x: g * y * (y - 1)),
    "times_weights": Planted("transpose", M, lambda x: x @ WEIGHTS, lambda g, y, x: g @ WEIGHTS.T, lambda g, y, x: g @ WEIGHTS),
    "square_kernel": Planted("transpose", M + SQUARE, np.matmul, lambda g, y, x, w: x.T @ g, lambda g, y, x, w: g.T @ x),
    "wide_kernel": Planted("transpose", [(4, 3), (3, 5)], np.matmul, lambda g, y, x, w: x.T @ g, lambda g, y, x, w: g.T @ x),
    "flip_axes": Planted("transpose", M, lambda x: x.T.copy(), lambda g, y, x: g.T, lambda g, y, x: g.reshape(x.shape)),
    "inverse": Planted("transpose", SQUARE, lambda x: np.linalg.inv(x + 5 * np.eye(3)), lambda g, y, x: -y.T @ g @ y.T, lambda g, y, x: -y @ g @ y),
    "bias": Planted("broadcast", [(4, 3), (3,)], np.add, lambda g, y, x, b: g.sum(0), lambda g, y, x, b: g[0]),
    "mean_bias": Planted("broadcast", [(4, 3), (3,)], np.add, lambda g, y, x, b: g, lambda g, y, x, b: g.mean(0)),
    "row_scale": Planted("broadcast", [(4, 3), (4,)], lambda x, s: x * s[:, None], lambda g, y, x, s: (g * x).sum(1), lambda g, y, x, s: g * x),
    "square_row_bias": Planted("broadcast", [(3, 3), (3,)], lambda x, b: x + b[:, None], lambda g, y, x, b: g.sum(1), lambda g, y, x, b: g),
    "channel_bias": Planted("broadcast", [(2, 4, 3), (3,)], np.add, lambda g, y, x, b: g.sum((0, 1)), lambda g, y, x, b: g.sum(0)[0]),
    "upsample": Planted("broadcast", V, lambda x: np.repeat(x, 2), lambda g, y, x: g[::2] + g[1::2], lambda g, y, x: g[::2]),
    "take": lookup((5,), IDS),
    "embedding": lookup((5, 3), IDS.reshape(2, 3)),
    "large_embedding": lookup((3000, 2), IDS * 700),
    "windows": lookup((5,), np.arange(3)[:, None] + np.arange(3)),
    "rectifier": Planted("in place", V, lambda x: np.maximum(x, 0), lambda g, y, x: g * (x > 0), masking_g),
    "triple": Planted("in place", V, lambda x: 3 * x, lambda g, y, x: 3 * g, scaling_g),
    "growth": Planted("in place", V, np.exp, lambda g, y, x: g * y, scaling_y),
    "guided": Planted("not linear", V, np.abs, lambda g, y, x: g * np.sign(x), lambda g, y, x: np.maximum(g, 0) * np.sign(x)),
    "leak": Planted("zero", V, lambda x: x / 10, lambda g, y, x: g / 10, lambda g, y, x: g * (1 // 10)),
    # Each of these is a wrong formula, which none of the names fits.
    "batch_norm": Planted(None, M, batch_norm, batch_norm_rule(EPSILON), batch_norm_rule(0)),
    "softplus": Planted(None, [(1,)], lambda x: np.logaddexp(0, x), lambda g, y, x: g * sigmoid(x), lambda g, y, x: g * sigmoid(y)),
    "softmax": Planted(None, M, softmax, lambda g, y, x: y * (g - (g * y).sum(-1, keepdims=True)), lambda g, y, x: g * y * (1 - y)),
    "elu": Planted(None, M, lambda x: np.where(x > 0, x, np.expm1(x)), lambda g, y, x: g * np.minimum(y + 1, 1), lambda g, y, x: g * np.where(x > 0, 1, y)),
    "running_sum": Planted(None, V, np.cumsum, lambda g, y, x: g[::-1].cumsum()[::-1], lambda g, y, x: g + 0),
}
# fmt: on


def in_a_network(op):
    """Between other ops, and beside a skip connection."""
    return lambda x: ops.sin((y := op(1.5 * x)) / 3).sum() + ops.tanh(x).sum() + y.mean()
