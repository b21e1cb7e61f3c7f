"""Activations by name."""

from tinynet.arguments import look_up
from tinynet.ops.activation import Activation, linear, log_softmax, relu, sigmoid, softmax, tanh

BY_NAME: dict[str, Activation] = {
    "linear": linear,
    "log_softmax": log_softmax,
    "relu": relu,
    "sigmoid": sigmoid,
    "softmax": softmax,
    "tanh": tanh,
}


def get(identifier: str | Activation | None) -> Activation:
    if callable(identifier):
        return identifier
    return look_up("activation", identifier or "linear", BY_NAME)
