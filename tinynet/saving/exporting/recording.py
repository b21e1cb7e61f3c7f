"""One forward pass as a list of steps. What depends on the inputs has a shape and no values, so no
Python can act on those unseen. The rest, such as a weight's transpose, is computed at once."""

from __future__ import annotations

import functools
import inspect
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tinynet import backend, cuts, nests, ops
from tinynet.autodiff import Inputs, Op, Shape, Tensor, as_tensors, unrounded
from tinynet.backend import mode, setting
from tinynet.layers.layer import Layer
from tinynet.numpy_calls import signature_of
from tinynet.ops.core import identity

# Costly ops, which show their shapes on an empty batch
ROW_BY_ROW = {"biased_conv", "transposed_conv", "window_max", "window_mean", "recurrence"}


class Refusal(Exception):
    """No ONNX file would compute what the model does."""


@dataclass(frozen=True)
class Slot:
    """The result of the step with this number."""

    number: int


class Span(NamedTuple):
    """A slice, as a nest."""

    start: Any
    stop: Any
    step: Any


@dataclass
class Step:
    op: str
    arguments: Any  # a nest, with a slot or an array in place of each tensor
    shape: tuple[Any, ...]
    dtype: np.dtype
    layer: str = ""
    has_rows: bool = False  # whether its first axis is as long as the batch

    @property
    def outline(self) -> tuple[str, Any]:
        """What no size may change."""
        return self.op, nests.apply(lambda x: x if type(x) is Slot else None, self.arguments)


class Traced(Tensor):
    """A tensor that depends on the model's inputs."""

    cuts_behind: cuts.Cuts = (cuts.NOT_TRAINING,)  # so that NumPy's functions call ops

    def __init__(self, recorder: Recorder, step: Step) -> None:
        self.recorder, self.step, self.slot = recorder, step, Slot(len(recorder.steps))
        recorder.steps.append(step)

    @property
    def _data(self) -> NoReturn:
        file, line = cuts.users_line()
        self.recorder.refuse(f"reads a tensor's values at {file}:{line}. Use tn.ops, such as where")

    @property
    def shape(self) -> Shape:
        caller = sys._getframe(1)
        while caller.f_back and caller.f_code.co_name in ("shape", "size", "__len__"):
            caller = caller.f_back
        if cuts.package_of(caller.f_globals) != "tinynet":
            self.recorder.note_look(caller)
        return self.step.shape

    # fmt: off
    @property
    def ndim(self) -> int: return len(self.step.shape)
    @property
    def size(self) -> int: return math.prod(self.shape)
    @property
    def dtype(self) -> np.dtype: return self.step.dtype
    def alias(self) -> Tensor: return identity(self)
    def __reduce_ex__(self, protocol: Any) -> Any: return self._data  # as `copy` calls it
    def __repr__(self) -> str: return f"Tensor(shape={self.step.shape}, being exported)"
    # fmt: on


class Recorder:
    """Takes the ops in place of the engine. Any recording but the `first` must repeat that one.
    Where `shapes` has each step's, no op is run."""

    is_on = False  # none of tinynet's own Python is skipped

    def __init__(
        self,
        has_rule: Callable[[str, dict[str, Any]], bool],
        first: Recorder | None = None,
        shapes: list[Shape] | None = None,
    ) -> None:
        self.has_rule, self.first, self.shapes = has_rule, first, shapes
        self.steps: list[Step] = []
        self.outputs: Any = None
        self.refusal: Refusal | None = None  # kept, since a user's code may catch it
        self.looker = ""  # the latest layer in which a user's code asked for a shape
        self.numbers: dict[object, set[int]] = {}  # that such code had at hand, by its place

    def run(self, model: Layer, inputs: Any, shapes: list[Shape]) -> Recorder:
        types = [np.dtype(x.dtype or np.float32) for x in nests.flatten(inputs)]
        given = [Traced(self, Step("input", {}, *each)) for each in zip(shapes, types)]
        with setting(trace=self):
            outputs = model(nests.pack(given, inputs), training=False)
            self.outputs = nests.apply(lambda y: self.add(identity, (y,), {}, "output"), outputs)
        if self.first and len(self.steps) != len(self.first.steps):
            self.refuse_to_differ()
        if self.refusal:
            raise self.refusal
        return self

    def record(self, op: Op, args: Inputs, named: dict[str, Any]) -> Any:
        if not op.arity:
            self.refuse("changes a variable while predicting")
        if not any(isinstance(x, Traced) for x in nests.flatten((args, named))):
            with setting(trace=None):
                return op(*args, **named)
        if mode.recording:
            self.refuse("takes a gradient")
        if not op.is_builtin and op.is_primitive:
            self.refuse(f"calls your op {op.name!r}, which is array code. Write it with tn.ops")
        if op.is_builtin and self.has_rule(op.name, bound(op, args, named)):
            return self.add(op, args, named, op.name)
        if op.is_primitive:
            self.refuse(f"calls the op {op.name!r}, which ONNX does not have")
        return op.run(args, named, {})  # its parts come back here

    def add(self, op: Op, args: Inputs, named: dict[str, Any], name: str) -> Traced:
        inputs = (unrounded(args[0]),) if name == "cast" else as_tensors(args[: op.arity])
        args, place = (*inputs, *args[op.arity :]), len(self.steps)
        step = Step(name, self.plain(bound(op, args, named)), (), np.dtype(bool))
        if not self.first:
            step.layer = innermost_layer()
        elif place >= len(self.first.steps) or step.outline != self.first.steps[place].outline:
            self.refuse_to_differ()
        if self.first and self.shapes:
            step.shape, step.dtype = self.shapes[place], self.first.steps[place].dtype
        else:
            step.shape, step.dtype = result_of(op, args, named)
        return Traced(self, step)

    def plain(self, x: Any) -> Any:
        if isinstance(x, Traced):
            if x.recorder is not self:
                self.refuse("keeps a tensor from one call for the next")
            return x.slot
        if isinstance(x, Tensor):
            return backend.to_host(x.read())
        if isinstance(x, functools.partial):  # two of which are never equal
            return x.func, x.args, x.keywords
        if isinstance(x, slice):
            return Span(*map(self.plain, (x.start, x.stop, x.step)))
        if isinstance(x, np.ndarray | np.generic | range):  # a setting, such as a shape
            return list(x) if isinstance(x, range) else x.tolist()
        return nests.apply(self.plain, x) if isinstance(x, dict | list | tuple) else x

    def varying(self, compute: Callable[[], float], dtype: Any) -> NoReturn:
        self.refuse("draws random numbers while predicting")

    def settle(self, tensor: Any, may_change: bool) -> None:
        """No work is ever pending."""

    def note_look(self, frame: FrameType) -> None:
        self.looker = innermost_layer()
        if not self.first and (place := (self.looker, frame.f_code)) not in self.numbers:
            given = list(frame.f_locals.values())
            self.numbers[place] = set(numbers_near(frame.f_code, frame.f_globals, given, set()))

    def refuse_to_differ(self) -> NoReturn:
        shapes = [step.shape for step in self.steps if step.op == "input"]
        self.refuse(
            f"runs other ops on inputs of shapes {shapes} than on others, and a file has one path",
            self.looker,
        )

    def refuse(self, what: str, layer: str = "") -> NoReturn:
        layer = layer or innermost_layer()
        who = f"Layer {layer!r}" if layer else "It"
        self.refusal = self.refusal or Refusal(f"{who} {what}.")
        raise self.refusal


def bound(op: Op, args: Inputs, named: dict[str, Any]) -> dict[str, Any]:
    """All of an op's arguments, by their names."""
    arguments = signature_of(op.function).bind(*args, **named)
    arguments.apply_defaults()
    return dict(arguments.arguments)


def result_of(op: Op, args: Inputs, named: dict[str, Any]) -> tuple[Shape, np.dtype]:
    """Found by running the op on zeros."""

    def blank(x: Any) -> Any:
        return ops.zeros(x.shape, x.dtype) if isinstance(x, Traced) else x

    rows, example = args[0].shape[:1], args[0].shape[1:]
    if op.name in ROW_BY_ROW:
        args = (ops.zeros((0, *example), args[0].dtype), *args[1:])
    with setting(trace=None), np.errstate(all="ignore"):
        y = op(*nests.apply(blank, args), **nests.apply(blank, named))
    return rows + y.shape[1:] if op.name in ROW_BY_ROW else y.shape, y.dtype


def innermost_layer() -> str:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not Layer.__call__.__code__:
        frame = frame.f_back
    return frame.f_locals["self"].name if frame else ""


def numbers_near(
    code: CodeType, scope: dict[str, Any], given: list[Any], met: set[CodeType]
) -> Iterator[int]:
    """Those that some code names, as in `self.config.limit`, or that its module's helpers do."""
    met.add(code)
    found: list[Any] = [*code.co_consts, *given, *map(scope.get, code.co_names)]
    for depth in range(3):
        for x in found:
            if type(x) in (int, float) and 0 < x < 2**31:
                yield int(x)
            elif isinstance(x, FunctionType) and x.__globals__ is scope and x.__code__ not in met:
                yield from numbers_near(x.__code__, scope, list(x.__defaults__ or ()), met)
        holders = [x for x in found if depth < 2 and hasattr(x, "__dict__")]
        found = [inspect.getattr_static(x, name, None) for x in holders for name in code.co_names]
