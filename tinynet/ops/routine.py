"""Array code outside the graph, which a kernel may replace just as it may replace an op."""

import functools
from collections.abc import Callable
from typing import Any

from tinynet import backend
from tinynet.backend import mode

ROUTINES: dict[str, Callable[..., Any]] = {}  # the tests compare each with its kernels


def routine(function: Callable[..., Any]) -> Callable[..., Any]:
    name = function.__name__

    @functools.wraps(function)
    def run(*args: Any) -> Any:
        kernel = backend.kernels.get(name) if mode.kernels else None
        result = kernel(*args) if kernel else NotImplemented
        if result is NotImplemented:
            kernel, result = None, function(*args)
        if mode.watcher:
            mode.watcher.routine(function, args, kernel)
        return result

    ROUTINES[name] = run
    return run
