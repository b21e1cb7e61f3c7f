"""A network that can be trained: compile, fit, evaluate and predict."""

import copy
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinynet import losses, nests, optimizers, seeds
from tinynet import metrics as metric_functions
from tinynet.arguments import positive, refuse_unsupported
from tinynet.callbacks.callback import Callback, CallbackList, History, Logs, Resumer
from tinynet.layers.layer import saving
from tinynet.models.batches import Batches
from tinynet.models.failures import refuse_broken_weights
from tinynet.models.loops import Feeder
from tinynet.models.one_batch import train_on
from tinynet.models.prediction import call_on_one, is_one_example, predict
from tinynet.models.progress import Progress, progress_for
from tinynet.models.steps import Steps
from tinynet.models.streams import NoBatches
from tinynet.models.training import Loop
from tinynet.origins import refuse_overridden
from tinynet.utils.py_dataset import unpack_x_y_sample_weight

FUNCTIONS = "make_train_function make_test_function", "Override train_step or test_step."


class Model(Steps):
    """`Model(inputs, outputs)`, or the base of a class with a `call` of its own."""

    unwatched = Steps.unwatched | {"stop_evaluating", "stop_predicting", "steps_per_execution"}
    stop_evaluating = stop_predicting = False
    steps_per_execution = 1

    def __init__(self, *args: Any, **named: Any) -> None:
        super().__init__(*args, **named)
        self.optimizer = self.compiled_with = None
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
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        **others: Any,
    ) -> None:
        """Choose how to train. Each argument is a name, an object or a function; for a model with
        several outputs, it may be a list of those or a dict by the outputs' names. Callbacks
        hear of batches once in `steps_per_execution` steps."""
        refuse_unsupported("compile", **others)
        self.steps_per_execution = positive("steps_per_execution", steps_per_execution)
        refuse_overridden(self, *FUNCTIONS)
        for each in filter(None, nests.flatten(loss)):
            losses.get(each)  # a misspelt name fails now
        chosen = {"loss": loss, "loss_weights": loss_weights, "metrics": checked_metrics(metrics)}
        if weighted_metrics:
            chosen["weighted_metrics"] = checked_metrics(weighted_metrics)
        self.optimizer = None if optimizer is None else optimizers.get(optimizer)
        self.loss = getattr(self, "loss", None) if loss is None else loss  # it may be a user's
        self.run_eagerly, self.compiled_with = bool(run_eagerly), chosen

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Sequence[Callback] | None = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: dict[int, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Sequence[int] = 1,
    ) -> History:
        """Train for `epochs` passes over arrays, or over any iterable of batches given as `x`."""
        refuse_overridden(self, *FUNCTIONS)
        if validation_data is not None or validation_split:
            refuse_overridden(self, "evaluate", "To validate with it, call it from a callback.")
        if not isinstance(due := validation_freq, Sequence):
            due = range(0, epochs + 1, positive("validation_freq", due))
        feeder, given = Feeder(self, True, class_weight), (x, y, sample_weight)
        validation, test_size = None, validation_batch_size or batch_size
        if validation_split and validation_data is None:
            data, held_out = feeder.split(given, validation_split)
            training = feeder.loop(Batches(data, batch_size, steps_per_epoch), training=True)
            validation = feeder.loop(Batches(held_out, test_size, validation_steps), training=False)
        else:
            training = feeder.loop(feeder.source(given, batch_size, steps_per_epoch), True)
        if validation_data is not None:
            if not feeder.is_own and hasattr(validation_data, "shape"):
                raise ValueError("validation_data must be (x, y) or (x, y, sample_weight).")
            given = unpack_x_y_sample_weight(validation_data)
            validation = test_loop(self, given, test_size, validation_steps)

        history, self.stop_training = History(), False
        params = {"epochs": epochs, "steps": training.batches.count, "verbose": verbose}
        history.set_params(params)
        self.history = copy.copy(history)  # shares the record, but will not refer back to us
        listeners = CallbackList([*nests.flatten(callbacks or ()), history], self, params)
        if isinstance(listeners.callbacks[-1], Resumer):
            refuse_other_optimizers(self)
        listeners.send("on_train_begin", {})
        held_out = validation and validation.batches.fingerprint
        run = training.batches.fingerprint, held_out, batch_size, shuffle
        first = listeners.resume(initial_epoch, run)
        logs: Logs = {}
        for epoch in range(first, epochs):
            if self.stop_training:
                break
            listeners.send("on_epoch_begin", epoch, {})
            shuffler = np.random.default_rng([self.shuffle_seed, *training.age(epoch)])
            training.batches.arrange(shuffler if shuffle else None, epoch)
            title, steps = f"Epoch {epoch + 1}/{epochs}", training.batches.count
            with progress_for("train", listeners, title, steps, verbose) as progress:
                try:
                    logs = training.run(progress)
                except NoBatches as error:
                    warnings.warn(f"Training stopped before {title.lower()}. {error}", stacklevel=2)
                    break
                except FloatingPointError as error:
                    if not listeners.absorb(error):
                        raise
                    break
                refuse_broken_weights(self, title)
                training.leave_scores()
                self.metrics_names = list(logs)
                if validation and epoch + 1 in due:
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
        steps: int | None = None,
        callbacks: Sequence[Callback] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """The loss or, if there are metrics, a list of the loss and the metrics."""
        refuse_overridden(self, *FUNCTIONS)
        loop = test_loop(self, (x, y, sample_weight), batch_size, steps)
        params = {"epochs": 1, "steps": loop.batches.count, "verbose": verbose}
        listeners = CallbackList(nests.flatten(callbacks or ()), self, params)
        logs, progress = run_test(loop, listeners, "Evaluation", verbose)
        progress.summarise(logs)
        self.metrics_names = list(logs)
        return as_result(logs, return_dict)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: Sequence[Callback] | None = None,
    ) -> Any:
        """The outputs for all of `x`, computed a batch at a time."""
        return predict(self, x, batch_size, verbose, steps, callbacks)

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: dict[int, float] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """One update. Returns this batch's scores from before it."""
        refuse_overridden(self, *FUNCTIONS)
        logs = train_on(self, (x, y, sample_weight), class_weight)
        self.metrics_names = list(logs)
        return as_result(logs, return_dict)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """`evaluate`, with all of `x` as one batch."""
        return self.evaluate(x, y, sys.maxsize, 0, sample_weight, return_dict=return_dict)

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


def checked_metrics(given: Any) -> Any:
    """A misspelt name fails now, and the name of a class gets its instance."""

    def checked(each: Any) -> Any:
        is_an_instance = each and isinstance(
            metric_functions.for_fit(each), metric_functions.Metric
        )
        return metric_functions.get(each) if is_an_instance else each

    if not isinstance(given, list | tuple | dict | None):
        raise ValueError(f"metrics must be a list, such as [{given!r}].")
    return nests.apply(checked, given)


def refuse_other_optimizers(model: Model) -> None:
    if set(model.held(optimizers.Optimizer)) != {model.optimizer}:
        raise ValueError("BackupAndRestore needs a model that trains with `optimizer` alone.")


def test_loop(model: Model, given: Any, batch_size: int | None, steps: int | None) -> Loop:
    feeder = Feeder(model, training=False)
    return feeder.loop(feeder.source(given, batch_size, steps), training=False)


def run_test(
    loop: Loop, listeners: CallbackList, title: str, verbose: int | str
) -> tuple[Logs, Progress]:
    vars(loop.model).pop("stop_evaluating", None)
    listeners.send("on_test_begin", {})
    with progress_for("test", listeners, title, loop.batches.count, verbose) as progress:
        logs = loop.run(progress)
    loop.leave_scores()
    listeners.send("on_test_end", logs)
    return logs, progress


def as_result(logs: Logs, return_dict: bool) -> Any:
    if return_dict:
        return logs
    values = list(logs.values())
    return values[0] if len(values) == 1 else values
