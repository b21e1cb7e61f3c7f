"""Optimizers hold the settings and the state. Their formulas are in `ops/update.py`."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tinynet import backend
from tinynet.arguments import look_up, refuse_unsupported
from tinynet.autodiff import Tensor, as_tensor
from tinynet.backend import Array
from tinynet.ops import update


class Optimizer:
    slots: tuple[str, ...] = ()  # the names of the arrays of state that each weight has

    def __init__(self, learning_rate: float, name: str | None = None, **others: Any) -> None:
        refuse_unsupported(type(self).__name__, **others)
        if not 0 <= learning_rate < math.inf:
            raise ValueError(f"learning_rate must be 0 or more, not {learning_rate!r}.")
        self.learning_rate = learning_rate
        self.name = name or type(self).__name__.lower()
        self.iterations = 0
        self.state: dict[Tensor, list[Tensor]] = {}

    def rule(self) -> tuple[update.Rule, tuple[float, ...]]:
        """The formula, and the constants that end its arguments."""
        raise NotImplementedError(f"{type(self).__name__} must define rule().")

    def step_size(self) -> float:
        """The formula's `rate` at step number `iterations`, counting from 1."""
        return float(self.learning_rate)

    def build(self, variables: Iterable[Tensor]) -> None:
        for w in variables:
            if w not in self.state:
                if not (isinstance(w, Tensor) and w.assignable):
                    raise ValueError("Only weights can be optimized, not the results of ops.")
                self.state[w] = [Tensor(np.zeros(w.shape, w.dtype)) for _ in self.slots]

    def apply(
        self, grads: Sequence[Any], trainable_variables: Sequence[Tensor], halted: Array = None
    ) -> None:
        """Take one step, unless the 0-d array `halted` is non-zero."""
        pairs = [(g, w) for g, w in zip(grads, trainable_variables, strict=True) if g is not None]
        if not pairs:
            raise ValueError("There are no gradients to apply. Call backward() first.")
        self.build([w for _, w in pairs])
        groups = []
        for gradient, w in pairs:
            g = as_tensor(gradient).data
            if g.shape != w.shape:
                raise ValueError(f"A gradient has shape {g.shape}, but its weight {w.shape}.")
            groups.append((w.data, g, *[slot.data for slot in self.state[w]]))
            w.version += 1
        rule, constants = self.rule()
        rate = backend.varying(self._advance, np.result_type(np.float32, groups[0][0].dtype))
        halted = backend.xp.zeros((), np.int64) if halted is None else halted
        update.update(rule, groups, rate, constants, halted)

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Tensor]]) -> None:
        pairs = list(grads_and_vars)
        self.apply([g for g, _ in pairs], [w for _, w in pairs])

    def _advance(self) -> float:
        self.iterations += 1
        return self.step_size()


def fraction(name: str, value: float) -> float:
    if not 0 <= value < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, not {value!r}.")
    return float(value)


class SGD(Optimizer):
    def __init__(
        self,
        learning_rate: float = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        **others: Any,
    ) -> None:
        super().__init__(learning_rate, **others)
        self.momentum, self.nesterov = fraction("momentum", momentum), nesterov
        self.slots = ("momentum",) if momentum else ()

    def rule(self) -> tuple[update.Rule, tuple[float, ...]]:
        if not self.slots:
            return update.sgd, ()
        return update.nesterov if self.nesterov else update.momentum, (self.momentum,)


class RMSprop(Optimizer):
    slots = ("velocity",)

    def __init__(
        self,
        learning_rate: float = 0.001,
        rho: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-7,
        **others: Any,
    ) -> None:
        super().__init__(learning_rate, momentum=momentum, **others)
        self.rho, self.epsilon = fraction("rho", rho), float(epsilon)

    def rule(self) -> tuple[update.Rule, tuple[float, ...]]:
        return update.rmsprop, (self.rho, self.epsilon)


class Adam(Optimizer):
    slots = ("momentum", "velocity")

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        **others: Any,
    ) -> None:
        super().__init__(learning_rate, **others)
        self.beta_1, self.beta_2 = fraction("beta_1", beta_1), fraction("beta_2", beta_2)
        self.epsilon = float(epsilon)

    def rule(self) -> tuple[update.Rule, tuple[float, ...]]:
        return update.adam, (self.beta_1, self.beta_2, self.epsilon)

    def step_size(self) -> float:
        # Both averages start at zero; this undoes their early bias towards it.
        t = self.iterations
        return super().step_size() * math.sqrt(1 - self.beta_2**t) / (1 - self.beta_1**t)


BY_NAME: dict[str, Any] = {"sgd": SGD, "rmsprop": RMSprop, "adam": Adam}


def get(identifier: str | Optimizer) -> Optimizer:
    if isinstance(identifier, Optimizer):
        return identifier
    return look_up("optimizer", identifier, BY_NAME)()
