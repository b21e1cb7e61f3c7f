"""A layer that can be trained: compile, fit, evaluate and predict."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinynet import backend, losses, optimizers, seeds
from tinynet import metrics as metric_functions
from tinynet.arguments import refuse_unsupported
from tinynet.autodiff import Shape
from tinynet.callbacks import Callback, History
from tinynet.layers.layer import Layer
from tinynet.models import checks
from tinynet.models.batches import Batches, as_rows
from tinynet.models.progress import Progress
from tinynet.models.summary import summary_table
from tinynet.models.training import Loop, refuse_broken_weights, stepping
from tinynet.utils import Scaled


class Model(Layer):
    def __init__(self, **others: Any) -> None:
        super().__init__(**others)
        self.optimizer: optimizers.Optimizer | None = None
        self.scorers: dict[str, losses.LossFunction] = {}  # the loss, then the metrics
        self.shuffle_seed = seeds.next_seed()
        self.stop_training = False
        self._output_shapes: dict[Shape, Shape] = {}

    @property
    def layers(self) -> list[Layer]:
        return self.sublayers()

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: None = None,
        metrics: Sequence[Any] | None = None,
        **others: Any,
    ) -> None:
        """Choose how to train. Each argument is a name, an object or a function."""
        refuse_unsupported("compile", loss_weights=loss_weights, **others)
        if not isinstance(metrics, list | tuple | None):
            raise ValueError(f"metrics must be a list, such as [{metrics!r}].")
        scorers = {"loss": losses.get(loss)}
        for metric in metrics or ():
            name = metric_functions.name_of(metric)
            name += f"_{len(scorers)}" * (name in scorers)
            scorers[name] = metric_functions.get(metric)
        self.optimizer, self.loss, self.scorers = optimizers.get(optimizer), loss, scorers

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Sequence[Callback] | None = None,
        validation_split: float = 0.0,
        validation_data: Sequence[Any] | None = None,
        shuffle: bool = True,
        *,
        initial_epoch: int = 0,
        **others: Any,
    ) -> History:
        """Train for `epochs` passes over the examples."""
        refuse_unsupported("fit", **others)
        x, y = self._examples(x, y)
        assert self.optimizer
        if not self.trainable_weights:
            raise ValueError(f"Model {self.name!r} has no trainable weights.")
        held_out = None
        if validation_data is not None:
            if len(validation_data) != 2:
                raise ValueError("validation_data must be a pair, (x, y).")
            held_out = self._examples(*validation_data)
        elif validation_split:
            cut = checks.split_point(y, self.compute_output_shape(x.shape), validation_split)
            x, y, held_out = x[:cut], y[:cut], (x[cut:], y[cut:])
        training = Loop(self, Batches((x, y), batch_size), self.scorers, self.optimizer)
        validation = held_out and Loop(self, Batches(held_out, batch_size), self.scorers)

        self.history, self.stop_training = History(), False
        listeners = [*(callbacks or ()), self.history]
        params = {"epochs": epochs, "steps": training.batches.count, "verbose": verbose}
        for listener in listeners:
            listener.model, listener.params = self, params
            listener.on_train_begin({})
        logs: dict[str, float] = {}
        for epoch in range(initial_epoch, epochs):
            for listener in listeners:
                listener.on_epoch_begin(epoch, {})
            # Counting steps, not epochs, gives a second call of `fit` new orders too.
            generator = np.random.default_rng([self.shuffle_seed, self.optimizer.iterations])
            title = f"Epoch {epoch + 1}/{epochs}"
            with Progress(title, training.batches.count, verbose) as progress:
                logs = training.run(progress, generator.permutation(len(x)) if shuffle else None)
                refuse_broken_weights(self, title)
                if validation:
                    scores = validation.run(Progress(title, validation.batches.count, verbose=0))
                    logs |= {f"val_{name}": value for name, value in scores.items()}
            progress.summarise(logs)
            for listener in listeners:
                listener.on_epoch_end(epoch, logs)
            if self.stop_training:
                break
        for listener in listeners:
            listener.on_train_end(logs)
        return self.history

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        *,
        return_dict: bool = False,
        **others: Any,
    ) -> Any:
        """The loss or, if there are metrics, a list of the loss and the metrics."""
        refuse_unsupported("evaluate", **others)
        batches = Batches(self._examples(x, y), batch_size)
        with Progress("Evaluation", batches.count, verbose) as progress:
            logs = Loop(self, batches, self.scorers).run(progress)
        progress.summarise(logs)
        if return_dict:
            return logs
        return list(logs.values()) if len(logs) > 1 else logs["loss"]

    def predict(
        self, x: Any, batch_size: int | None = None, verbose: int | str = "auto", **others: Any
    ) -> np.ndarray:
        """The outputs for all of `x`, computed a batch at a time."""
        refuse_unsupported("predict", **others)
        x = as_rows(f"The input to {self.name!r}", x)
        outputs = np.empty(self.compute_output_shape(x.shape), np.float32)
        batches = Batches([x], batch_size)
        with (
            Progress("Prediction", batches.count, verbose) as progress,
            stepping(self, batches, training=False),
        ):
            for start in range(0, len(x), batches.batch_size):
                rows = outputs[start : start + batches.batch_size]
                rows[...] = backend.to_host(self(batches.take(len(rows))[0]).data)
                if progress.advance(1):
                    progress.show({})
        return outputs

    def compute_output_shape(self, input_shape: Sequence[Any]) -> tuple[Any, ...]:
        example = tuple(input_shape[1:])
        if example not in self._output_shapes:  # `predict` asks at every call
            self._output_shapes[example] = super().compute_output_shape(input_shape)[1:]
        return (input_shape[0], *self._output_shapes[example])

    def layer_shapes(self) -> list[tuple[Any, ...] | None]:
        """The output shape of each of `layers`, where it is known."""
        return [None] * len(self.layers)

    def summary(self, *, print_fn: Callable[[str], Any] | None = None) -> None:
        (print_fn or print)(summary_table(self, zip(self.layers, self.layer_shapes())))

    def _examples(self, x: Any, y: Any) -> tuple[Scaled, Scaled]:
        if not self.scorers:
            raise ValueError(f"Call compile() on {self.name!r} first, to choose its loss.")
        x, y = checks.examples(self.name, x, y)
        output_shape = self.compute_output_shape(x.shape)
        try:
            checks.try_targets(y, output_shape, self.scorers.values())
        except ValueError as error:
            last = (self.layers or [self])[-1]
            raise ValueError(
                f"Targets of shape {y.shape} do not suit layer {last.name!r}, "
                f"whose output has shape {output_shape}. {error}"
            ) from error
        return x, y
