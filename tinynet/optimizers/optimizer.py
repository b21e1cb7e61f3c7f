"""The base of optimizers, which hold settings and state. Their formulas are in `ops/update.py`."""

import functools
import math
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from tinynet import backend, constraints, initializers, own, trials
from tinynet.arguments import Configurable, refuse_unsupported
from tinynet.autodiff import Tensor, as_tensor, wrap
from tinynet.backend import mode
from tinynet.compiler.function import jit
from tinynet.compiler.lazy import run_rule
from tinynet.compiler.shortcuts import skipping
from tinynet.layers.variable import Variable
from tinynet.ops import update
from tinynet.ops.stepping import halt_unless_finite
from tinynet.optimizers.rules import apply_rule, checked_rule
from tinynet.optimizers.schedules import LearningRateSchedule, Number
from tinynet.origins import is_overridden, refuse_overridden

KERAS_HOOKS = "finalize_variable_values scale_loss"
NOT_FINITE = (
    "The gradient for {} is NaN or infinite, so no weight was changed. Run the step inside "
    "`with tn.detect_anomaly():` to find the op."
)


class Updates:
    """Those of one compiled `train_step`. A look at their gradients would split its program, so
    they note the first that is not finite, and change nothing from then on."""

    def __init__(self) -> None:
        self.halted = wrap(backend.xp.zeros((), np.int64))  # minus the update's number
        self.made: list[tuple[Optimizer, int, Tensor]] = []  # with `iterations` and a weight

    def failure(self) -> FloatingPointError | None:
        """At the end of the step."""
        made, self.made = self.made, []
        if not (made and (number := -self.halted.item())):
            return None
        self.halted.read(may_change=True).fill(0)
        for optimizer, iterations, _ in made[number - 1 :][::-1]:
            optimizer.iterations = iterations
        first = getattr(made[number - 1][2], "path", "weight 0")
        return FloatingPointError(NOT_FINITE.format(f"{first}, or for a weight updated with it,"))


unchecked_updates: ContextVar[Updates | None] = ContextVar("updates", default=None)


class Rate(Number):
    """A learning rate, which also answers as Keras's variable does."""

    optimizer: "Optimizer"

    def assign(self, value: float) -> None:
        self.optimizer.learning_rate = value


class Count(int):
    """A number of steps, which also answers as Keras's variable does."""

    def numpy(self) -> np.int64:
        return np.int64(self)


class Optimizer(Configurable):
    """The base of optimizers, which clips gradients, decays weights and keeps the state. Subclasses
    name their state in `slots` and give their formula in `rule`; or else, as in Keras, they define
    `build` and `update_step`."""

    slots: tuple[str, ...] = ()  # the names of the arrays of state that each weight has
    unwatched = frozenset(
        ["iterations", "learning_rate", "state", "first_settings", "_compiled", "_halted"]
    )

    def __init_subclass__(cls) -> None:
        if "build" in vars(cls):
            cls.build = building_once(cls.build)  # type: ignore[method-assign]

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
        refuse_overridden(self, KERAS_HOOKS, "Put its work in update_step.")
        if sum(limit is not None for limit in (clipnorm, clipvalue, global_clipnorm)) > 1:
            raise ValueError("Give only one of clipnorm, clipvalue and global_clipnorm.")
        self.name = name or type(self).__name__.lower()
        self.weight_decay = weight_decay and size("weight_decay", weight_decay)
        self.clipnorm = clipnorm and size("clipnorm", clipnorm)
        self.clipvalue = clipvalue and size("clipvalue", clipvalue)
        self.global_clipnorm = global_clipnorm and size("global_clipnorm", global_clipnorm)
        self.iterations: int = Count()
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
        raise NotImplementedError(f"{type(self).__name__} must define rule() or update_step().")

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

    @property
    def built(self) -> bool:
        """Whether it has met any weights."""
        return bool(self.state)

    @built.setter
    def built(self, value: bool) -> None: ...  # a subclass's `build` may say what is so anyway

    @property
    def variables(self) -> list[Tensor]:
        """The number of steps, the learning rate unless a schedule sets it, then the state."""
        rate = [] if callable(self.rate_or_schedule) else [np.float32(self.learning_rate)]
        numbers = [as_tensor(x) for x in (self.iterations, *rate)]
        return [*numbers, *(slot for slots in self.state.values() for slot in slots)]

    def add_variable(
        self,
        shape: Sequence[int],
        initializer: Any = "zeros",
        dtype: Any = None,
        *,
        name: str | None = None,
    ) -> Variable:
        """In `build`, make state that belongs to no one weight."""
        return self._add_slot(next(iter(self.state), None), shape, initializer, dtype, name)

    def add_variable_from_reference(
        self, reference_variable: Tensor, name: str | None = None, initializer: Any = "zeros"
    ) -> Variable:
        """In `build`, make state with the shape and type of a weight."""
        w = reference_variable
        return self._add_slot(w, w.shape, initializer, w.dtype, name)

    def add_optimizer_variables(
        self, trainable_variables: Sequence[Tensor], name: Any, initializer: Any = "zeros"
    ) -> Any:
        """A list with a variable for each weight; for a list of names, a tuple of such lists."""
        names = [name] if isinstance(name, str) else name
        fills = initializer if isinstance(initializer, list | tuple) else [initializer] * len(names)
        made = [
            [self.add_variable_from_reference(w, *pair) for pair in zip(names, fills, strict=True)]
            for w in trainable_variables
        ]
        columns = tuple(map(list, zip(*made)))
        return columns[0] if isinstance(name, str) else columns

    def _add_slot(self, w: Any, shape: Any, initializer: Any, dtype: Any, name: Any) -> Variable:
        if w not in self.state:
            raise ValueError("Make an optimizer's variables in build, after super().build(...).")
        values = initializers.get(initializer)(tuple(shape), dtype="float32")
        slot = Variable(np.asarray(values, dtype or "float32"), trainable=False, name=name)
        self.state[w].append(slot)
        return slot

    def _get_variable_index(self, variable: Tensor) -> int:
        """Its place among the weights that `build` was given."""
        if len(places := vars(self).setdefault("_places", {})) != len(self.state):
            places.update((w, i) for i, w in enumerate(self.state))
        return places[variable]

    def assign(self, variable: Tensor, value: Any) -> None:
        """In `update_step`: variable = value."""
        variable.assign(value)

    def assign_add(self, variable: Tensor, value: Any) -> None:
        """In `update_step`: variable += value."""
        variable.assign(variable + value)

    def assign_sub(self, variable: Tensor, value: Any) -> None:
        """In `update_step`: variable -= value."""
        variable.assign(variable - value)

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        """Change one weight, here by `rule`. It is called only if a subclass overrides it."""
        self.iterations += 1  # as `step_size` counts
        try:
            rate = self.rate_at(self.iterations - 1)
            step_size = as_tensor(learning_rate, variable) * (rate and self.step_size() / rate)
        finally:
            self.iterations -= 1
        (rule, constants), state = checked_rule(self), self.state[variable][: len(self.slots)]
        news = run_rule(rule, (variable, gradient, *state, step_size), constants)
        for old, new in zip((variable, *state), news):
            old.assign(new)

    def apply(
        self, grads: Sequence[Any], trainable_variables: Sequence[Tensor] | None = None
    ) -> None:
        """Take one step. With no weights given, they are those that it was built for."""
        trainable_variables = [*self.state] if trainable_variables is None else trainable_variables
        pairs = [(g, w) for g, w in zip(grads, trainable_variables, strict=True) if g is not None]
        if not pairs:
            raise ValueError("There are no gradients to apply. Call backward() first.")
        if len(pairs) < len(trainable_variables):
            w = next(w for g, w in zip(grads, trainable_variables) if g is None)
            name = getattr(w, "path", "a weight")
            warnings.warn(f"The gradient for {name} is None, so it is not trained.", stacklevel=3)
        has_own_step = is_overridden(self, "update_step")
        self.build(list(trainable_variables) if has_own_step else [w for _, w in pairs])
        weights, slopes = [w for _, w in pairs], [as_tensor(g) for g, _ in pairs]
        for w, g in zip(weights, slopes):
            if g.shape != w.shape:
                raise ValueError(f"A gradient has shape {g.shape}, but its weight {w.shape}.")
        steps = self.iterations
        try:
            if mode.halted is not None:  # `fit` looks after the checks
                self.update_weights(slopes, weights, mode.halted)
            elif mode.trace and (updates := unchecked_updates.get()) and not has_own_step:
                updates.made.append((self, steps, weights[0]))
                self.update_unless_halted(slopes, weights, updates.halted, len(updates.made))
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
        return not any(is_overridden(self, x) for x in ("apply", "apply_gradients", "update_step"))

    def update_unless_halted(
        self, slopes: list[Tensor], weights: list[Tensor], halted: Tensor, number: int
    ) -> None:
        def check_and_update(slopes: list[Tensor]) -> None:
            halt_unless_finite(slopes, as_tensor(number), halted)
            self.update_weights(slopes, weights, halted)

        tensors = [id(x) for w in weights for x in (w, *self.state[w])]
        skipping((self,), (id(halted), number, *tensors), check_and_update, slopes)

    def checked_update(self, slopes: list[Tensor], weights: list[Tensor]) -> None:
        steps = self.iterations
        if mode.trace and own.is_own(self):  # one program does it all
            self.update_unless_halted(slopes, weights, self._halted, 1)
            self.refuse_unless_finite(slopes, weights, steps)
        else:
            halt_unless_finite(slopes, as_tensor(1), self._halted)
            self.refuse_unless_finite(slopes, weights, steps)
            self.update_weights(slopes, weights, self._halted)

    def update_weights(self, slopes: list[Tensor], weights: list[Tensor], halted: Tensor) -> None:
        formula = None if is_overridden(self, "update_step") else checked_rule(self)
        groups = [(w, g, *self.state[w]) for w, g in zip(weights, self.clipped(slopes))]
        dtype = np.result_type(np.float32, weights[0].dtype)
        for w in weights:
            trials.remember(w)
        this = weakref.proxy(self)  # `_compiled` keeps these functions, and must not keep us
        if decay := self.weight_decay:
            share = backend.varying(lambda: decay * this.rate_at(this.iterations), dtype)
            update.update(update.decay, [group[:2] for group in groups], share, (), halted)
        if formula:
            rate = backend.varying(lambda: this._advance(), dtype)
            apply_rule(formula[0], groups, rate, formula[1], halted)
        else:
            with backend.setting(recording=False, cut=None, precision=dtype):
                rate = as_tensor(self.rate_at(self.iterations))
                for w, g, *_ in groups:
                    self.update_step(g, w, rate)
            self.iterations = Count(self.iterations + 1)
        constraints.enforce(weights, halted)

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
            raise FloatingPointError(NOT_FINITE.format(getattr(weights[i], "path", f"weight {i}")))

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Tensor]]) -> None:
        """`apply`, for pairs of a gradient and its weight."""
        pairs = list(grads_and_vars)
        self.apply([g for g, _ in pairs], [w for _, w in pairs])

    def _advance(self) -> float:
        self.iterations = Count(self.iterations + 1)
        return self.step_size()


def building_once(build: Callable[..., None]) -> Any:
    """A `build` in Keras's manner makes all of the state anew, for all of the weights."""

    @functools.wraps(build)
    def build_unless_built(self: Optimizer, variables: Iterable[Tensor]) -> None:
        variables = list(variables)
        if not (self.state and is_overridden(self, "update_step")):
            with backend.setting(undo=None):
                build(self, variables)
            Optimizer.build(self, variables)
        elif unknown := [w for w in variables if w not in self.state]:
            name = getattr(unknown[0], "path", "one of these weights")
            raise ValueError(
                f"{type(self).__name__} was built without {name}. "
                "Make a new optimizer, or first call its build with all of the weights."
            )

    return build_unless_built


def size(name: str, value: Any) -> float:
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be 0 or more, not {value!r}.")
    return float(value)


def fraction(name: str, value: float) -> float:
    if not 0 <= value < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, not {value!r}.")
    return float(value)
