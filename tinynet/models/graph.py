"""The calls of layers that lead from a model's inputs to its outputs."""

from collections import Counter
from types import EllipsisType
from typing import Any

from tinynet import nests
from tinynet.autodiff import Tensor
from tinynet.layers.input import InputLayer
from tinynet.layers.layer import Layer, as_input
from tinynet.layers.symbolic import Call, Symbol
from tinynet.ops.masking import mask_of, with_mask


class Graph:
    def __init__(self, inputs: Any, outputs: Any) -> None:
        self.inputs, self.outputs = (  # Keras puts a dict in the order of its keys
            dict(sorted(ends.items())) if isinstance(ends, dict) else ends
            for ends in (inputs, outputs)
        )
        ends = nests.flatten((self.inputs, self.outputs))
        if strangers := [x for x in ends if not isinstance(x, Symbol)]:
            raise ValueError(
                "A model's inputs and outputs come from Input(shape) and from layers called on "
                f"it, but one is {strangers[0]!r}."
            )
        self.calls = self._calls_behind_outputs()
        self.layers = self._layers_by_depth()
        if twice := [name for name, n in Counter(x.name for x in self.layers).items() if n > 1]:
            raise ValueError(f"Two layers are named {twice[0]!r}. Give each a name of its own.")
        calls = sorted((call for call in self.calls if call.args), key=lambda call: call.serial)
        self.in_turn = [(self.calls[call], call, is_plain(call)) for call in calls]
        self.keeps_rows = all(layer.keeps_rows for layer in self.layers)
        self.starts: list[Symbol] = nests.flatten(self.inputs)

    def run(self, inputs: list[Tensor], training: bool | None) -> Any:
        values = {(start.call, start.index): x for start, x in zip(self.starts, inputs)}

        def value_of(x: Any) -> Any:
            return values[x.call, x.index] if isinstance(x, Symbol) else x

        for layer, call, takes_one in self.in_turn:
            if takes_one:
                outputs = layer(value_of(call.args[0]), training=training)
            else:
                args, named = nests.apply(value_of, (call.args, call.named))
                outputs = layer(*args, **named)
            results = [outputs] if isinstance(outputs, Tensor) else nests.flatten(outputs)
            if len(results) != len(call.shapes):
                raise ValueError(
                    f"Layer {layer.name!r} now gives {len(results)} outputs, but was wired "
                    f"with {len(call.shapes)}. Build the model again."
                )
            for i, y in enumerate(results):
                values[call, i] = y
        return nests.apply(value_of, self.outputs)

    def _calls_behind_outputs(self) -> dict[Call, Layer]:
        """The calls after the inputs, in the order in which a walk from the outputs meets them."""
        given = {x.key for x in nests.flatten(self.inputs)}
        calls: dict[Call, Layer] = {}
        waiting = nests.flatten(self.outputs)[::-1]
        while waiting:
            x = waiting.pop()
            if x.call in calls:
                continue
            if x.key not in given:
                if isinstance(x.layer, InputLayer):
                    raise ValueError(f"The outputs need {x.name!r}, which is not among the inputs.")
                waiting += x.call.inputs()[::-1]
            if x.key not in given or isinstance(x.layer, InputLayer):
                calls[x.call] = x.layer
        return calls

    def _layers_by_depth(self) -> list[Layer]:
        """Keras's order, on which its files rely: the farthest from the outputs come first."""
        depths = dict.fromkeys(self.calls, 0)
        unused = [x.layer for x in nests.flatten(self.inputs) if x.call not in self.calls]
        layer_depths = dict.fromkeys(
            [*(x for x in unused if isinstance(x, InputLayer)), *self.calls.values()], 0
        )
        for call in sorted(self.calls, key=lambda call: -call.serial):
            layer = self.calls[call]
            layer_depths[layer] = depth = max(depths[call], layer_depths[layer])
            for x in call.inputs():
                depths[x.call] = max(depth + 1, depths.get(x.call, 0))
        return sorted(layer_depths, key=lambda layer: -layer_depths[layer])

    def constants(self) -> list[object]:
        given = nests.flatten([(call.args, call.named) for call in self.calls])
        ends = [(x.start, x.stop, x.step) if isinstance(x, slice) else x for x in given]
        return [x for x in ends if not isinstance(x, Symbol | EllipsisType)]


def is_plain(call: Call) -> bool:
    """One tensor goes in, and nothing else."""
    return len(call.args) == 1 and isinstance(call.args[0], Symbol) and not call.named


def conform(x: Tensor, declared: Symbol) -> Tensor:
    """Check an input's shape. As in Keras, a last axis of length 1 may be missing or extra, and
    integers become floats unless the Input has an integer dtype."""
    x = as_input(x, casts_integers=not declared.is_integer)
    if declared.dtype == "bool":
        x = x != 0
    if x.shape[1:] == declared.shape[1:] and x.shape:
        return x
    mask, expected = mask_of(x), (None, *declared.shape[1:])
    if x.ndim == declared.ndim - 1 and declared.shape[-1] == 1:
        x = x.reshape(*x.shape, 1)
    elif x.ndim == declared.ndim + 1 and x.shape[-1] == 1:
        x = x.reshape(x.shape[:-1])
    if x.ndim != declared.ndim or any(n not in (m, None) for m, n in zip(x.shape, expected)):
        raise ValueError(f"Its input {declared.name!r} must have shape {expected}.")
    return with_mask(x, mask)


def names_of(symbols: Any) -> list[str]:
    """The names under which data, losses and metrics may be given for a model's ends."""
    if isinstance(symbols, dict):
        return list(symbols)
    names = [x.name for x in nests.flatten(symbols)]
    return [f"{name}_{i}" if name in names[:i] else name for i, name in enumerate(names)]


def in_order(what: str, given: Any, names: list[str]) -> list[Any]:
    """One of `given`, a list or a dict, for each name. A dict may leave some out."""
    if isinstance(given, dict):
        if unknown := [key for key in given if key not in names]:
            raise ValueError(f"{what} names {unknown[0]!r}, which is not one of {names}.")
        return [given.get(name) for name in names]
    parts = list(given) if isinstance(given, list | tuple) else [given]
    if len(parts) != len(names):
        raise ValueError(f"{what} must have one entry for each of {names}, but has {len(parts)}.")
    return parts
