"""When a recording of a step's kernels may stand in for the step's Python.

A replay runs no Python except the functions given to `backend.varying`. So it is allowed only
where the step is made of tinynet's own code, and lasts only while no setting changes.
"""

import dis
import functools
import inspect
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from tinynet.autodiff import Op, Tensor
from tinynet.backend import mode
from tinynet.seeds import KeyStream

PLAIN = (bool, int, float, str, type(None))
READ_AFRESH = ("iterations", "learning_rate", "stop_training")  # through `varying`, or not at all
STATEFUL_CODE = (
    "JUMP",
    "FOR_ITER",
    "IMPORT",
    "STORE_GLOBAL",
    "STORE_DEREF",
    "STORE_ATTR",
    "STORE_SUBSCR",
)


class Unreplayable(Exception):
    pass


def recording_for(step: Any, make: Callable[[], Any]) -> Any:
    """The backend's record of `step`, made anew if a setting has changed; None if not allowed."""
    loop = step.loop
    if mode.watcher or not loop.batches.resident:
        return None
    if step.size in loop.unchanged:
        return loop.replays[step.size][-1]
    try:
        layers = list(loop.model.walk())
        parts = [*layers, *loop.scorers.values(), loop.optimizer]
        settings = [setting for part in parts for setting in settings_of(part)]
    except Unreplayable:
        return None
    state = loop.optimizer.state if loop.optimizer else {}
    tensors = [w for layer in layers for w in layer.own_weights]
    tensors += [slot for slots in state.values() for slot in slots]
    arrays = [tensor.data for tensor in tensors]
    settings += map(id, [*arrays, *loop.weights])
    if step.size not in loop.replays or loop.replays[step.size][0] != settings:
        loop.replays[step.size] = settings, arrays, make()  # holding the arrays keeps their ids
    loop.unchanged.add(step.size)
    return loop.replays[step.size][-1]


def is_ours(thing: Any) -> bool:
    if isinstance(thing, ModuleType):
        return thing.__name__.partition(".")[0] == "tinynet"
    return getattr(thing, "__module__", "").startswith("tinynet.")


def settings_of(part: Any, depth: int = 0) -> Iterator[Any]:
    """All that decides what a layer, loss, metric or optimizer does."""
    if isinstance(part, PLAIN) or (
        isinstance(part, FunctionType | ModuleType | Op) and is_ours(part)
    ):
        yield part
    elif isinstance(part, tuple):
        for each in part:
            yield from settings_of(each, depth)
    elif isinstance(part, FunctionType) and depth < 3 and is_straight_line(part):
        # A user's function will do if it only passes values along to code that is ours.
        names = inspect.getclosurevars(part)
        defaults = (*(part.__defaults__ or ()), *(part.__kwdefaults__ or {}).values())
        used = (*names.nonlocals.values(), *names.globals.values(), *names.builtins.values())
        yield part
        yield from settings_of((*used, *defaults), depth + 1)
    elif is_ours(part) and (depth == 0 or is_steady(part)):
        yield id(part)
        for name, value in vars(part).items():
            if name in READ_AFRESH or name.endswith("initializer"):
                continue
            if isinstance(value, (*PLAIN, KeyStream)):
                yield value
            elif callable(value) or isinstance(value, tuple):
                yield from settings_of(value, depth)
    else:
        raise Unreplayable


def is_steady(part: Any) -> bool:
    """Whether a user's function may refer to it: nothing in it changes from step to step."""
    counts = isinstance(part, KeyStream) or any(hasattr(part, name) for name in READ_AFRESH)
    return (callable(part) or isinstance(part, Tensor)) and not counts


@functools.lru_cache(64)
def is_straight_line(function: FunctionType) -> bool:
    code = function.__code__
    if any(inspect.iscode(constant) for constant in code.co_consts):
        return False
    return not any(word in each.opname for each in dis.Bytecode(code) for word in STATEFUL_CODE)
