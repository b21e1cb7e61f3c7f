"""The formulas of `Adam(amsgrad=True)` and `RMSprop(centered=True)`."""

import numpy as np

from tinynet.backend import Array
from tinynet.ops.update import Arrays


def amsgrad(
    w: Array,
    g: Array,
    mean: Array,
    square: Array,
    peak: Array,
    rate: Array,
    beta_1: float,
    beta_2: float,
    epsilon: float,
) -> Arrays:
    mean = mean + (1 - beta_1) * (g - mean)
    square = square + (1 - beta_2) * (g * g - square)
    peak = np.maximum(peak, square)
    return w - rate * mean / (np.sqrt(peak) + epsilon), mean, square, peak


def centered(
    w: Array, g: Array, square: Array, mean: Array, rate: Array, rho: float, epsilon: float
) -> Arrays:
    square, mean = rho * square + (1 - rho) * g * g, rho * mean + (1 - rho) * g
    variance = np.maximum(square - mean * mean, 0)  # which rounding can make negative
    return w - rate * g / np.sqrt(variance + epsilon), square, mean


def centered_momentum(
    w: Array,
    g: Array,
    square: Array,
    velocity: Array,
    mean: Array,
    rate: Array,
    rho: float,
    epsilon: float,
    beta: float,
) -> Arrays:
    velocity, square, mean = centered(-beta * velocity, g, square, mean, rate, rho, epsilon)
    return w + velocity, square, -velocity, mean  # Keras keeps it with the gradient's sign
