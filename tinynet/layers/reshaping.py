"""Layers that give the same values another shape or size."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinynet import ops
from tinynet.arguments import per_axis
from tinynet.autodiff import Tensor
from tinynet.layers.layer import Layer
from tinynet.ops.image import upsample
from tinynet.ops.windows import check_axes


class Reshape(Layer):
    """Gives each example the shape `target_shape`, in which one length may be -1."""

    def __init__(self, target_shape: Sequence[int], **others: Any) -> None:
        super().__init__(**others)
        self.target_shape = tuple(map(int, target_shape))
        if self.target_shape.count(-1) > 1 or any(n < 1 and n != -1 for n in self.target_shape):
            raise ValueError(f"target_shape takes positive lengths and one -1, not {target_shape}.")

    def call(self, inputs: Tensor) -> Tensor:
        size = math.prod(inputs.shape[1:])
        shape = [size // -math.prod(self.target_shape) if n < 0 else n for n in self.target_shape]
        if math.prod(shape) != size:
            raise ValueError(f"An example's {size} values do not fill shape {self.target_shape}.")
        return inputs.reshape((len(inputs), *shape))


class UpSampling1D(Layer):
    """Repeats each step of (batch, steps, channels) `size` times."""

    def __init__(self, size: int = 2, **others: Any) -> None:
        super().__init__(**others)
        (self.size,) = per_axis("size", size, 1)

    def call(self, inputs: Tensor) -> Tensor:
        check_axes(inputs.shape, 1)
        return upsample(inputs, (self.size,))


class UpSampling2D(Layer):
    """Enlarges images by the factors `size`, with "nearest" or "bilinear" interpolation."""

    def __init__(
        self,
        size: Any = (2, 2),
        data_format: str | None = None,
        interpolation: str = "nearest",
        **others: Any,
    ) -> None:
        super().__init__(data_format=data_format, **others)
        self.size, self.data_format = per_axis("size", size, 2), "channels_last"
        self.interpolation = checked_interpolation(interpolation)

    def call(self, inputs: Tensor) -> Tensor:
        check_axes(inputs.shape, 2)
        return upsample(inputs, self.size, self.interpolation)


def checked_interpolation(name: str) -> str:
    if name not in ("nearest", "bilinear"):
        raise ValueError(f'interpolation must be "nearest" or "bilinear", not {name!r}.')
    return name


class ZeroPadding2D(Layer):
    """Surrounds images with zeros: one width, (rows, columns), or ((top, bottom), (left,
    right))."""

    def __init__(
        self, padding: Any = (1, 1), data_format: str | None = None, **others: Any
    ) -> None:
        super().__init__(data_format=data_format, **others)
        axes = padding if isinstance(padding, tuple | list) else (padding, padding)
        pairs = [pair if isinstance(pair, tuple | list) else (pair, pair) for pair in axes]
        if [*map(len, pairs)] != [2, 2] or np.array(pairs).dtype.kind != "i" or np.min(pairs) < 0:
            raise ValueError(f"padding must be a width, or one or two for each axis: {padding!r}.")
        self.padding = tuple((int(before), int(after)) for before, after in pairs)
        self.data_format = "channels_last"

    def call(self, inputs: Tensor) -> Tensor:
        check_axes(inputs.shape, 2)
        return ops.pad(inputs, ((0, 0), *self.padding, (0, 0)))
