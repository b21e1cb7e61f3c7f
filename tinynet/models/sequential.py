"""A model that is a plain stack of layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinynet import nests
from tinynet.layers.input import Input, InputLayer
from tinynet.layers.layer import Layer, symbols_for
from tinynet.layers.symbolic import Symbol
from tinynet.models.model import Model


class Sequential(Model):
    """Starts with an `Input`, or takes its shape from the first data that it sees."""

    def __init__(
        self,
        layers: Sequence[Layer | Symbol] | None = None,
        trainable: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self._layers: list[Layer] = []
        self._first_types: list[Any] = []  # of the data that it is built for
        self._extend(layers or ())
        if not trainable:
            self.trainable = False

    def add(self, layer: Layer | Symbol) -> None:
        """Put a layer at the end."""
        self._extend([layer])

    def _extend(self, layers: Sequence[Any]) -> None:
        added = list(layers)
        inputs, outputs = (self.input, self.output) if self.graph else (None, None)
        if added and not (self._layers or self.graph):
            inputs = outputs = declared_input(added[0])
            if isinstance(added[0], Symbol | InputLayer):
                del added[0]
        for layer in added:
            if isinstance(layer, Symbol | InputLayer):
                raise ValueError("An Input can only come first in a Sequential model.")
            if not isinstance(layer, Layer):
                raise TypeError(f"Add a layer, such as layers.Dense(10), not {layer!r}.")
            outputs = None if outputs is None else layer(outputs)
        if inputs is not None:
            self._wire(inputs, outputs)
        self._layers += added

    def pop(self) -> Layer:
        """Remove the last layer, and return it."""
        if not self._layers:
            raise ValueError(f"{self.name!r} has no layers to remove.")
        if self.graph:
            self._wire(self.input, self.outputs[0].call.args[0])
        return self._layers.pop()

    def build_for(self, x: Any) -> None:
        if self.has_users_layers and not any(first.casts_integers for first in self._layers[:1]):
            self._first_types = [each.dtype for each in nests.flatten(x)]
        super().build_for(x)

    def build(self, input_shape: Any = None) -> None:
        if self.graph:  # so the shape is already known, and only has to fit
            if input_shape is not None:
                self.compute_output_shape(input_shape)
            return
        if input_shape is None:
            raise ValueError(f"{self.name!r} has no Input, so build needs an input_shape.")
        types = (kind if np.dtype(kind).kind in "iu" else None for kind in self._first_types)
        inputs = outputs = nests.apply(
            lambda x: Input(x.shape[1:], dtype=next(types, None)), symbols_for(input_shape)
        )
        for layer in self._layers:
            outputs = layer(outputs)
        self._wire(inputs, outputs)
        self.checks_shapes = False  # a later sequence or image may have another size

    @property
    def takes_several(self) -> bool:
        return any(getattr(first, "takes_several", False) for first in self._layers[:1])

    def sublayers(self) -> list[Layer]:
        return list(self._layers)


def declared_input(first: Any) -> Symbol | None:
    """The model's input, if what comes first in it tells the shape."""
    if isinstance(first, Symbol | InputLayer):
        return first if isinstance(first, Symbol) else first.output
    if isinstance(first, Model) and first.graph and len(first.inputs) == 1:
        return Input(first.inputs[0].shape[1:], dtype=first.inputs[0].dtype)
    shape = getattr(first, "declared_shape", None)
    return None if shape is None else Input(shape)
