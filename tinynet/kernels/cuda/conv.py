"""Convolution as matrix products whose operand reads the patches in place, without im2col."""

import math
from typing import Any

from tinynet import ops
from tinynet.backend import Array
from tinynet.kernels.accepts import accepts_conv, accepts_pool, output_shape
from tinynet.kernels.caches import cached
from tinynet.kernels.cuda.dense import by_columns, gradients_from
from tinynet.kernels.cuda.dropout import dropout_arguments
from tinynet.kernels.cuda.indexing import Geometry
from tinynet.kernels.cuda.launch import LARGEST, pack_size, packed
from tinynet.kernels.cuda.pool import pool_and_drop
from tinynet.kernels.cuda.product import Finish, Operand, Product, multiply
from tinynet.kernels.registry import Result
from tinynet.ops.windows import Window


@cached
def conv_products(geometry: Geometry, filters: int, finish: Finish, is_gated: bool) -> Any:
    channels = geometry.image[-1]
    patch = geometry.taps * channels

    def patches(position: str, element: str, **more: Any) -> Operand:
        pixel = geometry.pixel_under(position, f"{element} / {channels}u")
        index = f"{pixel.number} * {channels} + {element} % {channels}u"
        return Operand("x", index, element == "step", pack_size(channels), pixel.is_inside, **more)

    # A pixel's gradient sums, over taps and filters, that of the window which saw it by that tap.
    tap, filter_, pack = f"step / {filters}u", f"step % {filters}u", pack_size(filters)
    position = geometry.position_over("line", tap)
    index = f"{position.number} * {filters} + {filter_}"
    slopes = Operand("g", index, True, pack, position.is_inside, is_gated)
    weights = Operand("w", f"({tap} * {channels} + line) * {filters} + {filter_}", True, pack)
    return (
        Product(patches("line", "step"), by_columns("w", filters), filters, None, patch, finish),
        Product(slopes, weights, channels, depth=geometry.taps * filters),
        Product(
            patches("step", "line", ones_line=patch),
            by_columns("g", filters, is_gated=is_gated),
            filters,
            m=patch + finish.has_bias,
        ),
    )


def conv_block(
    x: Array,
    kernel: Array,
    bias: Array,
    window: Window,
    activation: Any,
    pool: Window | None = None,
    rate: float = 0,
    key: Array = None,
) -> Result:
    if not accepts_conv(x, kernel, bias, window, activation, rate):
        return NotImplemented
    filters, is_relu, has_bias = kernel.shape[-1], activation is ops.relu, bias is not None
    shape = output_shape(x.shape, window, filters)
    if math.prod(shape) > LARGEST or (pool and not accepts_pool(shape, pool)):
        return NotImplemented
    # Where there is pooling, its kernels do the dropout and the ReLU's gradient.
    finish = Finish(has_bias, is_relu, rate > 0 and not pool)
    forward, for_input, for_weights = conv_products(
        Geometry(x.shape[1:], window), filters, finish, is_relu and not pool
    )
    positions, pixels = math.prod(shape[:-1]), math.prod(x.shape[:-1])
    arrays, dropping = (packed(x), packed(kernel), packed(bias)), dropout_arguments(rate, key)
    y = multiply(forward, positions, (*arrays, None, None, *dropping)).reshape(shape)
    if pool:
        y, unpool = pool_and_drop(y, pool, is_relu, rate, key)

    def backward(g: Array, needs: list[bool]) -> list[Any]:
        arguments = (*arrays, unpool(g, needs)[0] if pool else packed(g), y, *dropping)
        return gradients_from(arguments, (for_input, pixels), (for_weights, positions), needs)

    return y, backward


def biased_conv(x: Array, kernel: Array, bias: Array, window: Window) -> Result:
    return conv_block(x, kernel, bias, window, ops.linear)
