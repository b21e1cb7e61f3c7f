"""Random values. `hashed` gives bits, and the others turn bits into a distribution."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from tinynet import backend
from tinynet.autodiff import Primitive, Tensor, selection
from tinynet.backend import Array, mode
from tinynet.ops.accumulating import cumsum
from tinynet.ops.arrays import zeros_like
from tinynet.ops.core import broadcast_to, cast, keeping_integers, stepwise
from tinynet.ops.elementwise import exp, minimum, where
from tinynet.ops.shaping import along
from tinynet.ops.sorting import argsort, picked
from tinynet.seeds import random_bits

# Giles's polynomials for erfinv(u) / u in float32, in the middle and in the tails
MIDDLE = (2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087,
          -0.00125372503, -0.00417768164, 0.246640727, 1.50140941)  # fmt: skip
TAILS = (-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
         -0.0076224613, 0.00943887047, 1.00167406, 2.83297682)  # fmt: skip


@selection
def hashed(like: Tensor, /, key: Array) -> Primitive:
    """A random uint32 for each element of `like`, no two of them equal."""
    index = mode.xp.arange(math.prod(like.shape), dtype=np.uint32)
    return (random_bits(backend.to_backend(key), index).reshape(like.shape),)


def fraction(bits: Array) -> Array:
    """A multiple of 2**-24 in [0, 1), which float32 holds exactly."""
    return (bits >> 8).astype(np.int32).astype(np.float32) * 2**-24


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """By Horner's rule, with the highest power first."""
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def portable_log(x: Array) -> Array:
    """Libraries round `log` differently. This gives the same float32 everywhere."""
    n = (x.view(np.int32) - 0x3F3504F3) >> 23  # x = 2**n * m, with m from sqrt(1/2) to sqrt(2)
    m = (x.view(np.int32) - (n << 23)).view(np.float32)
    s = (m - 1) / (m + 1)
    return n.astype(np.float32) * math.log(2) + s * polynomial((2 / 7, 2 / 5, 2 / 3, 2), s * s)


def unit_normal(bits: Array, limit: float) -> Array:
    """The quantile, sqrt(2) * erfinv(u), of a uniform u that keeps it within `limit`."""
    u = (2 * fraction(bits) - 1 + 2**-24) * math.erf(limit / math.sqrt(2))
    w = -portable_log((1 - u) * (1 + u))
    ratio = np.where(w < 5, polynomial(MIDDLE, w - 2.5), polynomial(TAILS, np.sqrt(w) - 3))
    return math.sqrt(2) * u * ratio


def spread(x: Tensor, bits: Tensor, dtype: np.dtype) -> Tensor:
    """A parameter with more elements than the draw is refused, or they would share their noise."""
    return broadcast_to(cast(x, dtype), bits.shape)


@keeping_integers
def to_uniform(bits: Tensor, low: Tensor, high: Tensor, /, dtype: np.dtype) -> Tensor:
    """Uniform in [low, high)."""
    low, high = spread(low, bits, dtype), spread(high, bits, dtype)
    y = low + (high - low) * cast(stepwise(bits, function=fraction), dtype)
    return where(y == high, low, y)  # which rounding can reach


@keeping_integers
def to_normal(bits: Tensor, mean: Tensor, std: Tensor, /, dtype: np.dtype, limit: float) -> Tensor:
    """Normal, within `limit` deviations of the mean."""
    noise = cast(stepwise(bits, function=partial(unit_normal, limit=limit)), dtype)
    return spread(mean, bits, dtype) + spread(std, bits, dtype) * noise


@keeping_integers
def to_integers(pairs: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Uniform from `low` to `high - 1`. With only 32 bits, a wide range would favour its start."""
    return low + (pairs[0] % 2**31 * 2**32 + pairs[1]) % (high - low)


@keeping_integers
def to_classes(bits: Tensor, logits: Tensor) -> Tensor:
    """Where each uniform draw falls among the running totals of its row's probabilities."""
    # (rows, draws) and (rows, classes) -> (rows, draws)
    logits, classes = cast(logits.detach(), np.float64), logits.shape[1]
    totals = cumsum(exp(logits - logits.max(1, keepdims=True)), 1)
    points = totals[:, -1:] * (cast(bits, np.float64) + 0.5) / 2**32
    found = zeros_like(bits, np.int64)
    for power in reversed(range(classes.bit_length())):  # a binary search, which NaN runs off
        further = minimum(found + 2**power, classes)
        found = where(points < picked(totals, further - 1, 1), found, further)
    return found


@keeping_integers
def shuffled(x: Tensor, bits: Tensor, /, axis: int) -> Tensor:
    """`x` along `axis`, in the order that sorts the bits."""
    return along(x, axis, argsort(bits))
