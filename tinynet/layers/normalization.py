"""Batch normalization."""

from typing import Any

import numpy as np

from tinynet import initializers, ops, regularizers
from tinynet.arguments import refuse_unsupported
from tinynet.autodiff import Tensor
from tinynet.backend import mode
from tinynet.layers.layer import Layer
from tinynet.layers.variable import Variable
from tinynet.ops.core import axes_of
from tinynet.ops.normalization import batch_norm, standardize, update_moving_averages


class BatchNormalization(Layer):
    """Gives each channel a mean of `beta` and a standard deviation of `gamma`. It measures the
    batch while training, and otherwise, or when frozen, uses moving averages of what it found."""

    casts_integers = True
    fixed_by_build = ("center", "scale")
    gamma: Variable | None = None
    beta: Variable | None = None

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
        super().__init__(**others)
        if not (0 <= momentum <= 1 and epsilon >= 0):
            raise ValueError(
                f"momentum must be from 0 to 1 and epsilon at least 0, not {momentum}, {epsilon}."
            )
        self.axis, self.momentum, self.epsilon = int(axis), float(momentum), float(epsilon)
        self.center, self.scale = center, scale
        self.beta_initializer = initializers.get(beta_initializer)
        self.gamma_initializer = initializers.get(gamma_initializer)
        self.moving_mean_initializer = initializers.get(moving_mean_initializer)
        self.moving_variance_initializer = initializers.get(moving_variance_initializer)
        self.beta_regularizer = regularizers.get(beta_regularizer)
        self.gamma_regularizer = regularizers.get(gamma_regularizer)

    def build(self, input_shape: Any) -> None:
        if not 0 < abs(self.axis) < len(input_shape):
            raise ValueError(f"axis={self.axis} is not one of an example's axes.")
        shape = (input_shape[self.axis],)
        if self.scale:
            self.gamma = self.add_weight(
                shape, self.gamma_initializer, regularizer=self.gamma_regularizer, name="gamma"
            )
        if self.center:
            self.beta = self.add_weight(
                shape, self.beta_initializer, regularizer=self.beta_regularizer, name="beta"
            )
        self.moving_mean = self.add_weight(
            shape, self.moving_mean_initializer, trainable=False, name="moving_mean"
        )
        self.moving_variance = self.add_weight(
            shape, self.moving_variance_initializer, trainable=False, name="moving_variance"
        )

    def call(self, inputs: Tensor, training: bool | None = None, mask: None = None) -> Tensor:
        refuse_unsupported("BatchNormalization", mask=mask)
        if inputs.shape[self.axis] != self.moving_mean.size:
            raise ValueError(f"It was built for {self.moving_mean.size} channels.")
        if axes_of(inputs, self.axis) == (inputs.ndim - 1,):
            return self.along_last_axis(inputs, training)
        y = self.along_last_axis(ops.swapaxes(inputs, self.axis, -1), training)
        return ops.swapaxes(y, self.axis, -1)

    def along_last_axis(self, x: Tensor, training: bool | None) -> Tensor:
        averages = (self.moving_mean, self.moving_variance)
        if not (training and self.trainable):
            # A training call may move them before this one's backward pass.
            mean, variance = (each.detach() if mode.recording else each for each in averages)
            return standardize(x, self.gamma, self.beta, mean, variance, self.epsilon)
        moments = Tensor(np.zeros((2, x.shape[-1]), x.dtype))
        y = batch_norm(x, self.gamma, self.beta, self.epsilon, ops.linear, moments)
        update_moving_averages(averages, moments, self.momentum)
        return y
