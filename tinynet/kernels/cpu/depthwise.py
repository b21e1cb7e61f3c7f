"""Depthwise convolution. Its value and both gradients are sums of products of two pixels, channel
by channel, so one loop runs all three from tables. Padding is simply left out of those."""

import math
from typing import NamedTuple

import numpy as np

from tinynet.autodiff import Shape
from tinynet.kernels.accepts import output_shape
from tinynet.kernels.caches import cached
from tinynet.kernels.cpu.copying import add_column_sums, fill
from tinynet.kernels.cpu.machine.hardware import LANES
from tinynet.kernels.cpu.machine.jit import inline
from tinynet.kernels.cpu.machine.memory import empty
from tinynet.kernels.cpu.machine.team import Job, parallel, share, task_count
from tinynet.kernels.cpu.machine.vectors import Vector, filled, load_like, store
from tinynet.kernels.cpu.product import Pointer
from tinynet.kernels.registry import Result
from tinynet.ops.windows import Window

BAND = 128  # output pixels that all the taps visit while those are in the cache


class Pairs(NamedTuple):
    """Row r sums a[lefts[k]] * b[rights[k]], for k from starts[r] to starts[r + 1]."""

    rows: int
    channels: int
    starts: Pointer
    lefts: Pointer
    rights: Pointer


@cached
def plan(image: Shape, window: Window) -> tuple[Pairs, ...]:
    """The tables for the outputs, the inputs' gradient, and the kernel's gradient in each band."""
    space, channels, taps = image[:-1], image[-1], math.prod(window.size)
    pixels = np.arange(math.prod(space)).reshape(1, *space, 1)
    padded = np.pad(pixels, window.margins(pixels.shape), constant_values=-1)
    seen = np.stack([padded[tap].ravel() for tap in window.taps(padded.shape)], 1)
    output, tap = np.nonzero(seen >= 0)
    source = seen[output, tap]

    def table(rows: int, row: np.ndarray, *factors: np.ndarray) -> Pairs:
        order = np.argsort(row, kind="stable")
        starts = np.searchsorted(row[order], np.arange(rows + 1))
        return Pairs(rows, channels, starts, *(each[order] * channels for each in factors))

    return (
        table(len(seen), output, source, tap),
        table(pixels.size, source, output, tap),
        table(-(-len(seen) // BAND) * taps, output // BAND * taps + tap, source, output),
    )


@inline
def sum_pairs(
    y: Pointer, a: Pointer, b: Pointer, pairs: Pairs, r: int, c: int, total: Vector
) -> None:
    count = pairs.channels - c
    for k in range(pairs.starts[r], pairs.starts[r + 1]):
        left = load_like(a + (pairs.lefts[k] + c), count, total)
        total += left * load_like(b + (pairs.rights[k] + c), count, total)
    store(y + (r * pairs.channels + c), count, total)


@parallel
def multiply_all(
    job: Job,
    y: Pointer,
    a: Pointer,
    a_pitch: int,
    b: Pointer,
    b_pitch: int,
    images: int,
    pairs: Pairs,
) -> None:
    first, end = share(job, images, 1)
    for n in range(first, end):
        out, left, right = y + n * pairs.rows * pairs.channels, a + n * a_pitch, b + n * b_pitch
        for r in range(pairs.rows):
            c = 0
            while c < pairs.channels:
                if pairs.channels - c > 3 * LANES:
                    sum_pairs(out, left, right, pairs, r, c, filled(0.0, 4))
                    c += 4 * LANES
                elif pairs.channels - c > LANES:
                    sum_pairs(out, left, right, pairs, r, c, filled(0.0, 2))
                    c += 2 * LANES
                else:
                    sum_pairs(out, left, right, pairs, r, c, filled(0.0, 1))
                    c += LANES


@parallel
def add_bands(job: Job, totals: Pointer, bands: Pointer, count: int, size: int) -> None:
    first, end = share(job, size, LANES)
    fill(totals + first, end - first, 0.0)
    add_column_sums(totals + first, bands + first, size, count, end - first)


def channel_conv(x: np.ndarray, kernel: np.ndarray, window: Window) -> Result:
    if kernel.shape != (*window.size, x.shape[-1]):
        return NotImplemented
    shape, images = output_shape(x.shape, window, x.shape[-1]), len(x)
    to_outputs, to_inputs, to_bands = plan(x.shape[1:], window)
    tasks = task_count(images * len(to_outputs.lefts) * -(-x.shape[-1] // LANES), images)

    def products(
        shape: Shape, a: np.ndarray, b: np.ndarray, b_pitch: int, pairs: Pairs
    ) -> np.ndarray:
        multiply_all(tasks, y := empty(shape), a, a.size // images, b, b_pitch, images, pairs)
        return y

    def backward(g: np.ndarray, needs: list[bool]) -> list[np.ndarray | None]:
        dx = products(x.shape, g, kernel, 0, to_inputs) if needs[0] else None
        if not needs[1]:
            return [dx, None]
        bands = products((images, to_bands.rows, x.shape[-1]), x, g, g.size // images, to_bands)
        dkernel, adders = empty(kernel.shape), task_count(bands.size // 4, kernel.size // LANES)
        add_bands(adders, dkernel, bands, bands.size // kernel.size, kernel.size)
        return [dx, dkernel]

    return products(shape, x, kernel, 0, to_outputs), backward
