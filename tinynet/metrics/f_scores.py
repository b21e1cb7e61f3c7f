"""F scores, from counts for each class."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tinynet import ops, targets
from tinynet.arguments import look_up
from tinynet.autodiff import Tensor, as_tensor
from tinynet.compiler.shortcuts import skippable
from tinynet.layers.variable import Variable
from tinynet.losses import weighted
from tinynet.metrics.confusion import ratio, refuse_outside
from tinynet.metrics.metric import NamedMetric

AVERAGES = {name: name for name in ("micro", "macro", "weighted")}


class FBetaScore(NamedMetric):
    """The harmonic mean of precision and recall, in which recall counts beta ** 2 times: for each
    class, or an `average`. Without a `threshold`, a row's highest score means yes."""

    counts: Variable | None = None  # by class: the hits, the answers of yes, the targets of yes

    def __init__(
        self,
        average: str | None = None,
        beta: float = 1.0,
        threshold: float | None = None,
        name: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(name or "fbeta_score", dtype)
        if not (beta > 0 and (threshold is None or 0 <= threshold <= 1)):
            raise ValueError("beta must be above 0, and threshold from 0 to 1.")
        self.average = average and look_up("average", average, AVERAGES)
        self.beta, self.threshold = beta, threshold

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Count one more batch of shape (rows, classes)."""
        y_true, y_pred = targets.same_shape_pair(y_true, y_pred)
        refuse_outside(y_true, f"{type(self).__name__} needs labels of 0 and 1, not {{}}.")
        if y_pred.ndim != 2:
            raise ValueError(f"An F score needs scores (rows, classes), not {y_pred.shape}.")
        if self.counts is None:
            self.counts = self.add_weight((3, y_pred.shape[1]), dtype="float64", name="counts")
        self._tally(y_true, y_pred, None if sample_weight is None else as_tensor(sample_weight))

    @skippable()
    def _tally(self, y_true: Tensor, scores: Tensor, weights: Tensor | None) -> None:
        assert self.counts is not None
        if self.threshold is None and scores.shape[1] > 1:
            is_yes = (scores >= scores.max(-1, keepdims=True)) & (abs(scores) > 1e-9)
        else:  # a lone score is always the highest
            is_yes = scores > (0.5 if self.threshold is None else self.threshold)
        answers, truths = ops.cast(is_yes, np.float64), ops.cast(y_true, np.float64)
        terms = ops.stack([answers * truths, answers, truths], 1)
        self.counts.assign_add((terms if weights is None else weighted(terms, weights)).sum(0))

    @skippable()
    def result(self) -> Tensor:
        """The score over the batches so far."""
        if self.counts is None:
            return as_tensor(0.0)
        hits, answers, truths = self.counts.sum(-1) if self.average == "micro" else self.counts
        scores = ratio((1 + self.beta**2) * hits, answers + self.beta**2 * truths)
        if self.average == "weighted":
            scores = ratio((scores * truths).sum(), truths.sum())
        return ops.cast(scores.mean() if self.average else scores, np.float32)


class F1Score(FBetaScore):
    """`FBetaScore` in which precision and recall count alike."""

    def __init__(
        self,
        average: str | None = None,
        threshold: float | None = None,
        name: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(average, 1.0, threshold, name or "f1_score", dtype)
