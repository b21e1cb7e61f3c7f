"""A model that is a plain stack of layers."""

from collections.abc import Sequence
from typing import Any

from tinynet.autodiff import Tensor
from tinynet.layers.input import Input
from tinynet.layers.layer import Layer
from tinynet.models.fusion import run_layers
from tinynet.models.model import Model


class Sequential(Model):
    """Starts with an `Input`, or takes its shape from the first data that it sees."""

    def __init__(
        self, layers: Sequence[Layer | Input] = (), trainable: bool = True, name: str | None = None
    ) -> None:
        super().__init__(trainable=trainable, name=name)
        self._layers: list[Layer] = []
        self._shapes: list[tuple[Any, ...]] = []  # the input's, then each layer's output's
        self._is_declared = False
        for layer in layers or ():
            self.add(layer)

    def add(self, layer: Layer | Input) -> None:
        if isinstance(layer, Input):
            if self._layers or self._shapes:
                raise ValueError("An Input can only come first in a Sequential model.")
            self._is_declared = True
            return self.build(layer.shape)
        if not isinstance(layer, Layer):
            raise TypeError(f"Add a layer, such as layers.Dense(10), not {layer!r}.")
        if layer.declared_shape is not None and not (self._layers or self._shapes):
            self.add(Input(layer.declared_shape))
        if self._shapes:
            self._shapes.append(layer.compute_output_shape(self._shapes[-1]))
        self._layers.append(layer)
        self._output_shapes.clear()

    def build(self, input_shape: Any) -> None:
        shapes = [(None, *input_shape[1:])]
        for layer in self._layers:
            shapes.append(layer.compute_output_shape(shapes[-1]))
        self._shapes, self.built = shapes, True

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        expected, given = self._shapes[0][1:], inputs.shape[1:]
        if given != expected:
            if (*given, 1) == expected or given == (*expected, 1):  # as Keras allows
                inputs = inputs.reshape(-1, *expected)
            elif self._is_declared:
                raise ValueError(f"Its input must have shape {self._shapes[0]}.")
        return run_layers(self._layers, inputs, training)

    def sublayers(self) -> list[Layer]:
        return list(self._layers)

    def layer_shapes(self) -> list[tuple[Any, ...] | None]:
        return [*self._shapes[1:]] if self.built else super().layer_shapes()

    @property
    def input_shape(self) -> tuple[Any, ...]:
        return self._known_shapes()[0]

    @property
    def output_shape(self) -> tuple[Any, ...]:
        return self._known_shapes()[-1]

    def _known_shapes(self) -> list[tuple[Any, ...]]:
        if not self.built:
            raise AttributeError(f"{self.name!r} has no shape yet. Give it an Input, or call it.")
        return self._shapes
