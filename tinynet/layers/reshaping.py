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


class Identity(Layer):
    """Passes its inputs on, as a placeholder for another layer or to give them a name."""

    supports_masking = True

    def call(self, inputs: Any) -> Any:
        return inputs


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


def margins(name: str, given: Any, rank: int) -> Any:
    """(before, after) for each axis, from one width, or one or two for each axis. As in Keras,
    that of a single axis is a bare pair."""
    axes = given if isinstance(given, tuple | list) and rank > 1 else (given,) * rank
    pairs = [pair if isinstance(pair, tuple | list) else (pair, pair) for pair in axes]
    if [*map(len, pairs)] != [2] * rank or np.array(pairs).dtype.kind != "i" or np.min(pairs) < 0:
        raise ValueError(f"{name} must be a width, or one or two for each axis: {given!r}.")
    found = tuple((int(before), int(after)) for before, after in pairs)
    return found if rank > 1 else found[0]


class ZeroPadding(Layer):
    """Surrounds (batch, *space, channels) with zeros."""

    rank: int  # the number of spatial axes

    def __init__(self, padding: Any = 1, data_format: str | None = None, **others: Any) -> None:
        super().__init__(data_format=data_format, **others)
        self.padding, self.data_format = margins("padding", padding, self.rank), "channels_last"

    def call(self, inputs: Tensor) -> Tensor:
        check_axes(inputs.shape, self.rank)
        pairs = self.padding if self.rank > 1 else [self.padding]
        return ops.pad(inputs, ((0, 0), *pairs, (0, 0)))


class ZeroPadding1D(ZeroPadding):
    """Surrounds sequences with zeros: one width, or (before, after)."""

    rank = 1


class ZeroPadding2D(ZeroPadding):
    """Surrounds images with zeros: one width, (rows, columns), or ((top, bottom), (left,
    right))."""

    rank = 2


class ZeroPadding3D(ZeroPadding):
    """Surrounds volumes with zeros: one width, or one or two for each axis."""

    rank = 3


class Cropping1D(Layer):
    """Cuts steps off sequences: one number, or (first, last)."""

    rank = 1

    def __init__(self, cropping: Any = 1, **others: Any) -> None:
        super().__init__(**others)
        self.cropping = margins("cropping", cropping, self.rank)

    def call(self, inputs: Tensor) -> Tensor:
        check_axes(inputs.shape, self.rank)
        axes = [*zip(inputs.shape[1:], self.cropping if self.rank > 1 else [self.cropping])]
        if any(sum(pair) >= n for n, pair in axes):
            raise ValueError(f"cropping={self.cropping} would leave nothing of it.")
        return inputs[(slice(None), *(slice(first, -last or None) for _, (first, last) in axes))]


class Cropping2D(Cropping1D):
    """Cuts the edges off images: one width, (rows, columns), or ((top, bottom), (left, right))."""

    rank = 2

    def __init__(self, cropping: Any = 0, data_format: str | None = None, **others: Any) -> None:
        super().__init__(cropping, data_format=data_format, **others)
        self.data_format = "channels_last"


class Cropping3D(Cropping2D):
    """Cuts the faces off volumes: one width, or one or two for each axis."""

    rank = 3

    def __init__(self, cropping: Any = 1, data_format: str | None = None, **others: Any) -> None:
        super().__init__(cropping, data_format, **others)


class Permute(Layer):
    """Puts each example's axes in the order `dims`, which counts from 1."""

    def __init__(self, dims: Sequence[int], **others: Any) -> None:
        super().__init__(**others)
        self.dims = tuple(map(int, dims))
        if sorted(self.dims) != list(range(1, len(self.dims) + 1)):
            raise ValueError(f"dims must hold each of 1 to {len(self.dims)} once, not {dims}.")

    def call(self, inputs: Tensor) -> Tensor:
        if inputs.ndim != len(self.dims) + 1:
            raise ValueError(f"dims={self.dims} needs {len(self.dims)} axes after the batch's.")
        return ops.transpose(inputs, (0, *self.dims))
