"""Learning rates that depend on the number of steps taken."""

import bisect
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tinynet.arguments import Configurable

S = TypeVar("S")


class Number(float):
    """A float, which also answers as Keras's tensor does."""

    def numpy(self) -> np.float32:
        return np.float32(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *xs: Any, **named: Any) -> Any:
        """NumPy lets only a plain float take the precision of the array beside it."""
        plain = [float(x) if isinstance(x, Number) else x for x in xs]
        return getattr(ufunc, method)(*plain, **named)


def _giving_number(formula: Callable[[S, int], float]) -> Callable[[S, int], float]:
    @functools.wraps(formula)
    def call(self: S, step: int) -> float:
        rate = formula(self, step)
        return Number(rate) if isinstance(rate, float | int) else rate  # or one for each of many

    return call


class LearningRateSchedule(Configurable):
    """Subclasses define `__call__`. `step` is an int, which counts from 0."""

    def __call__(self, step: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(step).")


@dataclass
class Decay(LearningRateSchedule):
    """The settings that the falling schedules share."""

    initial_learning_rate: float
    decay_steps: float

    def __post_init__(self) -> None:
        if not self.decay_steps > 0:
            raise ValueError(f"decay_steps must be above 0, not {self.decay_steps!r}.")


@dataclass
class ExponentialDecay(Decay):
    """Shrinks by the factor `decay_rate` every `decay_steps`: smoothly, or in stairs."""

    decay_rate: float
    staircase: bool = False
    name: str = "ExponentialDecay"

    @_giving_number
    def __call__(self, step: int) -> float:
        periods = step // self.decay_steps if self.staircase else step / self.decay_steps
        return self.initial_learning_rate * self.decay_rate**periods


@dataclass
class InverseTimeDecay(Decay):
    """initial_learning_rate / (1 + decay_rate * step / decay_steps): smoothly, or in stairs."""

    decay_rate: float
    staircase: bool = False
    name: str = "InverseTimeDecay"

    @_giving_number
    def __call__(self, step: int) -> float:
        periods = step // self.decay_steps if self.staircase else step / self.decay_steps
        return self.initial_learning_rate / (1 + self.decay_rate * periods)


@dataclass
class CosineDecay(Decay):
    """Climbs to any `warmup_target`, then follows half a cosine down to a share `alpha` of it."""

    alpha: float = 0.0
    name: str = "CosineDecay"
    warmup_target: float | None = None
    warmup_steps: int = 0

    @_giving_number
    def __call__(self, step: int) -> float:
        peak = self.initial_learning_rate
        if self.warmup_target is not None:
            if step < self.warmup_steps:
                return peak + (self.warmup_target - peak) * step / self.warmup_steps
            peak, step = self.warmup_target, step - self.warmup_steps
        cosine = (1 + math.cos(math.pi * min(step / self.decay_steps, 1))) / 2
        return peak * (self.alpha + (1 - self.alpha) * cosine)


@dataclass
class PolynomialDecay(Decay):
    """Falls to `end_learning_rate` as (1 - step / decay_steps) ** power. With `cycle`, decay_steps
    grows to its next multiple whenever it is passed."""

    end_learning_rate: float = 0.0001
    power: float = 1.0
    cycle: bool = False
    name: str = "PolynomialDecay"

    @_giving_number
    def __call__(self, step: int) -> float:
        periods = step / self.decay_steps
        done = periods / max(math.ceil(periods), 1) if self.cycle else min(periods, 1)
        fall = self.initial_learning_rate - self.end_learning_rate
        return self.end_learning_rate + fall * (1 - done) ** self.power


@dataclass
class CosineDecayRestarts(LearningRateSchedule):
    """Half a cosine again and again, each `t_mul` times as long and `m_mul` times as high."""

    initial_learning_rate: float
    first_decay_steps: float
    t_mul: float = 2.0
    m_mul: float = 1.0
    alpha: float = 0.0
    name: str = "SGDRDecay"

    def __post_init__(self) -> None:
        if not (self.first_decay_steps > 0 and self.t_mul >= 1):
            raise ValueError("first_decay_steps must be above 0, and t_mul at least 1.")

    @_giving_number
    def __call__(self, step: int) -> float:
        left, length = float(step), self.first_decay_steps
        restarts, left = divmod(left, length) if self.t_mul == 1 else (0, left)
        while left >= length:
            restarts, left, length = restarts + 1, left - length, length * self.t_mul
        cosine = self.m_mul**restarts * (1 + math.cos(math.pi * left / length)) / 2
        return self.initial_learning_rate * (self.alpha + (1 - self.alpha) * cosine)


@dataclass
class PiecewiseConstantDecay(LearningRateSchedule):
    """values[i] up to and including step boundaries[i], and then the last value."""

    boundaries: Sequence[float]
    values: Sequence[float]
    name: str = "PiecewiseConstant"

    def __post_init__(self) -> None:
        self.boundaries, self.values = tuple(self.boundaries), tuple(self.values)
        if len(self.values) != len(self.boundaries) + 1:
            raise ValueError("There must be one more of values than of boundaries.")
        if [*self.boundaries] != sorted(self.boundaries):
            raise ValueError(f"boundaries must be in rising order, not {self.boundaries}.")

    @_giving_number
    def __call__(self, step: int) -> float:
        return self.values[bisect.bisect_left(self.boundaries, step)]


KINDS: list[type] = [*Decay.__subclasses__(), CosineDecayRestarts, PiecewiseConstantDecay]
BY_NAME = {kind.__name__: kind for kind in KINDS}
