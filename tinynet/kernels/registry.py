"""Finds kernels by name, importing each on first use, and keeps unsuitable inputs from them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from tinynet import backend
from tinynet.autodiff import Inputs, Node, Shares, Tensor, wrap
from tinynet.backend import Array, mode
from tinynet.clock import compiling
from tinynet.interrupts import uninterrupted

Result = Any  # (value, backward), or NotImplemented
FLOAT32 = np.dtype(np.float32)
# For the routines that compute on floats, as ops do: those arrays, from among their arguments.
FLOATS_OF: dict[str, Callable[..., list[Any]]] = {
    "update": lambda rule, groups, *_: [x for group in groups for x in group],
    "halt_unless_finite": lambda gradients, *_: gradients,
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
        with uninterrupted(), compiling():
            return getattr(import_module(self.module), self.name)

    def run(
        self,
        arrays: Sequence[Array | None],
        settings: Inputs,
        named: dict[str, Any],
        smallest: int = 0,
    ) -> Result | None:
        floats = FLOATS_OF[self.name](*settings) if self.name in FLOATS_OF else arrays
        sizes = [x.size if x.dtype == FLOAT32 else 0 for x in floats if x is not None]
        if sizes and not (min(sizes) and smallest <= max(sizes) <= self.largest):
            return None
        result = self.function(*arrays, *settings, **named)
        return None if result is NotImplemented else result if arrays else (result, None)

    def forward(self, inputs: Inputs, settings: Inputs, named: dict[str, Any]) -> Result | None:
        arrays = [None if x is None else x.read() for x in inputs]
        settings = tuple([x.read(True) if isinstance(x, Tensor) else x for x in settings])
        return self.run(arrays, settings, named, 0 if mode.stepping else self.smallest)

    def backward(self, node: Node, g: Tensor) -> Shares | None:
        """Its gradients have no graph, and belong to the backend that ran it."""
        if mode.recording or backend.kernels.get(self.name) is not self:
            return None
        if (arrays := node.rules(g.read(), needs := node.needs())) is NotImplemented:
            return None
        return [(x, wrap(array)) for x, array, need in zip(node.inputs, arrays, needs) if need]


def register(
    package: str, names_by_module: Mapping[str, str], smallest: int, largest: int
) -> dict[str, Kernel]:
    return {
        name: Kernel(f"{package}.{module}", name, smallest, largest)
        for module, names in names_by_module.items()
        for name in names.split()
    }
