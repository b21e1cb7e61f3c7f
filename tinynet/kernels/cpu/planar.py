"""Convolution with few filters, which would leave most of a vector's lanes idle.

The image is turned into one plane for each channel, and vectors run along the pixels instead:
(filters, patch) @ (patch, pixels). A tap is then just a shift of a plane. Windows that wrap round
the end of a row are computed too, and dropped.
"""

import math
from typing import NamedTuple

import numpy as np

from tinynet.kernels.caches import cached
from tinynet.kernels.cpu.conv_plan import Geometry, Padding, crop, padding_of, plan_conv
from tinynet.kernels.cpu.copying import fill
from tinynet.kernels.cpu.machine.hardware import LANES
from tinynet.kernels.cpu.machine.jit import inner
from tinynet.kernels.cpu.machine.vectors import transpose_square
from tinynet.kernels.cpu.product import Finish, Matrix, Pointer, Rows, product
from tinynet.kernels.cpu.sparse import Marked, sparse_product
from tinynet.kernels.cpu.tables import window_taps


class Planes(NamedTuple):
    pixels: int  # in one padded image
    last_shift: int
    pitch: int
    channels: int
    filters: int
    patch: int
    shifts: Pointer  # where each value of a patch starts, in the planes
    plane_rows: Pointer  # i * pitch
    filter_rows: Pointer  # i * filters
    steps: Pointer  # i
    all_marks: Pointer
    kept: Padding  # the windows that did not wrap


@cached
def plan_planes(geometry: Geometry) -> Planes | None:
    """None where another method is cheaper."""
    (*space, channels), filters, plan = geometry.padded, geometry.filters, plan_conv(geometry)
    pixels, taps = math.prod(space), window_taps((1, *space, 1), geometry.window)
    # In cycles: the product, and a transposed square for every LANES pixels on the way in and out.
    products = plan.patch * (1 if filters == 1 else 3)
    planar = pixels / LANES * (products + 2.5 * LANES * (1 + math.ceil(channels / LANES)))
    direct = plan.positions * (0.55 * plan.patch + 3)
    if set(geometry.window.strides) != {1} or filters > LANES // 4 or planar > 0.9 * direct:
        return None
    pitch = math.ceil(plan.group * pixels / 32) * 32 + 16  # an odd number of cache lines
    steps = np.arange(max(plan.patch, LANES))
    shifts = (taps[:, None] + np.arange(channels) * pitch).ravel()
    marks = np.full(math.ceil(plan.patch / 64), -1)
    marks[-1] = (1 << plan.patch % 64) - 1 if plan.patch % 64 else -1
    kept = padding_of((*geometry.positions, filters), (*space, filters), [0] * len(space))
    sizes = (pixels, int(taps[-1]), pitch, channels, filters, plan.patch)
    return Planes(*sizes, shifts, steps * pitch, steps * filters, steps, marks, kept)


def scratch_size(plan: Planes) -> int:
    return (plan.channels + 3 * LANES) * plan.pitch


@inner
def convolve_planes(
    y: Pointer, x: Pointer, w: Pointer, images: int, plan: Planes, finish: Finish, spare: Pointer
) -> None:
    """Whole squares are transposed, so this reads past the end of `x`, and makes rubbish too."""
    channels, filters, pitch = plan.channels, plan.filters, plan.pitch
    sums, pixels, planes = spare, spare + LANES * pitch, spare + 2 * LANES * pitch
    for i in range(0, images * plan.pixels, LANES):
        for c in range(0, channels, LANES):
            transpose_square(planes + (c * pitch + i), pitch, x + (i * channels + c), channels)

    n = images * plan.pixels - plan.last_shift
    for f in range(filters):
        fill(sums + f * pitch, n, finish.bias[f] if finish.add_bias else np.float32(0))
    target, b = Rows(sums, plan.plane_rows), Rows(planes, plan.shifts)
    adding = Finish(True, False, w, finish.floor, finish.ahead)
    if filters == 1:  # the sparse product's tile is a single row
        weights = Marked(w, plan.steps, 1, plan.all_marks)
        sparse_product(target, weights, b, filters, n, plan.patch, adding)
    else:
        product(target, Matrix(w, plan.steps, plan.filter_rows), b, filters, n, plan.patch, adding)

    for i in range(0, n, LANES):  # each pixel's store overwrites the rubbish of the one before
        transpose_square(pixels + i * filters, filters, sums + i, pitch)
    crop(y, pixels, images, plan.kept)
