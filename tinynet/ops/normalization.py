"""Batch normalization. Channels are the last axis, and statistics are taken over all the others."""

from collections.abc import Sequence

import numpy as np

from tinynet.autodiff import Tensor, composite
from tinynet.backend import Array
from tinynet.ops.activation import Activation, linear
from tinynet.ops.arrays import stack
from tinynet.ops.elementwise import sqrt
from tinynet.ops.routine import routine


@composite
def standardize(
    x: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    /,
    epsilon: float,
    activation: Activation = linear,
) -> Tensor:
    """Standardize with the given statistics, then scale by `gamma` and shift by `beta`."""
    if activation is not linear:
        return activation(standardize(x, gamma, beta, mean, variance, epsilon))
    y = (x - mean) * ((1 if gamma is None else gamma) / sqrt(variance + epsilon))
    return y if beta is None else y + beta


@composite
def batch_norm(
    x: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    /,
    epsilon: float,
    activation: Activation = linear,
    moments: Tensor | None = None,
) -> Tensor:
    """`standardize` with the batch's own mean and variance, which `moments` (2, channels) gets."""
    if activation is not linear:
        return activation(batch_norm(x, gamma, beta, epsilon, linear, moments))
    axes = range(x.ndim - 1)
    mean = x.mean(axes)
    centred = x - mean
    variance = (centred * centred).mean(axes)
    if moments is not None:
        moments.assign(stack([mean, variance]).detach())
    return standardize(x, gamma, beta, mean, variance, epsilon)


@routine
def update_moving_averages(averages: Sequence[Array], moments: Array, momentum: float) -> None:
    """A batch that holds a NaN stops training, and must not spoil the averages first."""
    for average, new in zip(averages, moments):
        average[...] = np.where(
            np.isfinite(new), average + (1 - momentum) * (new - average), average
        )
