"""A model's layers and wiring as Keras's JSON, and back."""

import copy
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tinynet import nests
from tinynet.layers.input import Input, InputLayer
from tinynet.layers.layer import Layer, symbols_for
from tinynet.layers.symbolic import Symbol
from tinynet.models.graph import Graph
from tinynet.models.model import Model
from tinynet.models.network import Network
from tinynet.models.sequential import Sequential
from tinynet.origins import is_ours
from tinynet.saving.keras2 import TENSOR, Writer, modern
from tinynet.saving.layout import loose_in
from tinynet.saving.objects import (
    Json,
    Spec,
    copy_of,
    decode,
    encode,
    layer_config,
    loose_variables,
)
from tinynet.utils.registry import CustomObjects, assigned, custom_object_scope

Results = dict[str, list[list[Symbol]]]  # by a layer's name, the outputs of each of its calls


def describe(model: Network) -> Spec:
    """The whole of a file's description of a model, less how it was compiled."""
    with assigned(loose_variables, loose_in(model)):
        spec = encode(model)
    return spec | {"build_config": {"input_shape": encode(describe_shape(model))}}


def describe_shape(model: Network) -> Any:
    """What to build it for; None if its wiring says so."""
    if model.graph:
        return model.input_shape if isinstance(model, Sequential) else None
    return model.build_shape


def rebuild(spec: Spec, is_built_later: bool = False) -> Model:
    model = decode(spec)
    if not isinstance(model, Model):
        raise ValueError(f"It describes a {type(model).__name__}, not a model.")
    build_config = spec.get("build_config") or {}
    shapes = [*build_config.get("shapes_dict", {}).values(), build_config.get("input_shape")]
    if shapes[0] and not model.graph:
        try:
            model.infer(symbols_for(decode(shapes[0])))
        except TypeError:  # its `call` takes further arguments, which no file has
            if not is_built_later:
                raise
    return model


def model_from_json(json_string: str, custom_objects: CustomObjects | None = None) -> Model:
    """The model that `to_json` describes, with new weights."""
    spec = json.loads(json_string)
    is_keras = '"sparse"' in json_string  # a setting of its inputs, which tinynet never writes
    if "keras_version" in spec:
        spec = up_to_date(spec, Writer(spec["keras_version"]))
    elif is_keras and {kind for kind, _ in default_training(spec)} - {"BatchNormalization"}:
        spec = up_to_date(spec, Writer("3.15"))  # Keras 3 names no release, but such calls tell
    with custom_object_scope(custom_objects):
        return rebuild(spec)


def clone_model(
    model: Model, input_tensors: Any = None, clone_function: Callable[[Layer], Layer] | None = None
) -> Model:
    """An equal model with new layers and new weights. It starts from the symbols `input_tensors`,
    if they are given, and `clone_function` gives what takes the place of each layer."""
    if input_tensors is not None or clone_function:
        return rewired(model, input_tensors, clone_function or copy_of)
    with assigned(loose_variables, loose_in(model)):
        clone = copy_of(model)
    if (shape := describe_shape(model)) and not clone.graph:
        clone.infer(symbols_for(shape))
    return clone


def rewired(model: Model, inputs: Any, replace: Callable[[Layer], Layer]) -> Model:
    if inputs is None and model.graph:
        inputs = nests.apply(
            lambda x: Input(batch_shape=x.shape, dtype=x.dtype, name=x.name), model.input
        )
    if isinstance(model, Sequential):
        start = [] if inputs is None else nests.flatten(inputs)
        return Sequential([*start, *map(replace, model.layers)], name=model.name)
    if not model.graph:
        raise ValueError("input_tensors and clone_function need a functional or Sequential model.")
    new = {x: replace(x) for x in model.layers if not isinstance(x, InputLayer)}
    graph = copy.copy(model.graph)
    graph.in_turn = [(new.get(x) or copy_of(x), call, False) for x, call, _ in graph.in_turn]
    return Model(inputs, graph.run(nests.flatten(inputs), None), name=model.name)


def model_config(model: Network) -> Spec:
    """What `Model.get_config` gives."""
    config = layer_config(model)
    if not is_ours(type(model).__init__):
        return config
    if isinstance(model, Sequential):
        start = [model.input.layer] if model.graph and isinstance(model.input, Symbol) else []
        return config | {"layers": encode([*start, *model.layers])}
    if model.graph:
        del config["dtype"]
        return config | graph_config(model.graph)
    return config


def graph_config(graph: Graph) -> Spec:
    # A symbol's place is its layer's name, which call of that layer it is, and which output.
    calls = defaultdict(list)
    for call in sorted(graph.calls, key=lambda call: call.serial):
        calls[graph.calls[call]].append(call)
    cuts = {  # inputs that were taken from the middle of another model
        x.key: InputLayer(x.shape[1:], name=f"{x.name}_input_{i}")
        for i, x in enumerate(nests.flatten(graph.inputs))
        if not isinstance(x.layer, InputLayer)
    }

    def place(x: Symbol) -> list[Any]:
        if x.key in cuts or isinstance(x.layer, InputLayer):
            return [cuts.get(x.key, x.layer).name, 0, 0]
        return [x.name, calls[x.layer].index(x.call), x.index]

    def argument(x: object) -> Json:
        if not isinstance(x, Symbol):
            return encode(x)
        config = {"shape": list(x.shape), "dtype": x.dtype, "keras_history": place(x)}
        return {"class_name": TENSOR, "config": config}

    def end(x: Symbol) -> list[str | int]:
        name, number, index = place(x)
        return [name, number + (x.key not in cuts and is_functional(x.layer)), index]

    layers = []
    for layer in [*cuts.values(), *graph.layers]:
        nodes = [{"args": c.args, "kwargs": c.named} for c in calls[layer] if c.args]
        layers.append(spec := encode(layer))
        spec |= {"name": layer.name, "inbound_nodes": nests.apply(argument, nodes)}
    both = {"input_layers": graph.inputs, "output_layers": graph.outputs}
    return {"layers": layers, **nests.apply(end, both)}


def is_functional(layer: Layer) -> bool:
    """Among a model's ends, Keras counts a functional model's own wiring as its first call."""
    return isinstance(layer, Network) and bool(layer.graph) and not isinstance(layer, Sequential)


def model_from_config(kind: type[Network], config: Spec) -> Network:
    """What `Model.from_config` does."""
    if "layers" not in config:
        return kind(**config)
    if issubclass(kind, Sequential):
        layers = decode(config["layers"])
        if layers and isinstance(first := layers[0], InputLayer):
            # Keras notes the size of the first batch that a model saw.
            layers[0] = InputLayer(first.batch_shape[1:], dtype=first.dtype, name=first.name)
        model: Network = kind(layers, name=config.get("name"))
    else:
        model = kind(*wire_up(config), name=config.get("name"))
    model._trainable = bool(config.get("trainable", True))  # each layer has said for itself
    return model


def wire_up(config: Spec) -> tuple[object, object]:
    """Call the layers as the config says. Returns the model's inputs and outputs."""
    layers = {spec["name"]: decode(spec) for spec in config["layers"]}
    results = {
        name: [[x.output]] if isinstance(x, InputLayer) else [] for name, x in layers.items()
    }
    nodes = {spec["name"]: spec["inbound_nodes"][::-1] for spec in config["layers"]}
    blocked = defaultdict(list)  # the layers that wait for each layer's next call
    ready = list(layers)[::-1]
    while ready:
        name = ready.pop()
        while nodes[name]:
            try:
                node = arguments(nodes[name][-1], results)
            except NotYet as source:
                blocked[source.args[0]].append(name)
                break
            named = {key: value for key, value in node["kwargs"].items() if value is not None}
            results[name].append(nests.flatten(layers[name](*node["args"], **named)))
            nodes[name].pop()
            ready += blocked.pop(name, [])
    if any(nodes.values()):
        raise ValueError("Its layers wait for each other in a circle.")
    inputs, outputs = config["input_layers"], config["output_layers"]
    return ends(inputs, layers, results), ends(outputs, layers, results)


def arguments(spec: Json, results: Results) -> Any:
    if isinstance(spec, list | tuple):
        return [arguments(each, results) for each in spec]
    if isinstance(spec, dict) and spec.get("class_name") == TENSOR:
        name, number, index = spec["config"]["keras_history"]
        if number >= len(results[name]):
            raise NotYet(name)
        return results[name][number][index]
    if isinstance(spec, dict) and "class_name" not in spec:
        return {key: arguments(each, results) for key, each in spec.items()}
    return decode(spec)


def ends(spec: Spec | list[Any], layers: Mapping[str, Layer], results: Results) -> object:
    if isinstance(spec, dict):
        return {key: ends(each, layers, results) for key, each in spec.items()}
    if not isinstance(spec[0], str):
        return [ends(each, layers, results) for each in spec]
    name, number, index = spec
    return results[name][number - is_functional(layers[name])][index]


def up_to_date(spec: Spec, writer: Writer) -> Spec:
    """A description as the present Keras would have written it."""
    if writer.release < (2,):
        raise ValueError(f"Keras {writer.version} wrote it, and tinynet reads 2.0 and later.")
    if writer.is_keras2:
        return modern(spec, writer)
    for _, named in default_training(spec) if writer.release < (3, 16) else ():
        del named["training"]
    return spec


def default_training(spec: Spec) -> Iterator[tuple[str, Spec]]:
    """Up to 3.15, Keras noted a layer's default for `training` on each call, and overrode it in
    `fit` and `predict`. Taken at its word, Dropout would never drop and RandomFlip always flip."""
    for layer in spec.get("config", {}).get("layers", ()):
        yield from default_training(layer)
        for node in () if "layers" in layer["config"] else layer.get("inbound_nodes", ()):
            if node["kwargs"].get("training") is layer["class_name"].startswith("Random"):
                yield layer["class_name"], node["kwargs"]


class NotYet(Exception):
    """A call needs the result of one that has not been made."""
