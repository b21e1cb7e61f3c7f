"""Recurrent networks: one loop over time, and three cells that say what a step does."""

from collections.abc import Callable
from typing import NamedTuple

from tinynet.autodiff import Tensor, composite
from tinynet.backend import Array
from tinynet.ops.activation import Activation, sigmoid, tanh
from tinynet.ops.arrays import ones, stack, zeros
from tinynet.ops.dense import affine
from tinynet.ops.dropout import dropout
from tinynet.ops.elementwise import where
from tinynet.ops.shaping import split, unstack

State = tuple[Tensor, ...]  # the output h, then for an LSTM its memory c; each (batch, units)
Recur = Callable[..., Tensor]  # h -> h @ recurrent_kernel, or some of the columns of that
Weights = tuple[Tensor, Tensor, Tensor | None]  # the kernel, the recurrent kernel and the bias
Start = tuple[Tensor | None, Tensor | None]  # h and c, with None for zeros


class Cell(NamedTuple):
    """`step(cell, drive, recur, *state)` gives the next state. `drive` is the input's share of
    each gate, (batch, gates * units)."""

    step: Callable[..., State]
    activation: Activation = tanh
    gate: Activation = sigmoid

    @property
    def states(self) -> int:
        return 2 if self.step is lstm_step else 1


def simple_step(cell: Cell, drive: Tensor, recur: Recur, h: Tensor) -> State:
    """h = activation(drive + h @ U)"""
    return (cell.activation(drive + recur(h)),)


def lstm_step(cell: Cell, drive: Tensor, recur: Recur, h: Tensor, c: Tensor) -> State:
    """c = keep * c + write * candidate, and h = show * activation(c)"""
    write, keep, candidate, show = split(drive + recur(h), 4, axis=1)
    c = cell.gate(keep) * c + cell.gate(write) * cell.activation(candidate)
    return cell.gate(show) * cell.activation(c), c


def gru_step(cell: Cell, drive: Tensor, recur: Recur, h: Tensor) -> State:
    """h = keep * h + (1 - keep) * candidate, which sees h @ U through the reset gate."""
    (keep, reset, candidate), echo = split(drive, 3, axis=1), split(recur(h), 3, axis=1)
    keep, reset = cell.gate(keep + echo[0]), cell.gate(reset + echo[1])
    return (keep * h + (1 - keep) * cell.activation(candidate + reset * echo[2]),)


def gru_reset_first_step(cell: Cell, drive: Tensor, recur: Recur, h: Tensor) -> State:
    """The GRU of `reset_after=False`, which resets h before the product."""
    gates, candidate = slice(2 * h.shape[1]), slice(2 * h.shape[1], None)
    keep, reset = split(cell.gate(drive[:, gates] + recur(h, gates)), 2, axis=1)
    new = cell.activation(drive[:, candidate] + recur(reset * h, candidate))
    return (keep * h + (1 - keep) * new,)


def masked(x: Tensor, mask: Tensor) -> Tensor:
    """As in `dropout`, what is dropped becomes zero whatever it was."""
    return where(mask > 0, x * mask, 0)


@composite
def recurrence(
    x: Tensor,
    kernel: Tensor,
    recurrent_kernel: Tensor,
    bias: Tensor | None,
    h: Tensor | None,
    c: Tensor | None,
    /,
    cell: Cell,
    returns: str = "last",
    backwards: bool = False,
    rates: tuple[float, float] = (0, 0),
    keys: tuple[Array, Array] = (None, None),
) -> Tensor:
    """Run `cell` over x (batch, time, features), from the state (h, c) or from zeros.

    `returns` is "last" for the last h, "sequence" for every h as (batch, time, units), or "all"
    for those followed by any last c. `rates` and `keys` are for dropout on x and on h, whose masks
    stay the same through time. A bias of two rows has one for each kernel.
    """
    weights = kernel, recurrent_kernel, bias
    return steps_of(x, weights, (h, c), cell, returns, backwards, rates, keys)


def steps_of(
    x: Tensor,
    weights: Weights,
    start: Start,
    cell: Cell,
    returns: str,
    backwards: bool,
    rates: tuple[float, float],
    keys: tuple[Array, Array],
    is_real: Tensor | None = None,
) -> Tensor:
    """The loop. Where `is_real` (batch, time) is false, the state stays as it is."""
    kernel, recurrent_kernel, bias = weights
    batch, units = len(x), len(recurrent_kernel)
    if not batch:  # which is how shapes are found, and need not take a step for each of a million
        steps = x.shape[1] + (cell.states - 1) * (returns == "all")
        return zeros((0, units) if returns == "last" else (0, steps, units), x.dtype)
    bias, recurrent_bias = bias if bias is not None and bias.ndim == 2 else (bias, None)
    if rates[0]:
        x = masked(x, dropout(ones((batch, 1, x.shape[2]), x.dtype), rates[0], keys[0]))
    mask = dropout(ones((batch, units), x.dtype), rates[1], keys[1])

    def recur(h: Tensor, columns: slice | None = None) -> Tensor:
        part = recurrent_kernel[:, columns] if columns else recurrent_kernel
        return affine(masked(h, mask) if rates[1] else h, part, recurrent_bias)

    blank = zeros((batch, units), x.dtype)
    state = tuple(blank if given is None else given for given in start[: cell.states])
    drives, outputs = unstack(affine(x, kernel, bias), axis=1), []
    for t in range(len(drives))[:: -1 if backwards else 1]:
        before, state = state, cell.step(cell, drives[t], recur, *state)
        if is_real is not None:
            state = tuple(where(is_real[:, t, None], *pair) for pair in zip(state, before))
        outputs.append(state[0])
    if returns == "last":
        return state[0]
    return stack([*outputs, *state[1:]] if returns == "all" else outputs, axis=1)
