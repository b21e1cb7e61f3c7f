"""Limits on what building a model from a file's description may cost."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tinynet.layers.layer import Layer
from tinynet.layers.symbolic import Symbol, overseer
from tinynet.saving.objects import is_ours

MOST_VALUES = 2**28  # of one example, going into a layer or coming out
MOST_WORK = 200_000  # calls of layers, ops and cells of windows, to find the shapes


class Budget:
    """Oversees the wiring of a model whose weights are `values` numbers at most."""

    def __init__(self, values: int) -> None:
        self.values, self.work = values, MOST_WORK

    def blank_weight(self, shape: tuple[int, ...]) -> np.ndarray:
        """In place of the initializer's values, which the file's would replace anyway."""
        self.values -= math.prod(shape)
        if self.values < 0:
            raise ValueError(f"A weight of shape {shape} is more than the file holds values for.")
        return np.zeros(shape, np.float32)

    def rows_for(self, layer: Layer) -> int:
        """tinynet's layers can find their shapes from an empty batch, which takes no memory."""
        is_own, waiting = True, [layer]
        while waiting:
            layer = waiting.pop()
            is_own &= is_ours(type(layer))
            self.spend(1 + (math.prod(window.size) if (window := vars(layer).get("window")) else 0))
            graph = getattr(layer, "graph", None)
            waiting += graph.calls.values() if graph else layer.sublayers()
        return 0 if is_own else 1

    def check(self, symbols: list[Symbol]) -> None:
        for x in symbols:
            if math.prod(n or 1 for n in x.shape[1:]) > MOST_VALUES:
                raise ValueError(
                    f"The shape {x.shape} is above the limit of {MOST_VALUES:,} values."
                )

    def spend(self, work: int) -> None:
        self.work -= work
        if self.work < 0:
            raise ValueError(f"The model takes more than {MOST_WORK:,} steps, which is the limit.")

    def forward(self, *op: Any) -> None:
        self.spend(1)

    routine = forward


@contextmanager
def limited_to(values: int) -> Iterator[None]:
    before = overseer.set(Budget(values))
    try:
        yield
    finally:
        overseer.reset(before)
