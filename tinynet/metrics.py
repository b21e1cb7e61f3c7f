"""Metrics: functions that give one value for each example, which `fit` averages."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tinynet import cuts, losses, targets, trials
from tinynet.arguments import Configurable, look_up, refuse_unsupported, snake_case
from tinynet.autodiff import Tensor, as_tensor, is_tracked, no_grad
from tinynet.backend import mode
from tinynet.losses import (
    binary_crossentropy,
    categorical_crossentropy,
    mean_absolute_error,
    mean_squared_error,
    sparse_categorical_crossentropy,
)
from tinynet.ops.loss import binary_hits, hits
from tinynet.origins import refuse_overridden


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


def changing_state(method: Callable[..., Any]) -> Any:
    """A trial run of a model leaves a metric as it was, and no gradient passes through one."""

    @functools.wraps(method)
    def remember_and_run(self: "Metric", *args: Any, **named: Any) -> Any:
        trials.remember(self)
        if mode.arguments and mode.recording:
            cuts.note_exit(filter(is_tracked, args), "a metric", "Use a loss in its place.")
        return method(self, *args, **named)

    return remember_and_run


class Metric(Configurable):
    """The mean of `call`. Give it to `compile`, or feed it batches with `update_state`."""

    unwatched = frozenset({"_sums"})

    def __init_subclass__(cls) -> None:
        for name in {"update_state", "reset_state"} & {*vars(cls)}:
            setattr(cls, name, changing_state(vars(cls)[name]))

    def __init__(self, dtype: Any = None, name: str | None = None) -> None:
        refuse_unsupported(type(self).__name__, dtype=dtype)
        self.name = name or snake_case(type(self).__name__)
        self.reset_state()

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        """One value for each example. Subclasses define it."""
        raise NotImplementedError(f"{type(self).__name__} must define call(y_true, y_pred).")

    def finish(self, mean: float) -> float:
        """The result, from the mean of `call`: the place for a square root, say."""
        return mean

    @changing_state
    def reset_state(self) -> None:
        """Forget the batches so far."""
        self._sums = np.zeros(2)  # of the weighted values, and of the weights

    @changing_state
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Count one more batch."""
        with no_grad():
            self._add(self.call(y_true, y_pred), sample_weight)

    def _add(self, values: Any, sample_weight: Any) -> None:
        with no_grad():
            values = np.asarray(values, float)
            weights = np.asarray(1 if sample_weight is None else sample_weight, float)
        weights = np.broadcast_to(weights.T, values.T.shape).T  # one for each row
        self._sums += (values * weights).sum(), weights.sum()

    def result(self) -> Tensor:
        """The metric over the batches so far."""
        total, count = self._sums
        return Tensor(np.float32(self.finish(total / count) if count else 0))

    def __call__(self, *args: Any, **named: Any) -> Tensor:
        self.update_state(*args, **named)
        return self.result()


class NamedMetric(Metric):
    """In Keras, the name comes first for every metric but the base class."""

    def __init__(self, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(dtype, name)


class Mean(NamedMetric):
    """The running mean of the values given to `update_state`."""

    def update_state(self, values: Any, sample_weight: Any = None) -> None:
        self._add(values, sample_weight)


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

    def finish(self, mean: float) -> float:
        return math.sqrt(mean)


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


BY_NAME: dict[str, losses.LossFunction] = {
    "accuracy": accuracy,
    "acc": accuracy,
    "binary_accuracy": binary_accuracy,
    "categorical_accuracy": categorical_accuracy,
    "sparse_categorical_accuracy": sparse_categorical_accuracy,
    "root_mean_squared_error": RootMeanSquaredError(),
    **losses.BY_NAME,
}


def get(identifier: Any) -> losses.LossFunction:
    """The metric of this name; a function or a `Metric` as it is."""
    if isinstance(identifier, type):
        raise TypeError(f"Pass an instance, {identifier.__name__}(), not the class itself.")
    return identifier if callable(identifier) else look_up("metric", identifier, BY_NAME)


def for_fit(identifier: Any) -> losses.LossFunction:
    """`fit` and `evaluate` take the mean of a metric's `call` themselves."""
    metric = get(identifier)
    if isinstance(metric, Metric):
        advice = "Define call(y_true, y_pred) in its place, to give one value for each example."
        if type(metric).update_state is not Metric.update_state:
            raise ValueError(f"fit would never call {type(metric).__name__}.update_state. {advice}")
        refuse_overridden(metric, "update_state result", advice)
    return yes_or_no_accuracy if metric is binary_accuracy else metric


def name_of(identifier: Any) -> str:
    """The metric's key in the history."""
    if isinstance(identifier, str):
        return identifier
    name = getattr(identifier, "name", None) or getattr(identifier, "__name__", None)
    return name or type(identifier).__name__
