"""Pooling layers."""

from typing import Any

from tinynet.autodiff import Tensor
from tinynet.layers.layer import Layer
from tinynet.ops.pool import window_max
from tinynet.ops.windows import Window


class Pooling(Layer):
    """Shrinks (batch, *space, channels) to one value for each window and channel."""

    casts_integers = True
    rank: int  # the number of spatial axes

    def __init__(
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: str = "valid",
        data_format: str | None = None,
        **others: Any,
    ) -> None:
        super().__init__(data_format=data_format, **others)
        strides = pool_size if strides is None else strides
        self.pool_size, self.strides, _, self.padding = Window.of(
            self.rank, pool_size, strides, padding
        )
        self.data_format = "channels_last"
        if self.padding == "causal":
            raise ValueError('Pooling takes padding "valid" or "same", not "causal".')

    @property
    def window(self) -> Window:
        return Window.of(self.rank, self.pool_size, self.strides, self.padding)


class MaxPooling(Pooling):
    def call(self, inputs: Tensor) -> Tensor:
        return window_max(inputs, self.window)


class MaxPooling1D(MaxPooling):
    """The maximum of each window of (batch, steps, channels)."""

    rank = 1


class MaxPooling2D(MaxPooling):
    """The maximum of each window of (batch, height, width, channels)."""

    rank = 2


class MaxPooling3D(MaxPooling):
    """The maximum of each window of (batch, depth, height, width, channels)."""

    rank = 3
