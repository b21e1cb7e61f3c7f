"""The methods that a subclass overrides to train in its own way, as Keras defines them.

`fit` does not call these unless one is overridden, or there is no loss: `Loop.step` is their equal.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tinynet import nests, ops
from tinynet.autodiff import Tensor, as_tensor
from tinynet.layers.holder import BOOKKEEPING
from tinynet.layers.layer import Layer, is_nest, parameters_of
from tinynet.layers.symbolic import Symbol
from tinynet.layers.variable import Variable
from tinynet.metrics import Mean, Metric
from tinynet.models import checks
from tinynet.models.failures import refuse_forgotten_parameters
from tinynet.models.graph import in_order, names_of
from tinynet.models.network import NOTES, Network
from tinynet.models.objective import Objective
from tinynet.models.training import weights_to_train
from tinynet.origins import is_overridden
from tinynet.tape import GradientTape
from tinynet.transforms import checked_pass
from tinynet.utils.py_dataset import unpack_x_y_sample_weight

HOOKS = "train_step test_step compute_loss compute_metrics get_metrics_result reset_metrics"
NOT_HELD = {*BOOKKEEPING, *NOTES.split()}
PASSING = NOT_HELD - {"own_weights"} | {"_known_outputs"}


class Scoring(Metric):
    """The running state of what `compile` was told. As a metric, it is all of those given there."""

    unwatched = frozenset({"objective", "names", "scored"})

    def __init__(self, compiled_with: dict[str, Any]) -> None:
        super().__init__(name="compile_metrics")
        self.compiled_with = compiled_with
        self.given = nests.flatten(
            [compiled_with["metrics"], compiled_with.get("weighted_metrics")]
        )
        self.losses = {"loss": Mean("loss")}  # then one for each output, if there are several
        self.names: list[str] | None = None  # of a wired model's outputs
        self.objective: Objective | None = None
        self.scored: tuple[Any, Any] | None = None  # the latest targets, and the outputs' shapes

    def adopt(self, objective: Objective) -> Objective:
        self.objective = objective
        for term in objective.losses if len(objective.losses) > 1 else ():
            self.losses[term.name] = self.losses.get(term.name) or Mean(term.name)
        return objective

    def matched(self, y: Any, y_pred: Any, weights: Any) -> tuple[Objective, Any, Any, Any]:
        """The objective; then the outputs, targets and weights, by the output's number."""
        names, outputs = self.names or checks.names_for(y_pred), nests.flatten(y_pred)
        if not (objective := self.objective) or objective.outputs != names:
            objective = self.adopt(Objective(names, **self.compiled_with))
        outputs = [as_tensor(output) for output in outputs]
        targets = checks.one_for_each("The target", y, names, outputs[0].ndim - 1)
        if any(targets[term.output] is None for term in objective.terms):
            raise ValueError("The losses and metrics given to compile need targets.")
        is_each = is_nest(weights) and (len(names) > 1 or len(weights) == 1)
        weights = in_order("sample_weight", weights, names) if is_each else [weights] * len(names)
        return objective, outputs, as_floats(targets), as_floats(weights)

    def loss(self, y: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        objective, outputs, targets, weights = self.matched(y, y_pred, sample_weight)
        self.scored = y, nests.apply(lambda output: Symbol(output.shape), y_pred)
        total, *parts = objective.weighed_losses(outputs, targets, weights)
        for term, part in zip(objective.losses, parts):
            self.losses[term.name].update_state(part)
        return total.mean()

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        if any(self.given):
            objective, outputs, targets, weights = self.matched(y_true, y_pred, sample_weight)
            for term in objective.metrics:
                i = term.output
                objective.update(term, targets[i], outputs[i], weights.get(i))

    def result(self) -> dict[str, Any]:
        trackers = self.objective.trackers if self.objective else {}
        return results_of(trackers)

    def reset_state(self) -> None:
        trackers = self.objective.trackers.values() if self.objective else ()
        for metric in dict.fromkeys(x for x in (*self.given, *trackers) if isinstance(x, Metric)):
            metric.reset_state()

    def take_over(self, objective: Objective, sums: dict[str, float], rows: int) -> None:
        """What a `Loop` has added up for itself."""
        trackers = self.adopt(objective).trackers | self.losses
        for name, total in sums.items():
            if name not in objective.masked:
                trackers[name].total.assign(total)
                trackers[name].count.assign(rows)


def as_constant(x: Any) -> Any:
    return x.detach() if isinstance(x, Tensor) and (x.requires_grad or x.cuts_behind) else x


def as_floats(parts: list[Any]) -> dict[int, Tensor]:
    tensors = {i: as_tensor(x) for i, x in enumerate(parts) if x is not None}
    return {i: x if x.dtype.kind == "f" else ops.cast(x, np.float32) for i, x in tensors.items()}


def results_of(metrics: dict[str, Metric]) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for name, metric in metrics.items():
        result = metric.result()
        results |= result if isinstance(result, dict) else {name: result}
    return results


class Inventory:
    """What has been found in a model's attributes, for as long as they hold the same things. A
    step asks several times for its weights and metrics, and a search is far slower than a check."""

    def __init__(self, model: Layer) -> None:
        self.inner, self.found = list(model.walk())[1:], dict[str, list[Any]]()
        self.weights = model.weights
        self.nests = [x for x in self.values(model) if isinstance(x, list | dict | tuple)]
        self.things = self.contents(model)

    def values(self, model: Layer) -> list[Any]:
        scopes = map(vars, (model, *self.inner))
        return [x for scope in scopes for name, x in scope.items() if name not in PASSING]

    def contents(self, model: Layer) -> list[Any]:
        flags = [w.requires_grad for w in self.weights]
        return [*self.values(model), *nests.flatten(self.nests), *flags]

    def holds_for(self, model: Layer) -> bool:
        things = self.contents(model)
        return len(things) == len(self.things) and all(map(operator.is_, things, self.things))


class Steps(Network):
    """The half of a `Model` that scores a batch and learns from it."""

    optimizer: Any
    compiled_with: dict[str, Any] | None

    def train_step(self, data: Any) -> dict[str, Any]:
        """One update on a batch: `x`, `(x, y)` or `(x, y, sample_weight)`. Returns the logs."""
        x, y, sample_weight = unpack_x_y_sample_weight(nests.apply(as_constant, data))
        with GradientTape():  # which tells any tape of the user's that it is inside another
            y_pred = self(x, training=True)
            loss = self._tracked_loss(x, y, y_pred, sample_weight, training=True)
        if self.trainable_weights or self.weights:
            self._learn(loss)
        return self.compute_metrics(x, y, y_pred, sample_weight=sample_weight)

    def _learn(self, loss: Tensor) -> None:
        weights = weights_to_train(self)
        if not loss.requires_grad:
            raise ValueError("The loss has no gradient. Compute it with tn.ops, not NumPy.")
        slopes, visited = checked_pass(loss.sum() if loss.ndim else loss, weights, None, False)
        refuse_forgotten_parameters(self, visited)
        self.optimizer.apply_gradients(zip(slopes, weights))

    def test_step(self, data: Any) -> dict[str, Any]:
        """Score a batch. Returns the logs."""
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        y_pred = self(x, training=False)
        self._tracked_loss(x, y, y_pred, sample_weight, training=False)
        return self.compute_metrics(x, y, y_pred, sample_weight=sample_weight)

    def predict_step(self, data: Any) -> Any:
        """The outputs for a batch."""
        return self(unpack_x_y_sample_weight(data)[0], training=False)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        """The loss that `compile` was given, plus `losses`."""
        scoring, terms = self.scoring, self.losses
        if any(nests.flatten(scoring.compiled_with["loss"])):
            terms = [scoring.loss(y, y_pred, sample_weight), *terms]
        elif not terms or not (y is None or self._added() or is_overridden(self, "losses")):
            raise ValueError(checks.NO_LOSS)  # penalties alone would ignore the targets
        return sum(terms[1:], terms[0])

    def _tracked_loss(self, x: Any, y: Any, y_pred: Any, weights: Any, training: bool) -> Tensor:
        named = {"training": training} if "training" in parameters_of(self.compute_loss) else {}
        loss = as_tensor(self.compute_loss(x, y, y_pred, weights, **named))
        self.scoring.losses["loss"].update_state(loss, len(nests.flatten(x)[0]))
        return loss

    def compiled_loss(
        self, y: Any, y_pred: Any, sample_weight: Any = None, regularization_losses: Any = None
    ) -> Tensor:
        """The loss that `compile` was given, plus `regularization_losses`. It is logged."""
        loss = sum(regularization_losses or (), self.scoring.loss(y, y_pred, sample_weight))
        self.scoring.losses["loss"].update_state(loss, len(nests.flatten(y_pred)[0]))
        return loss

    def compute_metrics(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None
    ) -> dict[str, Any]:
        """Update the metrics that `compile` was given, and return `get_metrics_result()`."""
        self.scoring.update_state(y, y_pred, sample_weight)
        return self.get_metrics_result()

    def get_metrics_result(self) -> dict[str, Any]:
        """The result of each of `metrics`, by its name."""
        return results_of({metric.name: metric for metric in self.metrics})

    def reset_metrics(self) -> None:
        """Reset each of `metrics`. Every pass over the data begins with it."""
        for metric in self.metrics:
            metric.reset_state()

    @property
    def metrics(self) -> list[Metric]:
        """The mean of the loss; one metric, "compile_metrics", for all that `compile` was given;
        each output's loss; and the metrics in the attributes of the model and its layers."""
        if self.compiled_with is None:
            return self.held_metrics()
        loss, *parts = (scoring := self.scoring).losses.values()
        return [loss, *[scoring] * any(scoring.given), *parts, *self.held_metrics()]

    def _found(self, what: str, search: Callable[[], list[Any]]) -> list[Any]:
        inventory = self.kept.get("inventory")
        if not (inventory and inventory.holds_for(self)):
            inventory = self.kept["inventory"] = Inventory(self)
        if what not in inventory.found:
            inventory.found[what] = search()
        return [*inventory.found[what]]

    @property
    def trainable_weights(self) -> list[Variable]:
        """The weights that training changes."""
        return self._found("weights", lambda: super(Steps, self).trainable_weights)

    trainable_variables = trainable_weights

    def held_metrics(self) -> list[Metric]:
        return self._found("metrics", self._search_metrics)

    def _search_metrics(self) -> list[Metric]:
        """As in Keras, a model inside this one keeps those in its own attributes to itself."""
        holders = [
            value
            for layer in self.walk()
            if layer is self or not isinstance(layer, Steps)
            for name, value in vars(layer).items()
            if isinstance(value, (Metric, list, tuple, dict)) and name not in NOT_HELD
        ]
        return list(dict.fromkeys(x for x in nests.flatten(holders) if isinstance(x, Metric)))

    @property
    def scoring(self) -> Scoring:
        checks.refuse_uncompiled(self)
        scoring = self.kept.get("scoring")
        if not scoring or scoring.compiled_with is not self.compiled_with:
            scoring = self.kept["scoring"] = Scoring(self.compiled_with or {})
        if self.graph and not scoring.names:
            scoring.names = names_of(self.output)
        return scoring

    compiled_metrics = scoring

    @property
    def losses(self) -> list[Tensor]:
        """What the latest call added to the loss, and the penalties on the weights."""
        return [*self._added(), *super().losses[len(self.added_losses) :]]

    def _added(self) -> list[Tensor]:
        """A step may call the model's parts, and never the model."""
        is_called = isinstance(self.added_losses, list)
        layers: list[Layer] = [self] if is_called else [*dict.fromkeys(self.walk())]
        return [loss for layer in layers for loss in layer.added_losses]
