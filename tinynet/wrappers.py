"""Models as scikit-learn's estimators, for its pipelines, searches and cross-validation."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from tinynet import seeds
from tinynet.models import Model
from tinynet.saving import clone_model


class Wrapper(BaseEstimator):
    """`model` is a compiled model, or a function `model(X, y, **model_kwargs)` that makes one. Each
    `fit` starts from new weights, unless `warm_start`, and passes `fit_kwargs` to `Model.fit`.
    A `random_state` seeds tinynet's draws, not NumPy's, at each `fit`."""

    def __init__(
        self,
        model: Model | Callable[..., Model],
        warm_start: bool = False,
        model_kwargs: dict[str, Any] | None = None,
        fit_kwargs: dict[str, Any] | None = None,
        *,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.model, self.warm_start, self.random_state = model, warm_start, random_state
        self.model_kwargs, self.fit_kwargs = model_kwargs, fit_kwargs

    def _model_for(self, x: np.ndarray, y: np.ndarray) -> Model:
        if self.warm_start and hasattr(self, "model_"):
            return self.model_
        given = self.model
        model = given if isinstance(given, Model) else given(X=x, y=y, **(self.model_kwargs or {}))
        if not (isinstance(model, Model) and model.compiled_with):
            raise ValueError(f"{type(self).__name__} needs a compiled model, not {model!r}.")
        if model is not given:
            return model
        if self.model_kwargs:
            raise ValueError("model_kwargs are for a function that makes the model.")
        if self.warm_start:
            return model
        fresh, optimizer = clone_model(model), model.optimizer
        optimizer = optimizer.from_config(optimizer.get_config() | optimizer.first_settings)
        fresh.compile(optimizer, **copy.deepcopy(model.compiled_with))
        return fresh

    def _train(self, x: np.ndarray, y: np.ndarray, named: dict[str, Any]) -> Self:
        if self.random_state is not None:
            seeds.reset(check_random_state(self.random_state).randint(2**31))
        model = self._model_for(x, y)
        self.history_ = model.fit(x, y, **{**(self.fit_kwargs or {}), **named})
        self.model_: Model = model
        return self

    def _outputs(self, x: ArrayLike) -> np.ndarray:
        check_is_fitted(self, "model_")
        return self.model_.predict(validate_data(self, x, reset=False, allow_nd=True), verbose=0)


class SKLearnClassifier(ClassifierMixin, Wrapper):
    """A classifier of labels of any kind. Its model is given one-hot rows, in the order of
    `classes_`, also when there are two classes."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # that is up to the model
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, **kwargs: Any) -> Self:
        """Train the model. `kwargs` go to `Model.fit`."""
        is_first = not (self.warm_start and hasattr(self, "model_"))
        x, labels = validate_data(self, X, y, reset=is_first, allow_nd=True)
        check_classification_targets(labels)
        if is_first:
            self.classes_ = np.unique(labels)
        if len(self.classes_) == 1:
            raise ValueError("A classifier cannot learn from one class.")
        if (new := np.setdiff1d(labels, self.classes_)).size:
            raise ValueError(f"The model was first fitted without the classes {new.tolist()}.")
        return self._train(x, (labels[:, None] == self.classes_).astype(np.float32), kwargs)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The label of each row's highest output."""
        best = self._outputs(X).argmax(-1)
        return self.classes_[best]

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """The model's outputs; for two classes, the second less the first."""
        outputs = self._outputs(X).astype(float)
        return outputs[:, 1] - outputs[:, 0] if len(self.classes_) == 2 else outputs

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The outputs' shares of their sum, or their softmax if the loss is `from_logits`."""
        outputs = self._outputs(X).astype(float)
        if getattr((self.model_.compiled_with or {})["loss"], "from_logits", False):
            return softmax(outputs, -1)
        if not ((outputs >= 0) & (outputs <= 1)).all():
            raise ValueError("The outputs are no probabilities. End the model with a softmax.")
        return outputs / outputs.sum(-1, keepdims=True)


class SKLearnRegressor(RegressorMixin, Wrapper):
    """A regressor of one or several targets. Its model is given them as (rows, targets)."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.regressor_tags.poor_score = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, **kwargs: Any) -> Self:
        """Train the model. `kwargs` go to `Model.fit`."""
        x, values = validate_data(self, X, y, allow_nd=True, multi_output=True, y_numeric=True)
        self._target_shape = values.shape[1:]
        return self._train(x, values.reshape(len(x), -1).astype(np.float32), kwargs)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The model's outputs, shaped as the targets were."""
        outputs = self._outputs(X).astype(float)
        return outputs.reshape(len(outputs), *self._target_shape)
