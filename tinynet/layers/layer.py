"""What all layers share: a name, weights, and being built from the first input's shape."""

import collections
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from importlib import import_module
from typing import Any, Self

import numpy as np

from tinynet import initializers, nests, regularizers
from tinynet.arguments import refuse_unsupported, snake_case
from tinynet.autodiff import Tensor, cast
from tinynet.layers.symbolic import Call, Symbol, overseer, wire

BOOKKEEPING = {"given_arguments", "own_weights", "added_losses", "build_shape", "metadata"}
name_counts: collections.Counter[str] = collections.Counter()
# From the enclosing layer: its `training`, for the layers that it calls without passing that on,
# and the list in which the outermost layer gathers what they add to the loss.
enclosing: ContextVar[Any] = ContextVar("enclosing", default=(None, None))


class LayerError(ValueError):
    """A layer cannot work on its input. The message names the innermost such layer."""

    @classmethod
    def of(cls, layer: "Layer", inputs: Any, error: ValueError) -> "LayerError":
        return cls(f"Layer {layer.name!r} got a batch of shape {shapes_of(inputs)}. {error}")


class Variable(Tensor):
    """A layer's named weight."""

    def __init__(
        self, data: Any, trainable: bool = True, name: str | None = None, regularizer: Any = None
    ) -> None:
        super().__init__(data, requires_grad=trainable)
        self.name = self.path = name or "variable"
        self.regularizer = regularizer
        self.is_parameter = trainable  # false for a statistic, which unfreezing leaves alone

    @property
    def trainable(self) -> bool:
        return self.requires_grad

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self.requires_grad = bool(value)

    def assign_add(self, value: Any) -> None:
        self.assign(self + value)

    def assign_sub(self, value: Any) -> None:
        self.assign(self - value)


class Layer:
    """Subclasses make their weights in `build` and compute in `call`."""

    dtype = "float32"
    build_shape: Any = None
    activity_regularizer: Any = None
    added_losses: Sequence[Tensor] = ()  # in its latest call as the outermost layer
    first_call: Call | None = None  # on symbols
    given_arguments: dict[str, Any]

    def __new__(cls, *args: Any, **named: Any) -> Self:
        layer = super().__new__(cls)
        layer.given_arguments = {"args": args, "named": named}  # for `get_config`
        return layer

    def __init_subclass__(cls) -> None:
        if "build" in vars(cls):
            cls.build = marking_built(cls.build)  # type: ignore[method-assign]

    def __init__(
        self,
        *,
        name: str | None = None,
        trainable: bool = True,
        input_shape: Sequence[int | None] | None = None,
        input_dim: int | None = None,
        activity_regularizer: Any = None,
        **others: Any,
    ) -> None:
        refuse_unsupported(type(self).__name__, **others)
        self.name = name or unique_name(type(self).__name__)
        self._trainable = bool(trainable)
        self.declared_shape = input_shape if input_dim is None else (input_dim,)
        self.activity_regularizer = regularizers.get(activity_regularizer)
        self.built = False
        self.own_weights: list[Variable] = []
        parameters = list(inspect.signature(self.call).parameters)
        self._training_at = parameters.index("training") if "training" in parameters else 0

    def build(self, input_shape: Any) -> None:
        """Make the weights. `input_shape` starts with None, for the batch."""

    def call(self, *args: Any, **named: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define call(inputs).")

    def __call__(self, inputs: Any, *args: Any, **named: Any) -> Any:
        """Compute on a tensor or a list of them; or, given symbols, become part of a model."""
        x = as_input(inputs)
        try:
            if not self.built:
                self.build_shape = shapes_of(x)
                self.build(self.build_shape)
                self.built = True
            if not isinstance(x, Tensor) and isinstance(nests.flatten(x)[0], Symbol):
                return wire(self, (x, *args), named)
            return self.run((x, *args), named)
        except LayerError:
            raise
        except ValueError as error:
            raise LayerError.of(self, x, error) from error

    def run(self, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """`call`, with the `training` that was asked for here or by an enclosing layer."""
        inherited, added_losses = enclosing.get()
        if added_losses is None:
            added_losses = self.added_losses = []
        training = named.pop("training", None)
        if 0 < self._training_at < len(args):
            training = args[self._training_at]
        elif (training := inherited if training is None else training) is not None:
            named |= {"training": training} if self._training_at else {}
        before = enclosing.set((training, added_losses))
        try:
            outputs = self.call(*args, **named)
            for y in nests.flatten(outputs) if self.activity_regularizer else ():
                self.add_loss(self.activity_regularizer(y) / max(len(y), 1))
            return outputs
        finally:
            enclosing.reset(before)

    def add_loss(self, loss: Tensor) -> None:
        """In `call`, add the sum of a tensor to this batch's loss."""
        if (added_losses := enclosing.get()[1]) is None:
            raise ValueError("add_loss can only be used inside a layer's call method.")
        added_losses.append(loss.sum() if loss.ndim else loss)

    def infer(self, inputs: Any) -> Any:
        """Symbols with the shapes that inputs like these would give. Builds the layer."""
        before = self.first_call
        outputs = self(nests.apply(lambda x: Symbol((None, *x.shape[1:])), inputs))
        self.first_call = before
        return nests.apply(lambda y: Symbol(y.shape), outputs)

    def compute_output_shape(self, input_shape: Any) -> Any:
        symbols = symbols_for(input_shape)
        rows = nests.flatten(symbols)[0].shape[0]
        return nests.apply(lambda y: (rows, *y.shape[1:]), self.infer(symbols))

    @property
    def input(self) -> Any:
        return self._wiring().args[0]

    @property
    def output(self) -> Any:
        return self._wiring().outputs(self)

    def _wiring(self) -> Call:
        if self.first_call is None:
            raise AttributeError(f"{self.name!r} is not part of a model that has an Input.")
        return self.first_call

    def add_weight(
        self,
        shape: Sequence[int] | None = None,
        initializer: Any = None,
        dtype: Any = None,
        trainable: bool = True,
        *,
        regularizer: Any = None,
        name: str | None = None,
        **others: Any,
    ) -> Variable:
        refuse_unsupported("add_weight", dtype=dtype, **others)
        shape = tuple(shape or ())
        if None in shape:
            raise ValueError(f"Its weight {name!r} would have an unknown length: {shape}.")
        initializer = initializers.get("glorot_uniform" if initializer is None else initializer)
        budget = overseer.get()
        values = budget.blank_weight(shape) if budget else initializer(shape, dtype="float32")
        values = np.asarray(values, np.float32)
        weight = Variable(values, trainable, name, regularizers.get(regularizer))
        weight.path = f"{self.name}/{weight.name}"
        weight.trainable = trainable and self.trainable
        # Keras lists a layer's parameters before its statistics.
        self.own_weights = sorted([*self.own_weights, weight], key=lambda w: not w.is_parameter)
        return weight

    def sublayers(self) -> list["Layer"]:
        """The layers in this one's attributes, and in lists and dicts there."""
        holders = [
            value
            for key, value in vars(self).items()
            if isinstance(value, (Layer, list, tuple, dict)) and key not in BOOKKEEPING
        ]
        return list(dict.fromkeys(x for x in nests.flatten(holders) if isinstance(x, Layer)))

    def walk(self) -> Iterator["Layer"]:
        """This layer and all those inside it."""
        yield self
        for layer in self.sublayers():
            yield from layer.walk()

    @property
    def trainable(self) -> bool:
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        """Freeze or unfreeze this layer and all those inside it."""
        for layer in self.walk():
            layer._trainable = bool(value)
        for weight in self.weights:
            weight.trainable = value and weight.is_parameter

    @property
    def weights(self) -> list[Variable]:
        return list(dict.fromkeys(w for layer in self.walk() for w in layer.own_weights))

    @property
    def trainable_weights(self) -> list[Variable]:
        return [w for w in self.weights if w.trainable] if self.trainable else []

    @property
    def non_trainable_weights(self) -> list[Variable]:
        return [w for w in self.weights if not (w.trainable and self.trainable)]

    variables, trainable_variables = weights, trainable_weights
    non_trainable_variables = non_trainable_weights

    @property
    def losses(self) -> list[Tensor]:
        """What the latest call added to the loss, and the penalties on the weights."""
        penalties = [w.regularizer(w) for w in self.trainable_weights if w.regularizer]
        return [*self.added_losses, *penalties]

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

    def get_config(self) -> dict[str, Any]:
        """The arguments from which `from_config` makes an equal layer."""
        return saving("objects").layer_config(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**saving("objects").decode(config))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}, built={self.built}>"


def saving(module: str) -> Any:
    """Saving is built on layers, so they reach it only when they are asked to."""
    return import_module(f"tinynet.saving.{module}")


def marking_built(build: Callable[..., None]) -> Any:
    """So that a layer whose `build` a user calls does not make its weights a second time."""

    @functools.wraps(build)
    def build_and_mark(self: Layer, input_shape: Any = None) -> None:
        build(self, input_shape)
        self.built, self.build_shape = True, input_shape

    return build_and_mark


def as_input(inputs: Any) -> Any:
    """Layers compute in float32. A float64 Tensor stays as it is, for gradient checks."""
    if isinstance(inputs, Tensor):
        return inputs if inputs.dtype.kind == "f" else cast(inputs, np.float32)
    if isinstance(inputs, Symbol):
        return inputs
    if is_nest(inputs):
        return nests.apply(as_input, inputs)
    x = Tensor(inputs)
    x.assignable = False  # nobody else has this copy
    return x if x.dtype == np.float32 else cast(x, np.float32)


def is_nest(inputs: Any) -> bool:
    """Whether these are several inputs, and not one that is written as a list of numbers."""
    if isinstance(inputs, list | tuple):
        return bool(inputs) and getattr(inputs[0], "ndim", 0) > 0
    return isinstance(inputs, dict)


def shapes_of(inputs: Any) -> Any:
    return nests.apply(lambda x: (None, *x.shape[1:]), inputs)


def symbols_for(shapes: Any) -> Any:
    """From one shape, or a list or dict of them."""
    if isinstance(shapes, dict):
        return {key: symbols_for(shape) for key, shape in shapes.items()}
    if isinstance(shapes[0], tuple | list):
        return [symbols_for(shape) for shape in shapes]
    return Symbol(tuple(shapes))


def unique_name(class_name: str) -> str:
    """Keras's names: max_pooling2d, then max_pooling2d_1, and so on."""
    base = snake_case(class_name)
    name_counts[base] += 1
    return f"{base}_{name_counts[base] - 1}" if name_counts[base] > 1 else base
