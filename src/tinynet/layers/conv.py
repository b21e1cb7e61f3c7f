"""Convolution layers."""

from typing import Any

from tinynet import ops
from tinynet.arguments import positive
from tinynet.autodiff import Tensor
from tinynet.layers.core import KernelLayer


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
        **others: Any,
    ) -> None:
        others |= {"data_format": data_format, "groups": groups}
        super().__init__(activation, use_bias, kernel_initializer, bias_initializer, **others)
        self.filters = positive("filters", filters)
        self.window = ops.Window.of(self.rank, kernel_size, strides, padding, dilation_rate)
        self.kernel_size, self.strides, self.dilation_rate, self.padding = self.window

    def build(self, input_shape: Any) -> None:
        self.window.margins(input_shape)  # refuses the wrong number of axes
        self.add_kernel_and_bias((*self.kernel_size, input_shape[-1], self.filters))

    def call(self, inputs: Tensor) -> Tensor:
        return ops.conv_block(inputs, self.kernel, self.bias, self.window, self.activation)


class Conv2D(Conv):
    rank = 2
