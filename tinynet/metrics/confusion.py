"""Metrics of yes-or-no answers, from the counts of true and false positives and negatives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tinynet import ops, targets
from tinynet.arguments import look_up, positive, refuse_unsupported
from tinynet.autodiff import Tensor, as_tensor
from tinynet.backend import mode
from tinynet.batching.examples import all_values
from tinynet.compiler.shortcuts import skippable
from tinynet.layers.variable import Variable
from tinynet.losses import weighted
from tinynet.metrics.metric import NamedMetric
from tinynet.ops.masking import weights_under_mask

Thresholds = float | Sequence[float] | None
COUNTS = ("true_positives", "true_negatives", "false_positives", "false_negatives")
AT_A_TIME = 2**22  # comparisons, which bounds the memory and keeps float32's counts exact
LOWEST = -1e10


def ratio(a: Tensor, b: Tensor) -> Tensor:
    """a / b, or 0 where b is 0."""
    return a / ops.where(b == 0, np.inf, b)


def refuse_outside(values: Tensor, message: str) -> None:
    """A step must not look at values, so `fit` checks a call of its own beforehand."""
    if not mode.stepping:
        found = all_values(values)
        if (wrong := found[(found < -1e-6) | (found > 1 + 1e-6)]).size:
            raise ValueError(message.format(f"{wrong[0]:g}"))


class Confusion(NamedMetric):
    """Keeps the `counted` counts for each threshold. A score above a threshold means yes."""

    counted: tuple[str, ...]
    true_positives: Variable
    true_negatives: Variable
    false_positives: Variable
    false_negatives: Variable
    top_k: int | None = None
    class_id: int | None = None

    def __init__(
        self, thresholds: Thresholds = None, name: str | None = None, dtype: DTypeLike | None = None
    ) -> None:
        super().__init__(name, dtype)
        self._given = None if thresholds is None else tuple(map(float, np.ravel(thresholds)))
        if self._given == () or not all(0 <= x <= 1 for x in self._given or ()):
            raise ValueError(f"thresholds must be from 0 to 1, not {thresholds!r}.")
        self.thresholds = self.cuts(self._given)
        self._cuts = Variable(np.array(self.thresholds, np.float32)[:, None], trainable=False)
        for count in self.counted:
            variable = self.add_weight((len(self.thresholds),), dtype="float64", name=count)
            setattr(self, count, variable)

    def cuts(self, given: tuple[float, ...] | None) -> tuple[float, ...]:
        return given or (0.5 if self.top_k is None else LOWEST,)

    @property
    def variables(self) -> list[Variable]:
        """The counts."""
        return [x for x in super().variables if x is not self._cuts]

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Count one more batch. A target other than 0 means yes."""
        y_true, scores = targets.same_shape_pair(y_true, self.scores(y_pred))
        refuse_outside(y_true, f"{type(self).__name__} needs labels of 0 and 1, not {{}}.")
        weights = None if sample_weight is None else as_tensor(sample_weight)
        self._tally(y_true, scores, weights_under_mask(y_pred, scores, weights))

    def scores(self, y_pred: Any) -> Any:
        return y_pred

    @skippable()
    def _tally(self, y_true: Tensor, scores: Tensor, sample_weight: Tensor | None) -> None:
        truths = [ops.cast(y_true != 0, np.float32), ops.cast(y_true == 0, np.float32)]
        if sample_weight is not None:
            truths = [weighted(x, ops.cast(sample_weight, np.float32)) for x in truths]
        if self.top_k is not None:
            best = ops.one_hot(ops.top_k(scores, self.top_k).indices, scores.shape[-1]).sum(-2)
            scores = ops.where(best > 0, scores, LOWEST)
        if self.class_id is not None:
            if scores.ndim < 2 or not 0 <= self.class_id < scores.shape[-1]:
                raise ValueError(f"Scores of shape {scores.shape} have no class {self.class_id}.")
            scores, *truths = (x[..., self.class_id] for x in (scores, *truths))
        scores, yes, no = (x.reshape(-1) for x in (ops.cast(scores, np.float32), *truths))
        step = max(AT_A_TIME // len(self.thresholds), 1)
        for part in (slice(i, i + step) for i in range(0, len(scores), step)):
            above = scores[part] > self._cuts  # (thresholds, scores)
            cells = dict(zip(COUNTS, [(above, yes), (~above, no), (above, no), (~above, yes)]))
            for count in self.counted:
                answer, truth = cells[count]
                total = ops.where(answer, truth[part], 0).sum(-1)
                getattr(self, count).assign_add(ops.cast(total, np.float64))

    def measure(self) -> Tensor:
        return getattr(self, self.counted[0])

    @skippable()
    def result(self) -> Tensor:
        """The metric over the batches so far; a vector if there are several thresholds."""
        values = ops.cast(self.measure(), np.float32)
        return values.reshape(()) if values.size == 1 else values

    def get_config(self) -> dict[str, Any]:
        """The arguments from which `from_config` makes an equal one, without its state."""
        return super().get_config() | {"thresholds": self._given and list(self._given)}


class TruePositives(Confusion):
    """How often the answer was yes, and right."""

    counted = ("true_positives",)


class TrueNegatives(Confusion):
    """How often the answer was no, and right."""

    counted = ("true_negatives",)


class FalsePositives(Confusion):
    """How often the answer was yes, and wrong."""

    counted = ("false_positives",)


class FalseNegatives(Confusion):
    """How often the answer was no, and wrong."""

    counted = ("false_negatives",)


class Share(Confusion):
    """The first count's share of the two. Only the `top_k` scores of a row can mean yes, and only
    the column `class_id` counts."""

    def __init__(
        self,
        thresholds: Thresholds = None,
        top_k: int | None = None,
        class_id: int | None = None,
        name: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.top_k, self.class_id = None if top_k is None else positive("top_k", top_k), class_id
        super().__init__(thresholds, name, dtype)

    def measure(self) -> Tensor:
        right, wrong = (getattr(self, count) for count in self.counted)
        return ratio(right, right + wrong)


class Precision(Share):
    """true positives / (true positives + false positives), with any `top_k` and `class_id`."""

    counted = ("true_positives", "false_positives")


class Recall(Share):
    """true positives / (true positives + false negatives), with any `top_k` and `class_id`."""

    counted = ("true_positives", "false_negatives")


class AUC(Confusion):
    """The area under the "ROC" or the "PR" curve, from its points at `num_thresholds` places."""

    counted = COUNTS

    def __init__(
        self,
        num_thresholds: int = 200,
        curve: str = "ROC",
        summation_method: str = "interpolation",
        name: str | None = None,
        dtype: DTypeLike | None = None,
        thresholds: Thresholds = None,
        *,
        from_logits: bool = False,
        **others: Any,
    ) -> None:
        refuse_unsupported("AUC", **others)
        if positive("num_thresholds", num_thresholds) < 2:
            raise ValueError("num_thresholds must be at least 2.")
        self.num_thresholds, self.from_logits = num_thresholds, from_logits
        self.curve = look_up("curve", curve, {"ROC": "ROC", "PR": "PR"})
        methods = {x: x for x in ("interpolation", "minoring", "majoring")}
        self.summation_method = look_up("summation_method", summation_method, methods)
        super().__init__(thresholds, name, dtype)
        self.num_thresholds = len(self.thresholds)

    def cuts(self, given: tuple[float, ...] | None) -> tuple[float, ...]:
        inner = given or np.linspace(0, 1, self.num_thresholds)[1:-1].tolist()
        return -np.inf, *sorted(inner), np.inf

    def scores(self, y_pred: Any) -> Any:
        # They are logits also if the loss has just taken them for such.
        if self.from_logits or getattr(y_pred, "threshold", None) == 0:
            return ops.sigmoid(y_pred)
        message = "AUC needs scores from 0 to 1, not {}. For logits, pass from_logits=True."
        refuse_outside(as_tensor(y_pred), message)
        return y_pred

    def measure(self) -> Tensor:
        right, wrong = self.true_positives, self.false_positives
        recall, said_yes = ratio(right, right + self.false_negatives), right + wrong
        if self.curve == "ROC":
            x, y = ratio(wrong, wrong + self.true_negatives), recall
        else:
            x, y = recall, ratio(right, said_yes)
        if self.summation_method != "interpolation":
            height = ops.minimum if self.summation_method == "minoring" else ops.maximum
            return ((x[:-1] - x[1:]) * height(y[:-1], y[1:])).sum()
        if self.curve == "ROC":
            return ((x[:-1] - x[1:]) * (y[:-1] + y[1:]) / 2).sum()
        # Between two points the counts change linearly, not the precision (Davis and Goadrich).
        before, after, gain = said_yes[:-1], said_yes[1:], right[:-1] - right[1:]
        slope, growth = ratio(gain, before - after), ratio(before, after)
        bend = (right[1:] - slope * after) * ops.log(ops.where(growth > 0, growth, 1))
        return ratio(slope * (gain + bend), (right + self.false_negatives)[1:]).sum()
