"""The sizes and offset tables of one convolution, worked out once for each shape."""

import functools
import math
from typing import NamedTuple

import numpy as np

from tinynet.autodiff import Shape
from tinynet.kernels.accepts import padded_shape
from tinynet.kernels.cpu.copying import copy, fill
from tinynet.kernels.cpu.jit import inner
from tinynet.kernels.cpu.product import Pointer
from tinynet.kernels.cpu.tables import grid, pitches, window_origins, window_taps
from tinynet.kernels.cpu.windows import pixels_in_run
from tinynet.ops.windows import Window

GROUP_POSITIONS = 400  # small images are taken several at a time, to fill the products' tiles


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


@functools.lru_cache(256)
def plan_conv(image: Shape, window: Window, filters: int) -> Plan:
    single = padded_shape((1, *image), window)
    positions = math.prod(window.positions(single))
    group = max(1, GROUP_POSITIONS // positions)
    taps = (window_taps(single, window)[:, None] + np.arange(image[-1])).ravel()
    corner = sum(
        p * before for p, (before, _) in zip(pitches(single), window.margins(single[:1] + image))
    )
    starts = corner + grid((1, *image[:-2]), pitches(single)[:-2]).ravel()
    return Plan(
        group,
        positions,
        len(taps),
        pixels_in_run(window) * image[-1],
        filters,
        Padding(math.prod(image), math.prod(single), starts, len(starts)),
        window_origins((group, *single[1:]), window).ravel(),
        taps,
        np.arange(max(group * positions, len(taps))) * filters,
    )


@inner
def padded(spare: Pointer, x: Pointer, images: int, padding: Padding) -> Pointer:
    """The images with their margins: `x` itself if they have none, else a copy in `spare`."""
    if padding.size == padding.padded_size:
        return x
    fill(spare, images * padding.padded_size, 0.0)
    width = padding.size // padding.rows
    for n in range(images):
        for i in range(padding.rows):
            target = spare + (n * padding.padded_size + padding.starts[i])
            copy(target, x + (n * padding.size + i * width), width)
    return spare


@inner
def crop(x: Pointer, source: Pointer, images: int, padding: Padding) -> None:
    width = padding.size // padding.rows
    for n in range(images):
        for i in range(padding.rows):
            start = source + (n * padding.padded_size + padding.starts[i])
            copy(x + (n * padding.size + i * width), start, width)
