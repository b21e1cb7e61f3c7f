"""What `compile` was told: the losses and metrics, and the outputs that they belong to."""

from typing import Any, NamedTuple

from tinynet import losses, nests, ops
from tinynet import metrics as known_metrics
from tinynet.autodiff import Tensor, as_tensor
from tinynet.backend import setting
from tinynet.layers.core import ONE_UNIT
from tinynet.losses import Loss, LossFunction
from tinynet.metrics import Metric
from tinynet.models.graph import in_order
from tinynet.origins import is_overridden
from tinynet.own import Watched


class Term(NamedTuple):
    name: str
    function: LossFunction
    output: int
    factor: float = 1  # a loss's share of the total


class Objective(Watched):
    """Scores a batch: the total loss, each output's loss if there are several, then the metrics."""

    def __init__(self, outputs: list[str], loss: Any, loss_weights: Any, metrics: Any) -> None:
        self.outputs = outputs
        self.checked_shapes: list[Any] = []  # of outputs that the targets are known to suit
        self.losses: list[Term] = []
        self.metrics: list[Term] = []
        prefixes = [f"{name}_" * (len(outputs) > 1) for name in outputs]
        if not isinstance(loss, list | tuple | dict):
            loss = [loss] * len(outputs)
        factors = in_order("loss_weights", {} if loss_weights is None else loss_weights, outputs)
        for i, each in enumerate(in_order("loss", loss, outputs)):
            if each is not None:
                factor = 1.0 if factors[i] is None else float(factors[i])
                self.losses.append(Term(f"{prefixes[i]}loss", losses.get(each), i, factor))
        if not self.losses:
            raise ValueError('The model has no loss. Give compile one, such as loss="mse".')
        self.names = ["loss", *(term.name for term in self.losses if len(self.losses) > 1)]

        if len(outputs) == 1 and not isinstance(metrics, dict):
            metrics = [metrics]
        for i, group in enumerate(in_order("metrics", metrics or {}, outputs)):
            for each in filter(None, nests.flatten(group)):
                name = prefixes[i] + known_metrics.name_of(each)
                name += f"_{len(self.names)}" * (name in self.names)
                self.names.append(name)
                self.metrics.append(Term(name, known_metrics.for_fit(each), i))

    @property
    def terms(self) -> list[Term]:
        return [*self.losses, *self.metrics]

    def parts(self) -> list[object]:
        return [term.function for term in self.terms]

    def reset_metrics(self) -> None:
        """A pass keeps its own sums, but a user's metric may have state besides."""
        for _, metric, _, _ in self.metrics:
            if isinstance(metric, Metric) and is_overridden(metric, "reset_state"):
                metric.reset_state()

    def scores(
        self,
        outputs: list[Tensor],
        y: dict[int, Tensor],
        row_weights: dict[int, Tensor],
        penalties: list[Tensor],
    ) -> list[Tensor]:
        """Each score, as one value for each row. `y` and `row_weights` go by output."""
        if any(is_softmax_of_one(outputs[term.output]) for term in self.losses):
            raise ValueError(ONE_UNIT)
        parts = [
            per_example(function, y[i], outputs[i], row_weights.get(i))
            for _, function, i, _ in self.losses
        ]
        factor = self.losses[0].factor
        total = parts[0] if factor == 1 else factor * parts[0]
        for term, part in zip(self.losses[1:], parts[1:]):
            total = total + term.factor * part
        for penalty in penalties:
            total = total + penalty
        for output in outputs:  # only a loss decides what kind of accuracy suits it
            vars(output).setdefault("threshold", None)
        with setting(recording=False):
            rest = [per_example(function, y[i], outputs[i]) for _, function, i, _ in self.metrics]
        return [total, *(parts if len(parts) > 1 else ()), *rest]

    def logs(self, means: list[float]) -> dict[str, float]:
        logs = dict(zip(self.names, means))
        for name, function, _, _ in self.metrics:
            if isinstance(function, Metric):
                logs[name] = function.finish(logs[name])
        return logs


def is_softmax_of_one(y: Tensor) -> bool:
    return y.logits is not None and y.shape[-1] == 1


def per_example(
    scorer: LossFunction, y: Tensor, outputs: Tensor, weights: Tensor | None = None
) -> Tensor:
    """A loss or metric as one value for each row, however its function reduced it."""
    if (*y.shape, 1) == outputs.shape:  # so that no function broadcasts (n,) with (n, 1)
        y = y.reshape(outputs.shape)
    if isinstance(scorer, Loss) and not scorer.is_plain_mean:
        total = as_tensor(scorer(y, outputs) if weights is None else scorer(y, outputs, weights))
        if total.ndim:
            raise ValueError(f"The loss {scorer.name!r} must give one number. Choose a reduction.")
        return ops.broadcast_to(total, y.shape[:1])
    function = scorer.call if isinstance(scorer, Loss | Metric) else scorer
    values = as_tensor(function(y, outputs))
    if values.shape[:1] != y.shape[:1]:
        if weights is not None:
            raise ValueError("To weigh examples, the loss must give one value for each of them.")
        return ops.broadcast_to(values.mean(), y.shape[:1])
    if weights is not None:
        values = losses.weighted(values, weights)
    return values if values.ndim == 1 else values.mean(range(1, values.ndim))
