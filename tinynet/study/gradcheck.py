"""Compare the gradients that the engine computes with finite differences."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tinynet import backend
from tinynet.autodiff import Node, Tensor, as_tensor, backpropagate, gradient_in, no_grad
from tinynet.backend import setting
from tinynet.trials import leaving_no_trace

STEP = 1e-6
# How many elements are nudged, at most: of an input, of a weight, and of one op's input.
OF_AN_INPUT, OF_A_WEIGHT, OF_AN_OP = 1000, 100, 20


@dataclass
class InputCheck:
    """One tensor's gradient, both ways, at the elements that were nudged."""

    shape: tuple[int, ...]
    places: list[tuple[int, ...]]
    analytic: np.ndarray
    numeric: np.ndarray
    errors: np.ndarray  # relative
    kinks: int  # elements where the slopes to the left and right differ


@dataclass
class GradCheck:
    """True when every gradient agrees. Print it for the details."""

    inputs: dict[str, InputCheck]
    tolerance: float
    culprit: str | None = None  # the name of the op whose gradient is wrong
    diagnosis: str = ""

    @property
    def error(self) -> float:
        return float(np.max([0, *(check.errors.max(initial=0) for check in self.inputs.values())]))

    def __bool__(self) -> bool:
        return self.error <= self.tolerance

    def details(self) -> Iterator[str]:
        for name, check in self.inputs.items():
            line = f"  {name} {check.shape}: {check.errors.max(initial=0):.1e}"
            if not np.all(check.errors <= self.tolerance):
                worst = check.errors.argmax()
                line += f" at {check.places[worst]}: analytic {check.analytic[worst]:.6g}"
                line += f", numeric {check.numeric[worst]:.6g}"
            yield line + f" ({check.kinks} at a kink)" * bool(check.kinks)

    def __repr__(self) -> str:
        verdict = "agree" if self else "DISAGREE"
        headline = f"gradients {verdict}: error {self.error:.1e}, tolerance {self.tolerance:.0e}"
        return "\n".join([headline, *self.details(), self.diagnosis]).rstrip()


def gradcheck(f: Callable[..., object], *arrays: ArrayLike, tolerance: float = 1e-4) -> GradCheck:
    """Check, in float64, the gradient of `f` for each array and for each weight that `f` uses.

    `f` is a function of tensors, a layer or a model. If the check fails, each op is tried alone.
    """
    f = leaving_no_trace()(f)  # so each call has the same dropout masks and running statistics
    inputs = {f"input {i}": Tensor(np.array(x, np.float64), True) for i, x in enumerate(arrays)}
    for x in inputs.values():
        x.assignable = False  # it is no parameter, so `x += 1` makes a new tensor
    backend.settle()
    with setting(recording=True, kernels=False, trace=None, precision=np.dtype(np.float64)):
        behind = tensors_behind(as_tensor(f(*inputs.values())))
        given = set(inputs.values())
        weights = [x for x in behind if x.requires_grad and not x.node and x not in given]
        run, used = functools.partial(f, *inputs.values()), set(behind)
        for (name, x), array in zip(list(inputs.items()), arrays):
            if x not in used and np.asarray(array).dtype.kind in "iu":  # ids or labels
                del inputs[name]
        if not inputs and not weights:
            raise ValueError("gradcheck needs an array or a weight that the result depends on.")
        named = {f"{getattr(w, 'name', None) or 'weight'} #{i}": w for i, w in enumerate(weights)}
        with in_float64(weights):
            limits = dict.fromkeys(inputs, OF_AN_INPUT) | dict.fromkeys(named, OF_A_WEIGHT)
            result = compare(run, inputs | named, limits, tolerance)
            if not result:
                result.culprit, result.diagnosis = diagnose(as_tensor(run()), tolerance)
            if not (result or result.culprit) and any(c.kinks for c in result.inputs.values()):
                # Where many kinks meet, as on a blank background, no slope is the right one.
                rng = np.random.default_rng(0)
                for x in (inputs | named).values():
                    x.data[...] += backend.to_backend(np.asarray(rng.normal(0, 1e-3, x.shape)))
                if nearby := compare(run, inputs | named, limits, tolerance):
                    nearby.diagnosis = "Several kinks meet at these inputs, so this is near them."
                    return nearby
    return result


@contextmanager
def in_float64(weights: list[Tensor]) -> Iterator[None]:
    """The weights get copies to be nudged, and then their own arrays back."""
    originals = [w.read(may_change=True) for w in weights]
    try:
        for w in weights:
            w._data = w.read().astype(np.float64)
        yield
    finally:
        for w, original in zip(weights, originals):
            w._data = original


def tensors_behind(output: Tensor) -> list[Tensor]:
    """All the tensors of a graph, in the order in which the forward pass met them."""
    seen = {output}
    for y in (found := [output]):
        found += (new := {x for x in (y.node.inputs if y.node else ()) if x is not None} - seen)
        seen |= new
    results = sorted((y for y in found if y.node), key=lambda y: y.node.serial)  # type: ignore[union-attr]
    met = (x for y in results if y.node for x in (*y.node.inputs, y) if x is not None)
    return list(dict.fromkeys([*met, output]))


def compare(
    run: Callable[[], object],
    tensors: dict[str, Tensor],
    limits: dict[str, int],
    tolerance: float,
    scale: float = 1,
) -> GradCheck:
    output, rng = as_tensor(run()), np.random.default_rng(0)
    # Random weights on the outputs, since errors could cancel in a plain sum.
    mix = np.asarray(rng.uniform(0.5, 1.5, output.shape) if output.size > 1 else scale)
    with setting(recording=False):  # a graph that was cut is a finding here, and no error
        found = dict(backpropagate(output, np.broadcast_to(mix, output.shape)))
    analytic = [gradient_in(found, x) for x in tensors.values()]

    def evaluate() -> np.ndarray:
        with no_grad():
            return np.asarray(run(), np.float64) * mix

    if not np.allclose(evaluate(), evaluate(), rtol=1e-12, atol=0, equal_nan=True):
        raise ValueError("The function gives another result at each call. Fix its random numbers.")
    checks = {}
    for (name, x), g in zip(tensors.items(), analytic):
        chosen = np.sort(rng.choice(x.size, min(x.size, limits[name]), replace=False))
        places = [tuple(map(int, np.unravel_index(i, x.shape))) for i in chosen]
        checks[name] = compare_slopes(evaluate, x, places, np.asarray(g).ravel()[chosen], tolerance)
    return GradCheck(checks, tolerance)


def compare_slopes(
    evaluate: Callable[[], np.ndarray],
    x: Tensor,
    places: list[tuple[int, ...]],
    analytic: np.ndarray,
    tolerance: float,
) -> InputCheck:
    """Nudge `x` both ways at each place, and watch `evaluate()`."""
    centre = evaluate()
    left, right, noise = np.empty((3, len(places)))
    for i, at in enumerate(places):
        original = float(x.data[at])
        step = STEP * max(abs(original), 0.01)
        x.data[at] = original - step
        fall = centre - evaluate()
        x.data[at] = original + step
        rise = evaluate() - centre
        x.data[at] = original
        left[i], right[i] = fall.sum() / step, rise.sum() / step
        noise[i] = 16 * np.finfo(float).eps * np.linalg.norm(centre) / step  # from rounding

    numeric = (left + right) / 2
    # At a kink, such as ReLU's at 0, any slope between the left and the right one is correct.
    miss = np.abs(analytic - numeric)
    unexcused = np.maximum(miss - np.abs(right - left) / 2 - noise, 0)
    scale = np.maximum(np.maximum(np.abs(analytic), np.abs(numeric)), np.finfo(float).tiny)
    scale = np.maximum(scale, 1e-3 * scale.max(initial=0))
    kinks = int(np.sum(np.abs(right - left) > 1e-2 * scale + noise))
    errors = np.where(miss / scale <= tolerance, miss, unexcused) / scale
    return InputCheck(x.shape, places, analytic, numeric, errors, kinks)


def diagnose(output: Tensor, tolerance: float) -> tuple[str | None, str]:
    """Find an op whose gradient is wrong on the inputs that it had. The user's own come first."""
    nodes = [y.node for y in tensors_behind(output) if y.node]
    for node in sorted(nodes, key=lambda node: node.op.is_builtin):
        if not (alone := check_alone(node, tolerance)):
            code = node.op.function.__code__
            where = f"{Path(code.co_filename).name}:{code.co_firstlineno}"
            headline = f"The gradient of {node.op.name} ({where}) is wrong. On its own:"
            return node.op.name, "\n".join([headline, *alone.details()])
    return None, (
        "Each op's own gradient is right, so part of the computation is outside the graph. "
        "Look for .data, .numpy(), .item(), Tensor(...) or stop_gradient."
    )


def check_alone(node: Node, tolerance: float) -> GradCheck:
    inputs = [
        Tensor(x.read().astype(np.float64), True) if x is not None and x.requires_grad else x
        for x in node.inputs
    ]
    tracked = {f"input {i}": x for i, x in enumerate(inputs) if x is not None and x.requires_grad}
    run = functools.partial(node.rerun, inputs)
    limits = dict.fromkeys(tracked, OF_AN_OP if node.op.is_builtin else OF_AN_INPUT)
    # A scale other than 1 exposes a rule that forgets to multiply by g.
    return compare(run, tracked, limits, tolerance, scale=2)
