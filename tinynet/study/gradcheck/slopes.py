"""Whether one derivative is right, by finite differences that know their own error."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Nudge = Callable[[float], np.ndarray]  # step -> (f(x + step) - f(x)) / step, for each result
LADDER = 4.0 ** np.arange(-32, 33)


class Verdict(NamedTuple):
    """`error` is relative, and NaN where no step is good enough to tell."""

    error: float
    slopes: np.ndarray  # of each result
    step: float
    doubt: float
    is_kink: bool = False


class Judge(NamedTuple):
    """Judges derivatives of sum(seed * f(x)) for the elements of one tensor."""

    seed: np.ndarray
    tolerance: float
    rounding: float  # how far rounding may move that sum
    floor: float  # errors in slopes below this are relative to it
    typical: float  # a slope that is known to within `tolerance` of this is known well enough

    def verdict(self, analytic: float, nudge: Nudge, first: float, steps: list[float]) -> Verdict:
        """Rounding spoils short steps and curvature long ones, so try `steps` until one tells."""
        step, previous = first, math.nan
        longer, shorter = [h for h in steps if h > first], [h for h in steps[::-1] if h < first]
        while True:
            left, right, noise = nudge(-step), nudge(step), 8 * self.rounding / step
            numeric = self.seed @ (wide := (left + right) / 2)
            jump = abs(self.seed @ (right - left))
            is_kink = step <= first and jump > 1e-2 * max(abs(numeric), self.typical) + noise
            error = self.error(analytic, numeric)
            if self.matches(analytic, numeric, noise) or error == math.inf:  # most end here
                return Verdict(error, wide, step, noise, is_kink)

            # Half the step cancels the leading error (Richardson), and shows how large it was.
            near_left, near_right = nudge(-step / 2), nudge(step / 2)
            narrow = (near_left + near_right) / 2
            numeric = self.seed @ (slopes := narrow + (narrow - wide) / 3)
            bend = abs(self.seed @ (narrow - wide))
            found = Verdict(self.error(analytic, numeric), slopes, step, noise + bend)
            if self.matches(analytic, numeric, found.doubt):
                return found

            # At a kink, such as ReLU's at 0, any slope from the left one to the right one is right.
            sides = 2 * near_left - left, 2 * near_right - right
            for side in (self.seed @ side for side in sides):
                if self.matches(analytic, side, noise):
                    is_kink = is_kink or math.isnan(jump)
                    return found._replace(error=self.error(analytic, side), is_kink=is_kink)
            slack = np.abs(self.seed) @ np.abs(sides[1] - sides[0]) / 2
            found = found._replace(is_kink=is_kink and slack > 10 * found.doubt)
            error = self.error(analytic, numeric, found.doubt + slack)
            is_known = found.is_kink or self.resolves(numeric, found.doubt + slack)
            if error <= self.tolerance and is_known:
                return found._replace(error=error)
            # One step alone may be fooled by a fast wave, so two must give the same slope.
            drift, miss = abs(numeric - previous), abs(analytic - numeric)
            if error > self.tolerance and drift <= 0.01 * abs(numeric) + 4 * noise + 1e-9 * miss:
                return found._replace(error=self.error(analytic, numeric, slack * found.is_kink))

            if not (others := longer if noise > bend and not found.is_kink else shorter):
                return found._replace(error=math.nan)
            step, previous = others.pop(0), numeric

    def error(self, analytic: float, numeric: float, excused: float = 0) -> float:
        """Relative. It is infinite if only `analytic` is not finite."""
        if not math.isfinite(numeric):
            return math.nan
        if not math.isfinite(analytic):
            return math.inf
        miss = abs(analytic - numeric) - excused
        return miss / max(abs(analytic), abs(numeric), self.floor) if miss > 0 else 0

    def resolves(self, numeric: float, doubt: float) -> bool:
        """Whether a slope is known well enough for agreement to mean something. A doubt is a
        bound, which errors seldom come near."""
        return doubt / 4 <= self.tolerance * max(abs(numeric), self.typical)

    def matches(self, analytic: float, numeric: float, doubt: float) -> bool:
        """Noise does not hit the right number by chance, unless it has rounded a slope to 0."""
        is_close = self.error(analytic, numeric) <= self.tolerance
        return is_close and (numeric != 0 or self.resolves(numeric, doubt))


def steps_for(value: float, size: float, is_coarse: bool) -> tuple[float, list[float]]:
    """The first step for an element of a tensor whose others are about `size`, and all to try."""
    size = max(abs(value), 0.1 * size) or 0.1
    first = (1e-3 if is_coarse else 1e-5) * min(size, math.sqrt(size))
    shortest = max(1e-12 * min(abs(value) or size, 1), 1e-15 * abs(value))
    steps, longest = first * LADDER, 0.5 * max(size, 1)
    return first, [*steps[(shortest <= steps) & (steps < longest / 2)].tolist(), longest]
