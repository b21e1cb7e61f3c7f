"""Max-pooling, with the dropout after it and the gradient of a ReLU before it."""

from typing import Any

import numpy as np

from tinynet.backend import Array
from tinynet.kernels.accepts import accepts_pool, output_shape
from tinynet.kernels.caches import cached
from tinynet.kernels.cuda.dropout import PARAMETERS, dropout_arguments
from tinynet.kernels.cuda.indexing import Geometry
from tinynet.kernels.cuda.launch import compiled, empty, launch, pack_size, packed
from tinynet.kernels.registry import Result
from tinynet.ops.windows import Window


@cached
def pool_kernels(geometry: Geometry) -> tuple[Any, Any]:
    channels, taps = geometry.image[-1], geometry.taps
    pixel = geometry.pixel_under(f"i / {channels}u", "tap")
    position = geometry.position_over(f"i / {channels}u", "tap")
    source = f"""
    constexpr int V = {pack_size(channels)};
    KERNEL void pool(float* y, unsigned char* winners, const float* x, int size, {PARAMETERS}) {{
        unsigned i = thread_number() * V;
        if (i >= size) return;
        Pack<V> best;
        Pack<V, unsigned char> winner = {{}};
        UNROLL for (int v = 0; v < V; v++) best.at[v] = negative_infinity();
        UNROLL for (int tap = 0; tap < {taps}; tap++) {{
            if (!({pixel.is_inside})) continue;
            Pack<V> values = load<V>(x + {pixel.number} * {channels} + i % {channels});
            UNROLL for (int v = 0; v < V; v++)
                if (values.at[v] > best.at[v] || values.at[v] != values.at[v])
                    best.at[v] = values.at[v], winner.at[v] = tap;
        }}
        UNROLL for (int v = 0; v < V; v++)
            if (key) best.at[v] = dropped(best.at[v], *key, i + v, drop_below, scale);
        store(y + i, best);
        store(winners + i, winner);
    }}
    KERNEL void unpool(
        float* dx, const unsigned char* winners, const float* g, int size, const float* y,
        float scale
    ) {{
        unsigned i = thread_number() * V;
        if (i >= size) return;
        Pack<V> total = {{}};
        UNROLL for (int tap = 0; tap < {taps}; tap++) {{
            if (!({position.is_inside})) continue;
            int at = {position.number} * {channels} + i % {channels};
            Pack<V> slope = y ? gated(load<V>(g + at), load<V>(y + at), scale) : load<V>(g + at);
            Pack<V, unsigned char> winner = load<V>(winners + at);
            UNROLL for (int v = 0; v < V; v++) total.at[v] += winner.at[v] == tap ? slope.at[v] : 0;
        }}
        store(dx + i, total);
    }}"""
    return compiled("pool", source), compiled("unpool", source)


def pool_and_drop(x: Array, window: Window, after_relu: bool, rate: float, key: Array) -> Result:
    """With `after_relu`, the gradient is that of the ReLU's input. Dropout needs it."""
    shape, x_shape, width = (
        output_shape(x.shape, window, x.shape[-1]),
        x.shape,
        pack_size(x.shape[-1]),
    )
    pool, unpool = pool_kernels(Geometry(x.shape[1:], window))
    y, winners, dropping = empty(shape), empty(shape, np.uint8), dropout_arguments(rate, key)
    launch(pool, y.size // width, y, winners, packed(x), y.size, *dropping)

    def backward(g: Array, needs: list[bool]) -> list[Array]:
        dx, gate = empty(x_shape), y if after_relu else None
        launch(unpool, dx.size // width, dx, winners, packed(g), dx.size, gate, dropping[-1])
        return [dx]

    return y, backward


def window_max(x: Array, window: Window) -> Result:
    return (
        pool_and_drop(x, window, False, 0, None)
        if accepts_pool(x.shape, window)
        else NotImplemented
    )
