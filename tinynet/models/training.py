"""The training loop: a step, and a pass of steps over the data."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tinynet import backend, cuts, nests, ops
from tinynet.autodiff import Tensor, wrap
from tinynet.callbacks.callback import Logs
from tinynet.layers.layer import FLOAT32, Layer
from tinynet.layers.variable import Variable
from tinynet.models import checks, failures
from tinynet.models.batches import Batches
from tinynet.models.objective import Objective
from tinynet.models.progress import Progress
from tinynet.ops.stepping import halt_unless_finite, repeat, tally
from tinynet.optimizers.optimizer import Optimizer
from tinynet.transforms import checked_pass
from tinynet.trials import leaving_no_trace


class Loop:
    """Runs a model over batches and scores it. With an optimizer, it trains the model too."""

    def __init__(
        self, model: Any, batches: Batches, objective: Objective, optimizer: Optimizer | None = None
    ) -> None:
        self.model, self.batches, self.objective = model, batches, objective
        self.optimizer, self.training = optimizer, optimizer is not None
        self.compiled_with = model.compiled_with
        self.title = ""  # of the present pass
        self.stride = 1  # how many steps were last taken in one go
        # These stay on the device, so that a step never waits for the host.
        self.totals = backend.xp.zeros(len(objective.names))
        self.steps = backend.xp.zeros((), np.int64)
        self.halted = backend.xp.zeros((), np.int64)  # see `failures.failure`
        self.replays: dict[Any, Any] = {}  # a backend's recordings of `step`
        self.unchanged: set[int] = set()  # batch sizes checked since a callback last ran

    def score(self, size: int) -> tuple[list[Tensor], list[Variable]]:
        """The next batch's scores, and the weights that are trainable now."""
        x, y, row_weights = self.batches.take(size)
        outputs = self.model(x, training=self.training)
        checks.follow_outputs(self.model, outputs, self.batches.sources, self.objective)
        weights = weights_to_train(self.model) if self.training else self.model.trainable_weights
        penalties = [*self.model.added_losses, *(w.penalty() for w in weights if w.regularizer)]
        self.model.added_losses = ()  # which would keep this step's graph alive
        return self.objective.scores(nests.flatten(outputs), y, row_weights, penalties), weights

    def step(self, size: int) -> None:
        scores, weights = self.score(size)
        tally([score.data for score in scores], self.totals, self.steps, self.halted)
        if self.optimizer:
            losses = scores[0]
            # The batch's loss is the mean of `losses`, whose gradient is 1 / size for each.
            share = ops.broadcast_to(wrap(backend.varying(lambda: 1 / size, np.float32)), (size,))
            slopes, visited = checked_pass(losses, weights, share, record=False)
            if not losses.requires_grad:
                raise ValueError("The loss has no gradient. Compute it with tn.ops, not NumPy.")
            failures.refuse_forgotten_parameters(self.model, visited)
            halt_unless_finite([g.data for g in slopes], self.steps, self.halted)
            if not backend.on_device(self.halted) and self.halted:
                raise failures.failure(int(self.halted), self.title, losses, self.model)
            with backend.setting(halted=self.halted):
                self.optimizer.apply_gradients(zip(slopes, weights))

    def run(self, progress: Progress, order: np.ndarray | None = None) -> Logs:
        """One pass over the data. Returns the mean of each score."""
        self.batches.restart(order)
        self.objective.reset_metrics()
        for counter in (self.totals, self.steps, self.halted):
            counter.fill(0)
        self.title, rows_done = progress.title, 0
        draws_before = {stream: stream.count for stream in self.model.key_streams()}
        while rows_done < self.batches.rows and (stride := progress.stride(self.stride)):
            self.stride = stride
            if not rows_done or progress.has_callbacks:
                self.follow_callbacks()
            size, times = self.batches.next_run(stride)
            with stepping(self.model, self.batches, self.training):
                repeat(Step(self, size), times)
            rows_done += size * times
            if progress.advance(times):
                progress.show(self.means(rows_done, draws_before))
        return self.means(rows_done, draws_before)

    def follow_callbacks(self) -> None:
        """They may have changed anything, and even have compiled the model again."""
        self.unchanged.clear()
        if self.model.compiled_with is not self.compiled_with:
            self.compiled_with, before = self.model.compiled_with, self.objective
            self.objective, self.replays = Objective(before.outputs, **self.compiled_with), {}
            if self.objective.names != before.names:
                raise ValueError("A callback compiled other metrics. Do that between calls of fit.")
            data = self.batches.sources
            checks.check_targets(self.model, self.model.outputs_for(data.x), data, self.objective)
        if self.optimizer:
            if self.optimizer is not self.model.optimizer:
                self.optimizer, self.replays = self.model.optimizer, {}
            self.model.optimizer.build(weights_to_train(self.model))

    def means(self, rows: int, draws_before: dict[Any, int]) -> Logs:
        if self.optimizer and (halted := int(self.halted)):
            self.optimizer.iterations -= int(self.steps) - abs(halted) + 1  # they changed nothing
            losses = self.losses_at(-halted, draws_before) if halted < 0 else None
            with np.errstate(all="ignore"):
                raise failures.failure(halted, self.title, losses, self.model)
        return self.objective.logs((backend.to_host(self.totals) / rows).tolist())

    def losses_at(self, step: int, draws_before: dict[Any, int]) -> Tensor:
        """A replay or a GPU shows a failure only later, so go back to that batch and its draws."""
        for stream, count in draws_before.items():
            stream.count = count + (stream.count - count) // int(self.steps) * (step - 1)
        self.batches.restart(start=(step - 1) * self.batches.batch_size)
        with leaving_no_trace(), stepping(self.model, self.batches, training=True):
            return self.score(self.batches.next_run(1)[0])[0][0]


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
            backend.setting(recording=training, stepping=True, kernels=kernels, precision=FLOAT32),
            backend.setting(cut=cuts.NOT_TRAINING, since=next(cuts.serials)),
            np.errstate(all="ignore"),  # a loss that is not finite gets an error of its own
        ):
            yield
    except MemoryError as error:
        raise MemoryError(
            f"Out of memory with a batch size of {batches.batch_size}. Try a smaller batch_size."
        ) from error
