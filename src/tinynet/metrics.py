"""Metrics: functions that give one value for each example, which `fit` averages."""

from typing import Any

from tinynet import losses, targets
from tinynet.arguments import look_up
from tinynet.autodiff import Tensor, as_tensor
from tinynet.ops.loss import hits


def categorical_accuracy(y_true: Any, y_pred: Any) -> Tensor:
    return hits(*targets.one_hot_pair(y_true, y_pred))


def sparse_categorical_accuracy(y_true: Any, y_pred: Any) -> Tensor:
    return hits(*targets.label_pair(y_true, y_pred))


def accuracy(y_true: Any, y_pred: Any) -> Tensor:
    """The kind of accuracy that suits the shapes."""
    y_true, y_pred = as_tensor(y_true), as_tensor(y_pred)
    if targets.are_labels(y_true, y_pred):
        return sparse_categorical_accuracy(y_true, y_pred)
    return categorical_accuracy(y_true, y_pred)


BY_NAME: dict[str, losses.LossFunction] = {
    "accuracy": accuracy,
    "acc": accuracy,
    "categorical_accuracy": categorical_accuracy,
    "sparse_categorical_accuracy": sparse_categorical_accuracy,
    **losses.BY_NAME,
}


def get(identifier: Any) -> losses.LossFunction:
    return identifier if callable(identifier) else look_up("metric", identifier, BY_NAME)


def name_of(identifier: Any) -> str:
    """The metric's key in the history."""
    if isinstance(identifier, str):
        return identifier
    name = getattr(identifier, "name", None) or getattr(identifier, "__name__", None)
    return name or type(identifier).__name__
