"""The declared shape of a model's input."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinynet.arguments import positive
from tinynet.layers.layer import Layer
from tinynet.layers.symbolic import Call, Symbol


class InputLayer(Layer):
    """The layer behind `Input`. `shape` is that of one example; None stands for any length."""

    def __init__(
        self,
        shape: Sequence[int | None] | None = None,
        batch_size: int | None = None,
        dtype: Any = None,
        *,
        batch_shape: Sequence[int | None] | None = None,
        input_shape: Sequence[int | None] | None = None,
        **others: Any,
    ) -> None:
        if batch_shape is not None:
            batch_size, *shape = batch_shape
        super().__init__(**others)
        shape = input_shape if shape is None else shape
        if not isinstance(shape, tuple | list):
            raise ValueError(f"shape must be a tuple, such as ({shape},), not {shape!r}.")
        lengths = [n if n is None else positive("Each length in shape", n) for n in shape]
        self.batch_size = None if batch_size is None else positive("batch_size", batch_size)
        self.batch_shape = (self.batch_size, *lengths)
        self.dtype = np.dtype(dtype or "float32").name
        if np.dtype(self.dtype).kind not in "biuf":
            raise ValueError(f"An input holds real numbers, not values of type {dtype}.")
        self.built, self.first_call = True, Call((), {}, Symbol(self.batch_shape, self.dtype))


def Input(shape: Sequence[int | None] | None = None, *args: Any, **named: Any) -> Symbol:
    """The start of a model: call layers on it, or put it first in a `Sequential`. `shape` is that
    of one example; None stands for any length. A `batch_size` shows in the symbols' shapes, for
    layers that rely on it; as in Keras, the model still takes batches of any size."""
    return InputLayer(shape, *args, **named).output
