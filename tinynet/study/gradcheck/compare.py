"""A function's gradients beside finite differences, element by element."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tinynet.autodiff import Shape, Tensor, gradient_in
from tinynet.study.gradcheck import passes
from tinynet.study.gradcheck.passes import Run, backward, evaluate, finite, values
from tinynet.study.gradcheck.slopes import Judge, Verdict, steps_for

TOLERANCE, COARSE_TOLERANCE = 1e-4, 1e-3
FLOOR = 1e-3  # an error is relative to its slope, or to this share of the tensor's largest
MOST_FAILURES = 50  # in one tensor; more would take long and say nothing new


@dataclass
class InputCheck:
    """One tensor's gradient of the sum of the results, both ways, where it was nudged."""

    shape: Shape
    places: list[Shape]
    analytic: np.ndarray
    numeric: np.ndarray
    errors: np.ndarray  # relative; NaN where finite differences cannot tell
    kinks: int  # elements where the slopes to the left and right differ
    error: float
    example: str = ""  # a derivative that is wrong
    move: np.ndarray | None = None  # the nudge that showed it


@dataclass
class GradCheck:
    """True when every gradient is shown to agree. Print it for the details."""

    inputs: dict[str, InputCheck]
    tolerance: float
    culprit: str | None = None  # the name of the op whose gradient is wrong
    diagnosis: str = ""
    mistake: str | None = None  # its kind, where the numbers show it

    @property
    def error(self) -> float:
        """The largest relative error. NaN if none is too large but some could not be measured."""
        return worst([check.error for check in self.inputs.values()], self.tolerance)

    @property
    def verdict(self) -> str:
        """One of "agree", "disagree" and "cannot tell"."""
        if self.culprit or self.error > self.tolerance:
            return "disagree"
        return "cannot tell" if math.isnan(self.error) else "agree"

    def __bool__(self) -> bool:
        return self.verdict == "agree"

    def details(self) -> Iterator[str]:
        """A line for each tensor."""
        for name, check in self.inputs.items():
            found = f"{check.error:.1e} {check.example}".rstrip()
            if math.isnan(check.error):
                found = f"cannot tell at {check.places[np.isnan(check.errors).argmax()]}"
            kinks = f" ({check.kinks} at a kink)" * bool(check.kinks)
            yield f"  {name} {check.shape}: {found}{kinks}"

    def __repr__(self) -> str:
        figures = f"error {self.error:.1e}, tolerance {self.tolerance:.0e}"
        headline = {
            "agree": f"gradients agree: {figures}",
            "disagree": "gradients DISAGREE" + f": {figures}" * (self.error > self.tolerance),
            "cannot tell": f"CANNOT TELL whether the gradients agree to {self.tolerance:.0e}",
        }[self.verdict]
        return "\n".join([headline, *self.details(), self.diagnosis]).rstrip()


def worst(errors: list[float], tolerance: float) -> float:
    """An error that is too large outranks one that is unknown."""
    largest = max((error for error in errors if not math.isnan(error)), default=0)
    return math.nan if largest <= tolerance and any(map(math.isnan, errors)) else float(largest)


def compare(
    run: Run,
    tensors: Mapping[str, Tensor],
    limits: Mapping[str, int],
    tolerance: float | None,
    floor: float = FLOOR,
    favoured: Mapping[Tensor, np.ndarray] | None = None,
    seed: np.ndarray | None = None,
) -> GradCheck:
    """Check the gradient of sum(seed * run()), at up to `limits` elements of each tensor."""
    rng, output = np.random.default_rng(0), run()
    seed = passes.random_seed(output.size, rng) if seed is None else seed
    found, centre, precisions = backward(output, seed), values(output), passes.precisions(output)
    is_coarse = max(precisions.values(), default=0) > passes.COARSE
    if tolerance is None:
        tolerance = COARSE_TOLERANCE if is_coarse else TOLERANCE
    # Each tensor's rounding reaches the result in proportion to its gradient.
    rounding = math.hypot(
        *(
            precisions.get(y, np.finfo(float).eps) * np.linalg.norm(finite(values(g) * values(y)))
            for y, g in found.items()
        )
    )
    slopes = {x: values(gradient_in(found, x)) for x in tensors.values()}
    largest = max(np.abs(finite(g)).max(initial=0) for g in slopes.values())
    of_sum, checks = backward(run(), np.ones(output.size)), {}

    for name, x in tensors.items():
        sizes = np.abs(finite(slopes[x]))
        top = sizes.max(initial=0)
        # A steep element does not excuse the others, so slopes above 1 count only if most are.
        typical = max(min(top, 1), np.sort(sizes)[(x.size - 1) // 2] if top > 1 else 0)
        least = min(floor * top, typical)
        if tolerance * top <= 1e3 * rounding:  # all about zero, as for a bias before a batch norm
            typical = max(typical, min(largest, 1) if largest > 100 * rounding else 1e-3)
        judge = Judge(seed, tolerance, rounding, least, typical)
        likely = (favoured or {}).get(x, slopes[x] != 0)
        chosen = sample(np.isfinite(values(x)), likely, limits[name], rng)
        checks[name] = check_tensor(run, x, centre, judge, slopes[x], chosen, is_coarse)
        checks[name].analytic = values(gradient_in(of_sum, x))[chosen][: len(checks[name].places)]
    return GradCheck(checks, tolerance)


def sample(
    allowed: np.ndarray, likely: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Half are among the `likely`: by chance alone, one would miss the rows that a lookup used."""
    order = rng.permutation(np.flatnonzero(allowed))
    first = order[likely[order]][: count // 2]
    chosen = np.concatenate([first, order[~np.isin(order, first)][: count - len(first)]])
    return np.sort(chosen)


def check_tensor(
    run: Run,
    x: Tensor,
    centre: np.ndarray,
    judge: Judge,
    slopes: np.ndarray,
    chosen: np.ndarray,
    is_coarse: bool,
) -> InputCheck:
    """Judge the `chosen` elements of `x`, whose analytic gradient is `slopes`."""
    originals, array = values(x), x.read()
    size = float(np.median(np.abs(originals[chosen]))) if len(chosen) else 0
    has_infinities = not np.isfinite(centre).all()

    def nudge(i: int, at: Shape, step: float) -> np.ndarray:
        array[at] = there = originals[i] + step
        try:
            result = evaluate(run).reshape(centre.shape)
            rise = passes.difference(result, centre) if has_infinities else result - centre
            return rise / (there - originals[i])
        except passes.REFUSALS:
            return centre * np.nan
        finally:
            array[at] = originals[i]

    places, numeric, errors, kinks, failures = [], [], [], 0, 0
    shown: tuple[int, Verdict] | None = None
    for i in chosen:
        places.append(at := place_of(i, x.shape))
        steps = steps_for(originals[i], size, is_coarse)
        verdict = judge.verdict(slopes[i], functools.partial(nudge, i, at), *steps)
        numeric.append(verdict.slopes.sum())
        errors.append(verdict.error)
        kinks += bool(verdict.is_kink)
        if verdict.error > (1.01 * shown[1].error if shown else judge.tolerance):
            shown = i, verdict
        if (failures := failures + (not verdict.error <= judge.tolerance)) == MOST_FAILURES:
            break

    error = worst(errors, judge.tolerance)
    check = InputCheck(x.shape, places, slopes, np.array(numeric), np.array(errors), kinks, error)
    if shown:
        i, verdict = shown
        check.move = verdict.step * (np.arange(x.size) == i)
        show(check, run, lambda found: values(gradient_in(found, x))[i], judge, *shown)
    return check


def show(
    check: InputCheck,
    run: Run,
    pick: Callable[[dict[Tensor, Tensor]], float],
    judge: Judge,
    i: int,
    verdict: Verdict,
) -> None:
    """Find one result whose derivative is wrong, to print it as one would work it out by hand."""
    slopes, results = verdict.slopes, np.arange(len(verdict.slopes))

    def miss(rows: np.ndarray) -> float:
        seed = judge.seed * np.isin(results, rows)
        return abs(pick(backward(run(), seed)) - seed @ slopes)

    def candidates() -> Iterator[tuple[int, int]]:
        steepest, rows = int(np.abs(slopes).argmax()), results
        yield from ((steepest, g) for g in (1, 2, -2))  # a rule may be right for g = 1 alone
        while len(rows) > 1:
            rows = max(np.array_split(rows, 2), key=miss)
        yield int(rows[0]), 1

    for j, g in candidates():
        analytic, numeric = pick(backward(run(), g * (results == j))) + 0, g * slopes[j] + 0
        if judge.error(analytic, numeric, abs(g) * verdict.doubt) > judge.tolerance:
            check.error = judge.error(analytic, numeric)
            break
    digits = 6 if judge.error(analytic, numeric) > 1e-4 else 10
    check.example = f"at {place_of(i, check.shape)}"
    check.example += f", for result {place_of(j, run().shape)}" * (len(results) > 1)
    check.example += f", with g = {g}" * (g != 1)
    check.example += f": analytic {analytic:.{digits}g}, numeric {numeric:.{digits}g}"


def place_of(i: int, shape: Shape) -> Shape:
    """The index of flat element `i`."""
    return tuple(map(int, np.unravel_index(i, shape)))
