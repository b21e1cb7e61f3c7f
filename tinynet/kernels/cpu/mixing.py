"""Ops in which each output pixel is a fixed, weighted sum of input pixels: average pooling,
resizing and padding. One loop runs them all from a table, and their gradients from its reverse.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinynet.autodiff import Shape
from tinynet.kernels.accepts import output_shape
from tinynet.kernels.caches import cached
from tinynet.kernels.cpu.machine.hardware import LANES
from tinynet.kernels.cpu.machine.jit import inner
from tinynet.kernels.cpu.machine.memory import empty
from tinynet.kernels.cpu.machine.pointers import AHEAD, claim
from tinynet.kernels.cpu.machine.team import Job, parallel, share, task_count
from tinynet.kernels.cpu.machine.vectors import at_least, filled, load, store
from tinynet.kernels.cpu.product import PLAIN, Finish, Pointer
from tinynet.kernels.cpu.tables import pitches
from tinynet.kernels.registry import Result
from tinynet.ops.image import neighbours
from tinynet.ops.resampling import sources
from tinynet.ops.windows import Window


class Links(NamedTuple):
    """Along one axis: which inputs feed which of `length` outputs. The arrays broadcast."""

    length: int
    outputs: Any
    inputs: Any
    weights: Any


class Mix(NamedTuple):
    """Output pixel p sums the entries from starts[p] to starts[p + 1]."""

    pixels: int
    channels: int
    input_size: int
    starts: Pointer
    sources: Pointer
    weights: Pointer


def tabulate(axes: Sequence[Links], input_pixels: int, channels: int) -> tuple[Mix, Mix]:
    """The table and its reverse, from links whose `inputs` are offsets in pixels."""
    outputs, inputs, weights = np.zeros(1, np.intp), np.zeros(1, np.intp), np.ones(1)
    for length, *links in axes:
        to, source, weight = (each.ravel() for each in np.broadcast_arrays(*links))
        outputs = np.add.outer(outputs * length, to).ravel()
        inputs, weights = np.add.outer(inputs, source).ravel(), np.outer(weights, weight).ravel()
    output_pixels = math.prod(axis.length for axis in axes)

    def table(targets: np.ndarray, pixels: int, sources: np.ndarray, source_pixels: int) -> Mix:
        order = np.argsort(targets, kind="stable")
        starts = np.searchsorted(targets[order], np.arange(pixels + 1))
        entries = sources[order] * channels, weights[order].astype(np.float32)
        return Mix(pixels, channels, source_pixels * channels, starts, *entries)

    return (
        table(outputs, output_pixels, inputs, input_pixels),
        table(inputs, input_pixels, outputs, output_pixels),
    )


@inner
def mix_image(y: Pointer, x: Pointer, mix: Mix, finish: Finish, blank: float) -> None:
    """A pixel that nothing feeds is `blank`."""
    for p in range(mix.pixels):
        first, end = mix.starts[p], mix.starts[p + 1]
        for c in range(0, mix.channels, LANES):
            count, target = mix.channels - c, y + (p * mix.channels + c)
            claim(target + AHEAD)
            total = filled(blank if first == end else 0.0, 1)
            for k in range(first, end):
                total += mix.weights[k] * load(x + (mix.sources[k] + c), count)
            if finish.add_bias:
                total += load(finish.bias + c, count)
            store(target, count, at_least(total, finish.floor))


@parallel
def mix_all(
    job: Job, y: Pointer, x: Pointer, images: int, mix: Mix, finish: Finish, blank: float
) -> None:
    first, end = share(job, images, 1)
    for n in range(first, end):
        mix_image(y + n * mix.pixels * mix.channels, x + n * mix.input_size, mix, finish, blank)


@cached
def plan(image: Shape, link: Callable[..., Links], settings: tuple[Any, ...]) -> tuple[Any, ...]:
    space = image[:-1]
    axes = [link(length, *setting) for length, setting in zip(space, settings, strict=True)]
    axes = [axis._replace(inputs=axis.inputs * pitch) for axis, pitch in zip(axes, pitches(space))]
    return [axis.length for axis in axes], *tabulate(axes, math.prod(space), image[-1])


def mixed(x: np.ndarray, link: Callable[..., Links], settings: Any, blank: float = 0) -> Result:
    """`link(length, *setting)` says what happens along each spatial axis."""
    space, forward, reverse = plan(x.shape[1:], link, tuple(settings))
    tasks = task_count(2 * len(x) * len(forward.sources) * -(-x.shape[-1] // LANES), len(x))

    def apply(values: np.ndarray, shape: Shape, mix: Mix, blank: float) -> np.ndarray:
        y = empty(shape)
        mix_all(tasks, y, values, len(x), mix, PLAIN, blank)
        return y

    y = apply(x, (len(x), *space, x.shape[-1]), forward, float(blank))
    return y, lambda g, needs: [apply(g, x.shape, reverse, 0.0)]


def averaged(length: int, count: int, size: int, stride: int, gap: int, margin: Shape) -> Links:
    places = np.add.outer(np.arange(count) * stride, np.arange(size) * gap) - margin[0]
    is_inside = (places >= 0) & (places < length)
    outputs = is_inside.nonzero()[0]
    return Links(count, outputs, places[is_inside], 1 / np.bincount(outputs)[outputs])


def window_mean(x: np.ndarray, window: Window) -> Result:
    counts, margins = output_shape(x.shape, window, 1)[1:-1], window.margins(x.shape)[1:-1]
    return mixed(x, averaged, zip(counts, window.size, window.strides, window.dilation, margins))


def enlarged(length: int, factor: int, interpolation: str) -> Links:
    outputs = np.arange(length * factor)
    if interpolation == "nearest":
        return Links(len(outputs), outputs, outputs // factor, 1)
    low, high, share = neighbours(length, factor)
    return Links(len(outputs), outputs, np.stack([low, high]), np.stack([1 - share, share]))


def upsample(x: np.ndarray, factors: Shape, interpolation: str = "nearest") -> Result:
    return mixed(x, enlarged, [(factor, interpolation) for factor in factors])


def resampled(old: int, new: int, interpolation: str, antialias: bool) -> Links:
    return Links(new, np.arange(new), *sources(old, new, interpolation, antialias))


def resample(x: np.ndarray, length: int, interpolation: str, antialias: bool) -> Result:
    return mixed(x, resampled, [(length, interpolation, antialias)])


def surrounded(length: int, before: int, after: int) -> Links:
    return Links(before + length + after, before + np.arange(length), np.arange(length), 1)


def pad(x: np.ndarray, pad_width: Any, *, constant_values: float = 0) -> Result:
    widths = [tuple(pair) for pair in pad_width]
    if not (len(widths) == x.ndim > 2 and widths[0] == widths[-1] == (0, 0)):
        return NotImplemented
    return mixed(x, surrounded, widths[1:-1], constant_values)
