"""Average pooling and global pooling."""

from typing import Any

from tinynet.autodiff import Tensor
from tinynet.layers.layer import Layer
from tinynet.layers.pooling import Pooling
from tinynet.ops.averaging import spatial_max, spatial_mean, window_mean
from tinynet.ops.masking import masked_mean
from tinynet.ops.windows import check_axes


class AveragePooling(Pooling):
    def call(self, inputs: Tensor) -> Tensor:
        return window_mean(inputs, self.window)


class GlobalPooling(Layer):
    """Shrinks (batch, *space, channels) to (batch, channels)."""

    casts_integers = True
    rank: int  # the number of spatial axes

    def __init__(
        self, data_format: str | None = None, keepdims: bool = False, **others: Any
    ) -> None:
        super().__init__(data_format=data_format, **others)
        self.data_format, self.keepdims = "channels_last", keepdims

    def pool(self, reduce: Any, x: Tensor) -> Tensor:
        check_axes(x.shape, self.rank)
        y = reduce(x)
        return y.reshape(len(x), *[1] * self.rank, x.shape[-1]) if self.keepdims else y


class GlobalAveragePooling(GlobalPooling):
    def call(self, inputs: Tensor) -> Tensor:
        return self.pool(spatial_mean, inputs)


class GlobalMaxPooling(GlobalPooling):
    def call(self, inputs: Tensor) -> Tensor:
        return self.pool(spatial_max, inputs)


class AveragePooling1D(AveragePooling):
    """The mean of each window of (batch, steps, channels)."""

    rank = 1


class AveragePooling2D(AveragePooling):
    """The mean of each window of (batch, height, width, channels)."""

    rank = 2


class AveragePooling3D(AveragePooling):
    """The mean of each window of (batch, depth, height, width, channels)."""

    rank = 3


class GlobalAveragePooling1D(GlobalAveragePooling):
    """Each channel's mean: (batch, steps, channels) to (batch, channels)."""

    rank = 1

    def call(self, inputs: Tensor, mask: Any = None) -> Tensor:
        """Masked steps do not count."""
        return self.pool(
            spatial_mean if mask is None else lambda x: masked_mean(x, mask, 1), inputs
        )

    def compute_mask(self, inputs: Tensor, mask: Any = None) -> None:
        return None


class GlobalAveragePooling2D(GlobalAveragePooling):
    """Each channel's mean: (batch, height, width, channels) to (batch, channels)."""

    rank = 2


class GlobalAveragePooling3D(GlobalAveragePooling):
    """Each channel's mean: (batch, depth, height, width, channels) to (batch, channels)."""

    rank = 3


class GlobalMaxPooling1D(GlobalMaxPooling):
    """Each channel's maximum: (batch, steps, channels) to (batch, channels)."""

    rank = 1


class GlobalMaxPooling2D(GlobalMaxPooling):
    """Each channel's maximum: (batch, height, width, channels) to (batch, channels)."""

    rank = 2


class GlobalMaxPooling3D(GlobalMaxPooling):
    """Each channel's maximum: (batch, depth, height, width, channels) to (batch, channels)."""

    rank = 3
