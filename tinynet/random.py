"""Random tensors, as in `keras.random`. Every backend draws the same, and so does `tn.jit`.

`seed` is None for the stream that `utils.set_random_seed` starts, a `SeedGenerator` for a stream of
its own, or an integer for the same values at every call.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinynet import backend, ops, seeds
from tinynet.arguments import Configurable
from tinynet.autodiff import Shape, Tensor, as_tensor, holds_tracked, wrap
from tinynet.backend import Array, mode
from tinynet.ops import draws
from tinynet.ops.sorting import with_axis
from tinynet.spellings import hinted

__all__ = [
    "SeedGenerator",
    "beta",
    "binomial",
    "categorical",
    "dropout",
    "gamma",
    "normal",
    "randint",
    "shuffle",
    "truncated_normal",
    "uniform",
]


class SeedGenerator(seeds.KeyStream, Configurable):
    """Gives new values at each draw. One in a layer's attribute is saved with the model."""

    def __init__(self, seed: int | None = None, name: str | None = None) -> None:
        super().__init__(seed if seed is None else whole("seed", seed))
        self.name = name


Seed = int | seeds.KeyStream | None
Lengths = int | Sequence[int]


def whole(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}.") from None


def key_from(seed: Seed) -> Array:
    if seed is None or isinstance(seed, seeds.KeyStream):
        return (seed or seeds.stream)()
    return np.array(hash((whole("A seed", seed), 0)) >> 16 & 0xFFFFFFFF, np.uint32)


def checked(shape: Any) -> Shape:
    lengths = tuple(
        whole("Each length of a shape", n) for n in (shape if np.ndim(shape) else [shape])
    )
    if min(lengths, default=0) < 0 or math.prod(lengths) >= 2**31:
        raise ValueError(f"A draw has no negative length and under 2**31 elements, not {lengths}.")
    return lengths


def integers(dtype: Any, low: int, high: int) -> np.dtype:
    dtype = np.dtype(dtype or np.int32)
    if dtype.kind not in "iu" or low < np.iinfo(dtype).min or high > np.iinfo(dtype).max:
        raise ValueError(
            f"dtype must be a type of integers that holds {low} to {high}, not {dtype}."
        )
    return dtype


def bits(shape: Any, seed: Seed) -> Tensor:
    return draws.hashed(ops.broadcast_to(0, checked(shape)), key_from(seed))


def floats(dtype: Any) -> np.dtype:
    if (dtype := np.dtype(dtype or np.float32)).kind != "f":
        raise ValueError(f"dtype must be a type of floats, not {dtype}. For integers, use randint.")
    return dtype


@hinted
def uniform(
    shape: Lengths, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: Seed = None
) -> Tensor:
    """Uniform in [minval, maxval)."""
    return draws.to_uniform(bits(shape, seed), minval, maxval, floats(dtype))


@hinted
def normal(
    shape: Lengths, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Seed = None
) -> Tensor:
    """mean + stddev * a unit normal. Either may be a tensor, and gets its gradient."""
    return draws.to_normal(bits(shape, seed), mean, stddev, floats(dtype), math.inf)


def truncated_normal(
    shape: Lengths, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Seed = None
) -> Tensor:
    """`normal`, without the values that are more than 2 * stddev from the mean."""
    return draws.to_normal(bits(shape, seed), mean, stddev, floats(dtype), 2.0)


def randint(
    shape: Lengths, minval: int, maxval: int, dtype: Any = "int32", seed: Seed = None
) -> Tensor:
    """Integers from `minval` to `maxval - 1`, all equally likely."""
    low, high = whole("minval", minval), whole("maxval", maxval)
    if not (0 < high - low < 2**63 and high < 2**63):
        raise ValueError(f"randint needs minval < maxval, within int64, not {low} and {high}.")
    dtype = integers(dtype, low, high - 1)
    return draws.to_integers(bits((2, *checked(shape)), seed), low, high).astype(dtype)


def categorical(logits: Any, num_samples: int, dtype: Any = "int32", seed: Seed = None) -> Tensor:
    """`num_samples` classes for each row of `logits`, with the probabilities softmax(logits). A row
    that has none, as with a NaN or only -inf, gives the number of classes, which names no class."""
    logits = as_tensor(logits)
    if logits.ndim != 2 or not logits.shape[1]:
        raise ValueError(f"The logits must have shape (rows, classes), not {logits.shape}.")
    dtype = integers(dtype, 0, logits.shape[1])
    return draws.to_classes(bits((len(logits), num_samples), seed), logits).astype(dtype)


@hinted
def shuffle(x: Any, axis: int = 0, seed: Seed = None) -> Tensor:
    """The slices of `x` along `axis`, in a random order."""
    x, axis = with_axis(x, axis)
    return draws.shuffled(x, bits(x.shape[axis], seed), axis)


def dropout(inputs: Any, rate: float, noise_shape: Any = None, seed: Seed = None) -> Tensor:
    """Zero each element with probability `rate`, and divide the rest by 1 - rate. Along an axis
    where `noise_shape` has 1, all share one choice; None there stands for the inputs' length."""
    if not 0 <= rate <= 1:
        raise ValueError(f"rate must be from 0 to 1, not {rate!r}.")
    x, key = as_tensor(inputs), key_from(seed)
    if rate == 1:
        return ops.where(False, x, 0)
    if noise_shape is None:
        return ops.dropout(x, rate, key)
    pairs = list(zip(noise_shape, x.shape[x.ndim - len(noise_shape) :]))
    if len(noise_shape) > x.ndim or any(n not in (None, 1, length) for n, length in pairs):
        raise ValueError(f"noise_shape {noise_shape} does not fit inputs of shape {x.shape}.")
    keep = ops.dropout(ops.ones([n or length for n, length in pairs]), rate, key) > 0
    return ops.where(keep, x * (1 / (1 - rate)), 0)


def by_rejection(name: str, shape: Lengths, dtype: Any, seed: Seed, *parameters: Any) -> Tensor:
    """These take an unknown number of tries, so NumPy draws them on the host."""
    if mode.recording and holds_tracked(parameters):
        raise TypeError(f"random.{name} gives its parameters no gradient. Pass their .detach().")
    generator = np.random.default_rng(bits((), seed).item())
    try:
        values = getattr(generator, name)(*map(np.asarray, parameters), checked(shape))
    except ValueError as error:
        raise ValueError(f"random.{name} cannot draw {shape} with {parameters}: {error}") from None
    return wrap(backend.to_backend(np.asarray(values, dtype)))


def gamma(shape: Lengths, alpha: Any, dtype: Any = None, seed: Seed = None) -> Tensor:
    """With a density proportional to x ** (alpha - 1) * exp(-x)."""
    return by_rejection("gamma", shape, floats(dtype), seed, alpha, 1)


def beta(shape: Lengths, alpha: Any, beta: Any, dtype: Any = None, seed: Seed = None) -> Tensor:
    """With a density proportional to x ** (alpha - 1) * (1 - x) ** (beta - 1)."""
    return by_rejection("beta", shape, floats(dtype), seed, alpha, beta)


def binomial(
    shape: Lengths, counts: Any, probabilities: Any, dtype: Any = None, seed: Seed = None
) -> Tensor:
    """The number of successes in `counts` tries, each with the given probability."""
    if np.any((tries := np.asarray(counts)) % 1):
        raise ValueError(f"counts must be whole numbers, not {counts!r}.")
    dtype = dtype or np.float32
    return by_rejection("binomial", shape, dtype, seed, tries.astype(np.int64), probabilities)
