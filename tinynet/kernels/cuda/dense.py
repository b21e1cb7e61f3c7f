"""Dense layers, with the bias, ReLU and dropout inside the products."""

from typing import Any

from tinynet import ops
from tinynet.backend import Array
from tinynet.kernels.accepts import accepts_dense
from tinynet.kernels.caches import cached
from tinynet.kernels.cuda.dropout import dropout_arguments
from tinynet.kernels.cuda.launch import LARGEST, pack_size, packed
from tinynet.kernels.cuda.product import Finish, Operand, Product, multiply
from tinynet.kernels.registry import Result

Job = tuple[Product, int]


def by_rows(array: str, width: int, **more: Any) -> Operand:
    """A matrix whose rows are the operand's lines."""
    return Operand(array, f"line * {width} + step", True, pack_size(width), **more)


def by_columns(array: str, width: int, **more: Any) -> Operand:
    return Operand(array, f"step * {width} + line", False, pack_size(width), **more)


@cached
def dense_products(inputs: int, units: int, has_bias: bool, is_relu: bool, drops: bool) -> Any:
    finish = Finish(has_bias, is_relu, drops)
    x_and_ones = by_columns("x", inputs, ones_line=inputs)
    return (
        Product(by_rows("x", inputs), by_columns("w", units), units, depth=inputs, finish=finish),
        Product(by_rows("g", units, is_gated=is_relu), by_rows("w", units), inputs, depth=units),
        Product(x_and_ones, by_columns("g", units, is_gated=is_relu), units, m=inputs + has_bias),
    )


def gradients_from(
    arguments: tuple[Any, ...], input_job: Job, weights_job: Job, needs: list[bool]
) -> list[Any]:
    """The gradients of a layer's input, kernel and bias. The last two come from one product."""
    x, kernel, bias = arguments[:3]
    slopes: list[Any] = [None] * 3
    if needs[0]:
        slopes[0] = multiply(*input_job, arguments).reshape(x.shape)
    if any(needs[1:]):
        both, rows = multiply(*weights_job, arguments), kernel.size // kernel.shape[-1]
        slopes[1:] = both[:rows].reshape(kernel.shape), None if bias is None else both[rows]
    return slopes


def dense_block(
    x: Array, kernel: Array, bias: Array, activation: Any, rate: float = 0, key: Array = None
) -> Result:
    if not accepts_dense(x, kernel, bias, activation, rate):
        return NotImplemented
    (inputs, units), rows = kernel.shape, x.size // len(kernel)
    if rows * units > LARGEST:
        return NotImplemented
    forward, for_input, for_weights = dense_products(
        inputs, units, bias is not None, activation is ops.relu, rate > 0
    )
    arrays, dropping = (packed(x), packed(kernel), packed(bias)), dropout_arguments(rate, key)
    y = multiply(forward, rows, (*arrays, None, None, *dropping))

    def backward(g: Array, needs: list[bool]) -> list[Any]:
        arguments = (*arrays, packed(g), y, *dropping)
        return gradients_from(arguments, (for_input, rows), (for_weights, rows), needs)

    return y.reshape(*x.shape[:-1], units), backward


def affine(x: Array, kernel: Array, bias: Array) -> Result:
    return dense_block(x, kernel, bias, ops.linear)


def matrix_product(a: Array, b: Array) -> Result:
    return affine(a, b, None)
