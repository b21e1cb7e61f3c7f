"""Pooling layers."""

from typing import Any

from tinynet.autodiff import Tensor
from tinynet.layers.layer import Layer
from tinynet.ops.pool import window_max
from tinynet.ops.windows import Window


class Pooling(Layer):
    """Shrinks (batch, *space, channels) to one value for each window and channel."""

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
        self.window = Window.of(self.rank, pool_size, strides, padding)
        self.pool_size, self.strides, _, self.padding = self.window
        self.data_format = "channels_last"
        if self.padding == "causal":
            raise ValueError('Pooling takes padding "valid" or "same", not "causal".')


class MaxPooling(Pooling):
    def call(self, inputs: Tensor) -> Tensor:
        return window_max(inputs, self.window)


class MaxPooling1D(MaxPooling):
    rank = 1


class MaxPooling2D(MaxPooling):
    rank = 2


class MaxPooling3D(MaxPooling):
    rank = 3
