"""The rarer optimizers, each with its formula. The compiler makes one loop of it."""

import functools
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from tinynet import backend
from tinynet.autodiff import Tensor
from tinynet.backend import Array
from tinynet.ops.update import Arrays, Rule
from tinynet.optimizers.optimizer import Optimizer, fraction, size
from tinynet.optimizers.usual import BY_NAME

# The product of 1 - 0.96**k / 2 over k from 1 to the index. Later factors round to 1.
WARM_UP = np.cumprod([1, *(1 - 0.96 ** np.arange(1, 1000) / 2)]).tolist()


class Adagrad(Optimizer):
    """w -= rate * g / sqrt(v + epsilon), where v is the sum of all g ** 2 so far."""

    slots = ("accumulator",)

    def __init__(
        self,
        learning_rate: Any = 0.001,
        initial_accumulator_value: float = 0.1,
        epsilon: float = 1e-7,
        **others: Any,
    ) -> None:
        super().__init__(learning_rate, **others)
        start = size("initial_accumulator_value", initial_accumulator_value)
        self.initial_accumulator_value, self.epsilon = start, float(epsilon)

    def build(self, variables: Iterable[Tensor]) -> None:
        """Make the state for these weights, as `initial_accumulator_value`."""
        new = [w for w in variables if w not in self.state]
        super().build(new)
        for w in new:
            self.state[w] = [Tensor(np.full(w.shape, self.initial_accumulator_value, w.dtype))]

    def rule(self) -> tuple[Rule, tuple[float, ...]]:
        return adagrad, (self.epsilon,)


def adagrad(w: Array, g: Array, total: Array, rate: Array, epsilon: float) -> Arrays:
    total = total + g * g
    return w - rate * g / np.sqrt(total + epsilon), total


class Adadelta(Optimizer):
    """w -= rate * g * rms(earlier steps) / rms(g), where rms is a moving root mean square."""

    slots = ("accumulated_grad", "accumulated_delta_var")

    def __init__(
        self, learning_rate: Any = 0.001, rho: float = 0.95, epsilon: float = 1e-7, **others: Any
    ) -> None:
        super().__init__(learning_rate, **others)
        self.rho, self.epsilon = fraction("rho", rho), float(epsilon)

    def rule(self) -> tuple[Rule, tuple[float, ...]]:
        return adadelta, (self.rho, self.epsilon)


def adadelta(
    w: Array, g: Array, square: Array, moves: Array, rate: Array, rho: float, epsilon: float
) -> Arrays:
    square = rho * square + (1 - rho) * g * g
    move = np.sqrt(moves + epsilon) * g / np.sqrt(square + epsilon)
    return w - rate * move, square, rho * moves + (1 - rho) * move * move


class TwoAverages(Optimizer):
    """The settings that Adam's relatives share."""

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


class Adamax(TwoAverages):
    """Adam, with the largest recent |g| in place of the root mean square."""

    slots = ("momentum", "norm")

    def rule(self) -> tuple[Rule, tuple[float, ...]]:
        return adamax, (self.beta_1, self.beta_2, self.epsilon)

    def step_size(self) -> float:
        return super().step_size() / (1 - self.beta_1**self.iterations)


def adamax(
    w: Array,
    g: Array,
    mean: Array,
    peak: Array,
    rate: Array,
    beta_1: float,
    beta_2: float,
    epsilon: float,
) -> Arrays:
    mean = mean + (1 - beta_1) * (g - mean)
    peak = np.maximum(beta_2 * peak, np.abs(g))
    return w - rate * mean / (peak + epsilon), mean, peak


class Nadam(TwoAverages):
    """Adam with Nesterov's look ahead. The momentum at step t is beta_1 * (1 - 0.96 ** t / 2)."""

    slots = ("momentum", "velocity")

    def momentum_product(self, steps: int) -> float:
        """The product of the momenta of the first `steps` steps."""
        return self.beta_1**steps * WARM_UP[min(steps, len(WARM_UP) - 1)]

    def correction(self, which: int) -> float:
        """In the next step, the factor of the mean (0), the gradient (1) or the mean square (2)."""
        if which == 2:
            return 1 / (1 - self.beta_2 ** (self.iterations + 1))
        t = self.iterations + 2 - which  # the mean looks one step ahead
        momentum = self.beta_1 * (1 - 0.96**t / 2)
        return (1 - momentum if which else momentum) / (1 - self.momentum_product(t))

    def rule(self) -> tuple[Rule, tuple[Any, ...]]:
        correction = functools.partial(Nadam.correction, weakref.proxy(self))
        factors = [backend.varying(functools.partial(correction, i), float) for i in range(3)]
        return nadam, (self.beta_1, self.beta_2, self.epsilon, tuple(factors))


def nadam(
    w: Array,
    g: Array,
    mean: Array,
    square: Array,
    rate: Array,
    beta_1: float,
    beta_2: float,
    epsilon: float,
    factors: Arrays,
) -> Arrays:
    of_mean, of_g, of_square = (factor.astype(w.dtype) for factor in factors)
    mean = mean + (1 - beta_1) * (g - mean)
    square = square + (1 - beta_2) * (g * g - square)
    move = (of_mean * mean + of_g * g) / (np.sqrt(of_square * square) + epsilon)
    return w - rate * move, mean, square


class Lion(Optimizer):
    """w -= rate * sign(beta_1 * m + (1 - beta_1) * g), where m is a moving average of g."""

    slots = ("momentum",)

    def __init__(
        self, learning_rate: Any = 0.001, beta_1: float = 0.9, beta_2: float = 0.99, **others: Any
    ) -> None:
        super().__init__(learning_rate, **others)
        self.beta_1, self.beta_2 = fraction("beta_1", beta_1), fraction("beta_2", beta_2)

    def rule(self) -> tuple[Rule, tuple[float, ...]]:
        return lion, (self.beta_1, self.beta_2)


def lion(w: Array, g: Array, mean: Array, rate: Array, beta_1: float, beta_2: float) -> Arrays:
    return w - rate * np.sign(beta_1 * mean + (1 - beta_1) * g), beta_2 * mean + (1 - beta_2) * g


BY_NAME.update(adadelta=Adadelta, adagrad=Adagrad, adamax=Adamax, nadam=Nadam, lion=Lion)
