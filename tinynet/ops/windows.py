"""A window that slides over any number of spatial axes: what convolution and pooling share."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tinynet.arguments import per_axis
from tinynet.autodiff import Primitive, Shape, Tensor, op
from tinynet.backend import mode
from tinynet.ops.arrays import pad


def check_axes(shape: Shape, rank: int) -> None:
    if len(shape) != rank + 2:
        raise ValueError(
            f"Working in {rank}D needs {rank + 2} axes (batch, space, channels), "
            f"but the input has shape {shape}."
        )


class Window(NamedTuple):
    """How a window moves over an image. Each tuple has one entry for each spatial axis."""

    size: Shape
    strides: Shape
    dilation: Shape
    padding: str

    @classmethod
    def of(
        cls, rank: int, size: Any, strides: Any = 1, padding: str = "valid", dilation: Any = 1
    ) -> "Window":
        """A window from Keras's arguments, where one number stands for every axis."""
        choices = ("valid", "same", "causal") if rank == 1 else ("valid", "same")
        if str(padding).lower() not in choices:
            raise ValueError(f"padding must be one of {choices}, not {padding!r}.")
        return cls(
            per_axis("The window's size", size, rank),
            per_axis("strides", strides, rank),
            per_axis("dilation_rate", dilation, rank),
            padding.lower(),
        )

    @property
    def reach(self) -> Shape:
        """The window's extent, counting the gaps that dilation leaves."""
        return tuple((n - 1) * gap + 1 for n, gap in zip(self.size, self.dilation))

    def margins(self, shape: Shape) -> tuple[tuple[int, int], ...]:
        """The padding (before, after) for each axis of `shape`: (batch, *spatial, channels)."""
        check_axes(shape, len(self.size))
        if self.padding == "valid":
            return ((0, 0),) * len(shape)
        if self.padding == "causal":  # in one dimension: no output sees a later input
            return ((0, 0), (self.reach[0] - 1, 0), (0, 0))
        totals = [
            max((math.ceil(n / stride) - 1) * stride + reach - n, 0)
            for n, stride, reach in zip(shape[1:-1], self.strides, self.reach)
        ]
        return ((0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0))

    def positions(self, shape: Shape) -> Shape:
        """How many places the window takes along each axis of an input that is already padded."""
        space = shape[1:-1]
        if any(n < reach for n, reach in zip(space, self.reach, strict=True)):
            raise ValueError(f"A window of {self.reach} is larger than its input of {space}.")
        return tuple((n - r) // s + 1 for n, r, s in zip(space, self.reach, self.strides))

    def taps(self, shape: Shape) -> Iterator[tuple[slice, ...]]:
        """For each element of the window, row by row, the slice of the input that it passes."""
        axes = zip(self.size, self.dilation, self.strides, self.positions(shape))
        slices = [
            [slice(i * gap, i * gap + (count - 1) * stride + 1, stride) for i in range(size)]
            for size, gap, stride, count in axes
        ]
        return itertools.product([slice(None)], *slices)


@op
def im2col(x: Tensor, /, window: Window) -> Primitive:
    """What the window sees at each of its positions."""
    # (batch, *space, channels) -> (batch, *positions, taps, channels)
    columns = np.stack([x.data[tap] for tap in window.taps(x.shape)], axis=-2)
    return columns, lambda g, y: col2im(g, window, x.shape)


@op
def col2im(columns: Tensor, /, window: Window, shape: Shape) -> Primitive:
    """Add each patch back where `im2col` found it."""
    image = mode.xp.zeros(shape, columns.dtype)
    for i, tap in enumerate(window.taps(shape)):
        image[tap] += columns.data[..., i, :]
    return image, lambda g, y: im2col(g, window)


def patches(x: Tensor, window: Window, fill: float = 0) -> Tensor:
    """What the window sees at each position, with `fill` beyond the image's edge."""
    margins = window.margins(x.shape)
    x = pad(x, margins, constant_values=fill) if np.any(margins) else x
    if not len(x):  # which is how shapes are found, and need not visit each of a million taps
        return x.reshape(0, *window.positions(x.shape), math.prod(window.size), x.shape[-1])
    return im2col(x, window)
