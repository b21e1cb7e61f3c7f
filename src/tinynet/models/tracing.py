"""A subclassed model whose `call` only passes tensors between layers is a functional model in
disguise. Its functional twin shares its layers, and can be fused and replayed."""

import dis
import inspect
from typing import Any

from tinynet import nests
from tinynet.layers.input import Input
from tinynet.layers.layer import Layer
from tinynet.layers.symbolic import Symbol
from tinynet.models.batches import Batches
from tinynet.models.network import Network

PLAIN = bool | int | float | str | None
HARMLESS_NAMES = ("enumerate", "len", "range", "reversed", "zip")
STATEFUL_CODE = ("IMPORT", "STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "DELETE")
FEWEST_BATCHES = 8  # below this, tracing costs more than it saves


def wired_twin(model: Any, batches: Batches, training: bool) -> Layer:
    """The twin, or else the model itself. Ask again after a callback may have changed it."""
    if model.graph or batches.count < FEWEST_BATCHES or not only_calls_layers(model):
        return model
    arrays = batches.sources.x if hasattr(batches.sources, "x") else batches.sources
    inputs = nests.pack(
        (Input(x.shape[1:], name=f"input {i}") for i, x in enumerate(nests.flatten(arrays))), arrays
    )
    try:
        outputs = model.run((inputs,), {"training": training})
        twin = Network(inputs, outputs, model.name)
    except (AttributeError, TypeError, ValueError):  # it did something that needs values
        return model
    if nests.apply(id, twin.output) != nests.apply(id, outputs):
        return model
    # An unchanged twin is kept, since a new one would have to be recorded anew.
    twins = vars(model).setdefault("_twins", Twins())
    if twins.wirings.get(training) != (present := wiring(twin)):
        twins.wirings[training], twins.networks[training] = present, twin
    return twins.networks[training]


class Twins:
    """By `training`. In a plain dict, the twins would count as layers of the model."""

    def __init__(self) -> None:
        self.wirings: dict[bool, Any] = {}
        self.networks: dict[bool, Network] = {}


def only_calls_layers(model: Layer) -> bool:
    """Whether `call` changes nothing and names nothing but the model's layers and settings."""
    if (
        not inspect.isfunction(call := type(model).call)
        or type(model).__call__ is not Layer.__call__
    ):
        return False
    code = call.__code__
    if code.co_freevars or any(map(inspect.iscode, code.co_consts)):
        return False
    for each in dis.Bytecode(code):
        if any(word in each.opname for word in STATEFUL_CODE):
            return False
        if each.opname == "LOAD_GLOBAL":
            if each.argval not in HARMLESS_NAMES or each.argval in call.__globals__:
                return False
        elif each.opcode in dis.hasname:
            parts = nests.flatten(vars(model).get(each.argval, NotImplemented))
            if not all(isinstance(part, Layer | PLAIN) for part in parts):
                return False
    return True


def wiring(twin: Network) -> Any:
    """Equal for twins that do the same."""
    assert twin.graph
    numbers = {call: i for i, call in enumerate(twin.graph.calls)}

    def describe(x: Any) -> Any:
        return (numbers.get(x.call), x.index, x.shape) if isinstance(x, Symbol) else repr(x)

    return nests.apply(describe, twin.output), [
        (
            getattr(layer, "kind", layer) if call.args else layer.name,
            nests.apply(describe, (call.args, call.named)),
        )
        for call, layer in twin.graph.calls.items()
    ]
