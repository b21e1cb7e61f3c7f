"""Keras 2's description of a model, rewritten as Keras 3 would have written it."""

import json
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from tinynet import activations, ops
from tinynet.autodiff import Tensor, as_tensor
from tinynet.layers.layer import Layer

Spec = dict[str, Any]  # a JSON object in Keras's layout, in which each key has a type of its own
TENSOR, OPS_MODULE = "__keras_tensor__", "keras.src.ops.numpy"
OPERATORS = {  # by TensorFlow's names for functions, and for the nodes of its graphs
    **dict.fromkeys(["__operators__.add", "math.add", "Add", "AddV2"], "Add"),
    **dict.fromkeys(["math.subtract", "Sub"], "Subtract"),
    **dict.fromkeys(["math.multiply", "Mul"], "Multiply"),
    **dict.fromkeys(["math.truediv", "math.divide", "RealDiv"], "TrueDivide"),
}


class Writer(NamedTuple):
    """The Keras that wrote a file."""

    version: str
    backend: str | None = None

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.version)[:3]))

    @property
    def is_keras2(self) -> bool:
        return self.release < (3,)

    @property
    def is_standalone(self) -> bool:
        """Up to 2.3, `keras` and `tf.keras` were two libraries, which differ in a few formulas."""
        return self.release < (2, 4) and not self.version.endswith("-tf")


def keras2_hard_sigmoid(x: Tensor) -> Tensor:
    """clip(x / 5 + 1 / 2, 0, 1). Keras 3's `hard_sigmoid` divides by 6."""
    return ops.clip(as_tensor(x) * 0.2 + 0.5, 0.0, 1.0)


def warn_of_other_gates(model: Layer, writer: Writer, config: Spec | None) -> None:
    """Weights do not say what they were trained with, and a script that builds the model for them
    now gets other functions than it did then."""
    was_default = writer.release < (2, 3) and not writer.version.endswith("-tf")
    was_used = '"hard_sigmoid"' in json.dumps(config) if config else was_default
    for layer in model.walk():
        used = [getattr(layer, key, None) for key in ("activation", "recurrent_activation")]
        if activations.hard_sigmoid in used or (was_used and used[1] is activations.sigmoid):
            warnings.warn(
                f"Keras {writer.version} wrote these weights. If layer {layer.name!r} had its "
                "hard_sigmoid, which was the default for gates up to 2.2, give it "
                "tn.saving.keras2_hard_sigmoid: any other gives other numbers.",
                stacklevel=4,
            )


def modern(spec: Any, writer: Writer) -> Any:
    """Any part of a description: a model, a layer, a loss, or a plain setting."""
    if isinstance(spec, list):
        return [modern(each, writer) for each in spec]
    if not isinstance(spec, dict):
        return spec
    kind, config = spec.get("class_name"), spec.get("config")
    if spec.get("type") == "ndarray":
        return spec["value"]
    if kind in ("__tuple__", "TensorShape") and not isinstance(config, dict):
        return {"class_name": "__tuple__", "items": modern(spec.get("items", config), writer)}
    if kind == "Policy":
        return spec["config"]["name"]
    if kind == "Sequential":
        return modern_sequential(spec, writer)
    if not (kind and isinstance(config, dict)):
        return {key: modern(value, writer) for key, value in spec.items()}
    if "input_layers" in config:
        kind = "Functional" if kind == "Model" else kind
        return spec | {"class_name": kind, "config": config | modern_graph(config, writer)}
    kind = re.sub(r"^(BatchNormalization)V\d$", r"\1", kind)
    return spec | {"class_name": kind, "config": modern_settings(kind, config, writer)}


def modern_settings(kind: str, old: Spec, writer: Writer) -> Spec:
    config = modern(old, writer)
    shape = config.pop("batch_input_shape", None)
    if kind == "InputLayer":
        return {"batch_shape": shape} | config
    if re.fullmatch(r"float64|u?int\d+", str(config.get("dtype"))):  # that of the first input
        config["dtype"] = "float32"
    for key in {"activation", "recurrent_activation"} & config.keys():
        if config[key] == "hard_sigmoid":
            config[key] = {"class_name": "function", "config": keras2_hard_sigmoid.__name__}
    if config.get("reduction") == "auto":
        config["reduction"] = "sum_over_batch_size"
    if kind == "GRU":
        config.setdefault("reset_after", False)
    if kind == "BatchNormalization" and isinstance(config["axis"], list):
        config["axis"], *others = config["axis"]
        if others:
            raise ValueError(f"Its layer {config['name']!r} normalizes along several axes.")
    is_bilinear = kind == "UpSampling2D" and config.get("interpolation") == "bilinear"
    if is_bilinear and (writer.is_standalone or writer.release < (2, 3)):
        raise ValueError(
            f"Its layer {config['name']!r} is bilinear, which Keras {writer.version} may compute "
            "from the pixels' corners. tinynet, like later releases, uses their centres."
        )
    return config


def settings_in(spec: Spec) -> Spec:
    """Up to Keras 2.2.2, a Sequential model's were only its list of layers."""
    return {"layers": spec["config"]} if isinstance(spec["config"], list) else spec["config"]


def modern_sequential(spec: Spec, writer: Writer) -> Spec:
    """Its first layer used to state the input's shape."""
    config = settings_in(spec)
    layers = config["layers"]
    first = settings_in(layers[0]) if layers and layers[0]["class_name"] != "InputLayer" else {}
    if "batch_input_shape" in first:
        start = {key: first.get(key) for key in ("batch_input_shape", "dtype")}
        start["name"] = f"{first['name']}_input"
        layers = [{"class_name": "InputLayer", "config": start}, *layers]
    build_config = {"input_shape": modern(config.get("build_input_shape"), writer)}
    config = {"name": spec.get("name")} | config | {"layers": modern(layers, writer)}
    return {"build_config": build_config} | spec | {"config": config}


def modern_graph(config: Spec, writer: Writer) -> Spec:
    """A tensor's place was [layer, call, output], and a call was a nest of its inputs' places,
    each followed by the call's other arguments."""
    specs = {spec["name"]: spec for spec in config["layers"]}
    ends = {key: config[key] for key in ("input_layers", "output_layers")}

    def is_place(x: Any) -> bool:
        is_list = isinstance(x, list) and len(x) in (3, 4)
        return is_list and isinstance(x[0], str) and isinstance(x[1], int)

    def at_places(function: Callable[[list[Any]], Any], x: Any) -> Any:
        if is_place(x):
            return function(x)
        if isinstance(x, dict):
            return {key: at_places(function, each) for key, each in x.items()}
        return [at_places(function, each) for each in x] if isinstance(x, list) else x

    # Some releases count a nested model's own wiring as its first call. But every call leads to
    # an output, so the lowest number that the file mentions is that of the first real one.
    first: dict[str, int] = {}

    def note(place: list[Any]) -> None:
        first[place[0]] = min(place[1], first.get(place[0], place[1]))
        at_places(note, place[3:])

    at_places(note, [ends, *(spec["inbound_nodes"] for spec in specs.values())])

    def tensor(place: list[Any]) -> Any:
        name, number, index = place[:3]
        if name == "_CONSTANT_VALUE":
            return index
        history = [name, number - first[name], index]
        return {"class_name": TENSOR, "config": {"keras_history": history}}

    def end(place: list[Any]) -> list[Any]:
        name, number, index = place
        return [name, number - first[name] + ("input_layers" in specs[name]["config"]), index]

    def call(kind: str, node: Any) -> Spec:
        places: list[list[Any]] = []
        at_places(places.append, node)
        inputs, named = at_places(tensor, node), at_places(tensor, dict(*places[0][3:]))
        if kind in ("SimpleRNN", "LSTM", "GRU") and len(places) > 1:
            inputs, *named["initial_state"] = inputs
        is_one = isinstance(inputs, list) and len(inputs) == 1
        return {"args": [inputs[0] if is_one else inputs], "kwargs": modern(named, writer)}

    def layer(spec: Spec) -> Spec:
        nodes = [call(spec["class_name"], node) for node in spec["inbound_nodes"]]
        if spec["class_name"] in ("TFOpLambda", "TensorFlowOpLayer"):
            return arithmetic(spec, nodes)
        return modern(spec | {"inbound_nodes": []}, writer) | {"inbound_nodes": nodes}

    return {"layers": list(map(layer, specs.values())), **at_places(end, ends)}


def arithmetic(spec: Spec, nodes: list[Spec]) -> Spec:
    """`+`, `-`, `*` or `/` between layers, which became a call of TensorFlow's function."""
    config, name = spec["config"], spec["name"]
    function = config.get("function") or config["node_def"]["op"]
    if function not in OPERATORS:
        raise ValueError(f"Its layer {name!r} calls TensorFlow's {function}, which tinynet lacks.")
    for node in nodes:
        (given,) = node["args"]
        operands = given if isinstance(given, list) else [given]
        for place, constant in config.get("constants", {}).items():
            operands.insert(int(place), constant)
        operands += [node["kwargs"]["y"]] if "y" in node["kwargs"] else []
        if len(operands) != 2 or any(isinstance(x, list) for x in operands):
            raise ValueError(f"Its layer {name!r} computes with a constant that is an array.")
        node |= {"args": operands, "kwargs": {}}
    kind = {"module": OPS_MODULE, "class_name": OPERATORS[function], "config": {"name": name}}
    return kind | {"name": name, "inbound_nodes": nodes}
