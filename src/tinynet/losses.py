"""Losses. A function gives one value for each example; calling a class gives their mean."""

from collections.abc import Callable
from typing import Any

from tinynet import ops, targets
from tinynet.arguments import look_up, refuse_unsupported
from tinynet.autodiff import Tensor, as_tensor

LossFunction = Callable[[Tensor, Tensor], Any]
EPSILON = 1e-7  # how near to 0 and 1 Keras lets a probability come


def logits_of(y_pred: Tensor, from_logits: bool) -> Tensor:
    """A softmax's own input where there is one, which is exact however sure the model is."""
    if y_pred.logits is not None:
        return y_pred.logits
    if from_logits:
        return y_pred
    probabilities = y_pred / y_pred.sum(-1, keepdims=True)
    return ops.log(ops.clip(probabilities, EPSILON, 1 - EPSILON))


def categorical_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, **others: Any
) -> Tensor:
    """-sum(y_true * log(y_pred)), for one-hot targets."""
    refuse_unsupported("categorical_crossentropy", **others)
    y_true, y_pred = targets.one_hot_pair(y_true, y_pred)
    return ops.softmax_crossentropy(y_true, logits_of(y_pred, from_logits))


def sparse_categorical_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, **others: Any
) -> Tensor:
    """-log(y_pred[y_true]), for integer labels."""
    refuse_unsupported("sparse_categorical_crossentropy", **others)
    y_true, y_pred = targets.label_pair(y_true, y_pred)
    return ops.softmax_crossentropy(y_true, logits_of(y_pred, from_logits))


class Loss:
    """Subclasses define `call`, which gives one value for each example."""

    def __init__(self, name: str | None = None, **others: Any) -> None:
        refuse_unsupported(type(self).__name__, **others)
        self.name = name

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define call(y_true, y_pred).")

    def __call__(self, y_true: Any, y_pred: Any) -> Tensor:
        return self.call(as_tensor(y_true), as_tensor(y_pred)).mean()


class Crossentropy(Loss):
    def __init__(self, from_logits: bool = False, **others: Any) -> None:
        super().__init__(**others)
        self.from_logits = from_logits


class CategoricalCrossentropy(Crossentropy):
    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return categorical_crossentropy(y_true, y_pred, self.from_logits)


class SparseCategoricalCrossentropy(Crossentropy):
    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return sparse_categorical_crossentropy(y_true, y_pred, self.from_logits)


BY_NAME: dict[str, LossFunction] = {
    "categorical_crossentropy": categorical_crossentropy,
    "sparse_categorical_crossentropy": sparse_categorical_crossentropy,
}


def get(identifier: Any) -> LossFunction:
    if isinstance(identifier, type):
        raise TypeError(f"Pass an instance, {identifier.__name__}(), not the class itself.")
    return identifier if callable(identifier) else look_up("loss", identifier, BY_NAME)
