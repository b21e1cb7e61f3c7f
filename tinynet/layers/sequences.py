"""Small layers that make a sequence, or mark its padding."""

import math
from typing import Any

from tinynet import ops
from tinynet.arguments import positive
from tinynet.autodiff import Tensor
from tinynet.layers.layer import Layer
from tinynet.ops.masking import with_mask, without_padding


class Masking(Layer):
    """Masks, and sets to zero, each step at which all of the features equal `mask_value`."""

    casts_integers = True

    def __init__(self, mask_value: float = 0.0, **others: Any) -> None:
        super().__init__(**others)
        self.mask_value = float(mask_value)

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Tensor:
        if math.isnan(self.mask_value):  # which equals nothing, not even itself
            return ops.any(~ops.isnan(inputs), -1)
        return ops.any(ops.not_equal(inputs, self.mask_value), -1)

    def call(self, inputs: Tensor) -> Tensor:
        mask = self.compute_mask(inputs)
        return with_mask(without_padding(inputs, mask), mask)


class RepeatVector(Layer):
    """Makes (batch, n, features) of (batch, features)."""

    def __init__(self, n: int, **others: Any) -> None:
        super().__init__(**others)
        self.n = positive("n", n)

    def call(self, inputs: Tensor) -> Tensor:
        if inputs.ndim != 2:
            raise ValueError("It needs (batch, features).")
        return ops.broadcast_to(inputs[:, None], (len(inputs), self.n, inputs.shape[1]))
