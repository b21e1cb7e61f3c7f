"""Faults in a user's data, found before the first update."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tinynet.autodiff import Shape, Tensor
from tinynet.backend import setting
from tinynet.models.batches import as_rows
from tinynet.utils import Scaled


def examples(model_name: str, x: Any, y: Any) -> tuple[Scaled, Scaled]:
    x, y = as_rows(f"The input to {model_name!r}", x), as_rows(f"The target of {model_name!r}", y)
    if len(x) != len(y):
        raise ValueError(
            f"Model {model_name!r} needs a target for each input, "
            f"but the inputs have shape {x.shape} and the targets {y.shape}."
        )
    return x, y


def try_targets(y: Scaled, output_shape: Shape, scorers: Iterable[Callable[..., Any]]) -> None:
    """Let the loss and metrics see the most doubtful targets, so that any check of theirs fires
    now. Steps do not look at values, because a GPU would have to wait for the host."""
    rows = [0, 0]
    if np.prod(y.shape[1:]) < np.prod(output_shape[1:]):  # labels, perhaps
        labels = y.values
        places = (labels.argmin(), labels.argmax(), (labels % 1 != 0).argmax())
        rows = [int(np.unravel_index(place, y.shape)[0]) for place in places]
    targets = Tensor(np.asarray(y[rows], np.float32))
    outputs = Tensor(np.full((len(rows), *output_shape[1:]), 0.5, np.float32))
    with setting(recording=False, kernels=False), np.errstate(all="ignore"):
        for scorer in scorers:
            scorer(targets, outputs)


def split_point(y: Scaled, output_shape: Shape, validation_split: float) -> int:
    """Where the validation rows begin. As in Keras, they are the last ones."""
    cut = int(len(y) * (1 - validation_split))
    if not 0 < cut < len(y):
        raise ValueError(
            f"validation_split={validation_split} must leave some of the {len(y)} rows for "
            "training and some for validation."
        )
    labels = class_labels(y.values, output_shape)
    if labels is not None and (missing := np.setdiff1d(labels[cut:], labels[:cut])).size:
        # In shuffled data a rare class can be missing by chance, and shuffling would not help.
        classes = len(np.unique(labels))
        is_grouped = np.count_nonzero(labels[1:] != labels[:-1]) < classes < len(labels)
        counts = (labels[cut:, None] == missing).sum(axis=0)
        if is_grouped or classes * validation_split ** counts.max() < 1e-4:
            raise ValueError(
                f"Class {missing[counts.argmax()]:g} appears only in the last {len(y) - cut} rows, "
                "which validation_split holds out, so the model would never train on it. "
                "Shuffle x and y together before fit."
            )
    return cut


def class_labels(y: np.ndarray, output_shape: Shape) -> np.ndarray | None:
    """Each row's class, or None if these are not a classifier's targets."""
    if len(output_shape) != 2:
        return None
    if y.size == len(y):
        is_class = (y % 1 == 0) & (y >= 0) & (y < max(output_shape[1], 2))
        return y.reshape(-1) if is_class.all() else None
    is_one_hot = y.ndim == 2 and (y.max(axis=1) == 1).all() and np.count_nonzero(y) == len(y)
    return y.argmax(axis=1) if is_one_hot else None
