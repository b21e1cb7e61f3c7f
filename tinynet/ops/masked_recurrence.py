"""Recurrence over sequences that have padding, at which the state stays as it is."""

from tinynet.autodiff import Tensor
from tinynet.backend import Array
from tinynet.ops.accumulating import cumsum
from tinynet.ops.activation import sigmoid, tanh
from tinynet.ops.arrays import concatenate, ones, ones_like
from tinynet.ops.core import cast
from tinynet.ops.dropout import dropout
from tinynet.ops.elementwise import maximum, where
from tinynet.ops.embedding import embed
from tinynet.ops.maths import arange
from tinynet.ops.recurrent import Cell, Start, Weights, masked, recurrence, steps_of
from tinynet.ops.sorting import argsort

SHUT = 1e4  # the sigmoid of this is exactly 1, and that of its negative exactly 0
MOST_ROWS = 2**24  # that `embed` can count in float32


def masked_recurrence(
    x: Tensor,
    mask: Tensor,
    weights: Weights,
    start: Start,
    cell: Cell,
    returns: str = "last",
    backwards: bool = False,
    rates: tuple[float, float] = (0, 0),
    keys: tuple[Array, Array] = (None, None),
) -> Tensor:
    """`recurrence`, except that a step at which `mask` (batch, time) is false changes nothing."""
    (batch, time), x = mask.shape, where(mask[..., None], x, 0)
    if not batch:
        return recurrence(x, *weights, *start, cell, returns)
    if (cell.activation, cell.gate) != (tanh, sigmoid) or batch * (time + 1) > MOST_ROWS:
        return steps_of(x, weights, start, cell, returns, backwards, rates, keys, mask)

    # Move each row's real steps to the front, run the plain op, and read each state from where it
    # then is. The steps behind them are never read, and with tanh they cannot overflow.
    mask, steps = mask[:, ::-1] if backwards else mask, arange(time)
    order = argsort(where(mask, steps, steps + time), 1)
    seen = cumsum(cast(mask, x.dtype), 1)  # how many real steps there have been
    x = at_steps(x, time - 1 - order if backwards else order)
    kernel, *others = weights
    if wants_memory := returns == "all" and cell.states == 2:
        if rates[0]:  # here, so that it spares the flag
            x = masked(x, dropout(ones((batch, 1, x.shape[2]), x.dtype), rates[0], keys[0]))
        x, kernel = with_gates_shut(x, kernel, steps >= seen[:, -1:])
        rates, keys = (0, rates[1]), (None, keys[1])
    outputs = "all" if wants_memory else "sequence"
    y = recurrence(x, kernel, *others, *start, cell, outputs, False, rates, keys)
    seen = seen[:, -1:] if returns == "last" else seen
    first = 0 if start[0] is None else start[0][:, None]
    h = where(seen[..., None] > 0, at_steps(y, maximum(seen - 1, 0)), first)
    if returns == "last":
        return h[:, 0]
    return concatenate([h, y[:, time:]], 1) if wants_memory else h


def at_steps(x: Tensor, steps: Tensor) -> Tensor:
    """x[i, steps[i, j]] for each i and j."""
    batch, time, width = x.shape
    rows = cast(steps, x.dtype) + (cumsum(ones_like(steps[:, :1], x.dtype), 0) - 1) * time
    return embed(x.reshape(batch * time, width), rows)


def with_gates_shut(x: Tensor, kernel: Tensor, is_padding: Tensor) -> tuple[Tensor, Tensor]:
    """An LSTM gives only its last c. One more feature, which is 1 at the padding, makes it write
    nothing and keep everything there."""
    gate = ones((1, kernel.shape[1] // 4), kernel.dtype) * SHUT
    row = concatenate([-gate, gate, gate * 0, gate * 0], 1)
    flag = cast(is_padding, x.dtype)[..., None]
    return concatenate([x, flag], 2), concatenate([kernel, row], 0)
