"""What Python's stack says of the op that is running, so that the engine need not keep track."""

import sys
from collections.abc import Callable
from typing import Any

from tinynet.layers.layer import Layer
from tinynet.models.network import Network


def calls_of(function: Callable[..., object]) -> list[dict[str, Any]]:
    """The variables of each call of `function` that is under way, the innermost first."""
    frame: Any = sys._getframe(1)
    found = []
    while frame := frame.f_back:
        if frame.f_code is function.__code__:
            found.append(frame.f_locals)
    return found


def running_layer() -> str:
    """Its path below the outermost model, as in "block_2/dense"; or "" outside all layers."""
    layers = [call["self"] for call in calls_of(Layer.run)][::-1]
    is_in_model = len(layers) > 1 and isinstance(layers[0], Network)
    return "/".join(layer.name.rpartition("/")[2] for layer in layers[is_in_model:])
