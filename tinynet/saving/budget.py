"""Limits on what building a model from a file's description may cost."""

import math

import numpy as np

from tinynet.layers.functions import is_users
from tinynet.layers.layer import Layer
from tinynet.layers.symbolic import Symbol

MOST_VALUES = 2**34  # of one example, going into a layer or coming out
MOST_BLANKS = 2**28  # of a batch, for a layer that has to be run on one
# Calls of layers, to find the shapes. Nested models could double them at each level.
CALLS_ALWAYS, CALLS_FOR_EACH_LISTED = 200_000, 100


class Budget:
    """Oversees the wiring of a model whose weights are `values` numbers at most."""

    def __init__(self, values: int) -> None:
        self.values, self.calls, self.most_calls = values, 0, CALLS_ALWAYS

    def blank_weight(self, shape: tuple[int, ...]) -> np.ndarray:
        """In place of the initializer's values, which the file's would replace anyway."""
        self.values -= math.prod(shape)
        if self.values < 0:
            raise ValueError(f"A weight of shape {shape} is more than the file holds values for.")
        return np.zeros(shape, np.float32)

    def rows_for(self, layer: Layer) -> int:
        """tinynet's layers can find their shapes from an empty batch, which takes neither
        memory nor time, whatever its other lengths."""
        self.most_calls += CALLS_FOR_EACH_LISTED
        is_own, waiting = True, [layer]
        while waiting:
            layer = waiting.pop()
            is_own &= layer.keeps_rows and not is_users(layer)
            self.calls += 1
            if self.calls > self.most_calls:
                raise ValueError(f"It calls layers more than {self.most_calls:,} times, the limit.")
            graph = getattr(layer, "graph", None)
            waiting += graph.calls.values() if graph else layer.sublayers()
        return 0 if is_own else 1

    def check(self, symbols: list[Symbol], rows: int = 0) -> None:
        """`rows` is the size of the blank batch that is about to be made."""
        for x in symbols:
            values, limit = math.prod(n or 1 for n in x.shape[1:]), MOST_VALUES
            if rows:
                values, limit = values * max([rows, *(n or 0 for n in x.shape[:1])]), MOST_BLANKS
            if values > limit:
                raise ValueError(f"The shape {x.shape} is above the limit of {limit:,} values.")
