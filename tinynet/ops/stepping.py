"""What a training step does around the network: fetch a batch, and keep score."""

from collections.abc import Sequence

import numpy as np

from tinynet.backend import Array, mode
from tinynet.ops.routine import routine


@routine
def take_batch(
    sources: Sequence[Array],
    divisors: Sequence[float | None],
    order: Array,
    start: Array,
    size: int,
) -> list[Array]:
    """Rows `order[start:start + size]` of each source, as float32 over its divisor. With no
    divisor, they keep their type."""
    rows = order[start + mode.xp.arange(size)]
    return [converted(x[rows], by) for x, by in zip(sources, divisors)]


def converted(x: Array, divisor: float | None) -> Array:
    if divisor is None:
        return x.astype(x.dtype.newbyteorder("="))
    return x.astype(np.float32) / divisor


@routine
def tally(scores: Sequence[Array], totals: Array, steps: Array, halted: Array) -> None:
    """Add each score's sum over the batch to its total. The first score is the loss: when it is
    first not finite, `halted` gets the step's number, without the host having to look."""
    steps += 1
    totals += np.stack([score.sum(dtype=np.float64) for score in scores])
    halted[...] = np.where((halted == 0) & ~np.isfinite(totals[0]), steps, halted)


@routine
def halt_unless_finite(gradients: Sequence[Array], steps: Array, halted: Array) -> None:
    """If a gradient is the first thing not to be finite, `halted` gets minus the step's number."""
    for g in gradients:
        halted[...] = np.where((halted == 0) & ~np.isfinite(g).all(), -steps, halted)
