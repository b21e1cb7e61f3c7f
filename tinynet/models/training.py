"""The training loop: a step, and a pass of steps over the data."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from tinynet import backend, cuts, nests, trials
from tinynet.autodiff import Tensor, wrap
from tinynet.backend import mode
from tinynet.callbacks.callback import Logs
from tinynet.compiler.function import jit
from tinynet.compiler.shortcuts import relies_on, skippable
from tinynet.layers.layer import FLOAT32, Layer
from tinynet.layers.variable import Variable
from tinynet.models import checks, failures
from tinynet.models.network import Network
from tinynet.models.objective import Objective
from tinynet.models.progress import Progress, as_logs
from tinynet.models.streams import Source
from tinynet.ops.stepping import halt_unless_finite, tally
from tinynet.transforms import checked_pass
from tinynet.utils.registry import assigned

ByOutput = dict[int, Tensor]


class Loop:
    """Runs a model over batches and scores it. With an optimizer, it trains the model too."""

    def __init__(
        self, model: Any, batches: Source, objective: Objective, optimizer: Any = None
    ) -> None:
        self.model, self.batches, self.objective = model, batches, objective
        self.optimizer, self.training = optimizer, optimizer is not None
        self.compiled_with = model.compiled_with
        self.title, self.rows_done, self.steps_done = "", 0, 0  # of the present pass
        self.stride = 1  # how many steps were last taken in one go
        # These stay on the device, so that a step never waits for the host.
        self.totals = wrap(backend.xp.zeros(len(objective.tallied)))
        self.steps = wrap(backend.xp.zeros((), np.int64))
        self.halted = wrap(backend.xp.zeros((), np.int64))  # see `failures.failure`
        self.compiled = jit(Loop.step)
        self.in_use: list[object] = []  # what `compiled` was recorded with

    @skippable("model", "batches", "objective", "optimizer")
    def step(self, size: int) -> None:
        x, y, row_weights = self.batches.take(size)
        outputs = self.model(x, training=self.training)
        losses = self.score(outputs, y, row_weights, self.added_losses())
        if self.training:
            self.learn(losses)

    @skippable("optimizer")
    def learn(self, losses: Tensor) -> None:
        slopes, weights = self.gradients(losses)
        # A look would split a compiled step, or make a GPU wait. Most updates need none.
        is_free = backend.xp is np and not mode.trace
        if (is_free or not self.optimizer.obeys_halted) and (halted := self.halted.item()):
            raise failures.failure(halted, self.title, losses, self.model)
        with backend.setting(halted=self.halted):
            self.optimizer.apply_gradients(zip(slopes, weights))

    @skippable("objective")
    def score(
        self, outputs: Any, y: ByOutput, row_weights: ByOutput, added: list[Tensor]
    ) -> Tensor:
        """Add the batch's scores to the totals, and give each row's loss."""
        checks.follow_outputs(self.model, outputs, self.batches.sources, self.objective)
        penalties = [*added, *self.penalties()]
        scores = self.objective.scores(nests.flatten(outputs), y, row_weights, penalties)
        tally(scores, self.totals, self.steps, self.halted)
        return scores[0]

    @skippable()
    def penalties(self) -> list[Tensor]:
        relies_on(*self.model.weights)
        return [w.penalty() for w in self.model.trainable_weights if w.regularizer]

    @skippable()
    def gradients(self, losses: Tensor) -> tuple[list[Tensor], list[Variable]]:
        weights = weights_to_train(self.model)
        relies_on(*self.model.weights)
        slopes, visited = checked_pass(losses.mean(), weights, None, record=False)
        if not losses.requires_grad:
            raise ValueError("The loss has no gradient. Compute it with tn.ops, not NumPy.")
        failures.refuse_forgotten_parameters(self.model, visited)
        halt_unless_finite(slopes, self.steps, self.halted)
        return slopes, weights

    def added_losses(self) -> list[Tensor]:
        """Left on the model, they would keep this step's graph alive."""
        added, self.model.added_losses = self.model.added_losses, ()
        return list(added)

    def has_failed(self) -> bool:
        """A GPU is asked only when the scores are."""
        return self.training and backend.xp is np and bool(self.halted)

    def run(self, progress: Progress) -> Logs:
        """One pass over the data. Returns the mean of each score."""
        self.title, self.rows_done, self.steps_done = progress.title, 0, 0
        self.batches.restart()
        self.reset()
        self.compiled.start_counting_again()
        while self.batches.has_more() and (stride := progress.stride(self.stride)):
            self.stride = stride
            if not self.steps_done or progress.has_callbacks:
                self.follow_callbacks()
            size, times = self.batches.next_run(stride)
            with self.stepping():
                self.take_steps(size, times)
            self.rows_done += size * times
            if progress.advance(times) or self.has_failed():
                progress.show(self.means())
        if progress.untold:
            progress.show(self.means())
        self.batches.finish()
        return self.means()

    def reset(self) -> None:
        self.draws, self.held_metrics = failures.Draws(self.model), self.model.held_metrics()
        self.objective.reset_metrics()
        for metric in self.held_metrics:
            metric.reset_state()
        for counter in (self.totals, self.steps, self.halted):
            counter.read(may_change=True).fill(0)

    def age(self, epoch: int) -> list[int]:
        """For the shuffle. Counting steps, not epochs, gives a second `fit` new orders too."""
        return [self.model.optimizer.iterations]

    def stepping(self) -> AbstractContextManager[None]:
        return stepping(self.model, self.batches.rows, self.batches.batch_size, self.training)

    def take_steps(self, size: int, times: int) -> None:
        last = self.steps_done + times
        with assigned(trials.halted, self.halted if self.training else None):
            while self.steps_done < last and not self.has_failed():
                self.draws.mark(self.steps_done)
                self.steps_done += self.compiled.repeat(last - self.steps_done, size, self, size)[1]

    def follow_callbacks(self) -> None:
        """They may have changed anything, and even have compiled the model again."""
        if self.model.compiled_with is not self.compiled_with:
            self.compiled_with, before = self.model.compiled_with, self.objective
            self.objective = Objective(before.outputs, **self.compiled_with)
            self.compiled.forget()
            self.objective.reset_metrics()
            if self.objective.tallied != before.tallied or self.objective.names != before.names:
                raise ValueError("A callback compiled other metrics. Do that between calls of fit.")
            data = self.batches.sources
            checks.check_targets(self.model, self.model.outputs_for(data.x), data, self.objective)
        in_use: list[object] = [*(weights := self.model.trainable_weights)]
        if self.training:
            self.optimizer = self.model.optimizer
            self.optimizer.build(weights_to_train(self.model))
            in_use += [self.optimizer, *(slot for w in weights for slot in self.optimizer.state[w])]
        if [*map(id, in_use)] != [*map(id, self.in_use)]:  # as when a user's list of layers changes
            self.in_use = in_use
            self.compiled.forget()

    def means(self) -> Logs:
        if self.training and self.halted:
            raise self.late_failure()
        self.draws.marks.clear()
        logs = self.objective.logs((self.totals.numpy() / self.rows_done).tolist())
        others = {x.name: x.result() for x in self.held_metrics if x.name not in logs}
        return as_logs(logs | others)

    def leave_scores(self) -> None:
        """In the model's metrics, where Keras would have them."""
        sums = dict(zip(self.objective.tallied, self.totals.numpy().tolist()))
        self.model.scoring.take_over(self.objective, sums, self.rows_done)

    def late_failure(self) -> FloatingPointError:
        """Compiled steps run on past a failure, updating nothing. Take back what they counted."""
        halted = self.halted.item()
        self.optimizer.iterations -= self.steps_done - abs(halted) + 1
        self.draws.mark(self.steps_done)
        self.draws.go_back_to(abs(halted), is_done=False)
        losses = self.losses_again() if halted < 0 and self.batches.go_back_to(-halted) else None
        self.draws.go_back_to(abs(halted), is_done=True)
        with np.errstate(all="ignore"):
            return failures.failure(halted, self.title, losses, self.model)

    def losses_again(self) -> Tensor:
        with trials.leaving_no_trace(), self.stepping(), assigned(trials.halted, self.halted):
            x, y, row_weights = self.batches.take(self.batches.next_run(1)[0])
            return self.score(self.model(x, training=True), y, row_weights, self.added_losses())


def weights_to_train(model: Layer) -> list[Variable]:
    if not (weights := model.trainable_weights):
        raise ValueError(
            f"Model {model.name!r} has no trainable weights. `trainable` counts from the next "
            "step, not from compile: in a GAN, set it to True before training the discriminator."
        )
    return weights


def wants_kernels(model: Layer, rows: int) -> bool:
    weights = (w for layer in model.walk() for w in layer.own_weights)  # only as many as it needs
    return backend.wants_kernels(weights, rows)


@contextmanager
def stepping(model: Network, rows: int, batch_size: int, training: bool) -> Iterator[None]:
    """The conditions under which steps run."""
    kernels = wants_kernels(model, rows)
    if mode.trace:  # the steps have a trace of their own
        mode.trace.settle(None, True)
    try:
        with (
            backend.setting(recording=training, stepping=True, kernels=kernels, precision=FLOAT32),
            backend.setting(cut=cuts.NOT_TRAINING, since=next(cuts.serials), trace=None),
            backend.setting(eager=mode.eager or model.run_eagerly),
            np.errstate(all="ignore"),  # a loss that is not finite gets an error of its own
        ):
            yield
    except MemoryError as error:
        raise MemoryError(
            f"Out of memory with a batch size of {batch_size}. Try a smaller batch_size."
        ) from error
