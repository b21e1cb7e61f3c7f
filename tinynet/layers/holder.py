"""The half of a layer that makes, finds, freezes and sets its weights."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from tinynet import initializers, nests, own, regularizers
from tinynet.arguments import refuse_unsupported
from tinynet.layers.symbolic import overseer
from tinynet.layers.variable import Variable, in_keras_order

if TYPE_CHECKING:
    from tinynet.layers.layer import Layer

T = TypeVar("T")
BOOKKEEPING = {"given_arguments", "own_weights", "added_losses", "build_shape", "metadata", "_kept"}


class Holder(own.Watched):
    """The base of `Layer`. Its weights are those that it made, or holds, and its sublayers'."""

    name: str
    built = False
    fixed_by_build: tuple[str, ...] = ()  # the settings that decide its weights' shapes
    own_weights: list[Variable]  # those that `add_weight` made
    _trainable: bool

    def add_weight(
        self,
        shape: Sequence[int] | None = None,
        initializer: Any = None,
        dtype: Any = None,
        trainable: bool = True,
        *,
        regularizer: Any = None,
        constraint: Any = None,
        name: str | None = None,
        **others: Any,
    ) -> Variable:
        """Make a `Variable` that the layer trains and saves; "glorot_uniform" by default."""
        dtype = np.dtype(dtype or "float32")
        refuse_unsupported(
            "add_weight", dtype=None if dtype.kind in "biu" else dtype.name, **others
        )
        if trainable and dtype.kind != "f":
            raise ValueError(f"A weight of {dtype} cannot be trained. Give it trainable=False.")
        shape = tuple(shape or ())
        if None in shape:
            raise ValueError(f"Its weight {name!r} would have an unknown length: {shape}.")
        default = "glorot_uniform" if dtype.kind == "f" else "zeros"
        initializer = initializers.get(default if initializer is None else initializer)
        budget = overseer.get()
        values = budget.blank_weight(shape) if budget else initializer(shape, dtype="float32")
        weight = Variable(np.asarray(values, dtype), trainable=trainable, name=name)
        weight.regularizer, weight.constraint = regularizers.get(regularizer), constraint
        weight.path = f"{self.name}/{weight.name}"
        weight.trainable = trainable and self.trainable
        self.own_weights = in_keras_order([*self.own_weights, weight])
        return weight

    add_variable = add_weight

    def add_named(self, name: str, shape: tuple[int, ...], settings: str) -> Variable:
        """A weight with the initializer, regularizer and constraint of this prefix."""
        kinds = "initializer", "regularizer", "constraint"
        named = {kind: getattr(self, f"{settings}_{kind}") for kind in kinds}
        return self.add_weight(shape, name=name, **named)

    def held(self, kind: type[T]) -> list[T]:
        """The things of one kind in this layer's attributes, and in lists and dicts there."""
        holders = [
            value
            for key, value in vars(self).items()
            if isinstance(value, (kind, list, tuple, dict)) and key not in BOOKKEEPING
        ]
        return [x for x in nests.flatten(holders) if isinstance(x, kind)]

    def sublayers(self) -> list["Layer"]:
        return cast("list[Layer]", list(dict.fromkeys(self.held(Holder))))

    def walk(self) -> Iterator["Layer"]:
        """This layer and all those inside it."""
        yield cast("Layer", self)
        for layer in self.sublayers():
            yield from layer.walk()

    @property
    def trainable(self) -> bool:
        """Assign to it to freeze or unfreeze this layer and all those inside it."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for layer in self.walk():
            layer._trainable = bool(value)
        for weight in self.weights:
            weight.trainable = value and weight.is_parameter

    def weights_by_layer(self) -> dict["Layer", list[Variable]]:
        """A variable that no layer here has made counts for the first one that holds it."""
        found = {layer: layer.own_weights for layer in self.walk()}
        claimed = {w for weights in found.values() for w in weights}
        for layer, made in found.items():
            if loose := set(layer.held(Variable)) - claimed:
                found[layer] = in_keras_order([*made, *loose])
                claimed |= loose
        return found

    @property
    def weights(self) -> list[Variable]:
        """All the variables of this layer and those inside it, in Keras's order."""
        return [w for weights in self.weights_by_layer().values() for w in weights]

    @property
    def trainable_weights(self) -> list[Variable]:
        """The weights that training changes."""
        return [
            w
            for layer, weights in (self.weights_by_layer().items() if self.trainable else ())
            for w in weights
            if w.requires_grad and (layer.trainable or w in set(layer.own_weights))
        ]

    @property
    def non_trainable_weights(self) -> list[Variable]:
        """The frozen weights, and statistics such as moving averages."""
        trainable = set(self.trainable_weights)
        return [w for w in self.weights if w not in trainable]

    variables, trainable_variables = weights, trainable_weights
    non_trainable_variables = non_trainable_weights

    def count_params(self) -> int:
        """The number of values in all of the weights."""
        if not self.built:
            raise ValueError(f"{self.name!r} has no weights yet. Give it an Input, or call it.")
        return sum(weight.size for weight in self.weights)

    def get_weights(self) -> list[np.ndarray]:
        """A NumPy copy of each weight."""
        return [weight.numpy().copy() for weight in self.weights]

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Set all of the weights, or none of them if one does not fit."""
        values = [np.asarray(value) for value in weights]
        expected, given = [w.shape for w in self.weights], [value.shape for value in values]
        if expected != given:
            raise ValueError(f"{self.name!r} has weights of shapes {expected}, not {given}.")
        for weight, value in zip(self.weights, values):
            weight.assign(value.astype(weight.dtype))

    def __setattr__(self, name: str, value: Any) -> None:
        """The weight that a layer computes with must be the one that it trains and saves."""
        old = self.__dict__.get(name)
        if isinstance(old, Variable) and value is not old and self.holds_once(old):
            self.let_go(name, old, value)
        if name in self.fixed_by_build and self.built and np.any(np.asarray(value) != old):
            raise AttributeError(f"The {name} of layer {self.name!r} is fixed by its weights.")
        super().__setattr__(name, value)

    def holds_once(self, weight: Variable) -> bool:
        return sum(each is weight for each in self.held(Variable)) == 1

    def let_go(self, name: str, old: Variable, new: Any) -> None:
        made = vars(self).get("own_weights", [])
        if isinstance(new, Variable) and new in set(made) and old in set(made):
            if self.built:
                new.serial = old.serial
                self.own_weights = in_keras_order([w for w in made if w is not old])
        elif old in set(made) or not isinstance(new, Variable | None):
            raise AttributeError(
                f"{name!r} is a weight of layer {self.name!r}, and cannot be replaced. "
                f"Change its values with layer.{name}.assign(...)."
            )
