"""Optimizers hold the settings and the state. Their formulas are in `ops/update.py`."""

import functools
import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tinynet import backend, own, trials
from tinynet.arguments import Configurable, look_up, refuse_unsupported
from tinynet.autodiff import Tensor, as_tensor, wrap
from tinynet.backend import mode
from tinynet.compiler.function import jit
from tinynet.compiler.shortcuts import skipping
from tinynet.ops import update
from tinynet.ops.stepping import halt_unless_finite
from tinynet.optimizers.rules import apply_rule, checked_rule
from tinynet.optimizers.schedules import LearningRateSchedule
from tinynet.origins import is_overridden, refuse_overridden

KERAS_HOOKS = "update_step finalize_variable_values scale_loss"


class Rate(float):
    """A learning rate, which also answers as Keras's variable does."""

    optimizer: "Optimizer"

    def numpy(self) -> np.float32:
        return np.float32(self)

    def assign(self, value: float) -> None:
        self.optimizer.learning_rate = value


class Optimizer(Configurable):
    """The base of optimizers, which clips gradients, decays weights and keeps the state. Subclasses
    name their state in `slots` and give their formula in `rule`."""

    slots: tuple[str, ...] = ()  # the names of the arrays of state that each weight has
    unwatched = frozenset(
        ["iterations", "learning_rate", "state", "first_settings", "_compiled", "_halted"]
    )

    def __init__(
        self,
        learning_rate: Any,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        *,
        name: str | None = None,
        **others: Any,
    ) -> None:
        refuse_unsupported(type(self).__name__, **others)
        refuse_overridden(self, KERAS_HOOKS, "Define rule(), which gives the formula.")
        if sum(limit is not None for limit in (clipnorm, clipvalue, global_clipnorm)) > 1:
            raise ValueError("Give only one of clipnorm, clipvalue and global_clipnorm.")
        self.name = name or type(self).__name__.lower()
        self.weight_decay = weight_decay and size("weight_decay", weight_decay)
        self.clipnorm = clipnorm and size("clipnorm", clipnorm)
        self.clipvalue = clipvalue and size("clipvalue", clipvalue)
        self.global_clipnorm = global_clipnorm and size("global_clipnorm", global_clipnorm)
        self.iterations = 0
        self.state: dict[Tensor, list[Tensor]] = {}
        self.learning_rate = learning_rate
        self.first_settings = {"learning_rate": self.rate_or_schedule}  # before any callback

    @property
    def rate_or_schedule(self) -> Any:
        return vars(self).get("learning_rate")

    @property
    def learning_rate(self) -> Any:
        """The rate for the next step."""
        rate = Rate(self.rate_at(self.iterations))
        rate.optimizer = self
        return rate

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        if not callable(value):
            self.refuse_schedule()
        elif not isinstance(value, LearningRateSchedule):
            raise TypeError("learning_rate must be a number or a LearningRateSchedule.")
        else:
            own.note_change()
        vars(self)["learning_rate"] = value if callable(value) else size("learning_rate", value)

    def refuse_schedule(self) -> None:
        if callable(self.rate_or_schedule):
            raise TypeError("The learning rate follows a schedule, so nothing else can set it.")

    def rate_at(self, step: int) -> float:
        if not callable(rate := self.rate_or_schedule):
            return rate
        # Any ops in it are no part of a step.
        with backend.setting(kernels=False, watcher=None, trace=None):
            return size("The scheduled learning rate", rate(step))

    def parts(self) -> list[object]:
        return [*super().parts(), self.rate_or_schedule]

    def get_config(self) -> dict[str, Any]:
        """The arguments from which `from_config` makes an equal one, without its state."""
        return super().get_config() | {"learning_rate": self.rate_or_schedule}

    def rule(self) -> tuple[update.Rule, tuple[float, ...]]:
        """The formula, and the constants that end its arguments."""
        raise NotImplementedError(f"{type(self).__name__} must define rule().")

    def step_size(self) -> float:
        """The formula's `rate` at step number `iterations`, counting from 1."""
        return self.rate_at(self.iterations - 1)

    def build(self, variables: Iterable[Tensor]) -> None:
        """Make the state for these weights, as zeros. `apply` does so when it first meets them."""
        for w in variables:
            if w not in self.state:
                if not (isinstance(w, Tensor) and w.assignable):
                    raise ValueError("Only weights can be optimized, not the results of ops.")
                self.state[w] = [Tensor(np.zeros(w.shape, w.dtype)) for _ in self.slots]

    def apply(
        self, grads: Sequence[Any], trainable_variables: Sequence[Tensor] | None = None
    ) -> None:
        """Take one step. With no weights given, they are those that it was built for."""
        trainable_variables = [*self.state] if trainable_variables is None else trainable_variables
        pairs = [(g, w) for g, w in zip(grads, trainable_variables, strict=True) if g is not None]
        if not pairs:
            raise ValueError("There are no gradients to apply. Call backward() first.")
        self.build([w for _, w in pairs])
        weights, slopes = [w for _, w in pairs], [as_tensor(g) for g, _ in pairs]
        for w, g in zip(weights, slopes):
            if g.shape != w.shape:
                raise ValueError(f"A gradient has shape {g.shape}, but its weight {w.shape}.")
        steps = self.iterations
        try:
            if mode.halted is not None:  # `fit` looks after the checks
                self.update_weights(slopes, weights, mode.halted)
            elif backend.wants_kernels(weights, 0):
                self._compiled(self, slopes, weights)
            else:
                self.checked_update(slopes, weights)
        finally:
            for w in weights if self.iterations > steps else ():  # a refused step is not counted
                w.note_change()

    @functools.cached_property
    def _compiled(self) -> Callable[..., None]:
        return jit(Optimizer.checked_update)

    @functools.cached_property
    def _halted(self) -> Tensor:
        return wrap(np.zeros((), np.int64))

    @property
    def obeys_halted(self) -> bool:
        return not (is_overridden(self, "apply") or is_overridden(self, "apply_gradients"))

    def checked_update(self, slopes: list[Tensor], weights: list[Tensor]) -> None:
        def check_and_update(slopes: list[Tensor]) -> None:
            halt_unless_finite(slopes, as_tensor(1), self._halted)
            if not (mode.trace and own.is_own(self)):  # or else one program does it all
                self.refuse_unless_finite(slopes, weights, steps)
            self.update_weights(slopes, weights, self._halted)

        steps = self.iterations
        tensors = [id(x) for w in weights for x in (w, *self.state[w])]
        skipping((self,), tuple(tensors), check_and_update, slopes)
        self.refuse_unless_finite(slopes, weights, steps)

    def update_weights(self, slopes: list[Tensor], weights: list[Tensor], halted: Tensor) -> None:
        rule, constants = checked_rule(self)
        groups = [(w, g, *self.state[w]) for w, g in zip(weights, self.clipped(slopes))]
        dtype = np.result_type(np.float32, weights[0].dtype)
        for w in weights:
            trials.remember(w)
        this = weakref.proxy(self)  # `_compiled` keeps these functions, and must not keep us
        if decay := self.weight_decay:
            share = backend.varying(lambda: decay * this.rate_at(this.iterations), dtype)
            update.update(update.decay, [group[:2] for group in groups], share, (), halted)
        apply_rule(rule, groups, backend.varying(lambda: this._advance(), dtype), constants, halted)

    def clipped(self, slopes: list[Tensor]) -> list[Tensor]:
        if self.clipnorm:
            return [update.clip_norm([g], self.clipnorm)[0] for g in slopes]
        if self.global_clipnorm:
            return update.clip_norm(slopes, self.global_clipnorm)
        return update.clip_values(slopes, self.clipvalue) if self.clipvalue else slopes

    def refuse_unless_finite(self, slopes: list[Tensor], weights: list[Tensor], steps: int) -> None:
        if self._halted.item():
            self._halted.read(may_change=True).fill(0)
            self.iterations = steps
            i = next(i for i, g in enumerate(slopes) if not np.isfinite(g.read()).all())
            raise FloatingPointError(
                f"The gradient for {getattr(weights[i], 'path', f'weight {i}')} is NaN or "
                "infinite, so no weight was changed. Run the step inside "
                "`with tn.detect_anomaly():` to find the op."
            )

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Tensor]]) -> None:
        """`apply`, for pairs of a gradient and its weight."""
        pairs = list(grads_and_vars)
        self.apply([g for g, _ in pairs], [w for _, w in pairs])

    def _advance(self) -> float:
        self.iterations += 1
        return self.step_size()


def refuse_late_momentum(optimizer: Any) -> None:
    if optimizer.momentum:
        raise ValueError("This optimizer was made without momentum, so it has no state for any.")


def size(name: str, value: Any) -> float:
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be 0 or more, not {value!r}.")
    return float(value)


def fraction(name: str, value: float) -> float:
    if not 0 <= value < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, not {value!r}.")
    return float(value)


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
    """w -= rate * g / sqrt(v + epsilon), where v is a moving average of g ** 2."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-7,
        **others: Any,
    ) -> None:
        super().__init__(learning_rate, **others)
        self.momentum = fraction("momentum", momentum)
        self.slots = ("velocity", "momentum") if momentum else ("velocity",)
        self.rho, self.epsilon = fraction("rho", rho), float(epsilon)

    def rule(self) -> tuple[update.Rule, tuple[float, ...]]:
        if "momentum" in self.slots:
            return update.rmsprop_momentum, (self.rho, self.epsilon, self.momentum)
        refuse_late_momentum(self)
        return update.rmsprop, (self.rho, self.epsilon)


class Adam(Optimizer):
    """w -= rate * m / (sqrt(v) + epsilon), where m and v are moving averages of g and g ** 2, and
    the rate corrects for their start at zero."""

    slots = ("momentum", "velocity")

    def __init__(
        self,
        learning_rate: Any = 0.001,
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


class AdamW(Adam):
    """Adam, after w -= learning_rate * weight_decay * w."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        weight_decay: float = 0.004,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        **others: Any,
    ) -> None:
        others |= {"weight_decay": weight_decay}
        super().__init__(learning_rate, beta_1, beta_2, epsilon, **others)


BY_NAME: dict[str, Any] = {"sgd": SGD, "rmsprop": RMSprop, "adam": Adam, "adamw": AdamW}


def get(identifier: str | Optimizer) -> Optimizer:
    """A new optimizer of this name, with its defaults; an `Optimizer` as it is."""
    if isinstance(identifier, Optimizer):
        return identifier
    return look_up("optimizer", identifier, BY_NAME)()
