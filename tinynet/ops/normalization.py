"""Batch normalization takes its statistics over all the axes but the last, the channels. Layer
normalization takes them within each example."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinynet.autodiff import Shape, Tensor, as_tensor, composite
from tinynet.backend import Array
from tinynet.ops.activation import Activation, linear
from tinynet.ops.arrays import stack
from tinynet.ops.core import axes_of
from tinynet.ops.elementwise import sqrt
from tinynet.ops.routine import routine
from tinynet.spellings import hinted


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


@composite
def layer_norm(
    x: Tensor, gamma: Tensor | None, beta: Tensor | None, /, axes: Shape, epsilon: float
) -> Tensor:
    """`layer_normalization`, with `gamma` and `beta` in shapes that broadcast."""
    centred = x - x.mean(axes, keepdims=True)
    y = centred * (1 / sqrt((centred * centred).mean(axes, keepdims=True) + epsilon))
    y = y if gamma is None else y * gamma
    return y if beta is None else y + beta


@hinted
def layer_normalization(
    x: Any,
    gamma: Any = None,
    beta: Any = None,
    axis: int | Sequence[int] = -1,
    epsilon: float | None = None,
    *,
    rms_scaling: bool = False,
) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta, with the statistics taken over `axis`.
    `gamma` and `beta` have the lengths of those axes, and `epsilon` is 1e-7 unless given."""
    if rms_scaling:
        raise ValueError("layer_normalization does not support rms_scaling; leave it at False.")
    x = as_tensor(x)
    axes = tuple(sorted(axes_of(x, axis)))
    lengths = tuple(x.shape[i] for i in axes)

    def fitted(w: Any) -> Any:
        if isinstance(w, int | float | None) or (w := as_tensor(w)).ndim in (0, x.ndim):
            return w
        if w.shape != lengths:
            raise ValueError(f"gamma and beta must have shape {lengths}, not {w.shape}.")
        shape = tuple(n if i in axes else 1 for i, n in enumerate(x.shape))[axes[0] :]
        return w if shape == w.shape else w.reshape(shape)

    return layer_norm(x, fitted(gamma), fitted(beta), axes, 1e-7 if epsilon is None else epsilon)
