"""Metrics: functions that give one value for each example, and classes that keep a running one."""

from typing import Any

from tinynet import losses, targets
from tinynet.arguments import look_up
from tinynet.autodiff import Tensor, as_tensor
from tinynet.losses import (
    KLD,
    MAE,
    MAPE,
    MSE,
    MSLE,
    binary_crossentropy,
    categorical_crossentropy,
    categorical_hinge,
    hinge,
    huber,
    kl_divergence,
    kld,
    kullback_leibler_divergence,
    log_cosh,
    mae,
    mape,
    mean_absolute_error,
    mean_absolute_percentage_error,
    mean_squared_error,
    mean_squared_logarithmic_error,
    mse,
    msle,
    poisson,
    sparse_categorical_crossentropy,
    squared_hinge,
)
from tinynet.metrics.confusion import (
    AUC,
    FalseNegatives,
    FalsePositives,
    Precision,
    Recall,
    TrueNegatives,
    TruePositives,
)
from tinynet.metrics.f_scores import F1Score, FBetaScore
from tinynet.metrics.further import (
    Accuracy,
    CategoricalHinge,
    CosineSimilarity,
    Hinge,
    KLDivergence,
    LogCoshError,
    MeanAbsolutePercentageError,
    MeanSquaredLogarithmicError,
    Poisson,
    SparseTopKCategoricalAccuracy,
    SquaredHinge,
    TopKCategoricalAccuracy,
    sparse_top_k_categorical_accuracy,
    top_k_categorical_accuracy,
)
from tinynet.metrics.metric import Mean, MeanMetricWrapper, Metric, NamedMetric, Sum
from tinynet.ops.loss import binary_hits, hits


def categorical_accuracy(y_true: Any, y_pred: Any) -> Tensor:
    """1 where argmax(y_pred) is argmax(y_true), else 0; for one-hot targets."""
    return hits(*targets.one_hot_pair(y_true, y_pred))


def sparse_categorical_accuracy(y_true: Any, y_pred: Any) -> Tensor:
    """1 where argmax(y_pred) is the label y_true, else 0."""
    return hits(*targets.label_pair(y_true, y_pred))


def binary_accuracy(y_true: Any, y_pred: Any, threshold: float = 0.5) -> Tensor:
    """mean((y_pred > threshold) == y_true) over the last axis."""
    return binary_hits(*targets.same_shape_pair(y_true, y_pred), float(threshold))


def yes_or_no_accuracy(y_true: Any, y_pred: Any) -> Tensor:
    """Binary accuracy that cuts logits at 0, if the loss has just taken `y_pred` for logits."""
    y_true, y_pred = as_tensor(y_true), as_tensor(y_pred)
    threshold = 0.0 if getattr(y_pred, "threshold", None) == 0 else 0.5
    if y_pred.ndim == 1:
        y_true, y_pred = y_true.reshape(-1, 1), y_pred.reshape(-1, 1)
    return binary_accuracy(y_true, y_pred, threshold)


def accuracy(y_true: Any, y_pred: Any) -> Tensor:
    """The kind of accuracy that suits the loss and the shapes."""
    y_true, y_pred = as_tensor(y_true), as_tensor(y_pred)
    is_binary = getattr(y_pred, "threshold", None) is not None
    if is_binary or y_pred.ndim == 1 or y_pred.shape[-1] == 1:
        return yes_or_no_accuracy(y_true, y_pred)
    if targets.are_labels(y_true, y_pred):
        return sparse_categorical_accuracy(y_true, y_pred)
    return categorical_accuracy(y_true, y_pred)


class CategoricalAccuracy(NamedMetric):
    """The running mean of `categorical_accuracy`."""

    call = staticmethod(categorical_accuracy)


class SparseCategoricalAccuracy(NamedMetric):
    """The running mean of `sparse_categorical_accuracy`."""

    call = staticmethod(sparse_categorical_accuracy)


class BinaryAccuracy(NamedMetric):
    """The running mean of `binary_accuracy`."""

    def __init__(self, name: str | None = None, dtype: Any = None, threshold: float = 0.5) -> None:
        super().__init__(name, dtype)
        self.threshold = threshold

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        return binary_accuracy(y_true, y_pred, self.threshold)


class MeanAbsoluteError(NamedMetric):
    """The running mean of `mean_absolute_error`."""

    call = staticmethod(mean_absolute_error)


class MeanSquaredError(NamedMetric):
    """The running mean of `mean_squared_error`."""

    call = staticmethod(mean_squared_error)


class RootMeanSquaredError(MeanSquaredError):
    """The square root of the running mean of `mean_squared_error`."""

    def finish(self, mean: Any) -> Any:
        return mean**0.5


class SparseCategoricalCrossentropy(NamedMetric):
    """The running mean of `sparse_categorical_crossentropy`."""

    def __init__(
        self, name: str | None = None, dtype: Any = None, from_logits: bool = False
    ) -> None:
        super().__init__(name, dtype)
        self.from_logits = from_logits

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        return sparse_categorical_crossentropy(y_true, y_pred, self.from_logits)


class CategoricalCrossentropy(NamedMetric):
    """The running mean of `categorical_crossentropy`."""

    def __init__(
        self,
        name: str | None = None,
        dtype: Any = None,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(name, dtype)
        self.from_logits, self.label_smoothing = from_logits, label_smoothing

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        return categorical_crossentropy(y_true, y_pred, self.from_logits, self.label_smoothing)


class BinaryCrossentropy(CategoricalCrossentropy):
    """The running mean of `binary_crossentropy`."""

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        return binary_crossentropy(y_true, y_pred, self.from_logits, self.label_smoothing)


BY_NAME: dict[str, Any] = {  # a function, or a class of which each use makes a new one
    "accuracy": accuracy,
    "acc": accuracy,
    "binary_accuracy": binary_accuracy,
    "categorical_accuracy": categorical_accuracy,
    "sparse_categorical_accuracy": sparse_categorical_accuracy,
    "root_mean_squared_error": RootMeanSquaredError,
    "top_k_categorical_accuracy": top_k_categorical_accuracy,
    "sparse_top_k_categorical_accuracy": sparse_top_k_categorical_accuracy,
    "auc": AUC,
    "f1_score": F1Score,
    "precision": Precision,
    "recall": Recall,
    "true_positives": TruePositives,
    "true_negatives": TrueNegatives,
    "false_positives": FalsePositives,
    "false_negatives": FalseNegatives,
    "log_cosh_error": LogCoshError,
    **losses.BY_NAME,
}


def get(identifier: Any) -> losses.LossFunction:
    """The metric of this name; a function or a `Metric` as it is."""
    if isinstance(identifier, type):
        raise TypeError(f"Pass an instance, {identifier.__name__}(), not the class itself.")
    found = identifier if callable(identifier) else look_up("metric", identifier, BY_NAME)
    if isinstance(identifier, str) and found is losses.cosine_similarity:
        found = CosineSimilarity  # the loss is its negative
    return found(name=identifier) if isinstance(found, type) else found


def for_fit(identifier: Any) -> losses.LossFunction:
    """`get`, for a metric that follows a loss."""
    metric = get(identifier)
    if type(metric) in (Mean, Sum):
        raise ValueError(f"{metric!r} takes values, not targets and outputs. Update it yourself.")
    return yes_or_no_accuracy if metric is binary_accuracy else metric


def name_of(identifier: Any) -> str:
    """The metric's key in the history."""
    if isinstance(identifier, str):
        return identifier
    name = getattr(identifier, "name", None) or getattr(identifier, "__name__", None)
    return name or type(identifier).__name__
