"""Running a model only to look at it, as when finding its shapes or checking its gradients."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from tinynet.backend import mode, on_device, setting

if TYPE_CHECKING:
    from tinynet.autodiff import Tensor

# In the steps of `fit`, non-zero once one has failed. Those that run on must leave no trace either.
halted: ContextVar["Tensor | None"] = ContextVar("halted", default=None)
Undo = dict[int, tuple[object, dict[str, Any], dict[str, Any]]]  # a thing, its attributes, copies


@contextmanager
def leaving_no_trace() -> Iterator[None]:
    """Variables, metrics and random draws go back to how they were when the block ends."""
    undo: Undo = {}
    if mode.trace:
        mode.trace.settle(None, True)
    try:
        with setting(undo=undo, trace=None):
            yield
    finally:
        for thing, attributes, copies in undo.values():
            for name, copy in copies.items():
                if isinstance(copy, np.ndarray) or on_device(copy):
                    attributes[name][...] = copy
                else:
                    attributes[name] = copy
            vars(thing).update(attributes)


def remember(thing: object) -> None:
    """Call this before changing something that a trial must put back."""
    if mode.undo is not None and id(thing) not in mode.undo:
        copies = {
            name: value.copy()
            for name, value in vars(thing).items()
            if isinstance(value, np.ndarray | list | dict | set) or on_device(value)
        }
        mode.undo[id(thing)] = thing, dict(vars(thing)), copies
