"""Which of attention's queries may see which keys."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from tinynet import ops
from tinynet.autodiff import Shape, Tensor, as_tensor
from tinynet.backend import mode
from tinynet.batching.examples import all_values

Mask = Tensor | ArrayLike | None
NAMES = ("attention_mask", "query_mask", "value_mask", "key_mask")


class Grid(NamedTuple):
    """The pairs of a query and a key. Positions may have several axes, as an image's do."""

    axes: Shape  # of the positions, in the inputs
    batch: Shape  # the lengths of the other axes, along which there is no attention
    heads: int
    queries: Shape
    keys: Shape

    @classmethod
    def of(cls, axes: Shape, q: Shape, k: Shape, v: Shape) -> Self:
        """From the shapes of the projections, which end in (heads, length)."""
        batch, other = (tuple(n for i, n in enumerate(x[:-2]) if i not in axes) for x in (q, k))
        if len(q) != len(k) or batch != other or k[:-2] != v[:-2]:
            raise ValueError(
                f"Before their features, the query has shape {q[:-2]}, the key {k[:-2]} and the "
                f"value {v[:-2]}. Only the query's positions, along axes {axes}, may differ."
            )
        return cls(axes, batch, q[-2], tuple(q[i] for i in axes), tuple(k[i] for i in axes))

    @property
    def shape(self) -> Shape:
        return (*self.batch, self.heads, *self.queries, *self.keys)

    @property
    def places(self) -> Shape:
        return tuple(range(len(self.batch), len(self.batch) + len(self.axes)))

    def flat(self, x: Tensor) -> Tensor:
        """A projection as (batch, positions, heads, length)."""
        positions = math.prod(x.shape[i] for i in self.axes)
        x = ops.moveaxis(x, self.axes, self.places)
        return x.reshape(math.prod(self.batch), positions, *x.shape[-2:])

    def unflat(self, y: Tensor) -> Tensor:
        y = y.reshape(*self.batch, *self.queries, *y.shape[-2:])
        return ops.moveaxis(y, self.places, self.axes)

    def allowed(self, masks: Sequence[Mask], is_causal: bool, window: int | None) -> Tensor | None:
        """The masks of `NAMES` and the limits on distance, as one (batch, heads, T, S) mask."""
        parts = [self.aligned(name, x) for name, x in zip(NAMES, masks) if x is not None]
        if not (parts := [*parts, *self.by_distance(is_causal, window)]):
            return None
        T, S = math.prod(self.queries), math.prod(self.keys)
        whole = ops.broadcast_to(functools.reduce(ops.logical_and, parts), self.shape)
        return whole.reshape(math.prod(self.batch), self.heads, T, S)

    def aligned(self, name: str, given: Mask) -> Tensor:
        """A mask with an axis, if only of length 1, for each of `shape`."""
        mask, n = as_tensor(given), len(self.axes)
        shape = mask.shape
        if name != "attention_mask":  # it has the queries' axes or the keys', but not both
            at = len(shape) - (0 if name == "query_mask" else n)
            shape = (*shape[:at], *[1] * n, *shape[at:])
        shape = (*shape[: -2 * n], *[1] * (len(self.shape) - len(shape)), *shape[-2 * n :])
        if len(shape) > len(self.shape) or any(m not in (1, k) for m, k in zip(shape, self.shape)):
            raise ValueError(
                f"Its {name} has shape {mask.shape}, which does not fit scores of shape "
                f"{self.shape}: (batch, heads, queries, keys). attention_mask is "
                "(batch, queries, keys); to hide padding, pass (batch, keys) as value_mask."
            )
        return (mask if mask.dtype == bool else mask != 0).reshape(shape)

    def by_distance(self, is_causal: bool, window: int | None) -> Iterator[Tensor]:
        if not (is_causal or window):
            return
        if len(self.axes) > 1:
            raise ValueError("use_causal_mask and sliding_window need one axis of attention_axes.")
        if 0 in self.batch:  # a file's shapes are found on an empty batch, which must cost nothing
            return
        query, key = ops.arange(*self.queries)[:, None], ops.arange(*self.keys)
        if is_causal:
            yield key <= query
        if window:
            yield (query - window < key) & (key < query + window)


def unless_additive(masks: Sequence[Mask], y: Tensor) -> Tensor:
    """A mask of 0 and -inf, made to be added to scores, would allow just what it means to hide.
    A compiled step cannot stop to look at a tensor, so there such a mask gives NaN."""
    for name, given in zip(NAMES, masks):
        if given is None or getattr(given, "dtype", None) == np.bool_:
            continue
        if mode.trace and isinstance(given, Tensor):
            y = ops.where((given < 0).sum() > 0, math.nan, y)
        elif np.any(all_values(given < 0) if isinstance(given, Tensor) else np.less(given, 0)):
            raise ValueError(
                f"Its {name} has negative values. A mask is true or 1 where attention is allowed, "
                "and is not added to the scores: for one of 0 and -inf, pass mask == 0."
            )
    return y
