"""A subclassed model whose `call` only passes tensors between layers and ops is a functional model
in disguise. Its functional twin shares its layers, and can be fused and replayed."""

import dis
import inspect
import itertools
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from tinynet import activations, layers, nests, ops
from tinynet.autodiff import Op
from tinynet.layers.arithmetic import Operation
from tinynet.layers.layer import Layer
from tinynet.layers.symbolic import Symbol
from tinynet.models.batches import Batches
from tinynet.models.graph import Graph
from tinynet.models.network import Network

PLAIN = bool | int | float | str | None
HARMLESS_BUILTINS = ("enumerate", "len", "range", "reversed", "zip")
STATEFUL_CODE = ("IMPORT", "STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "DELETE")
MODULES = {"ops": ops, "activations": activations, "layers": layers}
PURE_FUNCTIONS = {
    function
    for module in MODULES.values()
    for function in vars(module).values()
    if isinstance(function, FunctionType | Op)
}
FEWEST_BATCHES = 8  # below this, tracing costs more than it saves


def wired_twin(model: Any, batches: Batches, training: bool) -> Layer:
    """The twin, or else the model itself. Ask again after a callback may have changed it."""
    if model.graph or batches.count < FEWEST_BATCHES or not is_pure(model):
        return model
    arrays = getattr(batches.sources, "x", batches.sources)
    names = (f"traced {i}" for i in itertools.count())
    inputs = nests.apply(lambda x: layers.Input(x.shape[1:], name=next(names)), arrays)
    call = type(model).call
    try:
        used = {
            name: call.__globals__[name]
            for name in call.__code__.co_names
            if name in call.__globals__
        }
        scope = {name: Lifted(thing, names) for name, thing in used.items()}
        lifted = FunctionType(call.__code__, scope, argdefs=call.__defaults__)
        named = {"training": training} if model._training_at else {}
        outputs = lifted(model, inputs, **named)
        for step in Graph(inputs, outputs).calls:
            if step.named.get("training") is training:  # it is inherited anyway, and blocks fusion
                del step.named["training"]
        twin = Network(inputs, outputs, model.name)
    except (
        AttributeError,
        IndexError,
        TypeError,
        ValueError,
    ):  # it did something that needs values
        return model
    if nests.apply(id, (twin.input, twin.output)) != nests.apply(id, (inputs, outputs)):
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


class Lifted:
    """Stands for one of tinynet's modules or functions, so that a call of it becomes a layer."""

    def __init__(self, thing: Any, names: Iterator[str]) -> None:
        self._thing, self._names = thing, names

    def __getattr__(self, name: str) -> "Lifted":
        return Lifted(getattr(self._thing, name), self._names)

    def __call__(self, *args: Any, **named: Any) -> Any:
        function, name = self._thing, next(self._names)
        if function not in PURE_FUNCTIONS or not isinstance(nests.flatten(args)[0], Symbol):
            raise TypeError
        if function in activations.BY_NAME.values() and len(args) == 1 and not named:
            return layers.Activation(function, name=name)(*args)
        if function in vars(layers).values():  # such as layers.concatenate
            return function(*args, **named | {"name": name})
        return Operation(function, name)(*args, **named)


def is_pure(model: Layer) -> bool:
    """Whether `call` changes nothing, and names only the model's layers and settings, and ops."""
    kind = type(model)
    has_own_call = not kind.__call__.__module__.startswith("tinynet.")
    if not inspect.isfunction(call := kind.call) or has_own_call:
        return False
    code = call.__code__
    if code.co_freevars or any(map(inspect.iscode, code.co_consts)) or model.activity_regularizer:
        return False
    return all(is_harmless(each, model, call.__globals__) for each in dis.Bytecode(code))


def is_harmless(instruction: dis.Instruction, model: Layer, scope: dict[str, Any]) -> bool:
    name = instruction.argval
    if any(word in instruction.opname for word in STATEFUL_CODE):
        return False
    if instruction.opname == "LOAD_GLOBAL":
        return is_ours(scope[name]) if name in scope else name in HARMLESS_BUILTINS
    if instruction.opcode not in dis.hasname:
        return True
    if name in vars(model):
        return all(isinstance(part, Layer | PLAIN) for part in nests.flatten(vars(model)[name]))
    is_in_module = name in MODULES or any(is_ours(vars(x).get(name)) for x in MODULES.values())
    return name == "layers" or (is_in_module and not hasattr(type(model), name))


def is_ours(thing: Any) -> bool:
    if isinstance(thing, ModuleType):
        return thing.__name__ == "tinynet" or thing in MODULES.values()
    return isinstance(thing, FunctionType | Op) and thing in PURE_FUNCTIONS


def wiring(twin: Network) -> Any:
    """Equal for twins that do the same."""
    assert twin.graph
    numbers = {call: i for i, call in enumerate(twin.graph.calls)}

    def describe(x: Any) -> Any:
        return (numbers.get(x.call), x.index, x.shape) if isinstance(x, Symbol) else x

    def what(layer: Layer) -> Any:
        """A layer that tracing made is known by its settings, and any other by being itself."""
        is_made = isinstance(layer, Operation) or layer.name.startswith("traced ")
        keys = ("_function", "activation", "axis")
        return [type(layer), *map(vars(layer).get, keys)] if is_made else layer

    calls = twin.graph.calls.items()
    steps = [(what(x), nests.apply(describe, (call.args, call.named))) for call, x in calls]
    return steps, nests.apply(describe, twin.output)
