"""Layers that standardize over the batch, over one example, or over groups of its channels."""

import math
from collections.abc import Sequence
from operator import index
from typing import Any

import numpy as np

from tinynet import constraints, initializers, ops, regularizers, trials
from tinynet.arguments import positive
from tinynet.autodiff import Tensor
from tinynet.backend import mode
from tinynet.layers.layer import Layer
from tinynet.layers.variable import Variable
from tinynet.ops.core import axes_of
from tinynet.ops.masking import masked_mean
from tinynet.ops.normalization import batch_norm, standardize, update_moving_averages


class Standardizing(Layer):
    """gamma * (x - mean) / sqrt(variance + epsilon) + beta. Subclasses say whose mean it is."""

    casts_integers = supports_masking = True
    fixed_by_build = ("center", "scale")
    gamma: Variable | None = None
    beta: Variable | None = None

    def __init__(
        self,
        epsilon: float = 0.001,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        **others: Any,
    ) -> None:
        super().__init__(**others)
        if not epsilon >= 0:
            raise ValueError(f"epsilon must be at least 0, not {epsilon}.")
        self.epsilon, self.center, self.scale = float(epsilon), center, scale
        self.beta_initializer = initializers.get(beta_initializer)
        self.gamma_initializer = initializers.get(gamma_initializer)
        self.beta_regularizer = regularizers.get(beta_regularizer)
        self.gamma_regularizer = regularizers.get(gamma_regularizer)
        self.beta_constraint = constraints.get(beta_constraint)
        self.gamma_constraint = constraints.get(gamma_constraint)

    def add_gamma_and_beta(self, shape: tuple[int, ...]) -> None:
        if self.scale:
            self.gamma = self.add_named("gamma", shape, "gamma")
        if self.center:
            self.beta = self.add_named("beta", shape, "beta")

    def check_lengths(self, x: Tensor, axis: int | Sequence[int]) -> None:
        """Broadcasting would otherwise let a length of 1 through."""
        lengths, weight = lengths_along(x.shape, axis), self.gamma if self.scale else self.beta
        if weight is not None and lengths != weight.shape:
            raise ValueError(f"It was built for lengths {weight.shape} along axis {axis}.")


def lengths_along(shape: Any, axis: int | Sequence[int]) -> tuple[int, ...]:
    given, rank = np.ravel(axis).tolist(), len(shape)
    axes = {each % rank for each in given if 0 < abs(each) < rank}
    if not given or len(axes) != len(given):
        raise ValueError(f"axis={axis} is not one of an example's axes, or names one twice.")
    return tuple(shape[each] for each in sorted(axes))


class BatchNormalization(Standardizing):
    """Gives each channel a mean of `beta` and a standard deviation of `gamma`. It measures the
    batch while training, and otherwise, or when frozen, uses moving averages of what it found."""

    def __init__(
        self,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 0.001,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        moving_mean_initializer: Any = "zeros",
        moving_variance_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        **others: Any,
    ) -> None:
        super().__init__(
            *(epsilon, center, scale),
            *(beta_initializer, gamma_initializer, beta_regularizer, gamma_regularizer),
            **others,
        )
        if not 0 <= momentum <= 1:
            raise ValueError(f"momentum must be from 0 to 1, not {momentum}.")
        self.axis, self.momentum = int(axis), float(momentum)
        self.moving_mean_initializer = initializers.get(moving_mean_initializer)
        self.moving_variance_initializer = initializers.get(moving_variance_initializer)

    def build(self, input_shape: Any) -> None:
        shape = lengths_along(input_shape, self.axis)
        self.add_gamma_and_beta(shape)
        self.moving_mean = self.add_weight(
            shape, self.moving_mean_initializer, trainable=False, name="moving_mean"
        )
        self.moving_variance = self.add_weight(
            shape, self.moving_variance_initializer, trainable=False, name="moving_variance"
        )

    def call(self, inputs: Tensor, training: bool | None = None, mask: Any = None) -> Tensor:
        if inputs.shape[self.axis] != self.moving_mean.size:
            raise ValueError(f"It was built for {self.moving_mean.size} channels.")
        if axes_of(inputs, self.axis) == (inputs.ndim - 1,):
            return self.along_last_axis(inputs, training, mask)
        if mask is not None:
            raise ValueError("It takes a mask only with axis=-1.")
        y = self.along_last_axis(ops.swapaxes(inputs, self.axis, -1), training)
        return ops.swapaxes(y, self.axis, -1)

    def along_last_axis(self, x: Tensor, training: bool | None, mask: Any = None) -> Tensor:
        averages = (self.moving_mean, self.moving_variance)
        if not (training and self.trainable):
            # A training call may move them before this one's backward pass.
            mean, variance = (each.detach() if mode.recording else each for each in averages)
            return standardize(x, self.gamma, self.beta, mean, variance, self.epsilon)
        if mask is None:
            moments = Tensor(np.zeros((2, x.shape[-1]), x.dtype))
            y = batch_norm(x, self.gamma, self.beta, self.epsilon, ops.linear, moments)
        else:
            mean = masked_mean(x, mask, axes := tuple(range(x.ndim - 1)))
            variance = masked_mean(ops.square(x - mean), mask, axes)
            y = standardize(x, self.gamma, self.beta, mean, variance, self.epsilon)
            moments = ops.stack([mean, variance]).detach()
        if (halted := trials.halted.get()) is not None:  # a NaN leaves the averages as they are
            moments = ops.where(halted == 0, moments, np.nan)
        update_moving_averages(averages, moments, self.momentum)
        return y


class LayerNormalization(Standardizing):
    """gamma * (x - mean) / sqrt(variance + epsilon) + beta, with each example's own mean and
    variance along `axis`, which may be a list. It does the same in training and after it."""

    def __init__(self, axis: int | Sequence[int] = -1, *args: Any, **others: Any) -> None:
        super().__init__(*args, **others)
        self.axis = tuple(map(index, axis)) if isinstance(axis, Sequence) else index(axis)

    def build(self, input_shape: Any) -> None:
        self.add_gamma_and_beta(lengths_along(input_shape, self.axis))

    def call(self, inputs: Tensor) -> Tensor:
        self.check_lengths(inputs, self.axis)
        return ops.layer_normalization(inputs, self.gamma, self.beta, self.axis, self.epsilon)


class GroupNormalization(Standardizing):
    """Standardizes each example within `groups` groups of neighbouring channels, over all of its
    positions, then scales and shifts each channel. `groups=-1` makes each channel a group."""

    def __init__(self, groups: int = 32, axis: int = -1, *args: Any, **others: Any) -> None:
        super().__init__(*args, **others)
        self.groups, self.axis = -1 if groups == -1 else positive("groups", groups), index(axis)

    def build(self, input_shape: Any) -> None:
        (channels,) = lengths_along(input_shape, self.axis)
        self.groups_of(channels or 0)
        self.add_gamma_and_beta((channels,))

    def groups_of(self, channels: int) -> tuple[int, int]:
        """The number of groups, and of the channels in each."""
        if self.groups == -1:
            return channels, 1
        if channels % self.groups:
            raise ValueError(f"Its {channels} channels do not divide into groups={self.groups}.")
        return self.groups, channels // self.groups

    def call(self, inputs: Tensor) -> Tensor:
        self.check_lengths(inputs, self.axis)
        x = ops.swapaxes(inputs, self.axis, -1)
        # (batch, positions, groups, channels in a group)
        grouped = x.reshape(len(x), math.prod(x.shape[1:-1]), *self.groups_of(x.shape[-1]))
        y = ops.layer_normalization(grouped, axis=(1, 3), epsilon=self.epsilon).reshape(x.shape)
        y = y if self.gamma is None else y * self.gamma
        return ops.swapaxes(y if self.beta is None else y + self.beta, self.axis, -1)


class UnitNormalization(Layer):
    """Scales each example to a Euclidean norm of 1 along `axis`."""

    casts_integers = supports_masking = True

    def __init__(self, axis: int | Sequence[int] = -1, **others: Any) -> None:
        super().__init__(**others)
        self.axis: Any = tuple(axis) if isinstance(axis, Sequence) else index(axis)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.normalize(inputs, self.axis, epsilon=1e-12)
