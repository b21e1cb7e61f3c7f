"""Calling a layer, which builds it the first time. Its weights are the job of `holder.py`."""

import collections
import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, Self

import numpy as np

from tinynet import nests, own, regularizers
from tinynet.arguments import refuse_unsupported, snake_case
from tinynet.autodiff import Tensor, as_tensor
from tinynet.backend import mode, setting
from tinynet.compiler.shortcuts import skipping
from tinynet.cuts import LostGradient
from tinynet.layers.holder import BOOKKEEPING, Holder
from tinynet.layers.masking import call_with_masks, has_masks
from tinynet.layers.symbolic import Call, Symbol, wire
from tinynet.layers.variable import enclosed_by, enclosing
from tinynet.ops.core import cast
from tinynet.ops.masking import MASK, mask_of, with_mask
from tinynet.seeds import KeyStream

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
CALL_PARAMETERS: weakref.WeakKeyDictionary[Any, list[str]] = weakref.WeakKeyDictionary()
name_counts: collections.Counter[str] = collections.Counter()


class LayerError(ValueError):
    """A layer cannot work on its input. The message names the innermost such layer."""

    @classmethod
    def of(cls, layer: "Layer", inputs: Any, error: ValueError) -> "LayerError":
        return cls(f"Layer {layer.name!r} got a batch of shape {shapes_of(inputs)}. {error}")


class Layer(Holder):
    """The base of all layers. Subclasses make their weights in `build` and compute in `call`."""

    unwatched = frozenset({*BOOKKEEPING, "declared_shape", "first_call"} - {"own_weights"})
    dtype = compute_dtype = variable_dtype = "float32"
    casts_integers = False  # true for a layer that computes in floats, whatever it is given
    keeps_booleans = False  # or else they become floats
    keeps_rows = True  # whether row i of its outputs comes from row i of its inputs
    supports_masking = False  # true if its output has a mask, which `compute_mask` gives
    batch_size: int | None = None  # of a model whose Input states one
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
        if "compute_mask" in vars(cls) and "supports_masking" not in vars(cls):
            cls.supports_masking = True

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
        self.own_weights = []

    def parts(self) -> list[object]:
        others = self.unwatched | {"own_weights"}
        names = [x for x in vars(self) if x not in others and not x.endswith("initializer")]
        return [*self.own_weights, *(vars(self)[name] for name in names)]

    def build(self, input_shape: Any) -> None:
        """Make the weights. `input_shape` starts with None, for the batch."""

    def call(self, *args: Any, **named: Any) -> Any:
        """The layer's formula. It may take further arguments, and `training`."""
        raise NotImplementedError(f"{type(self).__name__} must define call(inputs).")

    def __call__(self, inputs: Any = None, *args: Any, **named: Any) -> Any:
        """Compute on a tensor or a list of them; or, given symbols, become part of a model."""
        if inputs is None:  # it may come under the name that `call` has for it
            first = (parameters_of(self.call) or ["inputs"])[0]
            if (inputs := named.pop(first, None)) is None:
                raise TypeError(f"Layer {self.name!r} was called without its {first}.")
        if mode.precision is None:  # this is the outermost layer
            with setting(precision=precision_for(self, inputs)):
                return Layer.__call__(self, inputs, *args, **named)
        is_ready = isinstance(inputs, Tensor) and inputs.dtype is mode.precision
        x = inputs if is_ready else as_input(inputs, self.casts_integers)
        try:
            if not self.built:
                self.build_for(x)
            if not isinstance(x, Tensor) and isinstance(nests.flatten(x)[0], Symbol):
                return wire(self, (x, *args), named)
            if mode.trace and own.is_own(self):
                return self.run_or_skip((x, *args), named)
            return self.run((x, *args), named)
        except (LayerError, LostGradient):
            raise
        except ValueError as error:
            raise LayerError.of(self, x, error) from error

    def build_for(self, x: Any) -> None:
        self.build_shape = shapes_of(x)
        self.build(self.build_shape)
        self.built = True

    def run(self, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """`call`, with the `training` that was asked for here or by an enclosing layer."""
        inherited, added_losses = enclosing.get()
        if added_losses is None:
            added_losses = self.added_losses = []
        training, names = named.pop("training", None), parameters_of(self.call)
        training_at = names.index("training") if "training" in names else 0
        if 0 < training_at < len(args):
            training = args[training_at]
        elif (training := inherited if training is None else training) is not None:
            named |= {"training": training} if training_at else {}
        before = enclosing.set((training, added_losses))
        try:
            if self.is_unmasked(args, named):
                outputs = self.call(*args, **named)
            else:
                outputs = call_with_masks(self, names, args, named)
            if not (isinstance(outputs, Tensor) and outputs.dtype is mode.precision):
                outputs = nests.apply(as_output, outputs)
            if self.activity_regularizer:
                self._penalize_activity(outputs)
        finally:
            enclosing.reset(before)
        return outputs

    def is_unmasked(self, args: tuple[Any, ...], named: dict[str, Any]) -> bool:
        """The usual call: one tensor with no mask, and a layer that makes none."""
        is_alone = len(args) == 1 and len(named) == ("training" in named)
        is_bare = isinstance(args[0], Tensor) and not hasattr(args[0], MASK)
        makes_one = self.supports_masking and type(self).compute_mask is not Layer.compute_mask
        return is_alone and is_bare and not makes_one

    def compute_mask(self, inputs: Any, previous_mask: Any) -> Any:
        """The output's mask, which is false at the steps that are padding; or None."""
        return previous_mask

    def _penalize_activity(self, outputs: Any) -> None:
        for y in nests.flatten(outputs):
            self.add_loss(self.activity_regularizer(y) / max(len(y), 1))

    def run_or_skip(self, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """`run`, with all its effects as results, so that `tn.jit` can skip its Python."""

        def run_apart(named: dict[str, Any] | None, *args: Any) -> Any:
            with enclosed_by(losses := list[Tensor](), inherited):
                outputs = self.run(args, (named or {}) | {"training": training})
            return outputs, losses, [*map(mask_of, nests.flatten(outputs))] * has_masks(outputs)

        if not self.is_unmasked(args, named) and has_masks((args, named)):
            return self.run(args, named)  # since `skipping` would not see them
        (inherited, added_losses), training = enclosing.get(), named.pop("training", None)
        outputs, losses, masks = skipping(
            (self,), (inherited, training), run_apart, named or None, *args
        )
        for y, mask in zip(nests.flatten(outputs), masks) if masks else ():
            if mask is not None:
                setattr(y, MASK, mask)
        if added_losses is None:
            self.added_losses = losses
        else:
            added_losses += losses
        return outputs

    def add_loss(self, loss: Any) -> None:
        """In `call`, add the sum of a tensor to this batch's loss."""
        if (added_losses := enclosing.get()[1]) is None:
            raise ValueError("add_loss can only be used inside a layer's call method.")
        loss = as_tensor(loss)
        added_losses.append(loss.sum() if loss.ndim else loss)

    def infer(self, inputs: Any) -> Any:
        """Symbols with the shapes that inputs like these would give. Builds the layer."""

        def attempt(unknown: str) -> Any:
            def like(x: Any) -> Symbol:
                return Symbol((self.batch_size, *x.shape[1:]), x.dtype or unknown)

            return self(nests.apply(like, inputs))

        before = self.first_call
        try:
            outputs = attempt("float32")
        except IndexError:  # where only the shape is known, this shows that it wants integers
            outputs = attempt("int32")
        self.first_call = before
        return nests.apply(lambda y: Symbol(y.shape, y.dtype, mask_rank=y.mask_rank), outputs)

    def compute_output_shape(self, input_shape: Any) -> Any:
        """The shape that an input of this shape would give. Builds the layer."""
        symbols = symbols_for(input_shape)
        rows = nests.flatten(symbols)[0].shape[0]
        return nests.apply(lambda y: (rows, *y.shape[1:]), self.infer(symbols))

    @property
    def input(self) -> Any:
        """What the layer was first called on, when a model was wired."""
        return self._wiring().args[0]

    @property
    def output(self) -> Any:
        """What that call gave; `Model(model.input, layer.output)` computes it."""
        return self._wiring().outputs(self)

    def _wiring(self) -> Call:
        if self.first_call is None:
            raise AttributeError(f"{self.name!r} is not part of a model that has an Input.")
        return self.first_call

    def key_streams(self) -> list[KeyStream]:
        return [
            x for layer in self.walk() for x in vars(layer).values() if isinstance(x, KeyStream)
        ]

    @property
    def losses(self) -> list[Tensor]:
        """What the latest call added to the loss, and the penalties on the weights."""
        penalties = [w.penalty() for w in self.trainable_weights if w.regularizer]
        return [*self.added_losses, *penalties]

    def get_config(self) -> dict[str, Any]:
        """The arguments from which `from_config` makes an equal layer."""
        return saving("objects").layer_config(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """A layer with new weights, from what `get_config` gave."""
        return cls(**saving("objects").decode(config))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}, built={self.built}>"


def saving(module: str) -> Any:
    """Saving is built on layers, so they reach it only when they are asked to."""
    return import_module(f"tinynet.saving.{module}")


def marking_built(build: Callable[..., None]) -> Any:
    """So that a layer whose `build` a user calls does not make its weights a second time."""

    @functools.wraps(build)
    def build_and_mark(self: Layer, input_shape: Any = None, *more: Any, **named: Any) -> None:
        if input_shape is None and named:
            input_shape = named.pop(list(inspect.signature(build).parameters)[1], None)
        # It may run inside another layer's call, or a trial of it, and is no part of either.
        with enclosed_by(None), setting(undo=None):
            build(self, input_shape, *more, **named)
        self.built, self.build_shape = True, input_shape

    return build_and_mark


def parameters_of(call: Callable[..., Any]) -> list[str]:
    function = getattr(call, "__func__", None)
    if function is None or (names := CALL_PARAMETERS.get(function)) is None:
        names = list(inspect.signature(call).parameters)
        if function:  # else it is no method, but something that was assigned in its place
            CALL_PARAMETERS[function] = names
    return names


def precision_for(layer: Layer, inputs: Any) -> np.dtype:
    """Layers compute in float32, unless a gradient check gives them float64 tensors or weights."""
    given = nests.flatten(inputs) if is_nest(inputs) else [inputs]
    weight = next((each.own_weights[0] for each in layer.walk() if each.own_weights), None)
    is_exact = any(isinstance(x, Tensor) and x.dtype == FLOAT64 for x in (*given, weight))
    return FLOAT64 if is_exact else FLOAT32


def as_input(inputs: Any, casts_integers: bool = True) -> Any:
    if isinstance(inputs, Symbol):
        return inputs
    if not isinstance(x := inputs, Tensor):
        if is_nest(inputs):
            return nests.apply(lambda part: as_input(part, casts_integers), inputs)
        x = as_tensor(inputs)
        x.assignable = False  # nobody else has this copy
    precision = FLOAT32 if mode.precision is None else mode.precision
    stays = x.dtype == precision or (x.dtype.kind in "iu" and not casts_integers)
    return x if stays else with_mask(cast(x, precision), mask_of(x))


def as_output(y: Any) -> Any:
    """What a layer computed in NumPy, or in another precision, goes on as the model's floats."""
    y = as_tensor(y) if isinstance(y, np.ndarray) else y
    is_other = isinstance(y, Tensor) and y.dtype.kind == "f" and y.dtype != mode.precision
    return with_mask(cast(y, mode.precision), mask_of(y)) if is_other else y


def is_nest(inputs: Any) -> bool:
    """Whether these are several inputs, and not one that is written as a list of numbers."""
    if isinstance(inputs, list | tuple):
        first = inputs[0] if inputs else None
        return getattr(first, "ndim", 0) > 0 or isinstance(first, Symbol)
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
