"""What `+`, `-`, `*` and `/` become when a model is wired together."""

import operator
from typing import Any

from tinynet.layers.layer import Layer, unique_name
from tinynet.layers.symbolic import Symbol, wire

# By the names that Keras's files use.
OPERATORS = {
    "Add": operator.add,
    "Subtract": operator.sub,
    "Multiply": operator.mul,
    "TrueDivide": operator.truediv,
}


class Arithmetic(Layer):
    def __init__(self, kind: str, name: str | None = None) -> None:
        super().__init__(name=name or unique_name(kind))
        self.kind, self.built = kind, True

    def __call__(self, inputs: Any, *args: Any, **named: Any) -> Any:
        operands = (inputs, *args)
        if any(isinstance(x, Symbol) for x in operands):
            return wire(self, operands, {})
        return self.call(*operands)

    def call(self, a: Any, b: Any) -> Any:
        return OPERATORS[self.kind](a, b)
