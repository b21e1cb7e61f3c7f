"""What a training step does around the network: fetch a batch, keep score, go again."""

from collections.abc import Callable, Sequence

import numpy as np

from tinynet import backend
from tinynet.backend import Array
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
    xp = backend.xp if backend.on_device(order) else np
    rows = order[start + xp.arange(size)]
    return [
        x[rows].astype(x.dtype.newbyteorder("=")) if by is None else x[rows].astype(np.float32) / by
        for x, by in zip(sources, divisors)
    ]


@routine
def tally(scores: Sequence[Array], totals: Array, steps: Array, halted: Array) -> None:
    """Add each score's sum over the batch to its total. The first score is the loss: when it is
    first not finite, `halted` gets the step's number, without the host having to look."""
    steps += 1
    for i, score in enumerate(scores):
        totals[i] += score.sum(dtype=np.float64)
    halted[...] = np.where((halted == 0) & ~np.isfinite(totals[0]), steps, halted)


@routine
def halt_unless_finite(gradients: Sequence[Array], steps: Array, halted: Array) -> None:
    """If a gradient is the first thing not to be finite, `halted` gets minus the step's number."""
    for g in gradients:
        halted[...] = np.where((halted == 0) & ~np.isfinite(g).all(), -steps, halted)


@routine
def repeat(step: Callable[[], None], times: int) -> None:
    for _ in range(times):
        step()
