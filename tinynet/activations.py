"""Activations by name."""

from typing import Any

from tinynet import ops
from tinynet.arguments import look_up
from tinynet.autodiff import Tensor
from tinynet.ops.activation import Activation, linear, log_softmax, relu, sigmoid, softmax, tanh
from tinynet.ops.rectifiers import (
    elu,
    exponential,
    hard_sigmoid,
    leaky_relu,
    mish,
    relu6,
    selu,
    silu,
    softplus,
    softsign,
)

swish = silu


def gelu(x: Any, approximate: bool = False) -> Tensor:
    """x * P(z < x) for a standard normal z. As in Keras it is exact by default, unlike the op."""
    return ops.gelu(x, approximate)


BY_NAME: dict[str, Activation] = {
    "elu": elu,
    "exponential": exponential,
    "gelu": gelu,
    "hard_sigmoid": hard_sigmoid,
    "leaky_relu": leaky_relu,
    "linear": linear,
    "log_softmax": log_softmax,
    "mish": mish,
    "relu": relu,
    "relu6": relu6,
    "selu": selu,
    "sigmoid": sigmoid,
    "silu": silu,
    "softmax": softmax,
    "softplus": softplus,
    "softsign": softsign,
    "swish": swish,
    "tanh": tanh,
}


def get(identifier: str | Activation | None) -> Activation:
    """The activation of this name; a function as it is; `linear` for None."""
    if callable(identifier):
        return getattr(identifier, "stands_for", identifier)  # as `tf.nn.relu` does for `relu`
    return look_up("activation", identifier or "linear", BY_NAME)


def deserialize(config: Any, custom_objects: dict[str, Any] | None = None) -> Activation:
    """Undo `serialize`."""
    return (custom_objects or {}).get(config) or get(config)


def serialize(activation: Activation) -> str:
    """The name by which `get` finds it; for a user's own function, the function's name."""
    names = (name for name, known in BY_NAME.items() if known is activation)
    return next(names, None) or activation.__name__
