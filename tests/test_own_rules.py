"""A user's optimizer rule is written for NumPy's arrays, and means the same when it is compiled."""

import numpy as np
import pytest
from helpers import assert_agree, proving_compiled

import tinynet as tn
from tinynet import layers


def in_place(w, g, m, rate):
    m *= 0.9
    m += g
    g *= rate
    w -= g + rate * m
    return w, m


def with_out(w, g, m, rate):
    np.multiply(g, g, out=m)
    np.subtract(w, rate * g, out=w, where=m > 1e-4)
    return w, m


def masked(w, g, m, rate):
    g[np.abs(g) > 0.1] = 0.1
    m[...] = 0.5 * m + g
    return w - rate * m, m


def through_a_view(w, g, m, rate):
    flat, across = w.reshape(-1), m.T
    flat -= rate * g.ravel()
    across += g.T
    return w, m


def seen_by_a_view(w, g, m, rate):
    flat = m.reshape(-1)
    m += g
    return w - rate * flat.reshape(w.shape), m


def on_a_copy(w, g, m, rate):
    before = np.copy(m)
    m += g
    before *= 0.5
    return w - rate * (m - before), m


def trust_ratio(w, g, m, rate):
    sizes = np.linalg.norm(w), np.linalg.norm(g)
    ratio = min(sizes[0] / sizes[1], 2.0) if sizes[0] > 0 else 1
    return w - float(rate) * ratio * g, m


def orthogonal(w, g, m, rate):
    m = 0.9 * m + g
    step = m / (np.sqrt(np.sum(m**2)) + 1e-7)
    if step.ndim == 2:
        step = 1.5 * step - 0.5 * step @ step.T @ step
    return w - rate * step, m


RULES = [
    in_place,
    with_out,
    masked,
    through_a_view,
    seen_by_a_view,
    on_a_copy,
    trust_ratio,
    orthogonal,
    lambda w, g, m, rate: (w - rate * np.sign(0.9 * m + 0.1 * g), 0.99 * m + 0.01 * g),
    lambda w, g, m, rate: (w - rate * m, w - rate * g),
    lambda w, g, m, rate: (m + rate * g, w),
    lambda w, g, m, rate: (w - rate * (g - g.mean(axis=0, keepdims=True)), np.zeros_like(m)),
    lambda w, g, m, rate: (w - rate * g / (1 + g.std() + np.median(abs(g))), m.copy()),
    lambda w, g, m, rate: (w - rate * np.clip(g, -0.1, 0.1), np.maximum(0.9 * m, abs(g))),
    lambda w, g, m, rate: (w - rate * np.where(g * m > 0, 2, 0.5) * g, g.astype(np.float64)),
    lambda w, g, m, rate: (w - rate * g * ((g > 0) & ~(m < 0)), m + (g > 0).sum() / g.size),
    lambda w, g, m, rate: (w - rate * (g + np.random.normal(0, 0.1, w.shape)), m),  # noqa: NPY002
    lambda w, g, m, rate: (w - rate * np.asarray(g), np.full_like(m, rate)),
]


@pytest.mark.parametrize("by_hand", [False, True], ids=["fit", "by hand"])
@pytest.mark.parametrize("formula", RULES)
@pytest.mark.parametrize("kernel_backend", ["numba"], indirect=True)  # CuPy takes fewer of these
def test_a_rule_gives_what_it_gives_on_arrays(formula, by_hand, kernel_backend, rng):
    x, y = rng.normal(size=(32, 5)).astype("float32"), rng.normal(size=(32, 3)).astype("float32")
    kind = type("Own", (tn.Optimizer,), {"slots": ("m",), "rule": lambda self: (formula, ())})

    def train():
        tn.utils.set_random_seed(0)
        model = tn.Sequential([tn.Input((5,)), layers.Dense(3)])
        model.compile(optimizer := kind(0.1, weight_decay=0.1), "mse")
        weights = model.weights
        for _ in range(4 * by_hand):
            optimizer.apply(tn.gradients(((model(x) - y) ** 2).mean(), weights), weights)
        if not by_hand:
            model.fit(x, y, 8, verbose=0)
        return [*weights, *(optimizer.state[w][0] for w in weights)]

    with proving_compiled():
        found = train()
    with tn.use_backend("numpy"):
        for actual, expected in zip(found, train(), strict=True):
            assert actual.dtype == expected.dtype
            assert_agree(actual, expected)
