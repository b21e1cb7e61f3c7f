"""Naming a wrong rule's mistake. A name is given only if it accounts for all the numbers, at two
points near the op's inputs: at one point, any wrong number is some factor times the right one."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from tinynet import backend
from tinynet.autodiff import Node, Tensor, unbroadcast, wrap
from tinynet.backend import setting
from tinynet.study.gradcheck import passes
from tinynet.study.gradcheck.passes import evaluate, moved, random_seed, values

Mistake = tuple[str | None, str]  # its kind, and a sentence
Array = np.ndarray
NO_NAME: Mistake = None, ""
SUM = "misses the sum over a broadcast: an element that is used many times must add up its shares."
ASSIGNMENT = (
    "assigns where repeated indices must add: of an element's uses, only one counts. "
    "Use np.add.at, since `out[i] = g` and `out[i] += g` both keep one."
)


class Point:
    """The rule for one input of an op, and the op's Jacobian J, near the inputs that it had."""

    def __init__(self, node: Node, position: int, shift: float, rng: np.random.Generator) -> None:
        self.run, inputs = passes.alone(node)
        for x in inputs.values():
            inward = np.abs(passes.random_move(x, rng)) * np.where(values(x) > 0, -1, 1)
            x.read()[...] += backend.to_backend(np.asarray(shift * inward.reshape(x.shape)))
        self.x, self.y = inputs[position], self.run()
        self.position, self.step = position, 1e-3
        self.moves = [passes.random_move(self.x, rng) for _ in range(3)]
        self.seeds = [random_seed(self.y.size, rng).reshape(self.y.shape) for _ in self.moves]
        rounding = passes.precisions(self.y)[self.y] * np.linalg.norm(passes.finite(values(self.y)))
        rounding /= np.linalg.norm(self.forward(self.moves[0]))
        self.step = max(rounding, 1e-18) ** (1 / 3)  # which balances rounding and curvature
        self.tolerance = max(1e-6, 30 * self.step**2) if self.step < 0.02 else 0

    def forward(self, move: Array) -> Array:
        """J @ move"""
        with moved({self.x: move}, self.step):
            ahead = evaluate(self.run)
        with moved({self.x: move}, -self.step):
            return passes.difference(ahead, evaluate(self.run)) / (2 * self.step)

    def rule(self, g: Array, is_raw: bool = False) -> Array:
        """What should be g @ J. Unless it is raw, the engine has undone any broadcast."""
        node = (y := self.run()).node
        assert node
        with setting(recording=False):
            share = node.rules[self.position](wrap(Tensor(g.astype(y.dtype)).read()), y)
            share = share if is_raw else unbroadcast(share, self.x, node.op)
        return values(share).reshape(share.shape)

    def both_ways(self, rule: Callable[[Array], Array]) -> Array:
        """g @ J @ move for a few of each: by `rule` in one row, and by nudging in the other."""
        pairs = zip(self.seeds, self.moves)
        return np.array([(rule(g).ravel() @ v, g.ravel() @ self.forward(v)) for g, v in pairs]).T

    def is_close(self, a: Array, b: Array) -> bool:
        """Equal, and not just zero."""
        return bool(np.linalg.norm(a.ravel() - b.ravel()) < self.tolerance * np.linalg.norm(b))

    def is_mended_by(self, rule: Callable[[Array], Array]) -> bool:
        """Whether `rule` is the right one."""
        return self.is_close(*self.both_ways(rule))


def points_near(node: Node, position: int) -> list[Point]:
    """One close by and one further off."""
    rng = np.random.default_rng(0)
    return [Point(node, position, shift, rng) for shift in (0.01, 0.2)]


def of_values(node: Node, position: int) -> Mistake:
    """For a rule whose gradient has the right shape."""
    with suppress(*passes.REFUSALS):
        points = points_near(node, position)
        if any(point.is_mended_by(point.rule) for point in points):
            return NO_NAME  # it is wrong only at special inputs
        found: list[Callable[[], Mistake]] = [
            lambda: unanimous(map(use_of_g, points)),
            lambda: unanimous(repeated_use(point, node) for point in points),
            lambda: factor(points),
            lambda: unanimous(map(transpose, points)),
        ]
        return next((mistake for find in found if (mistake := find())[0]), NO_NAME)
    return NO_NAME


def of_shape(node: Node, position: int) -> Mistake:
    """For a rule whose gradient has a shape that the engine cannot use."""

    def find(point: Point) -> Mistake:
        def is_mended(change: Callable[..., Array], *args: object) -> bool:
            def rule(g: Array) -> Array:
                return change(point.rule(g, is_raw=True), *args)

            return rule(point.seeds[0]).size == point.x.size and point.is_mended_by(rule)

        share = point.rule(point.seeds[0], is_raw=True)
        for order in itertools.permutations(axes := range(share.ndim)):
            if share.transpose(order).shape == point.x.shape and is_mended(np.transpose, order):
                return "transpose", "Its transpose is right."
        for summed in (each for n in axes for each in itertools.combinations(axes, n + 1)):
            if math.prod(share.shape[i] for i in summed) > 1 and is_mended(np.sum, summed):
                return "broadcast", f"It misses the sum over a broadcast, along axes {summed}."
        return NO_NAME

    with suppress(*passes.REFUSALS):
        return unanimous(map(find, points_near(node, position)))
    return NO_NAME


def unanimous(mistakes: Iterator[Mistake]) -> Mistake:
    """The mistake, if both points show the same."""
    first, second = mistakes
    return first if first == second else NO_NAME


def use_of_g(point: Point) -> Mistake:
    """A rule is linear in `g`, whatever the op."""
    first, second, _ = point.seeds
    a, b, of_zero = map(point.rule, (first, second, 0 * first))
    if not np.isfinite([a, b, of_zero]).all():
        return NO_NAME
    if not (a.any() or b.any()):
        return "zero", "always gives zero."
    if np.array_equal(a, b) and np.array_equal(a, of_zero):
        return "forgotten g", "forgot g: it gives the same for any g. Multiply by g."
    if np.linalg.norm(of_zero) > 1e-3 * np.linalg.norm(a):
        return "forgotten g", "forgot g in one term: it is not zero when g is."
    if np.linalg.norm(point.rule(first - 2 * second) - a + 2 * b) > 1e-2 * np.linalg.norm([a, b]):
        return "not linear", "is not linear in g. Each term must have g once, as a factor."
    return NO_NAME


def factor(points: list[Point]) -> Mistake:
    """Whether the rule is one constant times the right one."""
    analytic, numeric = np.hstack([point.both_ways(point.rule) for point in points])
    ratio = analytic @ numeric / (numeric @ numeric)
    size, tolerance = np.linalg.norm(numeric) * min(abs(ratio), abs(ratio - 1)), points[0].tolerance
    if not np.linalg.norm(analytic - ratio * numeric) < tolerance * size:
        return NO_NAME
    if abs(ratio + 1) < 10 * tolerance:
        return "sign", "has the wrong sign."
    times = f"{ratio:.{7 if abs(ratio - 1) < 1e-3 else 4}g}"
    return "factor", f"is off by a constant factor: it gives {times} times the derivative."


def transpose(point: Point) -> Mistake:
    """Whether transposing `g`, the gradient or the Jacobian makes the rule right."""

    def is_mended_by(flip: Callable[[Array], Array]) -> bool:
        rules = lambda g: flip(point.rule(g)), lambda g: point.rule(flip(g).reshape(g.shape))
        return any(map(point.is_mended_by, rules))

    is_mended = is_mended_by(np.transpose) or is_mended_by(lambda a: np.atleast_2d(a).mT)
    if point.x.size == point.y.size:  # as in g @ W for g @ W.T, it may give J @ g for g @ J
        move = point.moves[0]
        is_mended |= point.is_close(point.rule(move.reshape(point.y.shape)), point.forward(move))
    return ("transpose", "has a transpose missing, or one too many.") if is_mended else NO_NAME


def repeated_use(point: Point, node: Node) -> Mistake:
    """For an op each of whose results comes from one element, as in a broadcast or a lookup."""
    x, y, move, g = point.x, point.y, point.moves[0], point.seeds[0].ravel()
    # Moving element i by a further factor of 1 + i / size reveals which one each result follows.
    rise = point.forward(move)
    used = np.flatnonzero(rise)
    ratios = point.forward(move * (1 + np.arange(x.size) / x.size))[used] / rise[used]
    sources = np.clip(np.rint(passes.finite(ratios - 1) * x.size).astype(int), 0, x.size - 1)
    slopes, counts = rise[used] / move[sources], np.bincount(sources, minlength=x.size)
    other = point.moves[1]
    if counts.max() < 2 or not point.is_close(slopes * other[sources], point.forward(other)[used]):
        return NO_NAME

    shares, given = np.zeros(y.size), point.rule(point.seeds[0]).ravel()
    shares[used] = g[used] * slopes
    places, results = (np.unravel_index(i, a.shape or 1) for i, a in ((sources, x), (used, y)))
    is_broadcast = all(
        not place.any() or any(np.array_equal(place, result) for result in results)
        for place in places
    )
    is_lookup = has_repeated_indices(node)
    if is_broadcast and not is_lookup:
        for is_mean, total in reductions(shares.reshape(y.shape), x.size):
            if point.is_close(given, total):
                return "broadcast", SUM + " It takes their mean, a constant factor off." * is_mean
    is_kept = np.isclose(given[sources], shares[used], rtol=point.tolerance, atol=0)
    if not np.array_equal(np.bincount(sources, is_kept, x.size) > 0, counts > 0):
        return NO_NAME
    if given[counts == 0].any():
        return NO_NAME
    is_even = counts.min() == counts.max()  # as in np.repeat and np.tile
    return ("broadcast", SUM) if is_even and not is_lookup else ("assignment", ASSIGNMENT)


def reductions(array: Array, size: int) -> Iterator[tuple[bool, Array]]:
    """The ways to bring an array down to `size` by a sum, a mean or one element along each axis."""
    ways: list[Callable[..., Array] | None] = [None, np.sum, np.mean]
    ways += [lambda a, axis: a.take(0, axis), lambda a, axis: a.take(-1, axis)]
    for plan in itertools.product(ways, repeat=array.ndim) if array.ndim < 6 else ():
        if math.prod(n for n, way in zip(array.shape, plan) if not way) == size:
            total = array
            for axis, way in list(enumerate(plan))[::-1]:
                total = way(total, axis) if way else total
            yield np.mean in plan, total


def has_repeated_indices(node: Node) -> bool:
    """Whether an input or a setting of the op is an array of integers, with some twice."""
    settings, named = getattr(node.rerun, "args", ((), {}))
    given = [*node.inputs, *settings, *named.values()]
    arrays = [np.asarray(x) for x in given if isinstance(x, Tensor | np.ndarray | list)]
    return any(x.dtype.kind in "iu" and len(np.unique(x)) < x.size for x in arrays)
