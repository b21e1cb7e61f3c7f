"""Finds kernels by name, importing each on first use, and keeps unsuitable inputs from them."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from tinynet.autodiff import Inputs, Node, Tensor, wrap
from tinynet.backend import mode
from tinynet.interrupts import uninterrupted

Result = Any  # (value, backward), or NotImplemented
FLOAT32 = np.dtype(np.float32)
# For the routines that compute on floats, as ops do: those arrays, from among their arguments.
FLOATS_OF: dict[str, Callable[..., list[Any]]] = {
    "update": lambda rule, groups, *_: [x for group in groups for x in group],
    "halt_unless_finite": lambda gradients, *_: gradients,
    "clip_values": lambda gradients, limit: gradients,
    "clip_norm": lambda gradients, limit: gradients,
}


@dataclass(eq=False)
class Kernel:
    """Stands between the engine's tensors and a function of arrays.

    That sees only float32 inputs, of which the biggest is within the given sizes. `smallest` spares
    toy problems the compiler. It does not apply inside a model's steps, where the model has judged
    the problem as a whole.
    """

    module: str
    name: str
    smallest: int
    largest: int

    @functools.cached_property
    def function(self) -> Callable[..., Any]:
        with uninterrupted():
            return getattr(import_module(self.module), self.name)

    def suits(self, arrays: list[Any]) -> bool:
        biggest = 0
        for x in arrays:
            if x is not None:
                if x.dtype != FLOAT32 or not (size := x.size):
                    return False
                biggest = size if size > biggest else biggest
        return biggest <= self.largest and (biggest >= self.smallest or mode.stepping)

    def forward(self, inputs: Inputs, settings: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """An op's value and what `backward` will find in the node's rules; None to decline."""
        arrays = [None if x is None else x.data for x in inputs]
        result = self.function(*arrays, *settings, **named) if self.suits(arrays) else None
        return None if result is NotImplemented else result

    def backward(self, node: Node, y: Tensor, g: Tensor) -> Any:
        """Each tracked input with its gradient; None to decline."""
        needs = node.needs()
        arrays = node.rules(g.data, needs)
        if arrays is NotImplemented:
            return None
        return [(x, wrap(array)) for x, array, need in zip(node.inputs, arrays, needs) if need]

    def __call__(self, *args: Any) -> Any:
        """A routine's result, or NotImplemented."""
        floats = FLOATS_OF.get(self.name)
        if floats and not self.suits(floats(*args)):
            return NotImplemented
        return self.function(*args)


def register(
    package: str, names_by_module: Mapping[str, str], smallest: int, largest: int
) -> dict[str, Kernel]:
    return {
        name: Kernel(f"{package}.{module}", name, smallest, largest)
        for module, names in names_by_module.items()
        for name in names.split()
    }
