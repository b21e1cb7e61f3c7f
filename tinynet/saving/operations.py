"""The ops in a functional model, by the names of Keras's classes for them."""

import inspect
from collections.abc import Callable
from typing import Any

from tinynet import activations, ops
from tinynet.arguments import snake_case
from tinynet.layers.operations import Operation
from tinynet.layers.symbolic import get_item
from tinynet.ops.masking import mask_of
from tinynet.origins import is_ours
from tinynet.saving.keras2 import OPS_MODULE, Spec
from tinynet.utils.registry import find

USERS = "tinynet.op"  # in place of a module, for an op that a user has declared
KERAS_MODULES = {  # by an op's name or its file's; the rest are in `OPS_MODULE`
    "core": "cast convert_to_tensor stop_gradient unstack",
    "math": "erf in_top_k logsumexp rsqrt top_k",
    "linalg": "norm",
    "nn": """one_hot normalize relu sigmoid softmax log_softmax log_sigmoid moments
        depthwise_conv separable_conv layer_normalization tinynet.ops.rectifiers
        tinynet.ops.pool tinynet.ops.averaging tinynet.ops.conv tinynet.ops.conv_transpose
        tinynet.ops.crossentropy tinynet.ops.attention""",
    "image": "tinynet.ops.image",
}
# Keras has further settings, which ask for nothing at these values or at None.
IDLE_AT = {"data_format": "channels_last", "order": 2, "mode": "constant"}
IDLE_AT |= dict.fromkeys(["negative_slope", "threshold", "sparse", "rms_scaling"], 0)
KERAS_SPELLINGS = {"LayerNormalization": "LayerNorm", "RgbToGrayscale": "RGBToGrayscale"}
OTHER_NAMES: dict[str, Any] = {"getitem": get_item, "maskof": mask_of}
OTHER_NAMES |= {"truedivide": ops.divide, "layernorm": ops.layer_normalization}


def op_named(kind: str) -> Callable[..., Any] | None:
    known = {**vars(activations), **vars(ops.image), **vars(ops)}
    public = {name.replace("_", ""): f for name, f in known.items() if name[0] != "_"}
    found: Any = (public | OTHER_NAMES).get(kind.replace("_", "").lower())
    is_op = hasattr(found, "__wrapped__") or found in OTHER_NAMES.values()  # no helper or class
    return found if is_op else None


def encode_operation(layer: Operation, settings: Spec, name_of: Callable[..., str]) -> Spec:
    function, module = layer.function, None
    if is_ours(function):
        if op_named(layer.kind) is None:
            raise ValueError(f"Cannot save the op {layer.name!r}. Call it in a Layer subclass.")
        keys = {function.__name__, function.__module__}
        homes = (home for home, names in KERAS_MODULES.items() if keys & {*names.split()})
        module = OPS_MODULE.replace("numpy", next(homes, "numpy"))
    name = KERAS_SPELLINGS.get(layer.kind, layer.kind) if module else name_of(function)
    config = {"name": layer.name} | {k: x for k, x in settings.items() if k != "optimize"}
    return {
        "module": module or USERS,
        "class_name": name,
        "config": config,
        "registered_name": name,
    }


def is_operation(spec: Spec) -> bool:
    if "module" not in spec:  # a `.h5` file names no modules, but any layer says if it trains
        kind, is_plain = spec["class_name"], "trainable" not in spec["config"]
        return "inbound_nodes" in spec and is_plain and bool(op_named(kind) and not find(kind))
    return str(spec["module"]).startswith(("keras.src.ops.", "keras.src.activations.", USERS))


def decode_operation(spec: Spec, settings: Spec) -> Operation:
    kind = spec["class_name"]
    function = find(kind) if spec.get("module") == USERS else op_named(kind)
    if function is None:
        raise ValueError(
            f"It needs the op {snake_case(kind)!r}, which tinynet does not have. If it is your "
            f"own, pass custom_objects={{{kind!r}: ...}}."
        )
    name, taken = settings.pop("name"), inspect.signature(function).parameters
    idle = [k for k, x in settings.items() if k not in taken and x in (None, IDLE_AT.get(k))]
    return Operation(function, {k: x for k, x in settings.items() if k not in idle}, name)
