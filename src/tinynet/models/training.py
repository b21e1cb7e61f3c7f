"""The training loop: a step, and a pass of steps over the data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tinynet import backend, ops
from tinynet.autodiff import Tensor, as_tensor, gradients, wrap
from tinynet.callbacks import Logs
from tinynet.layers.layer import Layer
from tinynet.losses import Loss, LossFunction
from tinynet.models.batches import Batches
from tinynet.models.progress import Progress
from tinynet.ops.stepping import repeat, tally
from tinynet.optimizers import Optimizer


class Loop:
    """Runs a model over batches and scores it. With an optimizer, it trains the model too."""

    def __init__(
        self,
        model: Layer,
        batches: Batches,
        scorers: Mapping[str, LossFunction],  # the loss, then the metrics
        optimizer: Optimizer | None = None,
    ) -> None:
        self.model, self.batches, self.scorers, self.optimizer = model, batches, scorers, optimizer
        self.weights: Sequence[Tensor] = []
        # These stay on the device, so that a step never waits for the host.
        self.totals = backend.xp.zeros(len(scorers))
        self.steps = backend.xp.zeros((), np.int64)
        self.halted = backend.xp.zeros((), np.int64)  # the first step whose loss was not finite
        self.replays: dict[Any, Any] = {}  # a backend's recordings of `step`

    def step(self, size: int) -> None:
        x, y = self.batches.take(size)
        outputs = self.model(x, training=self.optimizer is not None)
        scores = [per_example(scorer, y, outputs) for scorer in self.scorers.values()]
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
        if self.optimizer:
            self.weights = self.model.trainable_weights
            self.optimizer.build(self.weights)
        rows_done = 0
        with stepping(self.model, self.batches, training=self.optimizer is not None):
            while rows_done < self.batches.rows:
                size, times = self.batches.next_run(progress.stride)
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
        return dict(zip(self.scorers, (backend.to_host(self.totals) / rows).tolist()))


class Step(NamedTuple):
    """A loop's step for one batch size."""

    loop: Loop
    size: int

    def __call__(self) -> None:
        self.loop.step(self.size)


def per_example(scorer: Callable[..., Any], y: Tensor, outputs: Tensor) -> Tensor:
    """A loss or metric as one value for each row, however its function reduced it."""
    if (*y.shape, 1) == outputs.shape:  # so that no function broadcasts (n,) with (n, 1)
        y = y.reshape(outputs.shape)
    values = as_tensor((scorer.call if isinstance(scorer, Loss) else scorer)(y, outputs))
    if values.shape[:1] != y.shape[:1]:
        return ops.broadcast_to(values.mean(), y.shape[:1])
    return values if values.ndim == 1 else values.mean(range(1, values.ndim))


@contextmanager
def stepping(model: Layer, batches: Batches, training: bool) -> Iterator[None]:
    """The conditions under which steps run."""
    # Compiling the CPU's kernels would take longer than all of a toy problem.
    is_toy = backend.xp is np and batches.rows <= 2000 and model.count_params() <= 10_000
    kernels = backend.mode.kernels and not is_toy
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
    if not np.stack([np.isfinite(w.data).all() for w in model.weights]).all():
        raise FloatingPointError(
            f"The weights are NaN or infinite after the last step of {title.lower()}. "
            "Lower the learning rate."
        )
