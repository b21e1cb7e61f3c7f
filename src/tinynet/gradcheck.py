"""Compare the gradients that the engine computes with finite differences."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinynet.autodiff import Tensor, as_tensor, gradients, no_grad
from tinynet.backend import setting

STEP = 1e-6


@dataclass
class InputCheck:
    """One input's gradient, both ways."""

    analytic: np.ndarray
    numeric: np.ndarray
    errors: np.ndarray  # relative, for each element
    kinks: int  # elements where the slopes to the left and right differ


@dataclass
class GradCheck:
    """True when every gradient agrees. Print it for the details."""

    inputs: dict[int, InputCheck]
    tolerance: float

    @property
    def error(self) -> float:
        return float(np.max([check.errors.max(initial=0) for check in self.inputs.values()]))

    def __bool__(self) -> bool:
        return self.error <= self.tolerance

    def __repr__(self) -> str:
        verdict = "agree" if self else "DISAGREE"
        lines = [f"gradients {verdict}: error {self.error:.1e}, tolerance {self.tolerance:.0e}"]
        for position, check in self.inputs.items():
            line = f"  input {position} {check.errors.shape}: {check.errors.max(initial=0):.1e}"
            if not np.all(check.errors <= self.tolerance):
                at = tuple(map(int, np.unravel_index(check.errors.argmax(), check.errors.shape)))
                line += f" at {at}: analytic {check.analytic[at]:.6g}"
                line += f", numeric {check.numeric[at]:.6g}"
            lines.append(line + f" ({check.kinks} at a kink)" * bool(check.kinks))
        return "\n".join(lines)


def gradcheck(f: Callable[..., Any], *arrays: Any, tolerance: float = 1e-4) -> GradCheck:
    """Check the gradient of `f` with respect to each element of each array, in float64."""
    if not arrays:
        raise ValueError("gradcheck needs at least one array to differentiate with respect to.")
    values = [np.array(array, np.float64) for array in arrays]
    with setting(recording=True):
        tracked = [Tensor(value, requires_grad=True) for value in values]
        output = as_tensor(f(*tracked))
    # Random weights on the outputs, since errors could cancel in a plain sum.
    weights = np.random.default_rng(0).uniform(0.5, 1.5, output.shape) if output.size > 1 else 1.0
    analytic = gradients(output, tracked, np.broadcast_to(weights, output.shape))

    def evaluate() -> np.ndarray:
        with no_grad():
            return np.asarray(f(*map(Tensor, values)), np.float64) * weights

    checks = [compare_slopes(evaluate, x, np.asarray(g)) for x, g in zip(values, analytic)]
    return GradCheck(dict(enumerate(checks)), tolerance)


def compare_slopes(
    evaluate: Callable[[], np.ndarray], x: np.ndarray, analytic: np.ndarray
) -> InputCheck:
    """Nudge each element of `x` both ways, in place, and watch `evaluate()`."""
    centre = evaluate()
    left, right, noise = np.empty(x.shape), np.empty(x.shape), np.empty(x.shape)
    for at in np.ndindex(x.shape):
        original = x[at]
        step = STEP * max(abs(float(original)), 0.01)
        x[at] = original - step
        fall = centre - evaluate()
        x[at] = original + step
        rise = evaluate() - centre
        x[at] = original
        left[at], right[at] = fall.sum() / step, rise.sum() / step
        noise[at] = 16 * np.finfo(float).eps * np.linalg.norm(centre) / step  # from rounding

    numeric = (left + right) / 2
    # At a kink, such as ReLU's at 0, any slope between the left and the right one is correct.
    miss = np.maximum(np.abs(analytic - numeric) - np.abs(right - left) / 2 - noise, 0)
    scale = np.maximum(np.maximum(np.abs(analytic), np.abs(numeric)), np.finfo(float).tiny)
    scale = np.maximum(scale, 1e-3 * scale.max(initial=0))
    kinks = int(np.sum(np.abs(right - left) > 1e-2 * scale + noise))
    return InputCheck(analytic, numeric, np.asarray(miss / scale), kinks)
