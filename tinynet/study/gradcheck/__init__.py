"""Compare the gradients that the engine computes with finite differences.

Read `slopes` for one derivative, `compare` for a function's, `blame` for finding the op at fault,
and `mistakes` for naming what it did.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tinynet import backend, nests, ops
from tinynet.autodiff import Tensor, as_tensor
from tinynet.backend import setting
from tinynet.study.gradcheck import blame, passes
from tinynet.study.gradcheck.blame import Finding
from tinynet.study.gradcheck.compare import TOLERANCE, GradCheck, InputCheck, compare
from tinynet.study.gradcheck.passes import Run, evaluate, tensors_behind, values
from tinynet.trials import leaving_no_trace

OF_AN_INPUT, OF_A_WEIGHT = 1000, 100  # how many elements are nudged, at most
NEARBY = "Several kinks meet at these inputs, so this is near them."
NOT_FINITE = "The result is not finite. `with tn.detect_anomaly():` finds the op that did it."
DROWNED = (
    "No step gives a slope that is exact enough. Rounding drowns short steps beside a large "
    "constant or in float32, and long ones fail near a jump or the edge of a function's domain. "
    "Check the part that matters by itself, or at other inputs."
)


def gradcheck(f: Callable[..., object], *arrays: Any, tolerance: float | None = None) -> GradCheck:
    """Check, in float64, the gradient of `f` for each array and for each weight that `f` uses.
    The result is true only if they are shown to agree. Print it for the faulty op and its mistake.

    `f` is a function of tensors, a layer or a model. `tolerance` is a relative error: by default
    1e-4, or 1e-3 if an op works in float32; and then a user's op must also be right by itself.
    """
    if tolerance is not None and not 0 < tolerance < 1:
        raise ValueError(f"tolerance is a relative error between 0 and 1, not {tolerance}.")
    backend.settle()
    with (
        setting(recording=True, kernels=False, trace=None, watcher=None, precision=np.dtype(float)),
        np.errstate(all="ignore"),
    ):
        given = nests.flatten(layout := list(map(as_arrays, arrays)))
        bind = functools.partial(bound, f, layout, given)
        whole = [i for i, x in enumerate(given) if x.dtype.kind in "iu"]
        numbers = [i for i, x in enumerate(given) if x.dtype.kind not in "iub"]
        numbers += [i for i in whole if is_number(*bind([*numbers, i]), f"input {i}")]
        run, inputs = bind(numbers)
        weights = weights_of(f, *bind(numbers))
        if not (inputs or weights):  # with nothing else to check, integers are numbers after all
            run, inputs = bind(numbers := whole)
        if not (inputs or weights):
            raise ValueError("gradcheck needs an array or a weight that the result depends on.")
        named = {f"{getattr(w, 'name', None) or 'weight'} #{i}": w for i, w in enumerate(weights)}
        limits = dict.fromkeys(inputs, OF_AN_INPUT) | dict.fromkeys(named, OF_A_WEIGHT)
        with in_float64(weights):
            result = investigate(run, inputs | named, limits, tolerance)

    notes = [
        f"Input {i} is taken for labels or indices. To have it checked, give it as floats."
        for i in whole
        if i not in numbers
    ]
    if tolerance is None and result.tolerance != TOLERANCE:
        notes.append("An op works in float32 or less, so the tolerance is wider.")
    result.diagnosis = "\n".join([*notes, result.diagnosis]).strip()
    return result


def as_arrays(argument: Any) -> Any:
    """One array; or a nest of them, for a dict or for a list whose parts differ in shape."""
    if isinstance(argument, dict):
        return {key: as_arrays(part) for key, part in argument.items()}
    if isinstance(argument, list | tuple):
        parts = list(map(as_arrays, argument))
        shapes = {getattr(part, "shape", None) for part in parts}
        return parts if len(shapes) > 1 or None in shapes else np.array(parts)
    if (array := np.asarray(argument)).dtype.kind not in "biuf":
        raise TypeError(f"gradcheck takes arrays of real numbers, not {argument!r:.40}.")
    return array


def bound(
    f: Callable[..., object], layout: list[Any], given: list[np.ndarray], tracked: list[int]
) -> tuple[Run, dict[str, Tensor]]:
    """A call of `f` on new tensors, and those of them that are tracked."""
    tensors = [
        Tensor(x.astype(np.float64), True) if i in tracked else Tensor(x)
        for i, x in enumerate(given)
    ]
    for x in tensors:
        x.assignable = False  # it is no parameter, so `x += 1` makes a new tensor

    def run() -> Tensor:
        with leaving_no_trace():  # so each call has the same dropout masks and running statistics
            result = f(*nests.pack(tensors, layout))
        if isinstance(result, list | tuple | dict):
            return ops.concatenate([as_tensor(y).reshape(-1) for y in nests.flatten(result)])
        return as_tensor(result)

    return run, {f"input {i}": tensors[i] for i in sorted(tracked)}


def is_number(run: Run, inputs: dict[str, Tensor], name: str) -> bool:
    """Whether integers are points on a line, with a gradient and no jump, rather than labels."""
    x, rng = inputs[name], np.random.default_rng(0)
    move, rises = {x: passes.random_seed(x.size, rng)}, []
    try:
        output = run()
        found = passes.backward(output, passes.random_seed(output.size, rng))
        for step in (1e-3, 1e-5):
            with passes.moved(move, step):
                ahead = evaluate(run)
            with passes.moved(move, -step):
                rises.append(np.linalg.norm(passes.finite(ahead - evaluate(run))))
    except Exception:  # an index refuses floats; any other fault will be raised again
        return False
    return x in found and bool(values(found[x]).any() and rises[1] < rises[0] / 2)


def weights_of(f: object, run: Run, inputs: dict[str, Tensor]) -> list[Tensor]:
    """Those in the graph, and any others of a layer: it may have cut them off altogether."""
    given = set(inputs.values())
    used = [x for x in tensors_behind(run()) if x.requires_grad and not x.node and x not in given]
    return list(dict.fromkeys([*used, *getattr(f, "trainable_weights", ())]))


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


def investigate(
    run: Run, tensors: dict[str, Tensor], limits: dict[str, int], tolerance: float | None
) -> GradCheck:
    """Compare, and then look for the cause of whatever was found."""
    leaves = list(tensors.values())
    if finding := blame.misconduct(run, leaves):
        return concluded(GradCheck({}, tolerance or TOLERANCE), finding)
    if not np.allclose(centre := evaluate(run), evaluate(run), 1e-12, 0, equal_nan=True):
        raise ValueError("The function gives another result at each call. Fix its random numbers.")

    def check() -> GradCheck:
        result = compare(run, tensors, limits, tolerance)
        wrong = {name: each for name, each in result.inputs.items() if each.move is not None}
        if wrong:
            name = max(wrong, key=lambda name: wrong[name].error)
            move = wrong[name].move
            assert move is not None
            return concluded(result, blame.cause_of_failure(run, tensors[name], move, tolerance))
        finding = blame.hidden_fault(run, leaves, tolerance)
        doubt = "" if result else DROWNED if np.isfinite(centre).all() else NOT_FINITE
        return concluded(result, finding or Finding(doubt))

    result = check()
    if result or result.culprit or not any(each.kinks for each in result.inputs.values()):
        return result
    # Where many kinks meet, as on a blank background, no slope is the right one.
    rng = np.random.default_rng(0)
    with passes.moved({x: passes.random_move(x, rng) for x in leaves}, 1e-2):
        nearby = check()
    nearby.diagnosis = f"{NEARBY}\n{nearby.diagnosis}"
    return result if nearby.verdict == "cannot tell" else nearby


def concluded(result: GradCheck, finding: Finding) -> GradCheck:
    """The result, with its cause filled in."""
    result.diagnosis, result.culprit, result.mistake = finding
    return result
