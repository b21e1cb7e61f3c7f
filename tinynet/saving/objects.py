"""Layers, losses and the like as Keras's JSON, and back. A name in a file is only ever looked up
in a table: nothing is imported by it."""

import functools
import inspect
import re
from collections.abc import Callable, Container, Mapping, Sequence
from contextvars import ContextVar
from types import ModuleType
from typing import Any, ParamSpec, TypeVar, overload

import numpy as np

from tinynet import (
    activations,
    constraints,
    initializers,
    layers,
    losses,
    metrics,
    optimizers,
    regularizers,
)
from tinynet.arguments import KERAS_DEFAULTS, parameters
from tinynet.autodiff import Op, Tensor
from tinynet.layers.functions import Lambda
from tinynet.layers.input import InputLayer
from tinynet.layers.layer import Layer
from tinynet.layers.operations import Operation
from tinynet.layers.variable import Variable
from tinynet.models.model import Model
from tinynet.models.sequential import Sequential
from tinynet.origins import is_ours
from tinynet.saving.keras2 import Spec, keras2_hard_sigmoid
from tinynet.saving.operations import decode_operation, encode_operation, is_operation, op_named
from tinynet.utils import registry

P = ParamSpec("P")
T = TypeVar("T")
L = TypeVar("L", bound=Layer)
Json = bool | int | float | str | Sequence["Json"] | Mapping[str, "Json"] | None

FAMILIES: dict[str, tuple[ModuleType, type]] = {  # by Keras's module
    "keras.layers": (layers, Layer),
    "keras.initializers": (initializers, initializers.Initializer),
    "keras.constraints": (constraints, constraints.Constraint),
    "keras.regularizers": (regularizers, regularizers.Regularizer),
    "keras.optimizers": (optimizers, optimizers.Optimizer),
    "keras.optimizers.schedules": (optimizers.schedules, optimizers.schedules.LearningRateSchedule),
    "keras.losses": (losses, losses.Loss),
    "keras.metrics": (metrics, metrics.Metric),
}
MODELS = {"Sequential": Sequential, "Functional": Model, "InputLayer": InputLayer}
# Settings of earlier releases. The first make no difference, and the others none at these values.
IDLE = {"implementation", "input_length", "fused", "query_shape", "key_shape", "value_shape"}
IDLE |= {"fn", "is_legacy_optimizer", "jit_compile", "ema_overwrite_frequency", "value_range"}
IDLE |= {"use_one_hot_matmul", "verify_shape"}
IDLE_AT = {"time_major": False, "virtual_batch_size": None, "adjustment": None}
OTHER_FUNCTIONS: dict[str, registry.Maker] = {
    keras2_hard_sigmoid.__name__: keras2_hard_sigmoid,
    "softmax_v2": activations.softmax,  # from `tf.nn`
    "log_softmax_v2": activations.log_softmax,
}

# The layers met so far in one model, since one layer can be part of several nested models.
_seen: ContextVar[dict[object, Any] | None] = ContextVar("seen", default=None)
# While a copy is being made, the classes and functions met so far, by the names given to them.
_users_things: ContextVar[dict[str, registry.Maker] | None] = ContextVar("things", default=None)
# The variables that the model being described holds, and that none of its layers made.
loose_variables: ContextVar[Container[Variable]] = ContextVar("loose_variables", default=())


def remembering_layers(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def run(*args: P.args, **named: P.kwargs) -> T:
        if _seen.get() is not None:
            return function(*args, **named)
        with registry.assigned(_seen, {}):
            return function(*args, **named)

    return run


def class_name(thing: object) -> str:
    return "Functional" if type(thing) is Model else type(thing).__name__


def name_of(thing: registry.Maker, otherwise: str | None = None) -> str:
    """`otherwise` is for a function that has no name of its own."""
    has_name = getattr(thing, "__name__", "<lambda>") != "<lambda>"
    name = registry.registered_name(thing) if has_name or not otherwise else otherwise
    if (met := _users_things.get()) is None:
        return name
    met[name] = met[unique := f"{id(thing)}>{name}"] = thing
    return unique


def copy_of(layer: L, **changes: object) -> L:
    """An equal layer with new weights, whatever classes and functions of a user's it needs."""
    met: dict[str, registry.Maker] = {}
    with registry.assigned(_users_things, met), registry.assigned(_seen, None):
        spec = encode(layer)
    with registry.custom_object_scope(met), registry.assigned(_seen, None):
        return decode(spec | {"config": spec["config"] | changes})


# ---- Writing


@overload
def encode(value: Layer | dict[str, Any]) -> Spec: ...
@overload
def encode(value: object) -> Json: ...
@remembering_layers
def encode(value: object) -> Json:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [encode(each) for each in value]
    if isinstance(value, dict):
        return {key: encode(each) for key, each in value.items()}
    if isinstance(value, slice):
        ends = {"start": value.start, "stop": value.stop, "step": value.step}
        return {"class_name": "__slice__", "config": encode(ends)}
    if value is ...:
        return {"class_name": "__ellipsis__", "config": {}}
    if isinstance(value, np.generic):
        return value.item()
    if inspect.isfunction(value) or isinstance(value, Op):
        return encode_function(value)
    spec = encode_array(value) if isinstance(value, np.ndarray | Tensor) else encode_object(value)
    seen, is_shared = _seen.get(), isinstance(value, Layer) or "variable" in spec
    if is_shared and seen is not None:
        first, number = seen.setdefault(value, (spec, len(seen) + 1))
        if first is not spec:
            spec["shared_object_id"] = first["shared_object_id"] = number
    return spec


def encode_array(array: np.ndarray | Tensor) -> Spec:
    config = {"value": np.asarray(array).tolist(), "dtype": array.dtype.name}
    spec: Spec = {"class_name": "__numpy__", "config": config}
    if isinstance(array, Variable) and array in loose_variables.get():
        spec["variable"] = {"name": array.name, "trainable": array.is_parameter}
    return spec


def encode_function(function: registry.Maker) -> Json:
    tables = (activations.BY_NAME, metrics.BY_NAME)
    if name := next((name for known in tables for name in known if known[name] is function), None):
        return name
    return function_spec(name_of(function))


def function_spec(name: str) -> Spec:
    return {"module": "builtins", "class_name": "function", "config": name, "registered_name": name}


def encode_object(thing: object) -> Spec:
    kind, name = type(thing), class_name(thing)
    if isinstance(thing, Operation):
        return encode_operation(thing, encode(dict(thing.settings)), name_of)
    module = next((key for key, (_, base) in FAMILIES.items() if isinstance(thing, base)), None)
    if hasattr(thing, "get_config"):
        config = thing.get_config()
    elif module:
        config = {name: getattr(thing, name) for name in parameters(kind) if hasattr(thing, name)}
    else:
        raise TypeError(
            f"Cannot save {thing!r}, which has no get_config(). Give one to it, or to the layer "
            "that holds it; or save the weights alone with save_weights."
        )
    if not (isinstance(thing, Layer) and is_ours(type(thing).get_config)):  # which has encoded it
        config = encode(config)
    spec = {"module": module, "class_name": name, "config": config, "registered_name": None}
    if kind is Model:
        spec |= {"module": "keras.src.models.functional", "registered_name": name}
    elif kind is Sequential:
        spec["module"] = "keras"
    elif not is_ours(kind):
        spec |= {"module": None, "registered_name": name_of(kind)}
    return spec


def layer_config(layer: Layer) -> Spec:
    """What `Layer.get_config` gives: the arguments that make an equal layer."""
    kind = type(layer)
    config = {"name": layer.name, "trainable": layer.trainable, "dtype": layer.dtype}
    if isinstance(layer, InputLayer):
        return {"batch_shape": list(layer.batch_shape), "dtype": layer.dtype, "name": layer.name}
    if kind is Lambda:
        return config | lambda_config(layer)
    if is_ours(kind.__init__) or not is_ours(kind.get_config):
        base = next(base for base in kind.__mro__ if is_ours(base))
        names = [] if isinstance(layer, Model) else parameters(base)
        return encode(
            config | {name: getattr(layer, name) for name in names if hasattr(layer, name)}
        )
    # A user's class with no get_config is made again from the arguments that it was given.
    positional = list(inspect.signature(kind.__init__).parameters)[1:]
    given = dict(zip(positional, layer.given_arguments["args"])) | layer.given_arguments["named"]
    return encode(given | {key: value for key, value in config.items() if accepts(kind, key)})


def lambda_config(layer: Any) -> Spec:
    """Functions go by their names. One that has none goes by the layer's."""
    config = {"arguments": layer.arguments}
    config |= {"output_shape": None if callable(layer.output_shape) else layer.output_shape}
    config = encode({key: value for key, value in config.items() if value is not None})
    for key, name in (("function", layer.name), ("mask", f"{layer.name}_mask")):
        if callable(function := getattr(layer, key)):
            config[key] = function_spec(name_of(function, name))
            if is_ours(function):  # one of the ops
                config[key] |= {"module": "keras.ops"}
        elif function is not None:
            config[key] = encode(function)
    return config


def accepts(kind: type, name: str) -> bool:
    found = inspect.signature(kind.__init__).parameters  # type: ignore[misc]
    return name in found or any(p.kind == p.VAR_KEYWORD for p in found.values())


# ---- Reading


@remembering_layers
def decode(spec: Json, family: str = "keras.layers") -> Any:
    """`family` is where to look first for a class that the file gives no module for."""
    if isinstance(spec, list):
        return [decode(each, family) for each in spec]
    if not isinstance(spec, dict):
        return spec
    if "class_name" not in spec:
        return {key: decode_argument(key, value, family) for key, value in spec.items()}
    name, config = spec["class_name"], spec.get("config", {})
    if name == "__tuple__":
        return tuple(decode(config["value"] if config else spec["items"], family))
    if name in ("__numpy__", "__tensor__") and "variable" not in spec:
        return decode_array(config)
    if name == "__slice__":
        return slice(*(config[key] for key in ("start", "stop", "step")))
    if name == "__ellipsis__":
        return ...
    if name == "DTypePolicy":
        return config["name"]
    if name == "function":
        return decode_function(spec)
    seen, key = _seen.get(), spec.get("shared_object_id")
    assert seen is not None
    if key not in seen:
        thing = make(spec, family)
        if key is None or not isinstance(thing, Layer | Variable):
            return thing
        seen[key] = thing
    return seen[key]


def decode_array(config: Spec) -> np.ndarray:
    is_integer = re.fullmatch(r"u?int\d+|bool", str(config.get("dtype")))
    return np.array(config["value"], config["dtype"] if is_integer else np.float32)


def decode_argument(key: str, value: Json, family: str) -> object:
    if isinstance(value, str) and key.endswith("activation"):  # as .h5 files name a user's function
        return registry.find(value) or OTHER_FUNCTIONS.get(value, value)
    return decode(value, "keras.initializers" if key.endswith("initializer") else family)


def decode_function(spec: Spec) -> registry.Maker:
    name = spec["config"]
    if found := registry.find(name, name.rpartition(">")[2]):
        return found
    if name in OTHER_FUNCTIONS:
        return OTHER_FUNCTIONS[name]
    is_keras = str(spec.get("module")).startswith(("keras", "tensorflow"))
    if is_keras and name in activations.BY_NAME:
        return activations.BY_NAME[name]
    # Earlier releases name no module for their own losses.
    if (is_keras or spec.get("registered_name") == "function") and name in metrics.BY_NAME:
        return metrics.BY_NAME[name]
    raise unknown("function", name)


def make(spec: Spec, family: str) -> object:
    name, config, module = spec["class_name"], dict(spec["config"]), spec.get("module", family)
    if name == "__numpy__":
        dtype = np.float64 if config["dtype"] == "float64" else decode_array(config).dtype
        return Variable(np.array(config["value"], dtype), **spec["variable"])
    if is_operation(spec):
        return decode_operation(spec, decode(config))
    kind = registry.find(spec.get("registered_name"), name)
    if kind is None or spec.get("module") in FAMILIES:
        is_keras = str(module).startswith("keras") and not module.startswith("keras.src.ops")
        kind = (is_keras and our_class(name, module)) or kind
    if not isinstance(kind, type):
        raise unknown("layer" if family == "keras.layers" else "class", name)

    if kind is Lambda:
        config = without_code(config)
    if issubclass(kind, Model) and "layers" in config:
        return kind.from_config(config)  # which decodes its layers as it wires them
    config = {key: value for key, value in decode(config).items() if is_needed(kind, key, value)}
    if kind is metrics.MeanMetricWrapper and isinstance(config["fn"], str):
        config["fn"] = decode_function({"module": "keras.metrics", "config": config["fn"]})
    thing = kind.from_config(config) if hasattr(kind, "from_config") else kind(**config)
    if isinstance(thing, Layer) and not spec["config"].get("trainable", True):
        thing.trainable = False
    return thing


def without_code(config: Spec) -> Spec:
    """A Lambda's config, with names for functions. Keras writes the bytecode of those that have
    none, which is never looked at."""
    kept: Spec = {key: config[key] for key in ("name", "trainable", "arguments") if key in config}
    layer = config.get("name", "lambda")
    for key, name in (("function", layer), ("mask", f"{layer}_mask")):
        if (given := config.get(key)) is None and key == "mask":
            continue
        kind = given.get("class_name") if isinstance(given, dict) else None
        if kind == "function" or config.get(f"{key}_type") == "function":
            name = config[key]["config"] if kind else config[key]
        is_op = kind == "function" and str(config[key].get("module")).startswith("keras")
        found = registry.find(name, name.rpartition(">")[2]) or (is_op and op_named(name))
        if kind in ("__numpy__", "__tensor__"):  # a fixed mask
            found = given
        elif not found:
            raise ValueError(
                f"Its Lambda layer {layer!r} needs a function, and tinynet never loads "
                f"code from a file. Pass custom_objects={{{name!r}: the_function}}."
            )
        kept[key] = found
    return kept


def our_class(name: str, module: str) -> type | None:
    for key in sorted(FAMILIES, key=lambda key: key != module):
        namespace, base = FAMILIES[key]
        found = vars(namespace).get(name.removesuffix("Initializer"))  # as earlier releases wrote
        if isinstance(found, type) and issubclass(found, base):
            return found
    return MODELS.get(name)


def is_needed(kind: type, key: str, value: Any) -> bool:
    """False for an argument that the class lacks, where that makes no difference."""
    if is_ours(kind) and (key in IDLE or (key in IDLE_AT and value is IDLE_AT[key])):
        return key in parameters(kind)
    is_default = key in KERAS_DEFAULTS and not np.ndim(value) and value in KERAS_DEFAULTS[key]
    return accepts(kind, key) or not (is_default or key in ("name", "trainable"))


def unknown(what: str, name: str) -> ValueError:
    return ValueError(
        f"It needs the {what} {name!r}, which tinynet does not have. If it is your own, pass "
        f"custom_objects={{{name!r}: ...}}."
    )


def serialize_keras_object(obj: object) -> Json:
    """A layer, an initializer or the like as JSON, as for a `get_config` of your own."""
    return encode(obj)


def deserialize_keras_object(
    config: Any, custom_objects: registry.CustomObjects | None = None, safe_mode: bool = True
) -> Any:
    """Undo `serialize_keras_object`. What has been made already is left as it is."""
    with registry.custom_object_scope(custom_objects):
        return decode(config)
