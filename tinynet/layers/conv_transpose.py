"""Transposed convolution layers."""

from typing import Any

from tinynet.arguments import positive
from tinynet.autodiff import Tensor
from tinynet.layers.core import KernelLayer, refuse_softmax_of_one
from tinynet.ops.activation import linear
from tinynet.ops.conv_transpose import transposed_conv
from tinynet.ops.windows import Window, check_axes


class ConvTranspose(KernelLayer):
    """Runs a convolution backwards, so that strides enlarge the image."""

    rank: int  # the number of spatial axes

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        output_padding: Any = None,
        data_format: str | None = None,
        dilation_rate: Any = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        **others: Any,
    ) -> None:
        others |= {"data_format": data_format}
        others |= {"kernel_regularizer": kernel_regularizer, "bias_regularizer": bias_regularizer}
        super().__init__(activation, use_bias, kernel_initializer, bias_initializer, **others)
        self.filters, self.data_format = positive("filters", filters), "channels_last"
        window = Window.of(self.rank, kernel_size, strides, padding, dilation_rate)
        self.kernel_size, self.strides, self.dilation_rate, self.padding = window
        is_list = isinstance(output_padding, list)
        self.output_padding = tuple(output_padding) if is_list else output_padding

    @property
    def window(self) -> Window:
        settings = self.kernel_size, self.strides, self.padding, self.dilation_rate
        return Window.of(self.rank, *settings)

    def build(self, input_shape: Any) -> None:
        check_axes(input_shape, self.rank)
        refuse_softmax_of_one(self.activation, self.filters)
        self.add_kernel(*self.kernel_size, self.filters, input_shape[-1])
        self.add_bias(self.filters)

    def call(self, inputs: Tensor) -> Tensor:
        settings = self.window, self.output_padding, linear
        return self.activation(transposed_conv(inputs, self.kernel, self.bias, *settings))


class Conv1DTranspose(ConvTranspose):
    """The transpose of `Conv1D`: each position stamps the kernel, so strides enlarge the input."""

    rank = 1


class Conv2DTranspose(ConvTranspose):
    """The transpose of `Conv2D`: each position stamps the kernel, so strides enlarge the input."""

    rank = 2


class Conv3DTranspose(ConvTranspose):
    """The transpose of `Conv3D`: each position stamps the kernel, so strides enlarge the input."""

    rank = 3

    def __init__(  # in Keras, this one alone has `data_format` before `output_padding`
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        output_padding: Any = None,
        *args: Any,
        **others: Any,
    ) -> None:
        moves = strides, padding, output_padding, data_format
        super().__init__(filters, kernel_size, *moves, *args, **others)
