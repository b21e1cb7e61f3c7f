"""Metrics: functions that give one value for each example, which `fit` averages."""

import math
from typing import Any

import numpy as np

from tinynet import losses, targets
from tinynet.arguments import Configurable, look_up, refuse_unsupported, snake_case
from tinynet.autodiff import Tensor, as_tensor, no_grad
from tinynet.losses import (
    binary_crossentropy,
    categorical_crossentropy,
    mean_absolute_error,
    mean_squared_error,
    sparse_categorical_crossentropy,
)
from tinynet.ops.loss import binary_hits, hits


def categorical_accuracy(y_true: Any, y_pred: Any) -> Tensor:
    return hits(*targets.one_hot_pair(y_true, y_pred))


def sparse_categorical_accuracy(y_true: Any, y_pred: Any) -> Tensor:
    return hits(*targets.label_pair(y_true, y_pred))


def binary_accuracy(y_true: Any, y_pred: Any, threshold: float = 0.5) -> Tensor:
    return binary_hits(*targets.same_shape_pair(y_true, y_pred), float(threshold))


def accuracy(y_true: Any, y_pred: Any) -> Tensor:
    """The kind of accuracy that suits the shapes."""
    y_true, y_pred = as_tensor(y_true), as_tensor(y_pred)
    if y_pred.ndim == 1:
        return binary_accuracy(y_true.reshape(-1, 1), y_pred.reshape(-1, 1))
    if y_pred.shape[-1] == 1:
        return binary_accuracy(y_true, y_pred)
    if targets.are_labels(y_true, y_pred):
        return sparse_categorical_accuracy(y_true, y_pred)
    return categorical_accuracy(y_true, y_pred)


class Metric(Configurable):
    """The mean of `call`. Give it to `compile`, or feed it batches with `update_state`."""

    def __init__(self, name: str | None = None, dtype: Any = None) -> None:
        refuse_unsupported(type(self).__name__, dtype=dtype)
        self.name = name or snake_case(type(self).__name__)
        self.reset_state()

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define call(y_true, y_pred).")

    def finish(self, mean: float) -> float:
        return mean

    def reset_state(self) -> None:
        self._sums = np.zeros(2)  # of the weighted values, and of the weights

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        with no_grad():
            self._add(self.call(y_true, y_pred), sample_weight)

    def _add(self, values: Any, sample_weight: Any) -> None:
        values = np.asarray(values, float)
        weights = np.asarray(1 if sample_weight is None else sample_weight, float)
        weights = np.broadcast_to(weights.T, values.T.shape).T  # one for each row
        self._sums += (values * weights).sum(), weights.sum()

    def result(self) -> Tensor:
        total, count = self._sums
        return Tensor(np.float32(self.finish(total / count) if count else 0))

    def __call__(self, *args: Any, **named: Any) -> Tensor:
        self.update_state(*args, **named)
        return self.result()


class Mean(Metric):
    def update_state(self, values: Any, sample_weight: Any = None) -> None:  # type: ignore[override]
        self._add(values, sample_weight)


class CategoricalAccuracy(Metric):
    call = staticmethod(categorical_accuracy)


class SparseCategoricalAccuracy(Metric):
    call = staticmethod(sparse_categorical_accuracy)


class BinaryAccuracy(Metric):
    def __init__(self, name: str | None = None, dtype: Any = None, threshold: float = 0.5) -> None:
        super().__init__(name, dtype)
        self.threshold = threshold

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        return binary_accuracy(y_true, y_pred, self.threshold)


class MeanAbsoluteError(Metric):
    call = staticmethod(mean_absolute_error)


class MeanSquaredError(Metric):
    call = staticmethod(mean_squared_error)


class RootMeanSquaredError(MeanSquaredError):
    def finish(self, mean: float) -> float:
        return math.sqrt(mean)


class SparseCategoricalCrossentropy(Metric):
    def __init__(
        self, name: str | None = None, dtype: Any = None, from_logits: bool = False
    ) -> None:
        super().__init__(name, dtype)
        self.from_logits = from_logits

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        return sparse_categorical_crossentropy(y_true, y_pred, self.from_logits)


class CategoricalCrossentropy(Metric):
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
    if isinstance(identifier, type):
        raise TypeError(f"Pass an instance, {identifier.__name__}(), not the class itself.")
    if isinstance(identifier, Metric) and type(identifier).update_state is not Metric.update_state:
        raise ValueError(
            f"fit would never call {type(identifier).__name__}.update_state. Define "
            "call(y_true, y_pred) in its place, to give one value for each example."
        )
    return identifier if callable(identifier) else look_up("metric", identifier, BY_NAME)


def name_of(identifier: Any) -> str:
    """The metric's key in the history."""
    if isinstance(identifier, str):
        return identifier
    name = getattr(identifier, "name", None) or getattr(identifier, "__name__", None)
    return name or type(identifier).__name__
