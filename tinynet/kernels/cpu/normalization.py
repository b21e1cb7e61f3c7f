"""Batch normalization, with ReLU. Each way, one pass sums over the rows, one task turns the sums
into coefficients, and a second pass applies them.

Several rows of x are taken as one line, with the coefficients repeated along it, so that the
registers are full whatever the number of channels.

In a compiled training step the layer is taken in parts, because generated loops sum and
differentiate as fast as this does. Only `standardize`'s forward pass then runs here.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tinynet import ops
from tinynet.kernels.caches import cached
from tinynet.kernels.cpu.copying import add_column_sums, copy, fill
from tinynet.kernels.cpu.machine.hardware import LANES, THREADS
from tinynet.kernels.cpu.machine.jit import inline, inner
from tinynet.kernels.cpu.machine.memory import NOTHING, empty
from tinynet.kernels.cpu.machine.pointers import AHEAD, claim
from tinynet.kernels.cpu.machine.team import Job, own, parallel, scratch, share, task_count
from tinynet.kernels.cpu.machine.vectors import at_least, filled, load, store, where
from tinynet.kernels.cpu.product import Pointer
from tinynet.kernels.registry import Result

SHORTEST_LINE = 256
BLOCK = 1 << 16  # floats that a task reads twice, the second time from its cache


class Norm(NamedTuple):
    """y = (x - mean) * scale + beta, and dx = (g - level - (x - mean) * tilt) * scale."""

    rows: int
    channels: int
    line: int
    parts: int  # the tasks of a pass
    is_relu: bool
    sums: Pointer  # (parts, 2, channels)
    inverse: Pointer  # 1 / sqrt(variance + epsilon), for each channel
    mean: Pointer  # this and the next two are a line long
    scale: Pointer
    beta: Pointer


@inline
def own_values(job: Job, norm: Norm) -> tuple[int, int]:
    first, end = share(job, norm.rows, 1)
    return first * norm.channels, end * norm.channels


@inline
def accumulate(totals: Pointer, count: int, value: Any) -> None:
    store(totals, count, load(totals, count) + value)


@inner
def fold(totals: Pointer, line: Pointer, norm: Norm) -> None:
    """Add up a line's entries for each channel."""
    fill(totals, norm.channels, 0.0)
    add_column_sums(totals, line, norm.channels, norm.line // norm.channels, norm.channels)


@inner
def spread(line: Pointer, norm: Norm) -> None:
    """Repeat a line's first entry for each channel along the rest of it."""
    for at in range(norm.channels, norm.line, norm.channels):
        copy(line + at, line, norm.channels)


@parallel
def measure(job: Job, x: Pointer, norm: Norm, rooms: Any) -> None:
    """The mean of the task's own rows, and their squared distances from it."""
    (first, end), line, centre = own_values(job, norm), own(rooms[0], job), own(rooms[1], job)
    sums = norm.sums + 2 * job.task * norm.channels
    fill(line, norm.line, 0.0)
    for start in range(first, end, norm.line):
        length = min(norm.line, end - start)
        for j in range(0, length, LANES):
            accumulate(line + j, length - j, load(x + (start + j), length - j))
    fold(sums, line, norm)
    for c in range(norm.channels):
        sums[c] = centre[c] = sums[c] / ((end - first) // norm.channels)
    spread(centre, norm)
    fill(line, norm.line, 0.0)
    for start in range(first, end, norm.line):
        length = min(norm.line, end - start)
        for j in range(0, length, LANES):
            distance = load(x + (start + j), length - j) - load(centre + j, length - j)
            accumulate(line + j, length - j, distance * distance)
    fold(sums + norm.channels, line, norm)


@inner
def pool_parts(mean: Pointer, variance: Pointer, norm: Norm) -> None:
    """The variance is that within the parts, plus that of their means."""
    for c in range(0, norm.channels, LANES):
        count = norm.channels - c
        origin, shift, squares = load(norm.sums + c, count), filled(0.0, 1), filled(0.0, 1)
        for is_second_pass in range(2):
            for part in range(norm.parts):
                first, end = part * norm.rows // norm.parts, (part + 1) * norm.rows // norm.parts
                sums = norm.sums + (2 * part * norm.channels + c)
                distance = load(sums, count) - origin
                if is_second_pass:
                    squares += load(sums + norm.channels, count)
                    squares += (distance - shift) * (distance - shift) * (end - first)
                else:
                    shift += distance * ((end - first) / norm.rows)
        store(mean + c, count, origin + shift)
        store(variance + c, count, squares / norm.rows)


@parallel
def settle(job: Job, norm: Norm, given: Any, epsilon: float, is_measured: bool) -> None:
    gamma, beta, mean, variance = given
    if is_measured:
        pool_parts(mean, variance, norm)
    for c in range(norm.channels):
        norm.inverse[c] = 1 / math.sqrt(variance[c] + epsilon)
        norm.mean[c], norm.scale[c], norm.beta[c] = mean[c], gamma[c] * norm.inverse[c], beta[c]
    for line in (norm.mean, norm.scale, norm.beta):
        spread(line, norm)


@inline
def normalized(x: Pointer, j: int, count: int, norm: Norm) -> tuple[Any, Any]:
    """x - mean, and y before any ReLU."""
    centred = load(x, count) - load(norm.mean + j, count)
    return centred, centred * load(norm.scale + j, count) + load(norm.beta + j, count)


@parallel
def apply(job: Job, y: Pointer, x: Pointer, norm: Norm) -> None:
    (first, end), floor = own_values(job, norm), 0.0 if norm.is_relu else -np.inf
    for start in range(first, end, norm.line):
        length = min(norm.line, end - start)
        for j in range(0, length, LANES):
            at, count = start + j, length - j
            claim(y + min(at + AHEAD, end - 1))
            store(y + at, count, at_least(normalized(x + at, j, count, norm)[1], floor))


@inline
def gated(g: Pointer, x: Pointer, j: int, count: int, norm: Norm) -> tuple[Any, Any]:
    """x - mean, and the gradient before any ReLU. Computing y again is faster than reading it."""
    centred, y = normalized(x, j, count, norm)
    return centred, where(y > 0, load(g, count), 0) if norm.is_relu else load(g, count)


@parallel
def sum_slopes(job: Job, g: Pointer, x: Pointer, norm: Norm, rooms: Any) -> None:
    (first, end), plain, weighted = own_values(job, norm), own(rooms[0], job), own(rooms[1], job)
    fill(plain, norm.line, 0.0)
    fill(weighted, norm.line, 0.0)
    for start in range(first, end, norm.line):
        length = min(norm.line, end - start)
        for j in range(0, length, LANES):
            centred, slope = gated(g + (start + j), x + (start + j), j, length - j, norm)
            accumulate(plain + j, length - j, slope)
            accumulate(weighted + j, length - j, slope * centred)
    fold(norm.sums + 2 * job.task * norm.channels, plain, norm)
    fold(norm.sums + (2 * job.task + 1) * norm.channels, weighted, norm)


@parallel
def settle_slopes(
    job: Job, totals: Pointer, level: Pointer, tilt: Pointer, norm: Norm, is_measured: bool
) -> None:
    """`totals` gets the gradients of beta and gamma. Given statistics do not move with x."""
    channels, each = norm.channels, is_measured / norm.rows
    fill(totals, 2 * channels, 0.0)
    add_column_sums(totals, norm.sums, 2 * channels, norm.parts, 2 * channels)
    for c in range(channels):
        totals[channels + c] = totals[channels + c] * norm.inverse[c]
        level[c] = each * totals[c]
        tilt[c] = each * totals[channels + c] * norm.inverse[c]
    spread(level, norm)
    spread(tilt, norm)


@parallel
def apply_slopes(
    job: Job, dx: Pointer, g: Pointer, x: Pointer, level: Pointer, tilt: Pointer, norm: Norm
) -> None:
    first, end = own_values(job, norm)
    for start in range(first, end, norm.line):
        length = min(norm.line, end - start)
        for j in range(0, length, LANES):
            at, count = start + j, length - j
            claim(dx + min(at + AHEAD, end - 1))
            centred, slope = gated(g + at, x + at, j, count, norm)
            # Scaling last leaves a batch of one with exactly no gradient.
            slope = slope - load(level + j, count) - centred * load(tilt + j, count)
            store(dx + at, count, slope * load(norm.scale + j, count))


@cached
def constant(value: float, channels: int) -> np.ndarray:
    return np.full(channels, value, np.float32)


def run(
    x: np.ndarray, given: Sequence[Any], epsilon: float, activation: Any, is_measured: bool
) -> Result:
    """`given` is gamma, beta, the mean and the variance; measuring writes the last two."""
    fits = x.ndim > 1 and all(each is None or each.shape == x.shape[-1:] for each in given)
    if not (fits and activation in (ops.linear, ops.relu)):
        return NotImplemented
    channels, rows = x.shape[-1], x.size // x.shape[-1]
    given = [constant(1 - i, channels) if v is None else v for i, v in enumerate(given)]
    whole = math.lcm(channels, LANES) if channels < SHORTEST_LINE else channels
    line = whole * -(-SHORTEST_LINE // whole)
    parts = min(rows, task_count(x.size // 2, rows) * -(-x.size // (4 * THREADS * BLOCK)))
    arrays = map(empty, (parts * 2 * channels, channels, line, line, line))
    y, norm = empty(x.shape), Norm(rows, channels, line, parts, activation is ops.relu, *arrays)
    if is_measured:
        measure(parts, x, norm, scratch(line, line))
    settle(1, norm, tuple(given), float(epsilon), is_measured)
    apply(parts, y, x, norm)

    def backward(g: np.ndarray, needs: list[bool]) -> Any:
        if any(needs[3:]):
            return NotImplemented
        dx, totals, lines = NOTHING, empty((2, channels)), (empty(line), empty(line))
        sum_slopes(parts, g, x, norm, scratch(line, line))
        settle_slopes(1, totals, *lines, norm, is_measured)
        if needs[0]:
            dx = empty(x.shape)
            apply_slopes(parts, dx, g, x, *lines, norm)
        return dx, totals[1], totals[0]

    return y, backward


def standardize(
    x: np.ndarray,
    gamma: Any,
    beta: Any,
    mean: np.ndarray,
    variance: np.ndarray,
    epsilon: float,
    activation: Any = ops.linear,
) -> Result:
    return run(x, (gamma, beta, mean, variance), epsilon, activation, is_measured=False)


def batch_norm(
    x: np.ndarray,
    gamma: Any,
    beta: Any,
    epsilon: float,
    activation: Any = ops.linear,
    moments: Any = None,
) -> Result:
    moments = empty((2, x.shape[-1])) if moments is None else moments
    return run(x, (gamma, beta, *moments), epsilon, activation, is_measured=True)
