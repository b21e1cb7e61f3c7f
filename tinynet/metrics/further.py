"""The rarer metrics that are means."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tinynet import losses, ops, targets
from tinynet.arguments import positive
from tinynet.autodiff import Tensor
from tinynet.metrics.metric import NamedMetric


def sparse_top_k_categorical_accuracy(y_true: Any, y_pred: Any, k: int = 5) -> Tensor:
    """1 where fewer than `k` scores are above that of the label y_true, else 0."""
    labels, scores = targets.label_pair(y_true, y_pred)
    is_target = ops.one_hot(labels, scores.shape[-1]) > 0
    own = ops.where(is_target, scores, -np.inf).max(-1, keepdims=True)
    rank = ops.cast(scores > own, np.float32).sum(-1)
    return ops.cast((rank < positive("k", k)) & (abs(own[..., 0]) < np.inf), np.float32)


def top_k_categorical_accuracy(y_true: Any, y_pred: Any, k: int = 5) -> Tensor:
    """`sparse_top_k_categorical_accuracy`, for one-hot targets."""
    y_true, y_pred = targets.one_hot_pair(y_true, y_pred)
    return sparse_top_k_categorical_accuracy(y_true.argmax(-1), y_pred, k)


class TopKCategoricalAccuracy(NamedMetric):
    """The running mean of `top_k_categorical_accuracy`."""

    def __init__(self, k: int = 5, name: str | None = None, dtype: DTypeLike | None = None) -> None:
        super().__init__(name, dtype)
        self.k = positive("k", k)

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        return top_k_categorical_accuracy(y_true, y_pred, self.k)


class SparseTopKCategoricalAccuracy(TopKCategoricalAccuracy):
    """The running mean of `sparse_top_k_categorical_accuracy`."""

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        return sparse_top_k_categorical_accuracy(y_true, y_pred, self.k)


class Accuracy(NamedMetric):
    """How often y_pred equals y_true. It takes predicted labels, not scores."""

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        return ops.cast(ops.equal(*targets.same_shape_pair(y_true, y_pred)), np.float32)


class CosineSimilarity(NamedMetric):
    """The running mean of the cosine of the angle between y_true and y_pred."""

    def __init__(
        self, name: str | None = None, dtype: DTypeLike | None = None, axis: int = -1
    ) -> None:
        super().__init__(name, dtype)
        self.axis = axis

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        return -losses.cosine_similarity(y_true, y_pred, self.axis)


class LogCoshError(NamedMetric):
    """The running mean of `log_cosh`."""

    call = staticmethod(losses.log_cosh)

    def __init__(self, name: str | None = None, dtype: DTypeLike | None = None) -> None:
        super().__init__(name or "logcosh", dtype)


class MeanAbsolutePercentageError(NamedMetric):
    """The running mean of `mean_absolute_percentage_error`."""

    call = staticmethod(losses.mean_absolute_percentage_error)


class MeanSquaredLogarithmicError(NamedMetric):
    """The running mean of `mean_squared_logarithmic_error`."""

    call = staticmethod(losses.mean_squared_logarithmic_error)


class Poisson(NamedMetric):
    """The running mean of `poisson`."""

    call = staticmethod(losses.poisson)


class KLDivergence(NamedMetric):
    """The running mean of `kl_divergence`."""

    call = staticmethod(losses.kl_divergence)


class Hinge(NamedMetric):
    """The running mean of `hinge`."""

    call = staticmethod(losses.hinge)


class SquaredHinge(NamedMetric):
    """The running mean of `squared_hinge`."""

    call = staticmethod(losses.squared_hinge)


class CategoricalHinge(NamedMetric):
    """The running mean of `categorical_hinge`."""

    call = staticmethod(losses.categorical_hinge)
