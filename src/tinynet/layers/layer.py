"""What all layers share: a name, weights, and being built from the first input's shape."""

import collections
import inspect
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tinynet import backend, initializers, ops
from tinynet.arguments import refuse_unsupported
from tinynet.autodiff import Tensor, cast

_name_counts: collections.Counter[str] = collections.Counter()


class LayerError(ValueError):
    """A layer cannot work on its input. The message names the innermost such layer."""

    @classmethod
    def of(cls, layer: "Layer", x: Tensor, error: ValueError) -> "LayerError":
        return cls(f"Layer {layer.name!r} got a batch of shape {(None, *x.shape[1:])}. {error}")


class Variable(Tensor):
    """A layer's named weight."""

    def __init__(self, data: Any, trainable: bool = True, name: str | None = None) -> None:
        super().__init__(data, requires_grad=trainable)
        self.name = name

    @property
    def trainable(self) -> bool:
        return self.requires_grad


class Layer:
    """Subclasses make their weights in `build` and compute in `call`."""

    def __init__(
        self,
        *,
        name: str | None = None,
        trainable: bool = True,
        input_shape: Sequence[int] | None = None,
        **others: Any,
    ) -> None:
        refuse_unsupported(type(self).__name__, **others)
        self.name = name or unique_name(type(self).__name__)
        self.trainable = trainable
        self.declared_shape = input_shape
        self.built = False
        self.own_weights: list[Variable] = []
        self._takes_training = "training" in inspect.signature(self.call).parameters

    def build(self, input_shape: Any) -> None:
        """Make the weights. `input_shape` starts with None, for the batch."""

    def call(self, *args: Any, **named: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define call(inputs).")

    def __call__(self, inputs: Any, training: bool | None = False) -> Any:
        x = as_input(inputs)
        try:
            if not self.built:
                self.build((None, *x.shape[1:]))
                self.built = True
            return self.call(x, training=training) if self._takes_training else self.call(x)
        except LayerError:
            raise
        except ValueError as error:
            raise LayerError.of(self, x, error) from error

    def compute_output_shape(self, input_shape: Sequence[Any]) -> tuple[Any, ...]:
        """Run one blank example through, so that no layer has to work out its shapes twice."""
        batch, *example = input_shape
        with backend.setting(recording=False, kernels=False), np.errstate(all="ignore"):
            return (batch, *self(ops.zeros((1, *example))).shape[1:])

    def add_weight(
        self,
        shape: Sequence[int] = (),
        initializer: Any = "glorot_uniform",
        *,
        trainable: bool = True,
        name: str | None = None,
    ) -> Variable:
        values = initializers.get(initializer)(tuple(shape), dtype="float32")
        self.own_weights.append(Variable(np.asarray(values, np.float32), trainable, name))
        return self.own_weights[-1]

    def sublayers(self) -> list["Layer"]:
        return []

    def walk(self, trainable_only: bool = False) -> Iterator["Layer"]:
        """This layer and all those inside it."""
        if self.trainable or not trainable_only:
            yield self
            for layer in self.sublayers():
                yield from layer.walk(trainable_only)

    @property
    def weights(self) -> list[Variable]:
        return list(dict.fromkeys(w for layer in self.walk() for w in layer.own_weights))

    @property
    def trainable_weights(self) -> list[Variable]:
        layers = self.walk(trainable_only=True)
        return list(dict.fromkeys(w for layer in layers for w in layer.own_weights if w.trainable))

    def count_params(self) -> int:
        if not self.built:
            raise ValueError(f"{self.name!r} has no weights yet. Give it an Input, or call it.")
        return sum(weight.size for weight in self.weights)

    def get_weights(self) -> list[np.ndarray]:
        return [np.array(weight) for weight in self.weights]

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Set all of the weights, or none of them if one does not fit."""
        values = [np.asarray(value, np.float32) for value in weights]
        expected, given = [w.shape for w in self.weights], [value.shape for value in values]
        if expected != given:
            raise ValueError(f"{self.name!r} has weights of shapes {expected}, not {given}.")
        for weight, value in zip(self.weights, values):
            weight.assign(value)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}, built={self.built}>"


def as_input(inputs: Any) -> Tensor:
    """Layers compute in float32. A float64 Tensor stays as it is, for gradient checks."""
    if isinstance(inputs, Tensor):
        return inputs if inputs.dtype.kind == "f" else cast(inputs, np.float32)
    return cast(Tensor(inputs), np.float32)


def unique_name(class_name: str) -> str:
    """Keras's names: max_pooling2d, then max_pooling2d_1, and so on."""
    base = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", class_name).lower()
    _name_counts[base] += 1
    return f"{base}_{_name_counts[base] - 1}" if _name_counts[base] > 1 else base
