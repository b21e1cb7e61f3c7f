"""A layer that learns from the data before training."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tinynet import ops
from tinynet.autodiff import Shape, Tensor
from tinynet.layers.layer import Layer

CHUNK = 2**20  # values that `adapt` holds in float64 at a time


class Normalization(Layer):
    """(x - mean) / sqrt(variance), for each place along `axis`, or with None for all values at
    once. The statistics are given, or found by `adapt`. `invert` undoes the formula."""

    casts_integers = supports_masking = True
    fixed_by_build = ("axis",)

    def __init__(
        self,
        axis: int | Sequence[int] | None = -1,
        mean: Any = None,
        variance: Any = None,
        invert: bool = False,
        **others: Any,
    ) -> None:
        super().__init__(**others)
        self.axis, self.invert = () if axis is None else tuple(np.ravel(axis).tolist()), invert
        if (mean is None) != (variance is None) or np.shape(mean) != np.shape(variance):
            raise ValueError("Give both mean and variance, in one shape, or neither.")
        if variance is not None and not np.all(np.asarray(variance) >= 0):
            raise ValueError(f"variance must be at least 0, not {variance!r}.")
        self.given = () if mean is None else tuple(np.array(x, "float32") for x in (mean, variance))

    def build(self, input_shape: Any) -> None:
        rank = len(input_shape)
        self.kept = tuple(sorted(np.lib.array_utils.normalize_axis_tuple(self.axis, rank)))
        lengths = tuple(input_shape[i] for i in self.kept)
        if None in lengths or 0 in self.kept:
            raise ValueError(
                f"axis={self.axis} of shape {input_shape} has no fixed length. "
                "For one feature, use axis=None or x.reshape(-1, 1)."
            )
        self.spread = tuple(n if i in self.kept else 1 for i, n in enumerate(input_shape))
        if not self.given:
            self.adapt_mean = self.add_weight(lengths, "zeros", trainable=False, name="mean")
            self.adapt_variance = self.add_weight(lengths, "ones", trainable=False, name="variance")
            # Keras never uses it either, but its files have it.
            self.count = self.add_weight((), "zeros", "int32", trainable=False, name="count")

    def statistic(self, i: int) -> Tensor:
        if not self.built:
            raise AttributeError(f"{self.name!r} has no statistics yet. Call adapt(data) first.")
        found = (self.given or (self.adapt_mean, self.adapt_variance))[i]
        return ops.broadcast_to(found, [self.spread[n] for n in self.kept]).reshape(self.spread)

    @property
    def mean(self) -> Tensor:
        """The means, with an axis for each of the inputs'."""
        return self.statistic(0)

    @property
    def variance(self) -> Tensor:
        """The variances, with an axis for each of the inputs'."""
        return self.statistic(1)

    def check(self, shape: Shape) -> None:
        """Broadcasting would otherwise let a length of 1 through."""
        ends = [i - len(self.spread) for i in self.kept]
        if any(-i > len(shape) or shape[i] != self.spread[i] for i in ends):
            raise ValueError(f"Its statistics of shape {self.spread} do not fit shape {shape}.")

    def adapt(self, data: Any) -> None:
        """Measure an array, or batches that may come as (inputs, targets)."""
        if self.given:
            raise ValueError(f"{self.name!r} was given its mean and variance, so it cannot adapt.")
        count, mean, squares = 0, np.zeros(()), np.zeros(())
        for batch in batches_in(data):
            if not self.built:
                self.build_for(batch)
            self.check(batch.shape)
            kept = [i - len(self.spread) for i in self.kept]
            rows = np.moveaxis(batch, kept, range(-len(kept), 0))
            rows = rows.reshape(-1, *self.adapt_mean.shape)
            if not np.isfinite(rows).all():
                raise ValueError("adapt found a NaN or an infinity. Fill or drop those rows first.")
            if n := len(rows):  # Chan's way to merge the moments of two samples
                gap, count = rows.mean(0) - mean, count + n
                mean = mean + gap * n / count
                squares = squares + rows.var(0) * n + gap**2 * n * (count - n) / count
        if not count:
            raise ValueError("adapt got no data.")
        self.adapt_mean.assign(mean)
        self.adapt_variance.assign(squares / count)

    def call(self, inputs: Tensor) -> Tensor:
        self.check(inputs.shape)
        deviation = ops.maximum(ops.sqrt(self.variance), 1e-7)
        return self.mean + inputs * deviation if self.invert else (inputs - self.mean) / deviation

    def get_config(self) -> dict[str, Any]:
        mean, variance = [x.tolist() for x in self.given] or (None, None)
        return super().get_config() | {"mean": mean, "variance": variance}


def batches_in(data: Any) -> Iterator[np.ndarray]:
    """Each in float64."""
    is_listed = isinstance(data, list) and data and np.ndim(inputs_of(data[0])) < 2
    if hasattr(data, "__array__") or is_listed:
        x = np.atleast_1d(np.asarray(data))
        step = max(1, CHUNK // max(x[:1].size, 1))
        yield from (x[i : i + step].astype(np.float64) for i in range(0, len(x), step))
        return
    is_indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")  # it may never end
    for batch in (data[i] for i in range(len(data))) if is_indexed else data:
        yield np.atleast_2d(np.asarray(inputs_of(batch), np.float64))  # or it is a single example


def inputs_of(batch: Any) -> Any:
    return batch[0] if isinstance(batch, tuple) else batch
