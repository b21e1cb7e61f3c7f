"""Small inputs for every op and layer, which `tinynet gradcheck` and the tests both check.

A module here may have `GRADIENT_CASES`, by the name of an op, and `LAYER_CASES`, by the name of a
layer's class. Each name has a list of cases.
"""

import pkgutil
from collections.abc import Callable
from importlib import import_module

import numpy as np

from tinynet.autodiff import Shape

Draw = Callable[[np.random.Generator], np.ndarray]
KEY = np.array(20260101, np.uint32)


class Case:
    """`function` takes an array for each of `inputs`: a shape, or a function of a generator."""

    def __init__(
        self, function: Callable[..., object], *inputs: Shape | Draw, tolerance: float = 1e-5
    ) -> None:
        self.function, self.inputs, self.tolerance = function, inputs, tolerance

    def arrays(self, rng: np.random.Generator) -> list[np.ndarray]:
        return [x(rng) if callable(x) else rng.normal(size=x) for x in self.inputs]


def positive(*shape: int) -> Draw:
    return lambda rng: rng.uniform(0.5, 2, shape)


def sparse(density: float, *shape: int) -> Draw:
    return lambda rng: rng.normal(size=shape) * (rng.random(shape) < density)


def collect(table: str, package: str = __name__) -> dict[str, list[Case]]:
    """Merge the tables of this name from all the modules of a package."""
    found: dict[str, list[Case]] = {}
    for module in pkgutil.iter_modules(import_module(package).__path__):
        for name, cases in getattr(import_module(f"{package}.{module.name}"), table, {}).items():
            found.setdefault(name, []).extend(cases)
    return found
