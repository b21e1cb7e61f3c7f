"""im2col and col2im. Each thread gathers one element, so no two add to the same place."""

import math
from typing import Any

from tinynet.autodiff import Shape
from tinynet.backend import Array
from tinynet.kernels.caches import cached
from tinynet.kernels.cuda.indexing import Geometry
from tinynet.kernels.cuda.launch import LARGEST, compiled, empty, launch, packed
from tinynet.kernels.registry import Result
from tinynet.ops.windows import Window


@cached
def gatherers(geometry: Geometry) -> tuple[Any, Any]:
    channels, taps = geometry.image[-1], geometry.taps
    pixel = geometry.pixel_under(f"i / {channels * taps}u", f"i / {channels}u % {taps}u")
    position = geometry.position_over(f"i / {channels}u", "tap")
    source = f"""
    KERNEL void im2col(float* columns, const float* x, int size) {{
        unsigned i = thread_number();
        if (i < size) columns[i] = x[{pixel.number} * {channels} + i % {channels}];
    }}
    KERNEL void col2im(float* x, const float* columns, int size) {{
        unsigned i = thread_number();
        if (i >= size) return;
        float total = 0;
        for (int tap = 0; tap < {taps}; tap++)
            if ({position.is_inside})
                total += columns[({position.number} * {taps} + tap) * {channels} + i % {channels}];
        x[i] = total;
    }}"""
    return compiled("im2col", source), compiled("col2im", source)


def gather(kernel: Any, shape: Shape, source: Array) -> Array:
    target = empty(shape)
    launch(kernel, target.size, target, packed(source), target.size)
    return target


def plan(shape: Shape, window: Window) -> tuple[Shape, Any, Any]:
    """The columns' shape, and the two kernels. These ops take images that are already padded."""
    geometry = Geometry(shape[1:], window._replace(padding="valid"))
    forward, backward = gatherers(geometry)
    return (shape[0], *geometry.positions, geometry.taps, shape[-1]), forward, backward


def im2col(x: Array, window: Window) -> Result:
    columns_shape, to_columns, to_image = plan(x.shape, window)
    if math.prod(columns_shape) > LARGEST:
        return NotImplemented
    return gather(to_columns, columns_shape, x), lambda g, needs: [gather(to_image, x.shape, g)]


def col2im(columns: Array, window: Window, shape: Shape) -> Result:
    columns_shape, to_columns, to_image = plan(shape, window)
    if columns.shape != columns_shape or math.prod(shape) > LARGEST:
        return NotImplemented
    return gather(to_image, shape, columns), lambda g, _: [gather(to_columns, columns_shape, g)]
