"""Layers that fight overfitting: noise while training, and a penalty on large outputs."""

import math
from collections.abc import Sequence
from typing import Any

from tinynet import random, regularizers
from tinynet.autodiff import Tensor
from tinynet.layers.activation import not_negative
from tinynet.layers.core import drop_rate
from tinynet.layers.layer import Layer
from tinynet.ops.windows import check_axes

SELU_FLOOR = -1.0507009873554805 * 1.6732632423543772  # what selu tends to on the left


class Noise(Layer):
    """Applies `disturb` while training, and otherwise does nothing."""

    casts_integers = supports_masking = True

    def __init__(self, seed: int | None, **others: Any) -> None:
        super().__init__(**others)
        self.seed, self.keys = seed, random.SeedGenerator(seed)

    def disturb(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        return self.disturb(inputs) if training else inputs


class GaussianNoise(Noise):
    """While training, adds normal noise of this standard deviation."""

    def __init__(self, stddev: float, seed: int | None = None, **others: Any) -> None:
        super().__init__(seed, **others)
        self.stddev = not_negative("stddev", stddev)

    def disturb(self, x: Tensor) -> Tensor:
        return x + random.normal(x.shape, 0.0, self.stddev, x.dtype, self.keys)


class GaussianDropout(Noise):
    """While training, multiplies by normal noise of mean 1 and variance rate / (1 - rate)."""

    def __init__(self, rate: float, seed: int | None = None, **others: Any) -> None:
        super().__init__(seed, **others)
        self.rate = drop_rate("rate", rate)

    def disturb(self, x: Tensor) -> Tensor:
        stddev = math.sqrt(self.rate / (1 - self.rate))
        return x * random.normal(x.shape, 1.0, stddev, x.dtype, self.keys)


class AlphaDropout(Noise):
    """Dropout for networks of selu. While training, sets a share `rate` of its inputs to selu's
    lowest value, then restores a mean of 0 and a variance of 1."""

    def __init__(
        self,
        rate: float,
        noise_shape: Sequence[int | None] | None = None,
        seed: int | None = None,
        **others: Any,
    ) -> None:
        super().__init__(seed, **others)
        self.rate = drop_rate("rate", rate)
        self.noise_shape = None if noise_shape is None else tuple(noise_shape)

    def disturb(self, x: Tensor) -> Tensor:
        # Dropping x - floor keeps the mean, and gives a variance of (1 + rate floor²) / (1 - rate).
        y = random.dropout(x - SELU_FLOOR, self.rate, self.noise_shape, self.keys) + SELU_FLOOR
        return y * math.sqrt((1 - self.rate) / (1 + self.rate * SELU_FLOOR**2))


class SpatialDropout(Noise):
    """Dropout of whole channels, since a pixel's neighbours would make up for its loss."""

    rank: int  # the number of spatial axes

    def __init__(self, rate: float, seed: int | None = None, **others: Any) -> None:
        super().__init__(seed, **others)
        self.rate = drop_rate("rate", rate)

    def build(self, input_shape: Any) -> None:
        check_axes(input_shape, self.rank)

    def disturb(self, x: Tensor) -> Tensor:
        check_axes(x.shape, self.rank)
        return random.dropout(x, self.rate, (None, *[1] * self.rank, None), self.keys)

    def get_config(self) -> dict[str, Any]:
        return without(super().get_config(), "activity_regularizer", "trainable")


class SpatialDropout1D(SpatialDropout):
    """While training, zeroes a share `rate` of the channels of each sequence."""

    rank = 1


class SpatialDropout2D(SpatialDropout):
    """While training, zeroes a share `rate` of the channels of each image."""

    rank = 2

    def __init__(
        self, rate: float, data_format: str | None = None, seed: int | None = None, **others: Any
    ) -> None:
        super().__init__(rate, seed, data_format=data_format, **others)
        self.data_format = "channels_last"


class SpatialDropout3D(SpatialDropout2D):
    """While training, zeroes a share `rate` of the channels of each volume."""

    rank = 3


class ActivityRegularization(Layer):
    """Passes its inputs on, and adds l1 * sum(|x|) + l2 * sum(x²), per example, to the loss."""

    casts_integers = supports_masking = True

    def __init__(self, l1: float = 0.0, l2: float = 0.0, **others: Any) -> None:
        super().__init__(activity_regularizer=None, **others)
        self.l1, self.l2 = not_negative("l1", l1), not_negative("l2", l2)

    def call(self, inputs: Tensor) -> Tensor:
        self.add_loss(regularizers.L1L2(self.l1, self.l2)(inputs) / max(len(inputs), 1))
        return inputs

    def get_config(self) -> dict[str, Any]:
        return without(super().get_config(), "activity_regularizer")


def without(config: dict[str, Any], *names: str) -> dict[str, Any]:
    """For the layers that take fewer arguments in Keras than the others do."""
    return {name: value for name, value in config.items() if name not in names}
