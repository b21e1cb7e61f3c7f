"""Dense, Activation, Dropout and Flatten."""

import math
from typing import Any

from tinynet import activations, initializers, ops
from tinynet.arguments import positive, refuse_unsupported
from tinynet.autodiff import Tensor
from tinynet.layers.layer import Layer, Variable
from tinynet.seeds import KeyStream


class KernelLayer(Layer):
    """A kernel, a bias and an activation: what dense and convolution layers share."""

    def __init__(
        self,
        activation: Any,
        use_bias: bool,
        kernel_initializer: Any,
        bias_initializer: Any,
        **others: Any,
    ) -> None:
        super().__init__(**others)
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.bias: Variable | None = None

    def add_kernel_and_bias(self, shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight(shape, self.kernel_initializer, name="kernel")
        if self.use_bias:
            self.bias = self.add_weight(shape[-1:], self.bias_initializer, name="bias")


class Dense(KernelLayer):
    """activation(inputs @ kernel + bias)"""

    def __init__(
        self,
        units: int,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        **others: Any,
    ) -> None:
        super().__init__(activation, use_bias, kernel_initializer, bias_initializer, **others)
        self.units = positive("units", units)

    def build(self, input_shape: Any) -> None:
        if len(input_shape) < 2:
            raise ValueError("It needs (batch, features). Use x.reshape(-1, 1) for one feature.")
        self.add_kernel_and_bias((input_shape[-1], self.units))

    def call(self, inputs: Tensor) -> Tensor:
        return ops.dense_block(inputs, self.kernel, self.bias, self.activation)


class Activation(Layer):
    def __init__(self, activation: Any, **others: Any) -> None:
        super().__init__(**others)
        self.activation = activations.get(activation)

    def call(self, inputs: Tensor) -> Tensor:
        return self.activation(inputs)


class Dropout(Layer):
    """While training, zeroes a share `rate` of its inputs."""

    def __init__(
        self, rate: float, noise_shape: None = None, seed: int | None = None, **others: Any
    ) -> None:
        super().__init__(**others)
        refuse_unsupported("Dropout", noise_shape=noise_shape)
        if not 0 <= rate < 1:
            raise ValueError(f"Dropout's rate must be at least 0 and below 1, not {rate!r}.")
        self.rate, self.seed = float(rate), seed
        self.keys = KeyStream(seed)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        return ops.dropout(inputs, self.rate, self.keys()) if training and self.rate else inputs


class Flatten(Layer):
    def __init__(self, data_format: str | None = None, **others: Any) -> None:
        super().__init__(data_format=data_format, **others)

    def call(self, inputs: Tensor) -> Tensor:
        return inputs.reshape(len(inputs), math.prod(inputs.shape[1:]))
