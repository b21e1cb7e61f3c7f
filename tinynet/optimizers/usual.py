"""SGD, RMSprop, Adam and AdamW, and finding an optimizer by its name."""

import math
from typing import Any

from tinynet.arguments import look_up
from tinynet.ops import update
from tinynet.optimizers import variants
from tinynet.optimizers.optimizer import Optimizer, fraction


def refuse_late_momentum(optimizer: Any) -> None:
    if optimizer.momentum:
        raise ValueError("This optimizer was made without momentum, so it has no state for any.")


class SGD(Optimizer):
    """w -= rate * g. With momentum: v = momentum * v - rate * g, then w += v."""

    def __init__(
        self,
        learning_rate: Any = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        **others: Any,
    ) -> None:
        super().__init__(learning_rate, **others)
        self.momentum, self.nesterov = fraction("momentum", momentum), nesterov
        self.slots = ("momentum",) if momentum else ()

    def rule(self) -> tuple[update.Rule, tuple[float, ...]]:
        if not self.slots:
            refuse_late_momentum(self)
            return update.sgd, ()
        return update.nesterov if self.nesterov else update.momentum, (self.momentum,)


class RMSprop(Optimizer):
    """w -= rate * g / sqrt(v + epsilon), where v is a moving average of g ** 2; or, if
    `centered`, that less the square of a moving average of g."""

    centered = False

    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-7,
        centered: bool = False,
        **others: Any,
    ) -> None:
        super().__init__(learning_rate, **others)
        self.momentum = fraction("momentum", momentum)
        self.slots = ("velocity", "momentum") if momentum else ("velocity",)
        self.slots += ("average_gradient",) if centered else ()
        self.rho, self.epsilon, self.centered = fraction("rho", rho), float(epsilon), centered

    def rule(self) -> tuple[update.Rule, tuple[float, ...]]:
        if "momentum" in self.slots:
            rule = variants.centered_momentum if self.centered else update.rmsprop_momentum
            return rule, (self.rho, self.epsilon, self.momentum)
        refuse_late_momentum(self)
        return variants.centered if self.centered else update.rmsprop, (self.rho, self.epsilon)


class Adam(Optimizer):
    """w -= rate * m / (sqrt(v) + epsilon), where m and v are moving averages of g and g ** 2, and
    the rate corrects for their start at zero. With `amsgrad`, the highest v so far divides."""

    slots: tuple[str, ...] = ("momentum", "velocity")
    amsgrad = False

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **others: Any,
    ) -> None:
        super().__init__(learning_rate, **others)
        self.beta_1, self.beta_2 = fraction("beta_1", beta_1), fraction("beta_2", beta_2)
        self.epsilon, self.amsgrad = float(epsilon), amsgrad
        if amsgrad:
            self.slots += ("velocity_hat",)

    def rule(self) -> tuple[update.Rule, tuple[float, ...]]:
        rule = variants.amsgrad if self.amsgrad else update.adam
        return rule, (self.beta_1, self.beta_2, self.epsilon)

    def step_size(self) -> float:
        # Both averages start at zero; this undoes their early bias towards it.
        t = self.iterations
        return super().step_size() * math.sqrt(1 - self.beta_2**t) / (1 - self.beta_1**t)


class AdamW(Adam):
    """Adam, after w -= learning_rate * weight_decay * w."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        weight_decay: float = 0.004,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **others: Any,
    ) -> None:
        others |= {"weight_decay": weight_decay}
        super().__init__(learning_rate, beta_1, beta_2, epsilon, amsgrad, **others)


BY_NAME: dict[str, Any] = {"sgd": SGD, "rmsprop": RMSprop, "adam": Adam, "adamw": AdamW}


def get(identifier: str | Optimizer) -> Optimizer:
    """A new optimizer of this name, with its defaults; an `Optimizer` as it is."""
    if isinstance(identifier, Optimizer):
        return identifier
    return look_up("optimizer", identifier, BY_NAME)()
