"""Convolutions that look at each channel by itself, and so need few weights."""

from typing import Any

from tinynet import activations, constraints, initializers, ops, regularizers
from tinynet.arguments import positive
from tinynet.autodiff import Tensor
from tinynet.layers.core import refuse_softmax_of_one
from tinynet.layers.layer import Layer
from tinynet.layers.variable import Variable
from tinynet.ops.windows import check_axes


class DepthwiseConv(Layer):
    """Slides `depth_multiplier` learned patterns over each channel of (batch, *space, channels)."""

    rank: int  # the number of spatial axes
    casts_integers = True
    fixed_by_build = ("filters", "kernel_size", "depth_multiplier", "use_bias")
    bias: Variable | None = None

    def __init__(
        self,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        depth_multiplier: int = 1,
        data_format: str | None = None,
        dilation_rate: Any = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        depthwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        depthwise_constraint: Any = None,
        bias_constraint: Any = None,
        **others: Any,
    ) -> None:
        others |= {"data_format": data_format, "activity_regularizer": activity_regularizer}
        super().__init__(**others)
        window = ops.Window.of(self.rank, kernel_size, strides, padding, dilation_rate)
        self.kernel_size, self.strides, self.dilation_rate, self.padding = window
        self.depth_multiplier = positive("depth_multiplier", depth_multiplier)
        self.activation, self.use_bias = activation, use_bias
        self.data_format = "channels_last"
        self.describe(
            "depthwise", depthwise_initializer, depthwise_regularizer, depthwise_constraint
        )
        self.describe("bias", bias_initializer, bias_regularizer, bias_constraint)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, activations.get(value) if name == "activation" else value)

    def describe(self, part: str, initializer: Any, regularizer: Any, constraint: Any) -> None:
        setattr(self, f"{part}_initializer", initializers.get(initializer))
        setattr(self, f"{part}_regularizer", regularizers.get(regularizer))
        setattr(self, f"{part}_constraint", constraints.get(constraint))

    def build(self, input_shape: Any) -> None:
        check_axes(input_shape, self.rank)
        outputs = self.add_kernels((*self.kernel_size, input_shape[-1], self.depth_multiplier))
        refuse_softmax_of_one(self.activation, outputs)
        if self.use_bias:
            self.bias = self.add_named("bias", (outputs,), "bias")

    def add_kernels(self, shape: tuple[int, ...]) -> int:
        """Gives the number of output channels."""
        self.kernel = self.add_named("kernel", shape, "depthwise")
        return shape[-2] * shape[-1]

    def each_channel(self, x: Tensor, kernel: Tensor) -> Tensor:
        return ops.depthwise_conv(x, kernel, self.strides, self.padding, None, self.dilation_rate)

    def call(self, inputs: Tensor) -> Tensor:
        y = self.each_channel(inputs, self.kernel)
        return self.activation(y if self.bias is None else y + self.bias)


class SeparableConv(DepthwiseConv):
    """A depthwise convolution, then one of size 1 that mixes its channels into `filters`."""

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = 1,
        depth_multiplier: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        pointwise_initializer: Any = "glorot_uniform",
        *,
        pointwise_regularizer: Any = None,
        pointwise_constraint: Any = None,
        **others: Any,
    ) -> None:
        super().__init__(
            *(kernel_size, strides, padding, depth_multiplier, data_format, dilation_rate),
            *(activation, use_bias, depthwise_initializer),
            **others,
        )
        self.filters = positive("filters", filters)
        self.describe(
            "pointwise", pointwise_initializer, pointwise_regularizer, pointwise_constraint
        )

    def add_kernels(self, shape: tuple[int, ...]) -> int:
        self.depthwise_kernel = self.add_named("depthwise_kernel", shape, "depthwise")
        mixing = (*[1] * self.rank, shape[-2] * shape[-1], self.filters)
        self.pointwise_kernel = self.add_named("pointwise_kernel", mixing, "pointwise")
        return self.filters

    def call(self, inputs: Tensor) -> Tensor:
        y, point = self.each_channel(inputs, self.depthwise_kernel), ops.Window.of(self.rank, 1)
        return self.activation(ops.biased_conv(y, self.pointwise_kernel, self.bias, point))


class DepthwiseConv1D(DepthwiseConv):
    """Slides `depth_multiplier` learned patterns over each channel of (batch, steps, channels)."""

    rank = 1


class DepthwiseConv2D(DepthwiseConv):
    """Slides `depth_multiplier` learned patterns over each channel of images."""

    rank = 2


class SeparableConv1D(SeparableConv):
    """`DepthwiseConv1D`, then a convolution of size 1 that mixes its channels into `filters`."""

    rank = 1


class SeparableConv2D(SeparableConv):
    """`DepthwiseConv2D`, then a 1x1 convolution that mixes its channels into `filters`."""

    rank = 2
