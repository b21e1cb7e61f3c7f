"""Running a function, or one op of its graph, forward and backward in NumPy's terms."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from tinynet import backend
from tinynet.autodiff import Node, Tensor, backpropagate, no_grad
from tinynet.backend import setting
from tinynet.trials import leaving_no_trace

Run = Callable[[], Tensor]
COARSE = 1e-9  # a relative rounding error that is far from float64's
# What a function may raise at inputs that it was never meant to get.
REFUSALS = ArithmeticError, AssertionError, IndexError, ValueError


def values(x: Tensor) -> np.ndarray:
    """A flat copy in float64."""
    return np.array(backend.to_host(x.read()), np.float64).ravel()


def finite(array: np.ndarray) -> np.ndarray:
    """With 0 for each NaN and infinity."""
    return np.where(np.isfinite(array), array, 0)


def difference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """An infinity that stays as it is, as in a mask, has not moved."""
    return np.where(a == b, 0, a - b)


def evaluate(run: Run) -> np.ndarray:
    """The flat result, with no graph."""
    with no_grad():
        return values(run())


def backward(output: Tensor, seed: np.ndarray) -> dict[Tensor, Tensor]:
    """The gradient of sum(seed * output) for each tensor behind it."""
    with setting(recording=False):  # a graph that was cut is a finding here, and no error
        return dict(backpropagate(output, seed.reshape(output.shape)))


def random_seed(size: int, rng: np.random.Generator) -> np.ndarray:
    """Uneven and of both signs, since faults can cancel in a plain sum, or hide behind g = 1."""
    return rng.permutation(np.resize([-1, 1], size)) * rng.uniform(0.5, 1.5, size)


def random_move(x: Tensor, rng: np.random.Generator) -> np.ndarray:
    """For each element, a move of about its own size."""
    sizes = np.abs(finite(values(x)))
    return random_seed(x.size, rng) * np.where(sizes > 0, sizes, sizes.max(initial=0) / 10 or 0.1)


@contextmanager
def moved(moves: Mapping[Tensor, np.ndarray], by: float = 1) -> Iterator[None]:
    """Inside this block, each tensor has `by` times its flat move added to it."""
    originals = {x: x.read().copy() for x in moves}
    try:
        for x, move in moves.items():
            x.read()[...] += backend.to_backend(np.asarray(by * move.reshape(x.shape)))
        yield
    finally:
        for x, original in originals.items():
            x.read()[...] = original


def tensors_behind(output: Tensor) -> list[Tensor]:
    """All the tensors of a graph, in the order in which the forward pass met them."""
    seen = {output}
    for y in (found := [output]):
        found += (new := {x for x in (y.node.inputs if y.node else ()) if x is not None} - seen)
        seen |= new
    results = sorted((y for y in found if y.node), key=lambda y: y.node.serial)  # type: ignore[union-attr]
    met = (x for y in results if y.node for x in (*y.node.inputs, y) if x is not None)
    return list(dict.fromkeys([*met, output]))


def alone(node: Node) -> tuple[Run, dict[int, Tensor]]:
    """A node's op on float64 copies of its inputs, and the tracked ones by their positions."""
    copies = {
        i: Tensor(x.read().astype(np.float64), True)
        for i, x in enumerate(node.inputs)
        if x is not None and x.requires_grad
    }
    inputs = [copies.get(i, x) for i, x in enumerate(node.inputs)]
    return leaving_no_trace()(functools.partial(node.rerun, inputs)), copies


def precisions(output: Tensor) -> dict[Tensor, float]:
    """The relative rounding error of each tracked tensor of a graph."""
    found, measured = {}, {}
    for y in (y for y in tensors_behind(output) if y.requires_grad):
        found[y] = float(np.finfo(y.dtype).eps) if y.node else float(np.finfo(float).eps)
        if y.node and not y.node.op.is_builtin:
            if y.node.op not in measured:
                measured[y.node.op] = roughness(y.node)
            found[y] = max(found[y], measured[y.node.op])
    return found


def roughness(node: Node) -> float:
    """A user's op may work in float32 and not show it. Along a short line, the fourth difference
    of a smooth function is nothing but its rounding, about eight times over."""
    run, inputs = alone(node)
    rng, results = np.random.default_rng(0), []
    moves = {x: random_move(x, rng) for x in inputs.values()}
    try:
        for k in range(1, 6):
            with moved(moves, k * 1e-6):
                results.append(evaluate(run))
        ratios = np.abs(np.diff(results, 4, axis=0)[0] / results[2])
    except REFUSALS:
        return 0
    ratios = ratios[np.isfinite(ratios) & (results[0] != results[4])]
    return min(float(np.median(ratios)), 1e-7) if ratios.size else 0
