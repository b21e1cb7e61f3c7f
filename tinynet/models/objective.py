"""What `compile` was told: the losses and metrics, and the outputs that they belong to."""

import functools
from typing import Any, NamedTuple

from tinynet import losses, nests, ops
from tinynet import metrics as known_metrics
from tinynet.autodiff import Tensor, as_tensor
from tinynet.backend import setting
from tinynet.layers.core import ONE_UNIT
from tinynet.losses import Loss, LossFunction
from tinynet.metrics import Mean, Metric
from tinynet.models.graph import in_order
from tinynet.ops.masking import mask_of, weights_under_mask
from tinynet.own import Watched


class Term(NamedTuple):
    name: str
    function: LossFunction
    output: int
    factor: float = 1  # a loss's share of the total
    is_weighted: bool = False  # whether a metric gets `sample_weight`

    @property
    def is_mean(self) -> bool:
        return not isinstance(self.function, Metric) or self.function.is_plain_mean


class Objective(Watched):
    """Scores a batch: the total loss, each output's loss if there are several, then the metrics."""

    def __init__(
        self,
        outputs: list[str],
        loss: Any,
        loss_weights: Any,
        metrics: Any,
        weighted_metrics: Any = None,
    ) -> None:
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
        self.names = ["loss", *(term.name for term in self.losses if len(self.losses) > 1)]
        self.add_metrics(metrics, prefixes, is_weighted=False)
        self.add_metrics(weighted_metrics, prefixes, is_weighted=True)
        # `Loop` adds up a mean over the rows. Any other metric keeps its own state.
        self.running = [term for term in self.metrics if term.is_weighted or not term.is_mean]
        self.means = [term for term in self.metrics if term not in self.running]
        self.masked: set[str] = set()  # means that turn out to need state, for outputs with masks
        self.tallied = [x for x in self.names if all(x != term.name for term in self.running)]

    def add_metrics(self, metrics: Any, prefixes: list[str], is_weighted: bool) -> None:
        if len(self.outputs) == 1 and not isinstance(metrics, dict):
            metrics = [metrics]
        for i, group in enumerate(in_order("metrics", metrics or {}, self.outputs)):
            for each in filter(None, nests.flatten(group)):
                name = prefixes[i] + known_metrics.name_of(each)
                name = "weighted_" * (is_weighted and name in self.names) + name
                name += f"_{len(self.names)}" * (name in self.names)
                self.names.append(name)
                self.metrics.append(Term(name, known_metrics.for_fit(each), i, 1, is_weighted))

    @property
    def terms(self) -> list[Term]:
        return [*self.losses, *self.metrics]

    def parts(self) -> list[object]:
        return [term.function for term in self.terms]

    @functools.cached_property
    def trackers(self) -> dict[str, Metric]:
        """What keeps each metric's state: itself, unless it is a function or has another use."""
        found: dict[str, Metric] = {}
        for term in self.metrics:
            metric = term.function
            if not isinstance(metric, Metric):
                metric = Mean(term.name)
            elif metric in found.values():
                if not term.is_mean:
                    raise ValueError(f"{metric!r} keeps state, so each use needs one of its own.")
                metric = type(metric).from_config(metric.get_config())
            found[term.name] = metric
        return found

    def reset_metrics(self) -> None:
        for term in self.metrics:
            if isinstance(term.function, Metric) or term.is_weighted or term.name in self.masked:
                self.trackers[term.name].reset_state()

    def scores(
        self,
        outputs: list[Tensor],
        y: dict[int, Tensor],
        row_weights: dict[int, Tensor],
        penalties: list[Tensor],
    ) -> list[Tensor]:
        """Each score, as one value for each row. `y` and `row_weights` go by output."""
        total, *parts = self.weighed_losses(outputs, y, row_weights)
        for penalty in penalties:
            total = total + penalty
        for output in outputs:  # only a loss decides what kind of accuracy suits it
            vars(output).setdefault("threshold", None)
        with setting(recording=False):
            rest = [self.tally(term, y[term.output], outputs[term.output]) for term in self.means]
            for term in self.running:
                i = term.output
                self.update(term, y[i], outputs[i], row_weights.get(i))
        return [total, *parts, *rest]

    def weighed_losses(
        self, outputs: list[Tensor], y: dict[int, Tensor], row_weights: dict[int, Tensor]
    ) -> list[Tensor]:
        """Their total, then each of them if there are several."""
        if any(is_softmax_of_one(outputs[term.output]) for term in self.losses):
            raise ValueError(ONE_UNIT)
        parts = [
            per_example(function, y[i], outputs[i], row_weights.get(i))
            for _, function, i, *_ in self.losses
        ]
        factor = self.losses[0].factor
        total = parts[0] if factor == 1 else factor * parts[0]
        for term, part in zip(self.losses[1:], parts[1:]):
            total = total + term.factor * part
        return [total, *(parts if len(parts) > 1 else ())]

    def tally(self, term: Term, y: Tensor, output: Tensor) -> Tensor:
        if mask_of(output) is None:
            return per_example(term.function, y, output)
        self.masked.add(term.name)
        self.update(term, y, output, None)
        return ops.zeros(y.shape[:1])

    def update(self, term: Term, y: Tensor, output: Tensor, weights: Tensor | None) -> None:
        tracker, weights = self.trackers[term.name], weights if term.is_weighted else None
        if term.is_mean:
            values = unreduced(term.function, y, output)
            weights = weights_under_mask(output, values, weights)
            tracker.count_values(
                values if values.ndim else ops.broadcast_to(values, y.shape[:1]), weights
            )
        else:
            named = {} if weights is None else {"sample_weight": weights}
            tracker.update_state(as_column(y, output), output, **named)

    def logs(self, means: list[float]) -> dict[str, Any]:
        logs: dict[str, Any] = dict(zip(self.tallied, means))
        for name, function, *_ in self.means:
            if isinstance(function, Metric):
                logs[name] = function.finish(logs[name])
        kept = [*self.masked, *(term.name for term in self.running)]
        return {x: self.trackers[x].result() if x in kept else logs[x] for x in self.names}


def is_softmax_of_one(y: Tensor) -> bool:
    return y.logits is not None and y.shape[-1] == 1


def as_column(y: Tensor, outputs: Tensor) -> Tensor:
    """So that no function broadcasts (n,) with (n, 1)."""
    return y.reshape(outputs.shape) if (*y.shape, 1) == outputs.shape else y


def per_example(
    scorer: LossFunction, y: Tensor, outputs: Tensor, weights: Tensor | None = None
) -> Tensor:
    """A loss or metric as one value for each row, however its function reduced it."""
    if isinstance(scorer, Loss) and not scorer.is_plain_mean:
        y = as_column(y, outputs)
        total = as_tensor(scorer(y, outputs) if weights is None else scorer(y, outputs, weights))
        if total.ndim:
            raise ValueError(f"The loss {scorer.name!r} must give one number. Choose a reduction.")
        return ops.broadcast_to(total, y.shape[:1])
    if not (values := unreduced(scorer, y, outputs)).ndim:
        if weights is not None:
            raise ValueError("To weigh examples, the loss must give one value for each of them.")
        return ops.broadcast_to(values, y.shape[:1])
    if (weights := weights_under_mask(outputs, values, weights, rescales=True)) is not None:
        values = losses.weighted(values, weights)
    return values if values.ndim == 1 else values.mean(range(1, values.ndim))


def unreduced(scorer: LossFunction, y: Tensor, outputs: Tensor) -> Tensor:
    """At least one value for each row, or else one number."""
    has_values = isinstance(scorer, Metric) or (isinstance(scorer, Loss) and scorer.is_plain_mean)
    function = scorer.call if has_values else scorer  # type: ignore[attr-defined]
    values = as_tensor(function(as_column(y, outputs), outputs))
    return values if values.shape[:1] == y.shape[:1] else values.mean()
