"""Matching targets to a model's outputs, for losses and metrics. Nothing is ever broadcast."""

from typing import Any

import numpy as np

from tinynet.autodiff import Tensor, as_tensor
from tinynet.backend import mode
from tinynet.batching.examples import all_values
from tinynet.ops.core import cast
from tinynet.ops.embedding import names_a_row

ONE_CLASS = (
    "The output has one class, whose probability would always be 1. "
    "Give the last layer a unit for each class, or use binary_crossentropy."
)


def are_labels(y_true: Tensor, y_pred: Tensor) -> bool:
    """Whether there is one target for each row of several scores."""
    rows = y_pred.shape[:-1]
    return y_pred.shape[-1] > 1 and y_true.shape in (rows, (*rows, 1))


def one_hot_pair(y_true: Any, y_pred: Any) -> tuple[Tensor, Tensor]:
    y_true, y_pred = as_tensor(y_true), as_tensor(y_pred)
    if are_labels(y_true, y_pred):
        raise ValueError(
            "The targets look like integer labels, not one-hot rows. Use "
            "sparse_categorical_crossentropy, or convert them with utils.to_categorical."
        )
    if y_pred.shape[-1] == 1:
        raise ValueError(ONE_CLASS)
    return same_shape_pair(y_true, y_pred)


def same_shape_pair(y_true: Any, y_pred: Any) -> tuple[Tensor, Tensor]:
    """Targets of shape (n,) and outputs of (n, 1) are matched row by row."""
    y_true, y_pred = as_tensor(y_true), as_tensor(y_pred)
    if y_pred.shape == (*y_true.shape, 1) or y_true.shape == (*y_pred.shape, 1):
        y_true = y_true.reshape(y_pred.shape)
    if y_true.shape != y_pred.shape:
        raise ValueError(f"Each target has shape {y_true.shape[1:]}, not {y_pred.shape[1:]}.")
    if y_pred.dtype.kind != "f":
        y_pred = cast(y_pred, np.float32)
    if y_true.dtype != y_pred.dtype:
        y_true = cast(y_true, y_pred.dtype)
    return y_true, y_pred


def binary_pair(y_true: Any, y_pred: Any) -> tuple[Tensor, Tensor]:
    y_true, y_pred = same_shape_pair(y_true, y_pred)
    if not mode.stepping:
        # A soft label a little outside is let through: GANs add noise to theirs.
        labels = all_values(y_true)
        if (wrong := labels[(labels <= -1) | (labels >= 2) | np.isnan(labels)]).size:
            raise ValueError(
                f"The label {wrong[0]:g} is not a class: binary_crossentropy needs targets "
                "from 0 to 1."
            )
    return y_true, y_pred


def label_pair(y_true: Any, y_pred: Any) -> tuple[Tensor, Tensor]:
    y_true, y_pred = as_tensor(y_true), as_tensor(y_pred)
    if y_pred.shape[-1] == 1:
        raise ValueError(ONE_CLASS)
    if not are_labels(y_true, y_pred):
        raise ValueError(
            f"Each target has shape {y_true.shape[1:]}, which is not one label for each row of "
            f"scores {y_pred.shape[1:]}. For one-hot rows, use categorical_crossentropy."
        )
    if not mode.stepping:
        labels, classes = all_values(y_true), y_pred.shape[-1]
        if (wrong := labels[~names_a_row(labels, classes)]).size:
            raise ValueError(
                f"The label {wrong[0]:g} is not a class: the model has {classes} outputs, "
                f"so labels are the integers from 0 to {classes - 1}."
            )
    rows = y_pred.shape[:-1]
    return y_true if y_true.shape == rows else y_true.reshape(rows), y_pred
