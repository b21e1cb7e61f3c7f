"""The training loop: a step, and a pass of steps over the data."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tinynet import backend, nests, ops
from tinynet.autodiff import Tensor, gradients, wrap
from tinynet.callbacks.callback import Logs
from tinynet.layers.layer import Layer, Variable
from tinynet.models.batches import Batches
from tinynet.models.objective import Objective
from tinynet.models.progress import Progress
from tinynet.ops.stepping import repeat, tally
from tinynet.optimizers.optimizer import Optimizer


class Loop:
    """Runs a model over batches and scores it. With an optimizer, it trains the model too."""

    def __init__(
        self, model: Any, batches: Batches, objective: Objective, optimizer: Optimizer | None = None
    ) -> None:
        self.owner, self.batches, self.objective = model, batches, objective
        self.model: Layer = model  # what a step calls: the model, or a stand-in with its layers
        self.optimizer, self.training = optimizer, optimizer is not None
        self.weights: Sequence[Tensor] = weights_to_train(model) if optimizer else []
        self.regularized: list[Variable] = []
        self.stride = 1  # how many steps were last taken in one go
        # These stay on the device, so that a step never waits for the host.
        self.totals = backend.xp.zeros(len(objective.names))
        self.steps = backend.xp.zeros((), np.int64)
        self.halted = backend.xp.zeros((), np.int64)  # the first step whose loss was not finite
        self.replays: dict[Any, Any] = {}  # a backend's recordings of `step`
        self.unchanged: set[int] = set()  # batch sizes checked since a callback last ran

    @property
    def scorers(self) -> dict[Any, Any]:
        """Every function that a step scores with."""
        penalties = {weight: weight.regularizer for weight in self.regularized}
        return {**dict(enumerate(term.function for term in self.objective.terms)), **penalties}

    def step(self, size: int) -> None:
        x, y, row_weights = self.batches.take(size)
        outputs = nests.flatten(self.model(x, training=self.training))
        penalties = [*self.model.added_losses, *(w.regularizer(w) for w in self.regularized)]
        self.model.added_losses = ()  # which would keep this step's graph alive
        scores = self.objective.scores(outputs, y, row_weights, penalties)
        tally([score.data for score in scores], self.totals, self.steps, self.halted)
        if self.optimizer:
            losses = scores[0]
            if not losses.requires_grad:
                raise ValueError("The loss has no gradient. Compute it with tn.ops, not NumPy.")
            # The batch's loss is the mean of `losses`, whose gradient is 1 / size for each.
            share = wrap(backend.varying(lambda: 1 / size, np.float32))
            slopes = gradients(losses, self.weights, ops.broadcast_to(share, (size,)))
            self.optimizer.apply(slopes, self.weights, self.halted)

    def run(self, progress: Progress, order: np.ndarray | None = None) -> Logs:
        """One pass over the data. Returns the mean of each score."""
        self.batches.restart(order)
        for counter in (self.totals, self.steps, self.halted):
            counter.fill(0)
        self.model = self.owner.network_for(self.batches, self.training)
        trainable = weights_to_train(self.owner) if self.optimizer else self.owner.trainable_weights
        self.regularized = [w for w in trainable if w.regularizer]
        if self.optimizer:
            self.weights = trainable
            self.optimizer.build(trainable)
        rows_done = 0
        while rows_done < self.batches.rows and (stride := progress.stride(self.stride)):
            self.stride = stride
            if not rows_done or progress.has_callbacks:
                self.unchanged.clear()
            size, times = self.batches.next_run(stride)
            with stepping(self.owner, self.batches, self.training):
                repeat(Step(self, size), times)
            rows_done += size * times
            if progress.advance(times):
                progress.show(self.means(rows_done, progress.title))
        return self.means(rows_done, progress.title)

    def means(self, rows: int, title: str) -> Logs:
        if self.optimizer and (step := int(self.halted)):
            raise FloatingPointError(
                f"The loss is NaN or infinite at step {step} of {title.lower()}, so training "
                "stopped before that update. Look for NaN in the data, or lower the learning rate."
            )
        return self.objective.logs((backend.to_host(self.totals) / rows).tolist())


class Step(NamedTuple):
    """A loop's step for one batch size."""

    loop: Loop
    size: int

    def __call__(self) -> None:
        self.loop.step(self.size)


def weights_to_train(model: Layer) -> list[Variable]:
    if not (weights := model.trainable_weights):
        raise ValueError(f"Model {model.name!r} has no trainable weights.")
    return weights


@contextmanager
def stepping(model: Layer, batches: Batches, training: bool) -> Iterator[None]:
    """The conditions under which steps run."""
    weights = (w for layer in model.walk() for w in layer.own_weights)  # only as many as it needs
    kernels = backend.wants_kernels(weights, batches.rows)
    try:
        with (
            backend.setting(recording=training, stepping=True, kernels=kernels),
            np.errstate(all="ignore"),  # a loss that is not finite gets an error of its own
        ):
            yield
    except MemoryError as error:
        raise MemoryError(
            f"Out of memory with a batch size of {batches.batch_size}. Try a smaller batch_size."
        ) from error


def refuse_broken_weights(model: Layer, title: str) -> None:
    """A finite loss can still have an infinite gradient, and an epoch's last step would hide it."""
    if not np.isfinite(np.concatenate([w.data.ravel() for w in model.weights])).all():
        raise FloatingPointError(
            f"The weights are NaN or infinite after the last step of {title.lower()}. "
            "Lower the learning rate."
        )
