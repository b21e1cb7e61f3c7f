"""What `+`, `-`, `*`, `/` and other functions become when a model is wired together."""

from collections.abc import Callable
from typing import Any

from tinynet import nests, ops
from tinynet.layers.layer import Layer, unique_name
from tinynet.layers.symbolic import Symbol, wire

# By the names that Keras's files use.
OPERATORS = {
    "Add": ops.add,
    "Subtract": ops.subtract,
    "Multiply": ops.multiply,
    "TrueDivide": ops.divide,
}


class Operation(Layer):
    """A function, whose arguments may be symbols in any position."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        super().__init__(name=name)
        self._function, self.built = function, True

    def __call__(self, inputs: Any, *args: Any, **named: Any) -> Any:
        named.pop("training", None)
        if any(isinstance(x, Symbol) for x in nests.flatten((inputs, args, named))):
            return wire(self, (inputs, *args), named)
        return self.call(inputs, *args, **named)

    def call(self, *args: Any, **named: Any) -> Any:
        return self._function(*args, **named)


class Arithmetic(Operation):
    def __init__(self, kind: str, name: str | None = None) -> None:
        super().__init__(OPERATORS[kind], name or unique_name(kind))
        self.kind = kind
