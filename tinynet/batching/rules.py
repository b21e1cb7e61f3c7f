"""For each op, how to get its results for all the examples at once.

A rule takes the op, the batch and the op's arguments. It calls ops on whole batches, whose first
axis is that of the examples, and gives the like; or None, if it cannot. Most composites need no
rule, since their parts have them. A rule that gives a `Batched` has seen to its gradient too.
B is the number of examples.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np

from tinynet.autodiff import Axes, Op, Shape, Tensor, as_tensor, wrap
from tinynet.backend import Array, mode, setting
from tinynet.batching.examples import Batch, Batched
from tinynet.ops.arrays import ones, zeros
from tinynet.ops.core import Index, axes_of, broadcast_to, matmul, swapaxes
from tinynet.ops.elementwise import where
from tinynet.ops.shaping import moveaxis
from tinynet.ops.windows import Window

BatchingRule = TypeVar("BatchingRule", bound=Callable[..., Tensor | None])
RULES: dict[str, Callable[..., Tensor | None]] = {}  # by the name of the op


def rule_for(names: str) -> Callable[[BatchingRule], BatchingRule]:
    def register(rule: BatchingRule) -> BatchingRule:
        RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def whole(batch: Batch, x: Any) -> Tensor:
    """(B, *x.shape), even if the examples share `x`."""
    return x.whole if batch.owns(x) else broadcast_to(x := as_tensor(x), (batch.size, *x.shape))


def aligned(batch: Batch, x: Any, ndim: int) -> Tensor:
    """Ready to broadcast among examples that have `ndim` axes: (B, 1, ..., *x.shape)."""
    if not batch.owns(x):
        return x
    missing = (1,) * (ndim - x.ndim)
    return x.whole.reshape(batch.size, *missing, *x.shape) if missing else x.whole


def shifted(x: Tensor, axis: Axes) -> list[int]:
    """Where an example's axes are in the batch."""
    return [i + 1 for i in axes_of(x, axis)]


@rule_for("add subtract multiply divide mod power maximum minimum select stepwise")
@rule_for("identity copy cast filled_like negative absolute relu tanh sigmoid")
@rule_for("exp expm1 log log1p sqrt sin cos erf")
def elementwise(op: Op, batch: Batch, *args: Any, **named: Any) -> Tensor:
    ndim = max(x.ndim for x in args[: op.arity])
    return op(*(aligned(batch, x, ndim) for x in args), **named)


@rule_for("matrix_product")
def product(op: Op, batch: Batch, a: Any, b: Any) -> Tensor:
    if not batch.owns(b) and b.ndim == 2:  # the rows of all the examples make one matrix
        rows = a.whole.reshape(math.prod(a.whole.shape[:-1]), len(b))
        return matmul(rows, b).reshape(*a.whole.shape[:-1], b.shape[1])
    if not batch.owns(a) and a.ndim == 2:  # and so do the columns
        columns = swapaxes(b.whole, -1, -2)
        rows = columns.reshape(math.prod(columns.shape[:-1]), a.shape[1])
        return swapaxes(matmul(rows, a.T).reshape(*columns.shape[:-1], len(a)), -1, -2)
    a, b = (aligned(batch, x, max(a.ndim, b.ndim)) for x in (a, b))
    return a * b if a.shape[-1] == 1 else op(a, b)  # an outer product has nothing to add up


# ---- Along axes


@rule_for("sum max min")
def reduction(op: Op, batch: Batch, x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return op(x.whole, shifted(x, axis), keepdims)


@rule_for("argmax argmin")
def place(op: Op, batch: Batch, x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    if axis is not None:
        return op(x.whole, *shifted(x, axis), keepdims)
    return op(x.whole.reshape(batch.size, x.size), 1).reshape(batch.size, *[1] * x.ndim * keepdims)


@rule_for("normalized_exp running_sum sorting_order")
def along_axis(op: Op, batch: Batch, x: Any, axis: int = -1) -> Tensor:
    return op(x.whole, *shifted(x, axis))


@rule_for("first_max")
def along_last_axes(op: Op, batch: Batch, x: Any) -> Tensor:
    return op(x.whole)


@rule_for("join")
def join(op: Op, batch: Batch, *xs: Tensor, axis: int) -> Tensor:
    return op(*(whole(batch, x) for x in xs), axis=shifted(xs[0], axis)[0])


# ---- Shapes


@rule_for("reshape")
def reshape(op: Op, batch: Batch, x: Any, newshape: Any) -> Tensor:
    return op(x.whole, (batch.size, *np.broadcast_to(False, x.shape).reshape(newshape).shape))


@rule_for("broadcast_to")
def broadcast(op: Op, batch: Batch, x: Any, shape: Sequence[int]) -> Tensor:
    return op(aligned(batch, x, len(shape)), (batch.size, *shape))


@rule_for("transpose")
def transpose(op: Op, batch: Batch, x: Any, axes: Sequence[int] | None = None) -> Tensor:
    return op(x.whole, [0, *shifted(x, range(x.ndim)[::-1] if axes is None else axes)])


@rule_for("swapaxes")
def swap(op: Op, batch: Batch, x: Any, axis1: int, axis2: int) -> Tensor:
    return op(x.whole, *shifted(x, axis1), *shifted(x, axis2))


@rule_for("pad")
def pad(op: Op, batch: Batch, x: Any, pad_width: Sequence[Sequence[int]], **named: Any) -> Tensor:
    return op(whole(batch, x), [(0, 0), *pad_width], **named)


# ---- Indexing


@rule_for("get_item")
def get_item(op: Op, batch: Batch, x: Any, key: Index) -> Tensor:
    if not any(isinstance(part, Tensor | bool | np.bool_) for part in key):
        return op(x.whole, (slice(None), *key))
    rows = mode.xp.arange(batch.size) * batch.owns(x)  # a shared `x` has only row 0
    key, first, second = with_rows(batch, rows, key, x.ndim)
    return moveaxis(op(x.whole if batch.owns(x) else x[None], key), first, second)


@rule_for("scatter_add")
def scatter_add(op: Op, batch: Batch, x: Any, key: Index, shape: Shape) -> Tensor:
    if not any(isinstance(part, Tensor | bool | np.bool_) for part in key):
        return op(x.whole, (slice(None), *key), (batch.size, *shape))
    key, first, second = with_rows(batch, mode.xp.arange(batch.size), key, len(shape))
    return op(moveaxis(whole(batch, x), second, first), key, (batch.size, *shape))


def with_rows(batch: Batch, rows: Array, key: Index, ndim: int) -> tuple[Index, range, range]:
    """The key for a batch, in which `rows` is one more array of indices. Then where NumPy puts the
    axes of those arrays: for this key, just after B; and for one example's."""
    parts = [as_tensor(part) if isinstance(part, bool | np.bool_) else part for part in key]
    arrays = [part for part in parts if isinstance(part, Tensor)]
    masks = [x for x in arrays if x.dtype == bool]
    if any(map(batch.owns, masks)):
        raise ValueError(
            "Inside tn.vmap, a mask would pick a different number of values from each example. "
            "Multiply by the mask, or use ops.where."
        )
    count = max(1 if x.dtype == bool else x.ndim for x in arrays)  # of axes that they give

    # Those axes stand where the arrays did if no slice is among them, and else come first.
    places = [i for i, part in enumerate(parts) if not is_slicing(part)]
    before = parts[: places[0]] if places[-1] - places[0] < len(places) else []
    start = 1 + len(before)
    if any(part is ... for part in before):
        taken = sum(part is not None and part is not ... for part in parts)
        start += ndim - taken - sum(x.ndim - 1 for x in masks) - 1
    first = wrap(rows.reshape(batch.size, *[1] * count))
    key = first, *(aligned(batch, part, count) for part in parts)
    return key, range(1, 1 + count), range(start, start + count)


def is_slicing(part: object) -> bool:
    return part is None or part is ... or isinstance(part, slice)


# ---- Images. These have a batch axis already, and B batches of n images make one of B * n.


@rule_for("im2col")
def images(op: Op, batch: Batch, x: Tensor, *args: Any, **named: Any) -> Tensor:
    y = op(whole(batch, x).reshape(batch.size * len(x), *x.shape[1:]), *args, **named)
    return y.reshape(batch.size, len(x), *y.shape[1:])


@rule_for("col2im")
def col2im(op: Op, batch: Batch, columns: Tensor, window: Window, shape: Shape) -> Tensor:
    return images(op, batch, columns, window, (batch.size * shape[0], *shape[1:]))


@rule_for("biased_conv window_max window_mean upsample")
def through_kernel(op: Op, batch: Batch, x: Tensor, *args: Any, **named: Any) -> Tensor | None:
    """The parts of these composites have rules too, but would not reach the kernels."""
    is_shared = not any(map(batch.owns, args))
    return images(op, batch, x, *args, **named) if is_shared and mode.kernels else None


# ---- Random draws. With a key that was taken inside the `vmap`, each example has its own.


@rule_for("hashed")
def hashed(op: Op, batch: Batch, like: Tensor, key: Array) -> Tensor:
    return (
        op(whole(batch, like), key) if batch.owns(key) else whole(batch, op(zeros(like.shape), key))
    )


@rule_for("dropout")
def dropout(op: Op, batch: Batch, x: Tensor, rate: float, key: Array) -> Tensor | None:
    if not (rate and batch.owns(key)):
        return None
    scale = op(ones((batch.size, *x.shape), np.result_type(x.dtype, np.float32)), rate, key)
    with setting(vmap=batch):
        return where(Batched(scale > 0, batch), x * Batched(scale, batch), 0)


@rule_for("random_warp")
def warp(op: Op, batch: Batch, x: Tensor, motion: Any, key: Array, *args: Any) -> Tensor | None:
    def refuse(g: Tensor, y: Tensor) -> NoReturn:
        raise TypeError(
            "Inside tn.vmap, a random movement of an image has no gradient. Move the images "
            "first, or take the gradient around tn.vmap."
        )

    if not batch.owns(key):
        return None
    return Batched(images(op, batch, x, motion, key, *args), batch).made_by(op, (x,), [refuse])
