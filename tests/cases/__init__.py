"""Inputs for every op. Each module here has `GRADIENT_CASES`, small enough to check element by
element, and `KERNEL_CASES`, with the odd shapes that kernels get wrong. Both map an op's name to a
list of cases.
"""

import pkgutil
from importlib import import_module

import numpy as np


class Case:
    """`function` takes an array for each of `inputs`: a shape, or a function of a generator."""

    def __init__(self, function, *inputs, tolerance=1e-5):
        self.function, self.inputs, self.tolerance = function, inputs, tolerance

    def arrays(self, rng):
        return [x(rng) if callable(x) else rng.normal(size=x) for x in self.inputs]


def positive(*shape):
    return lambda rng: rng.uniform(0.5, 2, shape)


def sparse(density, *shape):
    return lambda rng: rng.normal(size=shape) * (rng.random(shape) < density)


def collect(table):
    found = {}
    for module in pkgutil.iter_modules(__path__):
        for name, cases in getattr(import_module(f"cases.{module.name}"), table, {}).items():
            found.setdefault(name, []).extend(cases)
    return found


def flatten(table):
    return {f"{name}-{i}": (name, case) for name in table for i, case in enumerate(table[name])}


KEY = np.array(20260101, np.uint32)
