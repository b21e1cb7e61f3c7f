"""Runs neighbouring layers as one op, so that a kernel can keep what passes between them in cache.

The result is the same as calling the layers one by one.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any

from tinynet import ops
from tinynet.autodiff import Tensor
from tinynet.backend import mode
from tinynet.layers.conv import Conv
from tinynet.layers.conv_transpose import ConvTranspose
from tinynet.layers.core import Activation, Dense, Dropout
from tinynet.layers.layer import Layer, LayerError, as_input, as_output
from tinynet.layers.normalization import BatchNormalization
from tinynet.layers.pooling import MaxPooling

STARTERS = (Dense, Conv, BatchNormalization, ConvTranspose)
CALLS: dict[type, object] = {
    kind: kind.call for kind in (*STARTERS, Activation, MaxPooling, Dropout)
}
ENTRY, RUN = Layer.__call__, Layer.run


def run_layers(layers: Sequence[Layer], x: Any, training: bool | None) -> Any:
    waiting = deque(layers)
    while waiting:
        layer = waiting.popleft()
        if layer.built and not mode.eager and any(acts_as(layer, kind) for kind in STARTERS):
            try:
                x = as_output(run_block(layer, waiting, x, training))
            except ValueError as error:
                raise LayerError.of(layer, x, error) from error
        else:
            x = layer(x, training=training)
    return x


def run_block(layer: Any, waiting: deque[Layer], x: Any, training: bool | None) -> Tensor:
    """Run a layer along with those of the next layers that fit."""

    def take(kind: type[Layer]) -> Any:
        return waiting.popleft() if waiting and acts_as(waiting[0], kind) else None

    x, activation = as_input(x), getattr(layer, "activation", ops.linear)
    if activation is ops.linear and (separate := take(Activation)):
        activation = separate.activation
    if isinstance(layer, BatchNormalization):
        return layer.normalize(x, training, activation)
    if isinstance(layer, ConvTranspose):
        return layer.convolve(x, activation)
    pool = take(MaxPooling) if isinstance(layer, Conv) else None
    dropout = take(Dropout)
    rate = dropout.rate if dropout and training else 0
    key = dropout.keys() if rate else None
    if isinstance(layer, Dense):
        return ops.dense_block(x, layer.kernel, layer.bias, activation, rate, key)
    return ops.conv_block(
        x, layer.kernel, layer.bias, layer.window, activation, pool and pool.window, rate, key
    )


def acts_as(layer: Any, kind: type[Layer]) -> bool:
    """False if the user has replaced any of the Python that fusing would skip, in a subclass or by
    assignment; and for an output that is penalized."""
    return (
        getattr(layer.call, "__func__", None) is CALLS[kind]
        and getattr(layer.run, "__func__", None) is RUN
        and type(layer).__call__ is ENTRY
        and layer.activity_regularizer is None
        and not hasattr(layer, "compute_mask")
    )
