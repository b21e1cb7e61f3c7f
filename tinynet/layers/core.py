"""Dense, Activation, Dropout and Flatten."""

import math
from collections.abc import Sequence
from typing import Any

from tinynet import activations, constraints, initializers, ops, random, regularizers
from tinynet.arguments import positive
from tinynet.autodiff import Tensor
from tinynet.layers.layer import Layer
from tinynet.layers.symbolic import overseer
from tinynet.layers.variable import Variable
from tinynet.seeds import KeyStream

ONE_UNIT = (
    "A softmax over one unit always gives 1, so nothing before it can learn. "
    'For a yes-or-no output use "sigmoid" and binary_crossentropy; otherwise, a unit per class.'
)


def refuse_softmax_of_one(activation: Any, units: int | None) -> None:
    is_loading = overseer.get()  # a file that has one must still open
    if units == 1 and activation in (ops.softmax, ops.log_softmax) and not is_loading:
        raise ValueError(ONE_UNIT)


def fixed_length(shape: Any, axis: int) -> int | None:
    """None for (batch, ..., 1, 1), which is also what attention gives for a first token."""
    return None if len(shape) < 2 or tuple(shape[-2:]) == (1, 1) else shape[axis]


class KernelLayer(Layer):
    """A kernel, a bias and an activation: what dense, convolution and recurrent layers share."""

    casts_integers = True
    fixed_by_build = ("units", "filters", "kernel_size", "use_bias", "reset_after")
    bias: Variable | None = None

    def __init__(
        self,
        activation: Any,
        use_bias: bool,
        kernel_initializer: Any,
        bias_initializer: Any,
        kernel_regularizer: Any,
        bias_regularizer: Any,
        *,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **others: Any,
    ) -> None:
        super().__init__(**others)
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.bias_constraint = constraints.get(bias_constraint)

    def __setattr__(self, name: str, value: Any) -> None:
        """`layer.activation = None` takes the activation off, as for a picture of a filter."""
        super().__setattr__(name, activations.get(value) if name == "activation" else value)

    def add_kernel(self, *shape: int) -> None:
        self.kernel = self.add_named("kernel", shape, "kernel")

    def add_bias(self, *shape: int) -> None:
        if self.use_bias:
            self.bias = self.add_named("bias", shape, "bias")


class Dense(KernelLayer):
    """activation(inputs @ kernel + bias)"""

    supports_masking = True

    def __init__(
        self,
        units: int,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        **others: Any,
    ) -> None:
        others |= {"kernel_regularizer": kernel_regularizer, "bias_regularizer": bias_regularizer}
        super().__init__(activation, use_bias, kernel_initializer, bias_initializer, **others)
        self.units = positive("units", units)

    def build(self, input_shape: Any) -> None:
        if len(input_shape) < 2:
            raise ValueError("It needs (batch, features). Use x.reshape(-1, 1) for one feature.")
        refuse_softmax_of_one(self.activation, self.units)
        self.add_kernel(input_shape[-1], self.units)
        self.add_bias(self.units)

    def call(self, inputs: Tensor) -> Tensor:
        return self.activation(ops.affine(inputs, self.kernel, self.bias))


class Activation(Layer):
    """Applies an activation, given by name or as a function."""

    casts_integers = supports_masking = True

    def __init__(self, activation: Any, **others: Any) -> None:
        super().__init__(**others)
        self.activation = activations.get(activation)

    def build(self, input_shape: Any) -> None:
        refuse_softmax_of_one(self.activation, fixed_length(input_shape or (), -1))

    def call(self, inputs: Tensor) -> Tensor:
        return self.activation(inputs)


def drop_rate(name: str, rate: float) -> float:
    if not 0 <= rate < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, not {rate!r}.")
    return float(rate)


class Dropout(Layer):
    """While training, zeroes a share `rate` of its inputs and divides the rest by 1 - rate.
    Along an axis where `noise_shape` has 1, all share one choice."""

    casts_integers = supports_masking = True

    def __init__(
        self,
        rate: float,
        noise_shape: Sequence[int | None] | None = None,
        seed: int | None = None,
        **others: Any,
    ) -> None:
        super().__init__(**others)
        self.rate, self.seed = drop_rate("Dropout's rate", rate), seed
        self.noise_shape = None if noise_shape is None else tuple(noise_shape)
        self.keys = KeyStream(seed)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if training and self.rate and self.noise_shape is not None:
            return random.dropout(inputs, self.rate, self.noise_shape, self.keys)
        return ops.dropout(inputs, self.rate, self.keys()) if training and self.rate else inputs


class Flatten(Layer):
    """Makes a vector of each example."""

    def __init__(self, data_format: str | None = None, **others: Any) -> None:
        super().__init__(data_format=data_format, **others)
        self.data_format = "channels_last"

    def call(self, inputs: Tensor) -> Tensor:
        return inputs.reshape(len(inputs), math.prod(inputs.shape[1:]))
