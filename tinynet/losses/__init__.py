"""Losses. A function gives one value for each example; calling a class reduces them."""

from typing import Any

from tinynet import ops, targets
from tinynet.arguments import look_up, refuse_unsupported
from tinynet.autodiff import Tensor, as_tensor
from tinynet.losses import further
from tinynet.losses.base import Loss, LossFunction, MeanError, Reduction, weighted
from tinynet.losses.further import (
    KLD,
    MAPE,
    MSLE,
    CategoricalHinge,
    CosineSimilarity,
    Hinge,
    Huber,
    KLDivergence,
    LogCosh,
    MeanAbsolutePercentageError,
    MeanSquaredLogarithmicError,
    Poisson,
    SquaredHinge,
    categorical_hinge,
    cosine_similarity,
    hinge,
    huber,
    kl_divergence,
    kld,
    kullback_leibler_divergence,
    log_cosh,
    mape,
    mean_absolute_percentage_error,
    mean_squared_logarithmic_error,
    msle,
    poisson,
    squared_hinge,
)
from tinynet.ops import loss
from tinynet.ops.crossentropy import EPSILON


def own_logits(y_pred: Tensor) -> Tensor | None:
    """The input of the softmax or sigmoid that made `y_pred`: exact however sure the model is."""
    return getattr(y_pred, "sigmoid_logits", None) if y_pred.logits is None else y_pred.logits


def logits_of(y_pred: Tensor, from_logits: bool) -> Tensor:
    """The logits behind a prediction, or else the logarithms of its clipped probabilities."""
    if (logits := own_logits(y_pred)) is not None:
        return logits
    if from_logits:
        return y_pred
    probabilities = y_pred / y_pred.sum(-1, keepdims=True)
    return ops.log(ops.clip(probabilities, EPSILON, 1 - EPSILON))


def smooth(y_true: Tensor, label_smoothing: float, classes: int) -> Tensor:
    """Spread the share `label_smoothing` of each target evenly over the classes."""
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, not {label_smoothing!r}.")
    return y_true * (1 - label_smoothing) + label_smoothing / classes if label_smoothing else y_true


def categorical_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, label_smoothing: float = 0.0, **others: Any
) -> Tensor:
    """-sum(y_true * log(y_pred)), for one-hot targets."""
    refuse_unsupported("categorical_crossentropy", **others)
    y_true, y_pred = targets.one_hot_pair(y_true, y_pred)
    y_true = smooth(y_true, label_smoothing, y_pred.shape[-1])
    return ops.softmax_crossentropy(y_true, logits_of(y_pred, from_logits))


def sparse_categorical_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, **others: Any
) -> Tensor:
    """-log(y_pred[y_true]), for integer labels."""
    refuse_unsupported("sparse_categorical_crossentropy", **others)
    y_true, y_pred = targets.label_pair(y_true, y_pred)
    return ops.softmax_crossentropy(y_true, logits_of(y_pred, from_logits))


def binary_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, label_smoothing: float = 0.0, **others: Any
) -> Tensor:
    """-mean(y_true * log(y_pred) + (1 - y_true) * log(1 - y_pred)), for yes-or-no targets."""
    refuse_unsupported("binary_crossentropy", **others)
    y_pred = as_tensor(y_pred)
    # For the "accuracy" that follows: these are yes-or-no answers, and yes begins here.
    are_logits = from_logits and own_logits(y_pred) is None
    vars(y_pred).setdefault("threshold", 0.0 if are_logits else 0.5)
    y_true, y_pred = targets.binary_pair(y_true, y_pred)
    y_true = smooth(y_true, label_smoothing, 2)
    if (logits := own_logits(y_pred)) is not None or from_logits:
        return loss.sigmoid_crossentropy(y_true, y_pred if logits is None else logits)
    p = ops.clip(y_pred, EPSILON, 1 - EPSILON)
    return -(y_true * ops.log(p) + (1 - y_true) * ops.log(1 - p)).mean(-1)


def mean_squared_error(y_true: Any, y_pred: Any) -> Tensor:
    """mean((y_true - y_pred) ** 2) over the last axis."""
    return loss.squared_error(*targets.same_shape_pair(y_true, y_pred))


def mean_absolute_error(y_true: Any, y_pred: Any) -> Tensor:
    """mean(|y_true - y_pred|) over the last axis."""
    return loss.absolute_error(*targets.same_shape_pair(y_true, y_pred))


class SparseCategoricalCrossentropy(Loss):
    """`sparse_categorical_crossentropy`, reduced over the batch."""

    def __init__(self, from_logits: bool = False, **others: Any) -> None:
        super().__init__(**others)
        self.from_logits = from_logits

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return sparse_categorical_crossentropy(y_true, y_pred, self.from_logits)


class Crossentropy(Loss):
    """The settings that the cross-entropies of one-hot and yes-or-no targets share."""

    def __init__(
        self, from_logits: bool = False, label_smoothing: float = 0.0, **others: Any
    ) -> None:
        super().__init__(**others)
        self.from_logits, self.label_smoothing = from_logits, float(label_smoothing)


class CategoricalCrossentropy(Crossentropy):
    """`categorical_crossentropy`, reduced over the batch."""

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return categorical_crossentropy(y_true, y_pred, self.from_logits, self.label_smoothing)


class BinaryCrossentropy(Crossentropy):
    """`binary_crossentropy`, reduced over the batch."""

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return binary_crossentropy(y_true, y_pred, self.from_logits, self.label_smoothing)


class MeanSquaredError(MeanError):
    """`mean_squared_error`, reduced over the batch."""

    call = staticmethod(mean_squared_error)


class MeanAbsoluteError(MeanError):
    """`mean_absolute_error`, reduced over the batch."""

    call = staticmethod(mean_absolute_error)


BY_NAME: dict[str, LossFunction] = {
    "categorical_crossentropy": categorical_crossentropy,
    "sparse_categorical_crossentropy": sparse_categorical_crossentropy,
    "binary_crossentropy": binary_crossentropy,
    "bce": binary_crossentropy,
    "mean_squared_error": mean_squared_error,
    "mse": mean_squared_error,
    "mean_absolute_error": mean_absolute_error,
    "mae": mean_absolute_error,
    **further.BY_NAME,
}
mse = MSE = mean_squared_error
mae = MAE = mean_absolute_error


def get(identifier: Any) -> LossFunction:
    """The loss of this name; a function or a `Loss` as it is."""
    if isinstance(identifier, type):
        raise TypeError(f"Pass an instance, {identifier.__name__}(), not the class itself.")
    return identifier if callable(identifier) else look_up("loss", identifier, BY_NAME)
