"""Penalties on the size of weights, which training adds to the loss."""

import math
from collections.abc import Callable
from typing import Any

from tinynet.arguments import Configurable, look_up
from tinynet.autodiff import Tensor, as_tensor
from tinynet.ops.loss import penalty


class Regularizer(Configurable):
    """Subclasses define `__call__`, which gives a weight's penalty as a scalar."""

    def __call__(self, x: Any) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(x).")


class L1L2(Regularizer):
    """l1 * sum(|x|) + l2 * sum(x ** 2)"""

    def __init__(self, l1: float = 0.0, l2: float = 0.0) -> None:
        self.l1, self.l2 = float(l1 or 0), float(l2 or 0)
        if not (0 <= self.l1 < math.inf and 0 <= self.l2 < math.inf):
            raise ValueError(f"A regularizer's factors must be 0 or more, not l1={l1}, l2={l2}.")

    def __call__(self, x: Any) -> Tensor:
        return penalty(as_tensor(x), self.l1, self.l2)


class L1(L1L2):
    """l1 * sum(|x|)"""

    def __init__(self, l1: float = 0.01) -> None:
        super().__init__(l1=l1)


class L2(L1L2):
    """l2 * sum(x ** 2)"""

    def __init__(self, l2: float = 0.01) -> None:
        super().__init__(l2=l2)


l1, l2, l1_l2 = L1, L2, L1L2
BY_NAME: dict[str, Any] = {"L1": L1, "L2": L2, "L1L2": L1L2}


def get(identifier: Any) -> Callable[[Tensor], Tensor] | None:
    """A regularizer from its name or its class; None or any other callable as it is."""
    if isinstance(identifier, type):
        return identifier()
    if identifier is None or callable(identifier):
        return identifier
    return look_up("regularizer", identifier, BY_NAME)()
