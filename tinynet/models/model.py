"""A network that can be trained: compile, fit, evaluate and predict."""

import copy
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinynet import losses, nests, optimizers, seeds
from tinynet import metrics as metric_functions
from tinynet.arguments import refuse_unsupported
from tinynet.callbacks.callback import Callback, CallbackList, History, Logs
from tinynet.layers.layer import saving
from tinynet.models import checks
from tinynet.models.batches import Batches
from tinynet.models.failures import refuse_broken_weights
from tinynet.models.network import Network
from tinynet.models.one_batch import train_on
from tinynet.models.prediction import call_on_one, is_one_example, predict
from tinynet.models.progress import Progress, progress_for
from tinynet.models.training import Loop, weights_to_train
from tinynet.origins import refuse_overridden

# What Keras's loops would call or read. `SCORING` is part of both `fit` and `evaluate`.
SCORING = "compute_loss compute_metrics get_metrics_result reset_metrics metrics losses"
TRAINING, TESTING = "train_step make_train_function", "test_step make_test_function"
OWN_LOOP = "Write a loop with tn.gradients."


class Model(Network):
    """`Model(inputs, outputs)`, or the base of a class with a `call` of its own."""

    def __init__(self, *args: Any, **named: Any) -> None:
        super().__init__(*args, **named)
        self.optimizer: Any = None
        self.compiled_with: dict[str, Any] | None = None
        self.shuffle_seed = seeds.next_seed()
        self.stop_training = False
        self.metrics_names: list[str] = []

    def __call__(self, inputs: Any = None, *args: Any, **named: Any) -> Any:
        if (
            type(inputs) is np.ndarray
            and self.graph
            and not args
            and is_one_example(inputs, **named)
        ):
            return call_on_one(self, inputs, named.get("training"))
        return super().__call__(inputs, *args, **named)

    @property
    def compiled(self) -> bool:
        """Whether `compile` has been called."""
        return self.compiled_with is not None

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: None = None,
        run_eagerly: bool = False,
        **others: Any,
    ) -> None:
        """Choose how to train. Each argument is a name, an object or a function; for a model with
        several outputs, it may be a list of those or a dict by the outputs' names."""
        refuse_unsupported("compile", weighted_metrics=weighted_metrics, **others)
        refuse_overridden(self, f"{TRAINING} {TESTING} {SCORING}", OWN_LOOP)
        if not isinstance(metrics, list | tuple | dict | None):
            raise ValueError(f"metrics must be a list, such as [{metrics!r}].")
        for get, given in ((losses.get, loss), (metric_functions.for_fit, metrics)):
            for each in filter(None, nests.flatten(given)):
                get(each)  # a misspelt name fails now
        self.optimizer, self.loss = optimizers.get(optimizer), loss
        self.run_eagerly = bool(run_eagerly)
        self.compiled_with = {"loss": loss, "loss_weights": loss_weights, "metrics": metrics}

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
        class_weight: dict[int, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        *,
        validation_batch_size: int | None = None,
        **others: Any,
    ) -> History:
        """Train for `epochs` passes over the examples."""
        refuse_unsupported("fit", **others)
        refuse_overridden(self, f"{TRAINING} {TESTING} {SCORING}", OWN_LOOP)
        if validation_data is not None or validation_split:
            refuse_overridden(self, "evaluate", "To validate with it, call it from a callback.")
        data, objective = checks.examples(self, x, y, sample_weight, class_weight)
        data, held_out = checks.hold_out(self, data, validation_data, validation_split)
        if held_out and class_weight is not None and validation_data is None:
            held_out = held_out._replace(weights={})  # class weights are for training alone
        weights_to_train(self)  # fails now if there are none, before any callback has run
        training = Loop(self, Batches(data, batch_size), objective, self.optimizer)
        validation_batch_size = validation_batch_size or batch_size
        validation = held_out and Loop(self, Batches(held_out, validation_batch_size), objective)

        history, self.stop_training, self.metrics_names = History(), False, objective.names
        params = {"epochs": epochs, "steps": training.batches.count, "verbose": verbose}
        history.set_params(params)
        self.history = copy.copy(history)  # shares the record, but will not refer back to us
        listeners = CallbackList([*nests.flatten(callbacks or ()), history], self, params)
        listeners.send("on_train_begin", {})
        first = listeners.resume(initial_epoch, (data, held_out, batch_size, shuffle))
        logs: Logs = {}
        for epoch in range(first, epochs):
            if self.stop_training:
                break
            listeners.send("on_epoch_begin", epoch, {})
            # Counting steps, not epochs, gives a second call of `fit` new orders too.
            generator = np.random.default_rng([self.shuffle_seed, self.optimizer.iterations])
            order = generator.permutation(training.batches.rows) if shuffle else None
            title = f"Epoch {epoch + 1}/{epochs}"
            with progress_for("train", listeners, title, training.batches, verbose) as progress:
                logs = training.run(progress, order)
                refuse_broken_weights(self, title)
                if validation:
                    scores, _ = run_test(validation, listeners, title, verbose=0)
                    logs |= {f"val_{name}": value for name, value in scores.items()}
            progress.summarise(logs)
            listeners.send("on_epoch_end", epoch, logs)
        listeners.send("on_train_end", logs)
        return history

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: Any = None,
        *,
        callbacks: Sequence[Callback] | None = None,
        return_dict: bool = False,
        **others: Any,
    ) -> Any:
        """The loss or, if there are metrics, a list of the loss and the metrics."""
        refuse_unsupported("evaluate", **others)
        refuse_overridden(self, f"{TESTING} {SCORING}", OWN_LOOP)
        data, objective = checks.examples(self, x, y, sample_weight)
        loop, self.metrics_names = Loop(self, Batches(data, batch_size), objective), objective.names
        params = {"epochs": 1, "steps": loop.batches.count, "verbose": verbose}
        listeners = CallbackList(nests.flatten(callbacks or ()), self, params)
        logs, progress = run_test(loop, listeners, "Evaluation", verbose)
        progress.summarise(logs)
        return as_result(logs, return_dict)

    def predict(
        self, x: Any, batch_size: int | None = None, verbose: int | str = "auto", **others: Any
    ) -> Any:
        """The outputs for all of `x`, computed a batch at a time."""
        refuse_unsupported("predict", **others)
        return predict(self, x, batch_size, verbose)

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: dict[int, float] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """One update. Returns this batch's scores from before it."""
        refuse_overridden(self, f"{TRAINING} {SCORING}", OWN_LOOP)
        data, objective = checks.examples(self, x, y, sample_weight, class_weight)
        logs, self.metrics_names = train_on(self, data, objective), objective.names
        return as_result(logs, return_dict)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """`evaluate`, with all of `x` as one batch."""
        rows = len(nests.flatten(checks.inputs(self, x))[0])
        return self.evaluate(x, y, rows, 0, sample_weight, return_dict=return_dict)

    def predict_on_batch(self, x: Any) -> Any:
        """`predict`, with all of `x` as one batch."""
        return self.predict(x, batch_size=sys.maxsize, verbose=0)

    def export(
        self,
        filepath: str | os.PathLike[str],
        format: str | None = None,
        verbose: bool | None = None,
        input_signature: Any = None,
        **others: Any,
    ) -> None:
        """Write what `predict` computes as an ONNX file, for batches of any size. `format` must be
        "onnx" unless the name ends in that. `input_signature` has a `tn.Input` or a batch for each
        input, to fix its lengths or its type."""
        refuse_unsupported("export", **others)
        if (format or os.path.splitext(filepath)[1][1:]) != "onnx":
            raise ValueError('export writes only format="onnx". For Keras\'s formats, use save.')
        saving("exporting").export_onnx(self, filepath, input_signature)
        if verbose:
            print(f"Saved artifact at '{filepath}'.")


def run_test(
    loop: Loop, listeners: CallbackList, title: str, verbose: int | str
) -> tuple[Logs, Progress]:
    listeners.send("on_test_begin", {})
    with progress_for("test", listeners, title, loop.batches, verbose) as progress:
        logs = loop.run(progress)
    listeners.send("on_test_end", logs)
    return logs, progress


def as_result(logs: Logs, return_dict: bool) -> Any:
    if return_dict:
        return logs
    return list(logs.values()) if len(logs) > 1 else logs["loss"]
