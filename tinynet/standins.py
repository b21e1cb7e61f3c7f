"""How an op finds that it was given a model's symbol, and becomes a part of that model."""

from collections.abc import Callable, Iterable
from typing import Any


class StandIn:
    """The base of `layers.symbolic.Symbol`, which the ops cannot import."""

    def wire(self, op: Callable[..., Any], args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        raise NotImplementedError


class NoValues(TypeError):
    """Raised where a symbol's values are wanted. An `Op` catches it, and calls `wire`."""

    def __init__(self, symbol: StandIn) -> None:
        super().__init__(
            "A layer's output has no values while a model is being wired together. Pass it to "
            "layers and to tn.ops; other code belongs in a Lambda or a Layer subclass."
        )
        self.symbol = symbol


def first_among(arguments: Iterable[object]) -> StandIn | None:
    for x in arguments:
        if isinstance(x, StandIn):
            return x
        if isinstance(x, (list, tuple)) and (found := first_among(x)) is not None:
            return found
    return None
