"""A weight's first values. They are drawn on the host, so every backend starts alike."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tinynet import seeds
from tinynet.arguments import look_up
from tinynet.autodiff import Shape

TRUNCATED_STDDEV = 0.87962566103423978  # of a unit normal that is cut off at -2 and 2


class Initializer:
    """The base of initializers. Subclasses define `__call__(shape, dtype)`, which gives an
    array."""

    def __call__(self, shape: Sequence[int], dtype: DTypeLike | None = None) -> np.ndarray:
        return self.values(tuple(shape)).astype(dtype or np.float32)

    def values(self, shape: Shape) -> np.ndarray:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(shape, dtype).")


class Constant(Initializer):
    """Every element is `value`."""

    def __init__(self, value: ArrayLike = 0.0) -> None:
        self.value = value

    def values(self, shape: Shape) -> np.ndarray:
        return np.full(shape, self.value)


class Zeros(Constant):
    """Every element is 0."""

    def __init__(self) -> None:
        super().__init__(0.0)


class Ones(Constant):
    """Every element is 1."""

    def __init__(self) -> None:
        super().__init__(1.0)


class Identity(Initializer):
    """The identity matrix, times `gain`."""

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = gain

    def values(self, shape: Shape) -> np.ndarray:
        if len(shape) != 2:
            raise ValueError(f"Identity initializes matrices, not shape {shape}.")
        return self.gain * np.eye(*shape)


class Random(Initializer):
    """As in Keras, one instance gives the same values each time."""

    def __init__(self, seed: int | None = None) -> None:
        self.seed = seed
        self._seed = seeds.next_seed() if seed is None else seed

    def afresh(self) -> Self:
        """A copy that gives other values, unless it was given a seed."""
        other = copy.copy(self)
        Random.__init__(other, self.seed)
        return other

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self._seed)

    def truncated_normal(self, shape: Shape) -> np.ndarray:
        generator = self.generator()
        values = generator.standard_normal(shape)
        while (far := np.abs(values) > 2).any():
            values[far] = generator.standard_normal(far.sum())
        return values


class RandomUniform(Random):
    """Uniform from `minval` to `maxval`."""

    def __init__(
        self, minval: float = -0.05, maxval: float = 0.05, seed: int | None = None
    ) -> None:
        super().__init__(seed)
        self.minval, self.maxval = minval, maxval

    def values(self, shape: Shape) -> np.ndarray:
        return self.generator().uniform(self.minval, self.maxval, shape)


class RandomNormal(Random):
    """Normal, with this mean and standard deviation."""

    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: int | None = None) -> None:
        super().__init__(seed)
        self.mean, self.stddev = mean, stddev

    def values(self, shape: Shape) -> np.ndarray:
        return self.generator().normal(self.mean, self.stddev, shape)


class TruncatedNormal(RandomNormal):
    """Normal, but values more than two standard deviations from the mean are drawn again."""

    def values(self, shape: Shape) -> np.ndarray:
        return self.mean + self.stddev * self.truncated_normal(shape)


class Orthogonal(Random):
    """A random matrix with orthonormal rows or columns, times `gain`."""

    def __init__(self, gain: float = 1.0, seed: int | None = None) -> None:
        super().__init__(seed)
        self.gain = gain

    def values(self, shape: Shape) -> np.ndarray:
        if len(shape) < 2:
            raise ValueError(f"Orthogonal needs at least two axes, not shape {shape}.")
        rows, columns = math.prod(shape[:-1]), shape[-1]
        tall = self.generator().standard_normal((max(rows, columns), min(rows, columns)))
        q, r = np.linalg.qr(tall)
        q *= np.sign(np.diag(r))  # makes every orthogonal matrix equally likely
        return self.gain * (q if rows >= columns else q.T).reshape(shape)


class VarianceScaling(Random):
    """Values of variance scale / fan, which keeps signals the same size from layer to layer."""

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self.scale, self.mode, self.distribution = scale, mode, distribution

    def values(self, shape: Shape) -> np.ndarray:
        # (*window, inputs, outputs); a vector's length counts as both.
        fan_in, fan_out = (math.prod(shape[:-2]) * n for n in (1, 1, *shape, *shape)[-2:])
        fans = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}
        stddev = math.sqrt(self.scale / max(1, look_up("mode", self.mode, fans)))
        unit_variance = {
            "uniform": lambda: self.generator().uniform(-math.sqrt(3), math.sqrt(3), shape),
            "truncated_normal": lambda: self.truncated_normal(shape) / TRUNCATED_STDDEV,
            "normal": lambda: self.truncated_normal(shape) / TRUNCATED_STDDEV,
            "untruncated_normal": lambda: self.generator().standard_normal(shape),
        }
        return stddev * look_up("distribution", self.distribution, unit_variance)()


class Preset(VarianceScaling):
    """`VarianceScaling` with a fixed scale, mode and distribution."""

    settings: tuple[float, str, str]

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(*self.settings, seed)


class GlorotUniform(Preset):
    """Uniform, of variance 2 / (fan_in + fan_out)."""

    settings = (1.0, "fan_avg", "uniform")


class GlorotNormal(Preset):
    """Truncated normal, of variance 2 / (fan_in + fan_out)."""

    settings = (1.0, "fan_avg", "truncated_normal")


class HeUniform(Preset):
    """Uniform, of variance 2 / fan_in."""

    settings = (2.0, "fan_in", "uniform")


class HeNormal(Preset):
    """Truncated normal, of variance 2 / fan_in."""

    settings = (2.0, "fan_in", "truncated_normal")


class LecunUniform(Preset):
    """Uniform, of variance 1 / fan_in."""

    settings = (1.0, "fan_in", "uniform")


class LecunNormal(Preset):
    """Truncated normal, of variance 1 / fan_in."""

    settings = (1.0, "fan_in", "truncated_normal")


KINDS: list[type] = [Constant, Zeros, Ones, Identity, Orthogonal, VarianceScaling]
KINDS += [RandomUniform, RandomNormal, TruncatedNormal, *Preset.__subclasses__()]
BY_NAME = {kind.__name__: kind for kind in KINDS}
BY_NAME |= {"uniform": RandomUniform, "normal": RandomNormal, "zero": Zeros, "one": Ones}

constant, zeros, ones, identity, orthogonal = Constant, Zeros, Ones, Identity, Orthogonal
random_uniform, random_normal, truncated_normal = RandomUniform, RandomNormal, TruncatedNormal
glorot_uniform, he_uniform, lecun_uniform = GlorotUniform, HeUniform, LecunUniform
glorot_normal, he_normal, lecun_normal = GlorotNormal, HeNormal, LecunNormal
variance_scaling = VarianceScaling


def get(identifier: str | Callable[..., object]) -> Callable[..., Any]:
    """An initializer from its name or its class; any other callable as it is."""
    if isinstance(identifier, type):
        return identifier()
    return identifier if callable(identifier) else look_up("initializer", identifier, BY_NAME)()
