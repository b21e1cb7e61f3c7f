"""The fully connected layer's mathematics."""

from tinynet.autodiff import Tensor, composite
from tinynet.backend import Array
from tinynet.ops.activation import Activation
from tinynet.ops.dropout import dropout


@composite
def affine(x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    """x @ kernel + bias"""
    # (..., inputs) @ (inputs, units) + (units,) -> (..., units)
    return x @ kernel if bias is None else x @ kernel + bias


@composite
def dense_block(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    /,
    activation: Activation,
    rate: float = 0,
    key: Array = None,
) -> Tensor:
    """A dense layer, then any dropout."""
    y = activation(affine(x, kernel, bias))
    return dropout(y, rate, key) if rate else y
