"""How well a classifier does, class by class."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from tinynet.models.model import Model
from tinynet.study.tables import aligned
from tinynet.utils import class_indices

WIDEST_MATRIX = 30  # classes; a wider confusion matrix is left out of the text


@dataclass(frozen=True)
class Report:
    """Print it for a table. A ratio with nothing to count is 0."""

    actual: np.ndarray  # each example's class
    probabilities: np.ndarray  # (examples, classes)
    class_names: list[str]

    @cached_property
    def predicted(self) -> np.ndarray:
        return self.probabilities.argmax(1)

    @cached_property
    def confusion_matrix(self) -> np.ndarray:
        """A row for each actual class, and a column for each predicted one."""
        n = len(self.class_names)
        return np.bincount(self.actual * n + self.predicted, minlength=n * n).reshape(n, n)

    @property
    def losses(self) -> np.ndarray:
        """Each example's cross-entropy."""
        given = self.probabilities[np.arange(len(self.actual)), self.actual]
        return -np.log(np.maximum(given, np.finfo(np.float32).tiny), dtype=np.float64)

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.predicted == self.actual))

    @property
    def support(self) -> np.ndarray:
        return self.confusion_matrix.sum(1)

    @property
    def precision(self) -> np.ndarray:
        return self.confusion_matrix.diagonal() / np.maximum(self.confusion_matrix.sum(0), 1)

    @property
    def recall(self) -> np.ndarray:
        return self.confusion_matrix.diagonal() / np.maximum(self.support, 1)

    @property
    def f1(self) -> np.ndarray:
        both = self.confusion_matrix.sum(0) + self.support
        return 2 * self.confusion_matrix.diagonal() / np.maximum(both, 1)

    def to_dict(self) -> dict[str, object]:
        scores = {key: getattr(self, key) for key in ("precision", "recall", "f1", "support")}
        return {
            "loss": self.loss,
            "accuracy": self.accuracy,
            "examples": len(self.actual),
            "classes": [
                {"name": name} | {key: values[i].item() for key, values in scores.items()}
                for i, name in enumerate(self.class_names)
            ],
            "confusion_matrix": self.confusion_matrix.tolist(),
        }

    def to_csv(self, sources: Sequence[object] | np.ndarray | None = None) -> str:
        """A row for each example. `sources` says which it is; the default is its index."""
        names = [as_cell(name) for name in self.class_names]
        images = map(as_cell, range(len(self.actual)) if sources is None else sources)
        writer = csv.writer(text := io.StringIO())
        writer.writerow(["image", "actual", "predicted", "correct", "confidence"])
        for image, a, p, row in zip(images, self.actual, self.predicted, self.probabilities):
            writer.writerow([image, names[a], names[p], int(a == p), f"{row[p]:.4f}"])
        return text.getvalue()

    def __repr__(self) -> str:
        names = [name if name.isprintable() else repr(name) for name in self.class_names]
        rows = [["class", "precision", "recall", "F1", "examples"]]
        for name, *ratios, n in zip(names, self.precision, self.recall, self.f1, self.support):
            rows.append([name, *(f"{ratio:.4f}" for ratio in ratios), str(n)])
        headline = f"accuracy {self.accuracy:.4f}, loss {self.loss:.4f}"
        lines = [f"{headline}, on {len(self.actual):,} examples", "", *aligned(rows, "<>>>>")]
        if len(names) <= WIDEST_MATRIX:
            rows = [[name, *map(str, row)] for name, row in zip(names, self.confusion_matrix)]
            lines += ["", "Confusion matrix (rows are actual, columns predicted)"]
            lines += aligned([["", *names], *rows], "<" + ">" * len(names))
        return "\n".join(lines)


def as_cell(value: object) -> str:
    """A spreadsheet would take some text for a formula, unless an apostrophe comes first."""
    text = str(value)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not text[1:].isdecimal()
    return "'" * is_formula + text


def class_probabilities(model: Model, x: object, batch_size: int = 128) -> np.ndarray:
    """(examples, classes), whether the model ends in a softmax, sigmoids or logits."""
    outputs = model.predict(x, batch_size, verbose=0)
    if outputs.ndim != 2:
        raise ValueError(f"A classifier's output is (examples, classes), not {outputs.shape}.")
    if not np.isfinite(outputs).all():
        raise ValueError("The model's outputs are NaN or infinite.")
    is_bounded = 0 <= outputs.min() <= outputs.max() <= 1
    if outputs.shape[1] == 1:
        outputs = np.hstack([1 - outputs if is_bounded else 0 * outputs, outputs])
    if is_bounded and np.allclose(outputs.sum(1), 1, atol=1e-4):
        return outputs
    if is_bounded and ends_in_sigmoids(model):
        outputs = np.maximum(outputs, np.finfo(np.float32).tiny)
        return outputs / outputs.sum(1, keepdims=True)
    powers = np.exp(outputs - outputs.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def ends_in_sigmoids(model: Model) -> bool:
    last = [*model.walk()][-1]
    return getattr(getattr(last, "activation", None), "__name__", "") == "sigmoid"


def classification_report(
    model: Model,
    x: object,
    y: ArrayLike,
    class_names: Sequence[str] | None = None,
    batch_size: int = 128,
) -> Report:
    """Score `model` on `x`. The names default to those that the model remembers, or numbers."""
    probabilities, actual = class_probabilities(model, x, batch_size), class_indices(y)
    count, classes = probabilities.shape
    if class_names is None:
        class_names = getattr(model, "metadata", {}).get("class_names", range(classes))
    if len(class_names) != classes:
        raise ValueError(f"The model has {classes} classes, but {len(class_names)} are named.")
    if len(actual) != count:
        raise ValueError(f"There are {count} examples, but {len(actual)} labels.")
    if (wrong := actual[~np.isin(actual, np.arange(classes))]).size:
        raise ValueError(f"The label {wrong[0]} is not an integer from 0 to {classes - 1}.")
    return Report(actual.astype(np.int64), probabilities, [str(name) for name in class_names])
