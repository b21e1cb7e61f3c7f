"""The optimizers' rules. Each takes a weight, its gradient and its state; and returns the new
weight and state. `tn.jit` compiles these same lines for every backend.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tinynet.backend import Array
from tinynet.ops.routine import routine

Arrays = tuple[Array, ...]
Rule = Callable[..., Arrays]


def sgd(w: Array, g: Array, rate: Array) -> Arrays:
    return (w - rate * g,)


def momentum(w: Array, g: Array, velocity: Array, rate: Array, beta: float) -> Arrays:
    velocity = beta * velocity - rate * g
    return w + velocity, velocity


def nesterov(w: Array, g: Array, velocity: Array, rate: Array, beta: float) -> Arrays:
    velocity = beta * velocity - rate * g
    return w + beta * velocity - rate * g, velocity


def rmsprop(w: Array, g: Array, square: Array, rate: Array, rho: float, epsilon: float) -> Arrays:
    square = rho * square + (1 - rho) * g * g
    return w - rate * g / np.sqrt(square + epsilon), square


def rmsprop_momentum(
    w: Array,
    g: Array,
    square: Array,
    velocity: Array,
    rate: Array,
    rho: float,
    epsilon: float,
    beta: float,
) -> Arrays:
    square = rho * square + (1 - rho) * g * g
    velocity = beta * velocity + rate * g / np.sqrt(square + epsilon)
    return w - velocity, square, velocity


def adam(
    w: Array,
    g: Array,
    mean: Array,
    square: Array,
    rate: Array,
    beta_1: float,
    beta_2: float,
    epsilon: float,
) -> Arrays:
    mean = mean + (1 - beta_1) * (g - mean)
    square = square + (1 - beta_2) * (g * g - square)
    return w - rate * mean / (np.sqrt(square) + epsilon), mean, square


def decay(w: Array, g: Array, rate: Array) -> Arrays:
    """Shrinks a weight whatever its gradient. It runs before the optimizer's own rule."""
    return (w - rate * w,)


RULES = (sgd, momentum, nesterov, rmsprop, rmsprop_momentum, adam, decay)


@routine
def clip_values(gradients: Sequence[Array], limit: float) -> list[Array]:
    return [np.clip(g, -limit, limit) for g in gradients]


@routine
def clip_norm(gradients: Sequence[Array], limit: float) -> list[Array]:
    """Scale the gradients down until their joint length is at most `limit`."""
    norm = np.sqrt(sum(np.square(g.astype(np.float64)).sum() for g in gradients))
    scale = limit / np.maximum(norm, limit)
    return [g * scale.astype(g.dtype) for g in gradients]


@routine
def update(
    rule: Rule, groups: Sequence[Arrays], rate: Array, constants: tuple[float, ...], halted: Array
) -> None:
    """Apply `rule` in place to each (weight, gradient, *state), unless `halted` is non-zero."""
    for w, g, *state in groups:
        replace.function((w, *state), rule(w, g, *state, rate, *constants), halted)


@routine
def replace(arrays: Arrays, news: Arrays, halted: Array) -> None:
    kept = [np.where(halted, array, new) for array, new in zip(arrays, news)]
    for array, new in zip(arrays, kept):
        array[...] = new
