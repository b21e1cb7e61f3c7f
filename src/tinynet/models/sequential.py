"""A model that is a plain stack of layers."""

from collections.abc import Sequence
from typing import Any

from tinynet import nests
from tinynet.layers.input import Input, InputLayer
from tinynet.layers.layer import Layer, symbols_for
from tinynet.layers.symbolic import Symbol
from tinynet.models.graph import Graph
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
        for layer in layers or ():
            self.add(layer)
        if not trainable:
            self.trainable = False

    def add(self, layer: Any) -> None:
        is_first = not (self._layers or self.graph)
        if isinstance(layer, Symbol) and isinstance(layer.layer, InputLayer):
            layer = layer.layer
        if isinstance(layer, InputLayer):
            if not is_first:
                raise ValueError("An Input can only come first in a Sequential model.")
            return self._wire(layer.output, layer.output)
        if not isinstance(layer, Layer):
            raise TypeError(f"Add a layer, such as layers.Dense(10), not {layer!r}.")
        if is_first and layer.declared_shape is not None:
            self.add(Input(layer.declared_shape))
        elif is_first and isinstance(layer, Model) and layer.graph and len(layer.inputs) == 1:
            self.add(Input(layer.inputs[0].shape[1:]))
        if self.graph:
            self._wire(self.input, layer(self.output))
        self._layers.append(layer)

    def pop(self) -> Layer:
        """Remove the last layer, and return it."""
        if not self._layers:
            raise ValueError(f"{self.name!r} has no layers to remove.")
        if self.graph:
            self._wire(self.input, self.outputs[0].call.args[0])
        return self._layers.pop()

    def build(self, input_shape: Any) -> None:
        if self.graph:  # so the shape is already known, and only has to fit
            if input_shape is not None:
                self.compute_output_shape(input_shape)
            return
        if input_shape is None:
            raise ValueError(f"{self.name!r} has no Input, so build needs an input_shape.")
        inputs = outputs = nests.apply(lambda x: Input(x.shape[1:]), symbols_for(input_shape))
        for layer in self._layers:
            outputs = layer(outputs)
        self._wire(inputs, outputs)
        self.checks_shapes = False  # a later sequence or image may have another size

    def _wire(self, inputs: Any, outputs: Any) -> None:
        self.graph, self.built = Graph(inputs, outputs), True
        self._known_outputs.clear()

    def sublayers(self) -> list[Layer]:
        return list(self._layers)
