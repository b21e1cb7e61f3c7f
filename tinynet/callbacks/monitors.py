"""Callbacks that stop training or change its learning rate."""

import inspect
import math
import re
from collections.abc import Callable

import numpy as np

from tinynet import nests
from tinynet.arguments import look_up
from tinynet.callbacks.callback import Callback, Logs

LOWER_IS_BETTER = (
    r"(loss|error|crossentropy|mae|mse|bce|mape|msle|kld|divergence|hinge|huber|cosh|poisson)$"
)


class Monitor(Callback):
    """Follows one of the logged values, and knows which way is better."""

    def __init__(self, monitor: str, mode: str, min_delta: float, verbose: int) -> None:
        self.monitor, self.mode, self.min_delta = monitor, mode, abs(min_delta)
        self.verbose = verbose
        self.best: float | None = None
        self._sign = look_up("mode", mode, {"auto": 0, "min": -1, "max": 1})

    def value_in(self, logs: Logs | None) -> float:
        if self.monitor not in (logs or {}):
            raise ValueError(
                f"{type(self).__name__} monitors {self.monitor!r}, but the logs hold only "
                f"{list(logs or {})}. The val_ values need validation_data or validation_split."
            )
        return float((logs or {})[self.monitor])

    def improves(self, value: float, on: float | None) -> bool:
        # A metric with a name of the user's own still has a class that tells.
        chosen = self.model.compiled_with or {}
        given = nests.flatten([chosen.get("metrics"), chosen.get("weighted_metrics")])
        kinds = {getattr(metric, "name", None): type(metric).__name__ for metric in given}
        kind = kinds.get(self.monitor.removeprefix("val_"), self.monitor)
        if self._sign:
            sign = self._sign
        elif re.search(
            r"(accuracy|acc|auc|precision|recall|similarity|f1_?score|fbeta_?score)$",
            kind,
            re.IGNORECASE,
        ):
            sign = 1
        elif re.search(LOWER_IS_BETTER, kind, re.IGNORECASE):
            sign = -1
        else:
            raise ValueError(f'Is a higher {self.monitor} better? Pass mode="max" or mode="min".')
        return not math.isnan(value) and (on is None or sign * (value - on) > self.min_delta)

    def say(self, message: str) -> None:
        if self.verbose:
            print(message, flush=True)


class EarlyStopping(Monitor):
    """Ends training when `monitor` has not improved for `patience` epochs."""

    remembered = ("wait", "stopped_epoch", "best", "best_epoch", "best_weights")

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0,
        patience: int = 0,
        verbose: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = False,
        start_from_epoch: int = 0,
    ) -> None:
        super().__init__(monitor, mode, min_delta, verbose)
        self.patience, self.baseline = patience, baseline
        self.restore_best_weights, self.start_from_epoch = restore_best_weights, start_from_epoch
        self.stopped_epoch = 0

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.wait = self.stopped_epoch = self.best_epoch = 0
        self.best = None
        self.best_weights: list[np.ndarray] | None = None

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        value = self.value_in(logs)
        if epoch < self.start_from_epoch:
            return
        self.wait += 1
        if self.improves(value, self.best):
            self.best, self.best_epoch = value, epoch
            if self.restore_best_weights:
                self.best_weights = self.model.get_weights()
            if self.improves(value, self.baseline):
                self.wait = 0
        elif self.wait >= self.patience and epoch > 0:
            self.stopped_epoch, self.model.stop_training = epoch, True

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self.stopped_epoch:
            self.say(f"Epoch {self.stopped_epoch + 1}: early stopping")
        if self.best_weights is not None:
            self.say(f"Going back to the weights of epoch {self.best_epoch + 1}, the best one.")
            self.model.set_weights(self.best_weights)


class ReduceLROnPlateau(Monitor):
    """Multiplies the learning rate by `factor` when `monitor` stalls for `patience` epochs."""

    remembered = ("wait", "cooldown_counter", "best")

    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        super().__init__(monitor, mode, min_delta, verbose)
        if not 0 <= factor < 1:
            raise ValueError(f"factor must be at least 0 and below 1, not {factor!r}.")
        self.factor, self.patience, self.cooldown, self.min_lr = factor, patience, cooldown, min_lr

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.model.optimizer.refuse_schedule()
        self.wait = self.cooldown_counter = 0
        self.best = None

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        assert logs is not None
        rate = logs["learning_rate"] = float(self.model.optimizer.learning_rate)
        value = self.value_in(logs)
        if self.cooldown_counter:
            self.cooldown_counter, self.wait = self.cooldown_counter - 1, 0
        if self.improves(value, self.best):
            self.best, self.wait = value, 0
        elif not self.cooldown_counter:
            self.wait += 1
            if self.wait >= self.patience and rate > self.min_lr:
                self.model.optimizer.learning_rate = rate = max(rate * self.factor, self.min_lr)
                self.cooldown_counter, self.wait = self.cooldown, 0
                self.say(f"Epoch {epoch + 1}: the learning rate goes down to {rate:g}.")


class TerminateOnNaN(Callback):
    """Makes `fit` return its history, instead of raising, when a loss or gradient is not finite."""

    remembered = ()

    def __init__(self, raise_error: bool = False) -> None:
        self.raise_error = raise_error

    def absorbs(self, error: FloatingPointError) -> bool:
        if not self.raise_error:
            print(f"Training has ended. {error}", flush=True)
        return not self.raise_error


class LearningRateScheduler(Callback):
    """Starts each epoch with the learning rate `schedule(epoch, rate)`, or `schedule(epoch)`."""

    remembered = ()

    def __init__(self, schedule: Callable[..., float], verbose: int = 0) -> None:
        self.schedule, self.verbose = schedule, verbose

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        arguments = (epoch, float(self.model.optimizer.learning_rate))
        takes_rate = len(inspect.signature(self.schedule).parameters) > 1
        rate = float(self.schedule(*arguments[: 1 + takes_rate]))
        self.model.optimizer.learning_rate = rate
        if self.verbose:
            print(f"Epoch {epoch + 1}: the learning rate is {rate:g}.", flush=True)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        assert logs is not None
        logs["learning_rate"] = float(self.model.optimizer.learning_rate)
