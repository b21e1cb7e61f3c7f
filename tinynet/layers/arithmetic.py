"""What `+`, `-`, `*` and `/` become when a model is wired together."""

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


class Arithmetic(Layer):
    """Either operand may be a plain number."""

    def __init__(self, kind: str, name: str | None = None) -> None:
        super().__init__(name=name or unique_name(kind))
        self.kind, self.built = kind, True

    def __call__(self, inputs: Any = None, *args: Any, **named: Any) -> Any:
        named.pop("training", None)
        if any(isinstance(x, Symbol) for x in nests.flatten((inputs, args, named))):
            return wire(self, (inputs, *args), named)
        return self.call(inputs, *args, **named)

    def call(self, x1: Any, x2: Any) -> Any:
        return OPERATORS[self.kind](x1, x2)


Symbol.layer_for = Arithmetic
