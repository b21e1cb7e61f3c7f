"""The sizes and offset tables of one convolution, worked out once for each shape."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinynet.autodiff import Shape
from tinynet.kernels.caches import cached
from tinynet.kernels.cpu.copying import copy
from tinynet.kernels.cpu.dropout import undo_relu
from tinynet.kernels.cpu.machine.jit import inner
from tinynet.kernels.cpu.machine.memory import NOTHING
from tinynet.kernels.cpu.product import Pointer
from tinynet.kernels.cpu.tables import grid, pitches, window_origins, window_taps
from tinynet.kernels.cpu.windows import pixels_in_run
from tinynet.ops.windows import Window

GROUP_POSITIONS = 400  # small images are taken several at a time, to fill the products' tiles
GROUP_FLOATS = 1 << 15  # but no more than stay in the second-level cache, with their copies
FEWEST_POSITIONS = 96


class Padding(NamedTuple):
    """Where an image's rows lie within its padded copy."""

    size: int
    padded_size: int
    starts: Pointer
    rows: int


class Plan(NamedTuple):
    """A task works on `group` images at a time, so that its intermediate values stay in cache."""

    group: int
    positions: int  # of the window, in one image
    patch: int  # values under the window
    run: int  # how many of those in a row are neighbours in memory
    filters: int
    padding: Padding
    origins: Pointer  # of each window in the group
    taps: Pointer  # of each value, from its window's origin
    filter_rows: Pointer  # i * filters


class Geometry(NamedTuple):
    image: Shape  # (*space, channels)
    window: Window
    margins: tuple[tuple[int, int], ...]  # for each spatial axis
    filters: int

    @property
    def padded(self) -> Shape:
        space = (n + sum(margin) for n, margin in zip(self.image, self.margins))
        return (*space, self.image[-1])

    @property
    def positions(self) -> Shape:
        return self.window.positions((1, *self.padded))

    def reversed(self) -> "Geometry":
        """With strides of 1, the input's gradient is a convolution too, by the flipped kernel."""
        axes = zip(self.window.reach, self.margins)
        margins = tuple((reach - 1 - before, reach - 1 - after) for reach, (before, after) in axes)
        return Geometry((*self.positions, self.filters), self.window, margins, self.image[-1])


def padding_of(image: Shape, padded: Shape, corner: Sequence[int]) -> Padding:
    starts = np.dot(pitches(padded)[:-1], corner) + grid(
        (1, *image[:-2]), pitches((1, *padded))[:-2]
    )
    return Padding(math.prod(image), math.prod(padded), starts.ravel(), starts.size)


@cached
def plan_conv(geometry: Geometry) -> Plan:
    (image, window, margins, filters), padded = geometry, geometry.padded
    positions = math.prod(geometry.positions)
    fitting = max(GROUP_FLOATS // math.prod(padded), -(-FEWEST_POSITIONS // positions))
    group = max(1, min(GROUP_POSITIONS // positions, fitting))
    taps = (window_taps((1, *padded), window)[:, None] + np.arange(image[-1])).ravel()
    return Plan(
        group,
        positions,
        len(taps),
        pixels_in_run(window) * image[-1],
        filters,
        padding_of(image, padded, [before for before, _ in margins]),
        window_origins((group, *padded), window).ravel(),
        taps,
        np.arange(max(group * positions, len(taps))) * filters,
    )


class Gate(NamedTuple):
    """What a gradient must go back through first: a ReLU with output `y`, and any dropout."""

    y: Pointer
    is_relu: bool
    scale: float


NO_GATE = Gate(NOTHING, False, 1.0)


@inner
def pad(target: Pointer, x: Pointer, gate: Gate, first: int, images: int, padding: Padding) -> None:
    """Copy images into their margins, which must already be zero."""
    width = padding.size // padding.rows
    for n in range(images):
        for i in range(padding.rows):
            row = target + (n * padding.padded_size + padding.starts[i])
            at = (first + n) * padding.size + i * width
            if gate.is_relu:
                undo_relu(row, x + at, gate.y + at, width, gate.scale)
            else:
                copy(row, x + at, width)


@inner
def crop(x: Pointer, source: Pointer, images: int, padding: Padding) -> None:
    width = padding.size // padding.rows
    for n in range(images):
        for i in range(padding.rows):
            start = source + (n * padding.padded_size + padding.starts[i])
            copy(x + (n * padding.size + i * width), start, width)
