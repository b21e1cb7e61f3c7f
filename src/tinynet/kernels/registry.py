"""Finds kernels by name, importing each on first use, and keeps unsuitable inputs from them."""

import functools
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from tinynet.autodiff import OPS
from tinynet.backend import mode

Kernel = Callable[..., Any]
Result = Any  # (value, backward), or NotImplemented
FLOAT32 = np.dtype(np.float32)


def register(
    package: str, names_by_module: Mapping[str, str], smallest: int, largest: int
) -> dict[str, Kernel]:
    """An op's kernel sees only float32 inputs, of which the biggest is within the given sizes.

    `smallest` spares toy problems the compiler. It does not apply inside a model's steps, where the
    model has judged the problem as a whole.
    """

    def guarded(module: str, name: str) -> Kernel:
        kernel = functools.cache(lambda: getattr(import_module(f"{package}.{module}"), name))
        is_op, arity = name in OPS, OPS[name].arity if name in OPS else 0

        def run(*args: Any, **named: Any) -> Result:
            if is_op or name == "update":
                biggest = 0
                for x in args[:arity] if is_op else [x for group in args[1] for x in group]:
                    if x is not None:
                        if x.dtype != FLOAT32 or not x.size:
                            return NotImplemented
                        biggest = max(biggest, x.size)
                if biggest > largest or (biggest < smallest and not mode.stepping):
                    return NotImplemented
            return kernel()(*args, **named)

        run.__module__, run.__name__ = f"{package}.{module}", name
        return run

    return {
        name: guarded(module, name)
        for module, names in names_by_module.items()
        for name in names.split()
    }
