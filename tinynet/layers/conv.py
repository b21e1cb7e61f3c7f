"""Convolution layers."""

from typing import Any

from tinynet import ops
from tinynet.arguments import positive
from tinynet.autodiff import Tensor
from tinynet.layers.core import KernelLayer, refuse_softmax_of_one
from tinynet.ops.windows import check_axes


class Conv(KernelLayer):
    """Slides `filters` learned patterns over (batch, *space, channels)."""

    rank: int  # the number of spatial axes

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = 1,
        groups: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        **others: Any,
    ) -> None:
        others |= {"data_format": data_format, "groups": groups}
        others |= {"kernel_regularizer": kernel_regularizer, "bias_regularizer": bias_regularizer}
        super().__init__(activation, use_bias, kernel_initializer, bias_initializer, **others)
        self.filters = positive("filters", filters)
        self.data_format, self.groups = "channels_last", groups
        window = ops.Window.of(self.rank, kernel_size, strides, padding, dilation_rate)
        self.kernel_size, self.strides, self.dilation_rate, self.padding = window

    @property
    def window(self) -> ops.Window:
        settings = self.kernel_size, self.strides, self.padding, self.dilation_rate
        return ops.Window.of(self.rank, *settings)

    def build(self, input_shape: Any) -> None:
        check_axes(input_shape, self.rank)
        refuse_softmax_of_one(self.activation, self.filters)
        self.add_kernel(*self.kernel_size, input_shape[-1], self.filters)
        self.add_bias(self.filters)

    def call(self, inputs: Tensor) -> Tensor:
        return self.activation(ops.biased_conv(inputs, self.kernel, self.bias, self.window))


class Conv1D(Conv):
    """Slides `filters` learned patterns over (batch, steps, channels)."""

    rank = 1


class Conv2D(Conv):
    """Slides `filters` learned patterns over (batch, height, width, channels)."""

    rank = 2


class Conv3D(Conv):
    """Slides `filters` learned patterns over (batch, depth, height, width, channels)."""

    rank = 3
