"""A layer made of layers: its wiring, its summary and its files."""

import json
import os
from collections.abc import Callable, Sequence
from typing import Any

from tinynet import nests
from tinynet.autodiff import Tensor
from tinynet.backend import setting
from tinynet.layers.functions import is_users
from tinynet.layers.layer import Layer, saving, unique_name
from tinynet.layers.masking import with_masks
from tinynet.layers.operations import Operation
from tinynet.layers.symbolic import Symbol
from tinynet.models.graph import Graph, conform, in_order, names_of
from tinynet.models.summary import summary_table
from tinynet.origins import is_ours
from tinynet.utils.registry import CustomObjects, custom_object_scope

NOTES = "_kept compiled_with history loss metrics_names optimizer shuffle_seed stop_training"


class Kept(dict[Any, Any]):
    """What a model keeps only to save time. A copy or a pickle of the model starts without it."""

    def __reduce__(self) -> Any:
        return Kept, ()


class Network(Layer):
    """Wired from `inputs` to `outputs`, or a subclass with a `call` of its own."""

    unwatched = Layer.unwatched | set(NOTES.split())
    run_eagerly = False  # if true, nothing is compiled

    def __init__(
        self, inputs: Any = None, outputs: Any = None, name: str | None = None, **others: Any
    ) -> None:
        is_wired = inputs is not None or outputs is not None
        if is_wired and is_ours(self):
            name = name or unique_name("Functional")
        super().__init__(name=name, **others)
        self.graph: Graph | None = None
        self.metadata: dict[str, Any] = {}  # anything that JSON can hold; saved with the model
        self.checks_shapes = True
        self._known_outputs: dict[str, Any] = {}
        if is_wired:
            single = isinstance(outputs, list | tuple) and len(outputs) == 1
            self._wire(inputs, outputs[0] if single else outputs)
            if not self.trainable:
                self.trainable = False  # now that there are layers for it to reach

    def _wire(self, inputs: Any, outputs: Any) -> None:
        self.graph, self.built = Graph(inputs, outputs), True
        self.batch_size = next((x.shape[0] for x in self.graph.starts if x.shape), None)
        self.forget_outputs()

    def parts(self) -> list[object]:
        """Any other attribute is a user's note."""
        given = [x for name, x in vars(self).items() if callable(x) and name not in self.unwatched]
        constants = self.graph.constants() if self.graph and not self.run_eagerly else [object()]
        return [*self.sublayers(), *self.weights, *given, *constants]

    @property
    def kept(self) -> Kept:
        return vars(self).get("_kept") or vars(self).setdefault("_kept", Kept())

    def build(self, input_shape: Any) -> None:
        if type(self).build is Network.build and self.build_shape is None:  # asked for by a user
            self.built = True
            self.compute_output_shape(input_shape)

    def run(self, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if not self.run_eagerly:
            return super().run(args, named)
        with setting(eager=True, trace=None):
            return super().run(args, named)

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        if self.graph is None:
            raise NotImplementedError(
                f"{type(self).__name__} needs inputs and outputs, or a call(inputs) method."
            )
        given = [inputs := inputs if mask is None else with_masks(inputs, mask)]
        if not (isinstance(inputs, Tensor) and len(self.graph.starts) == 1):
            given = in_order("The input", inputs, self.input_names)
            if missing := [name for name, x in zip(self.input_names, given) if x is None]:
                raise ValueError(f"Its input {missing[0]!r} is missing.")
        if self.checks_shapes:
            given = list(map(conform, given, self.graph.starts))
        return self.graph.run(given, training)

    def outputs_for(self, inputs: Any) -> Any:
        """The symbols that the model gave for arrays like these. They serve to find faults in the
        data early, and are only a hint: a layer may have changed since."""
        key = repr(nests.apply(lambda x: (x.shape[1:], x.dtype), inputs))
        if key not in self._known_outputs:  # `train_on_batch` asks at every call
            if len(self._known_outputs) > 100:
                self.forget_outputs()
            self._known_outputs[key] = self.infer(inputs)
        return self._known_outputs[key]

    def forget_outputs(self) -> None:
        self._known_outputs.clear()

    @property
    def has_users_layers(self) -> bool:
        return any(map(is_users, self.walk()))

    @property
    def keeps_rows(self) -> bool:  # type: ignore[override]
        return self.graph is None or self.graph.keeps_rows

    @property
    def takes_several(self) -> bool:
        """Whether a list of arrays may be several inputs, and not the rows of one."""
        return self.graph is None or len(self.inputs) > 1

    def sublayers(self) -> list[Layer]:
        wired = self.graph.layers if self.graph else []
        return list(dict.fromkeys([*wired, *super().sublayers()]))

    @property
    def layers(self) -> list[Layer]:
        """The layers directly inside the model."""
        return [layer for layer in self.sublayers() if not isinstance(layer, Operation)]

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        """One of `layers`, by its name or its place."""
        layers = self.layers
        if (name is None) == (index is None):
            raise ValueError("get_layer takes either a name or an index.")
        for i, layer in enumerate(layers):
            if layer.name == name or index in (i, i - len(layers)):
                return layer
        wanted, names = index if name is None else name, [layer.name for layer in layers]
        raise ValueError(f"{self.name!r} has no layer {wanted!r}. Its layers are {names}.")

    @property
    def input(self) -> Any:
        """The symbol that the model takes, or a list or dict of them."""
        return self._graph().inputs

    @property
    def output(self) -> Any:
        """The symbol that the model gives, or a list or dict of them."""
        return self._graph().outputs

    @property
    def inputs(self) -> list[Symbol]:
        """`input` as a flat list."""
        return nests.flatten(self.input)

    @property
    def outputs(self) -> list[Symbol]:
        """`output` as a flat list."""
        return nests.flatten(self.output)

    @property
    def input_names(self) -> list[str]:
        """The name of each of `inputs`."""
        return names_of(self.input)

    @property
    def output_names(self) -> list[str]:
        """The name of each of `outputs`."""
        return names_of(self.output)

    @property
    def input_shape(self) -> Any:
        """The shape of `input`, with None for the batch size unless the Input states one."""
        return declared_shapes(self.input)

    @property
    def output_shape(self) -> Any:
        """The shape of `output`, likewise."""
        return declared_shapes(self.output)

    def _graph(self) -> Graph:
        if self.graph is None:
            raise AttributeError(f"{self.name!r} has no shape yet. Give it an Input, or call it.")
        return self.graph

    def layer_shapes(self) -> list[Any]:
        """The output shape of each of `layers`, where it is known."""
        if self.graph is None:
            return list(map(shape_from_build, self.layers))
        outputs = {layer: call.outputs(layer) for call, layer in self.graph.calls.items()}
        return [declared_shapes(outputs[x]) if x in outputs else None for x in self.layers]

    def summary(
        self,
        line_length: int | None = None,
        positions: Sequence[float] | None = None,
        print_fn: Callable[[str], Any] | None = None,
        expand_nested: bool = False,
        show_trainable: bool = False,
        layer_range: Sequence[str] | None = None,
    ) -> None:
        """Print each layer with its output shape and its number of weights. The table is at least
        `line_length` wide, and its columns end at the shares `positions` of that. `layer_range`
        names the first and the last layer to show."""
        columns = line_length, positions
        (print_fn or print)(
            summary_table(self, expand_nested, show_trainable, layer_range, *columns)
        )

    def get_config(self) -> dict[str, Any]:
        return saving("architecture").model_config(self)

    @classmethod
    def from_config(
        cls, config: dict[str, Any], custom_objects: CustomObjects | None = None
    ) -> Any:
        """A model with new weights, from what `get_config` gave."""
        with custom_object_scope(custom_objects):
            return saving("architecture").model_from_config(cls, config)

    def to_json(self, **options: Any) -> str:
        """The architecture, without weights, as Keras writes it."""
        return json.dumps(saving("architecture").describe(self), **options)

    def save(
        self, filepath: str | os.PathLike[str], overwrite: bool = True, **options: Any
    ) -> None:
        """Write the whole model to a `.keras` or `.h5` file."""
        saving("formats").save_model(self, filepath, overwrite, **options)

    def save_weights(self, filepath: str | os.PathLike[str], overwrite: bool = True) -> None:
        """Write the weights to a `.weights.h5` file."""
        saving("formats").save_weights(self, filepath, overwrite)

    def load_weights(self, filepath: str | os.PathLike[str], **options: Any) -> None:
        """Take the weights from a file of weights or of a whole model."""
        saving("formats").load_weights(self, filepath, **options)


def declared_shapes(symbols: Any) -> Any:
    return nests.apply(lambda x: x.shape, symbols)


def shape_from_build(layer: Layer) -> Any:
    """None for a layer whose `call` needs more than the input that it was built for."""
    try:
        return layer.build_shape and Layer.compute_output_shape(layer, layer.build_shape)
    except (TypeError, ValueError, AttributeError):
        return None
