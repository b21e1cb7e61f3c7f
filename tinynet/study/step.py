"""One training step, op by op."""

import copy
import inspect
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tinynet import backend
from tinynet.autodiff import Inputs, Op, Tensor
from tinynet.backend import mode, setting
from tinynet.study.tables import aligned
from tinynet.transforms import gradients

# These move values and compute none.
MOVES = "identity cast reshape transpose swapaxes get_item broadcast_to join pad im2col"


@dataclass
class Event:
    phase: str  # "forward", "backward" or "update"
    name: str
    layer: str
    shapes: str
    seconds: float
    arithmetic: int  # floating-point operations, as the readable op does them
    is_kernel: bool
    source: str
    gradients: list[tuple[str, float]] = field(default_factory=list)  # weights' names; L2 norms


@dataclass
class Explanation:
    """Print it for the table."""

    title: str
    events: list[Event]

    def __repr__(self) -> str:
        rows = [("", "layer", "shapes", "ms", "FLOP", "ran", "source", "")]
        for phase in ("forward", "backward", "update"):
            events = [event for event in self.events if event.phase == phase]
            total = sum(e.seconds for e in events), sum(e.arithmetic for e in events)
            last = "gradient norms" * (phase == "backward")
            rows += [("",) * 8, (phase.upper(), "", "", *cost(*total), "", "", last)]
            for e in events:
                ran = "kernel" if e.is_kernel else "readable", e.source
                norms = ", ".join(f"{name} {norm:.2g}".strip() for name, norm in e.gradients)
                row = f"  {e.name}", e.layer, e.shapes, *cost(e.seconds, e.arithmetic), *ran, norms
                rows.append(row)
        return "\n".join([self.title, "", *aligned(rows, "<<<>><<<")])


def cost(seconds: float, arithmetic: int) -> tuple[str, str]:
    power = min((len(str(arithmetic)) - 1) // 3, 3)
    amount = f"{arithmetic / 1000**power:.1f}{' kMG'[power]}" if power else str(arithmetic or "-")
    return f"{1000 * seconds:.3f}" if seconds else "-", amount


def explain(model: Any, x: Any, y: Any) -> Explanation:
    """Trace a training step of a compiled model on the batch `x`, `y`. The model is not changed.

    Each time is the best of three runs, and includes the Python around the op.
    """
    runs = []
    for is_described in (False, False, False, True):
        twin = copy.deepcopy(model)
        with setting(watcher=(tracer := Tracer(twin, is_described))):
            twin.fit(x, y, batch_size=len(y), shuffle=False, verbose=0)
        runs.append(tracer.events)
    for *timed, described in zip(*runs):
        described.seconds = min(event.seconds for event in timed)
    title = f"One training step of {model.name!r} on {len(y)} examples, backend {backend.name}"
    return Explanation(title, runs[-1])


class Tracer:
    """A watcher. An op is reported as it ends, so its time is that since the previous report."""

    def __init__(self, model: Any, is_described: bool) -> None:
        self.model, self.is_described = model, is_described
        self.events: list[Event] = []
        self.unrecorded: list[Event] = []  # the parts of a gradient rule, if one is running
        self.phase = "forward"
        self.last: float | None = None

    def forward(self, op: Op, inputs: Inputs, y: Tensor, kernel: Any) -> None:
        def describe(event: Event) -> None:
            given = [x for x in inputs if x is not None]
            event.layer, event.shapes = self.layer_of(given), arrow(given, [y])
            is_composite = y.node and not op.is_primitive
            event.arithmetic = readable_cost(y)[0] if is_composite else arithmetic_of(op, inputs, y)

        self.note(op.function, kernel, describe, is_recorded=mode.recording)

    def backward(self, y: Tensor, g: Tensor, shares: list[Tensor]) -> None:
        node = y.node
        assert node
        parts, self.unrecorded, self.phase = self.unrecorded, [], "backward"

        def describe(event: Event) -> None:
            tracked = [x for x in node.inputs if x is not None and x.requires_grad]
            event.layer, event.shapes = self.layer_of(tracked), arrow([g], shares)
            readable = sum(part.arithmetic for part in parts)
            event.arithmetic = readable_cost(y)[1] if node.kernel else readable
            for x, share in zip(tracked, shares):
                norm = float(np.linalg.norm(np.asarray(share, float).ravel()))
                event.gradients.append((getattr(x, "name", None) or "", norm))

        self.note(node.op.function, node.kernel, describe, sum(part.seconds for part in parts))

    def routine(self, function: Any, args: Sequence[Any], kernel: Any) -> None:
        def describe(event: Event) -> None:
            if function.__name__ == "update":
                rule, groups, _, constants = args[:4]
                count = sum(group[0].size for group in groups)
                event.shapes = f"{rule.__name__} on {count:,} values in {len(groups)} weights"
                event.arithmetic = count * operations_in(rule, len(groups[0]) + 1, constants)

        self.phase = "forward" if self.phase == "forward" else "update"
        if function.__name__ != "repeat":  # that is the step itself
            self.note(function, kernel, describe)

    def note(
        self,
        function: Any,
        kernel: Any,
        describe: Callable[[Event], None],
        seconds: float = 0,
        is_recorded: bool = True,
    ) -> None:
        if not mode.stepping:  # `fit` is still checking its arguments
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
            self.events += self.unrecorded
            self.unrecorded = []
        self.last = time.perf_counter()

    def layer_of(self, inputs: list[Tensor]) -> str:
        owners = (layer for layer in self.model.walk() if set(layer.own_weights) & set(inputs))
        return next((layer.name for layer in owners), "")


def arrow(*sides: Sequence[Tensor]) -> str:
    def listed(tensors: Sequence[Tensor]) -> str:
        shapes = [f"({','.join(map(str, x.shape))})" for x in tensors]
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
        twins = [None if x is None else Tensor(x.data, x.requires_grad) for x in node.inputs]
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
