"""A training step or a function: op by op, and as `tn.jit` compiles it."""

import copy
import inspect
import itertools
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tinynet import backend, nests
from tinynet.autodiff import Inputs, Op, Tensor, backpropagate
from tinynet.backend import mode, setting
from tinynet.compiler.function import TARGETS, jit
from tinynet.models import Model
from tinynet.models.batches import Batches
from tinynet.models.loops import Feeder
from tinynet.models.training import stepping
from tinynet.study.explanation import Event, Explanation
from tinynet.study.programs import compiled_by
from tinynet.study.stack import calls_of, running_layer
from tinynet.study.tables import shape_text
from tinynet.transforms import gradients
from tinynet.utils.py_dataset import pack_x_y_sample_weight

# These move values and compute none.
MOVES = "identity cast reshape transpose swapaxes get_item broadcast_to join pad im2col copy"
TOY = "A model this small is compiled only for over 2,000 examples: for fewer, it would not pay."


def explain(model: Callable[..., Any], *args: Any, **named: Any) -> Explanation:
    """`explain(model, x, y)` takes a training step on that batch, with a copy of a compiled model.
    `explain(f, *args)` calls any other function twice: op by op, and then under `tn.jit`.
    """
    if not callable(model):
        raise TypeError(f"explain takes a model or a function, not {type(model).__name__}.")
    backend.settle()
    with setting(trace=None):
        if isinstance(model, Model) and (len(args) > 1 or "y" in named):
            return explain_step(model, *args, **named)
        return explain_call(model, *args, **named)


def explain_step(model: Model, x: Any, y: Any) -> Explanation:
    """Each time is the best of three runs, and includes the Python around the op."""
    feeder = Feeder(compiled := copy.deepcopy(model), training=True)
    data = feeder.prepare(pack_x_y_sample_weight(x, y))
    runs, rows = [], len(nests.flatten(data)[0])
    for is_described in (False, False, False, True):
        twin = copy.deepcopy(model)
        with setting(watcher=(tracer := Tracer(is_described))):
            twin.fit(x, y, batch_size=rows, shuffle=False, verbose=0)
        runs.append(tracer.finished())
    for *timed, described in zip(*runs):
        described.seconds = min(event.seconds for event in timed)

    loop = feeder.loop(Batches(data, rows), training=True)
    loop.reset()
    loop.follow_callbacks()
    with stepping(compiled, sys.maxsize, rows, training=True):  # as if there were many batches
        programs = compiled_by(lambda: loop.take_steps(rows, 1))
    note = "The table is of a run without the compiler. `fit` runs what follows, which is faster."
    if model.run_eagerly:
        note = "Nothing is compiled, since the model has run_eagerly=True."
    elif not backend.wants_kernels(compiled.weights, rows):
        note += f"\n{TOY}"
    title = f"One training step of {model.name!r} on {rows} examples, backend {backend.name}"
    return Explanation(title, runs[-1], programs, without_compiler() or note)


def explain_call(f: Callable[..., Any], /, *args: Any, **named: Any) -> Explanation:
    """Call `f` op by op, and then under `tn.jit`."""
    with setting(watcher=(tracer := Tracer(True, False))):
        f(*args, **named)
    for event in tracer.finished():
        event.seconds = 0  # a first call loads kernels
    programs = compiled_by(lambda: jit(f)(*args, **named))
    note = "The table is of a plain call. A second call, under `tn.jit`, ran "
    note += "what follows." if programs else "no program: none of its ops could be compiled."
    name = getattr(f, "name", None) or getattr(f, "__name__", type(f).__name__)
    title = f"A call of {name!r}, backend {backend.name}"
    return Explanation(title, tracer.events, programs, without_compiler() or note)


def without_compiler() -> str:
    """A note, if this backend has no compiler."""
    return f"The {backend.name} backend compiles nothing." * (backend.name not in TARGETS)


class Tracer:
    """A watcher. An op is reported as it ends, so its time is that since the previous report."""

    def __init__(self, is_described: bool, is_in_fit: bool = True) -> None:
        self.is_described, self.is_in_fit = is_described, is_in_fit
        self.events: list[Event] = []
        self.unrecorded: list[Event] = []  # the parts of a gradient rule, if one is running
        self.sums: dict[tuple[Tensor, str], np.ndarray] = {}  # of a weight's shares in a layer
        self.phase = "forward"
        self.last: float | None = None

    def forward(self, op: Op, inputs: Inputs, y: Tensor, kernel: Any) -> None:
        def describe(event: Event) -> None:
            given = [x for x in inputs if x is not None]
            event.path = vars(y)["layer"] = running_layer()
            event.shapes = arrow(given, [y])
            is_composite = y.node and not op.is_primitive
            event.arithmetic = readable_cost(y)[0] if is_composite else arithmetic_of(op, inputs, y)

        is_part = bool(calls_of(backpropagate))
        if not is_part and self.phase != "forward":
            self.sums.clear()
            self.phase = "forward" if y.requires_grad else "update"
        self.note(op.function, kernel, describe, is_recorded=not is_part)

    def backward(self, y: Tensor, g: Tensor, shares: list[Tensor]) -> None:
        node = y.node
        assert node
        parts, self.unrecorded, self.phase = self.unrecorded, [], "backward"
        tracked = list(itertools.compress(node.inputs, node.needs()))

        def describe(event: Event) -> None:
            event.path, event.shapes = vars(y).get("layer", ""), arrow([g], shares)
            readable = sum(part.arithmetic for part in parts)
            event.arithmetic = readable_cost(y)[1] if node.kernel else readable
            for x, share in zip(tracked, shares):
                name = getattr(x, "name" if event.path else "path", None) or ""
                values = np.asarray(share, float).ravel()
                event.gradients.append((name, float(np.linalg.norm(values))))
                if name:
                    self.sums[x, event.path] = total = self.sums.get((x, event.path), 0) + values
                    event.totals[id(x)] = name, float(np.linalg.norm(total))

        self.note(node.op.function, node.kernel, describe, sum(part.seconds for part in parts))

    def routine(self, function: Any, args: Sequence[Any], kernel: Any) -> None:
        def describe(event: Event) -> None:
            if function.__name__ == "update":
                rule, groups, _, constants = args[:4]
                count = sum(group[0].size for group in groups)
                event.shapes = f"{rule.__name__} on {count:,} values in {len(groups)} weights"
                event.arithmetic = count * operations_in(rule, len(groups[0]) + 1, constants)

        self.phase = "forward" if self.phase == "forward" else "update"
        self.note(function, kernel, describe)

    def finished(self) -> list[Event]:
        self.events += self.unrecorded
        self.unrecorded = []
        return self.events

    def note(
        self,
        function: Any,
        kernel: Any,
        describe: Callable[[Event], None],
        seconds: float = 0,
        is_recorded: bool = True,
    ) -> None:
        if self.is_in_fit and not mode.stepping:  # it is still checking its arguments
            return
        backend.to_host(backend.xp.zeros(()))  # waits for a GPU
        seconds += time.perf_counter() - self.last if self.last else 0
        event = Event(self.phase, function.__name__, "", "", seconds, 0, bool(kernel), "")
        if self.is_described:
            event.source = source_of(kernel.function if kernel else function)
            with setting(watcher=None, stepping=False):
                describe(event)
        self.unrecorded.append(event)
        if is_recorded:
            self.finished()
        self.last = time.perf_counter()


def arrow(*sides: Sequence[Tensor]) -> str:
    """The shapes of what goes in and of what comes out."""

    def listed(tensors: Sequence[Tensor]) -> str:
        shapes = [shape_text(x.shape) for x in tensors]
        return " ".join(shapes if len(shapes) < 6 else [*shapes[:2], f"and {len(shapes) - 2} more"])

    return " -> ".join(map(listed, sides))


def source_of(function: Any) -> str:
    """The file and line, from the package's folder for tinynet's own code."""
    is_ours = function.__module__.startswith("tinynet.")
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return function.__module__
    path, package = Path(code.co_filename), Path(__file__).parents[1]
    file = (
        path.relative_to(package).as_posix() if is_ours and package in path.parents else path.name
    )
    return f"{file}:{code.co_firstlineno}"


def arithmetic_of(op: Op, inputs: Inputs, y: Tensor) -> int:
    """A multiplication and an addition for each term of a product; else one for each element."""
    if op.name == "matrix_product":
        return 2 * y.size * inputs[0].shape[-1]
    sizes = [x.size for x in (*inputs, y) if x is not None]
    return 0 if op.name in MOVES.split() else max(sizes)


class Counter:
    """A watcher that adds up arithmetic."""

    total = 0

    def forward(self, op: Op, inputs: Inputs, y: Tensor, kernel: Any) -> None:
        self.total += arithmetic_of(op, inputs, y)

    def backward(self, *op: Any) -> None: ...

    def routine(self, *call: Any) -> None: ...


def readable_cost(y: Tensor) -> tuple[int, int]:
    """The arithmetic that a kernel stood for, forward and backward, by running the readable op."""
    node = y.node
    assert node
    if "cost" not in vars(y):
        twins: Inputs = tuple(
            x if x is None else Tensor(x.read(), x.requires_grad) for x in node.inputs
        )
        with setting(recording=True, kernels=False, watcher=(counter := Counter())):
            again = node.rerun(twins)
            forward = counter.total
            gradients(again, [x for x in twins if x is not None and x.requires_grad], again)
        vars(y)["cost"] = forward, counter.total - forward
    return vars(y)["cost"]


def operations_in(rule: Callable[..., Any], arrays: int, constants: Sequence[float]) -> int:
    """Count the operations that an optimizer's rule does on one element."""
    calls = []

    class Counted(np.lib.mixins.NDArrayOperatorsMixin):
        def __array_ufunc__(self, ufunc: np.ufunc, *args: Any, **named: Any) -> "Counted":
            calls.append(ufunc)
            return self

    rule(*[Counted()] * arrays, *constants)
    return len(calls)
