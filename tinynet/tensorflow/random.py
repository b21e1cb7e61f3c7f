"""`tf.random`. A draw's `seed` names a stream, which goes on from call to call."""

from typing import Any

import numpy as np

from tinynet import random, seeds
from tinynet.autodiff import Tensor
from tinynet.tensorflow.math import divide
from tinynet.tensorflow.tensors import integers, named, tensor

_streams: dict[int, random.SeedGenerator] = {}


def stream(seed: int | None) -> random.SeedGenerator | None:
    if seed is not None and seed not in _streams:
        _streams[seed] = random.SeedGenerator(seed)
    return None if seed is None else _streams[seed]


def set_seed(seed: int | None) -> None:
    """Start all of tinynet's draws afresh: also initial weights, dropout and shuffles."""
    seeds.reset(seed)
    _streams.clear()


@named
def normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: int | None = None
) -> Tensor:
    """mean + stddev * a unit normal."""
    return random.normal(integers(shape), mean, stddev, dtype, stream(seed))


@named
def truncated_normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: int | None = None
) -> Tensor:
    """`normal`, without the values that are more than 2 * stddev from the mean."""
    return random.truncated_normal(integers(shape), mean, stddev, dtype, stream(seed))


@named
def uniform(
    shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = None, seed: int | None = None
) -> Tensor:
    """Floats or integers in [minval, maxval). For floats, `maxval` is 1 unless it is given."""
    if dtype is not None and np.dtype(dtype).kind in "iu":
        return random.randint(integers(shape), minval, maxval, dtype, stream(seed))
    maxval = 1 if maxval is None else maxval
    return random.uniform(integers(shape), minval, maxval, dtype, stream(seed))


@named
def gamma(
    shape: Any, alpha: Any, beta: Any = 1.0, dtype: Any = None, seed: int | None = None
) -> Tensor:
    """With a density proportional to x ** (alpha - 1) * exp(-beta * x): `shape` draws for each
    pair of the parameters."""
    shape = (*integers(shape), *np.broadcast_shapes(np.shape(alpha), np.shape(beta)))
    return divide(random.gamma(shape, alpha, dtype, stream(seed)), beta)


@named
def categorical(
    logits: Any, num_samples: int, dtype: Any = None, seed: int | None = None
) -> Tensor:
    """`num_samples` classes for each row, with the probabilities softmax(logits)."""
    return random.categorical(tensor(logits), num_samples, dtype or np.int64, stream(seed))


@named
def shuffle(value: Any, seed: int | None = None) -> Tensor:
    """The rows in a random order."""
    return random.shuffle(tensor(value), 0, stream(seed))
