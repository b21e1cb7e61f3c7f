"""Learning rates that depend on the number of steps taken."""

import math
from dataclasses import dataclass

from tinynet.arguments import Configurable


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

    def __call__(self, step: int) -> float:
        periods = step // self.decay_steps if self.staircase else step / self.decay_steps
        return self.initial_learning_rate * self.decay_rate**periods


@dataclass
class InverseTimeDecay(Decay):
    """initial_learning_rate / (1 + decay_rate * step / decay_steps): smoothly, or in stairs."""

    decay_rate: float
    staircase: bool = False
    name: str = "InverseTimeDecay"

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

    def __call__(self, step: int) -> float:
        peak = self.initial_learning_rate
        if self.warmup_target is not None:
            if step < self.warmup_steps:
                return peak + (self.warmup_target - peak) * step / self.warmup_steps
            peak, step = self.warmup_target, step - self.warmup_steps
        cosine = (1 + math.cos(math.pi * min(step / self.decay_steps, 1))) / 2
        return peak * (self.alpha + (1 - self.alpha) * cosine)


BY_NAME = {kind.__name__: kind for kind in (CosineDecay, ExponentialDecay, InverseTimeDecay)}
