"""Hooks into `fit` and `evaluate`."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol, cast

import numpy as np

from tinynet.layers.variable import Variable
from tinynet.optimizers import Optimizer

Logs = dict[str, float]
Run = tuple[object, object, int | None, bool]  # data, held-out data, batch size, shuffle


class Trainee(Protocol):
    """What tinynet's callbacks need of a `Model`, which is built on them."""

    optimizer: Optimizer
    compiled_with: dict[str, Any] | None
    stop_training: bool
    steps_per_execution: int

    @property
    def weights(self) -> list[Variable]: ...
    def get_weights(self) -> list[np.ndarray]: ...
    def set_weights(self, weights: list[np.ndarray], /) -> None: ...
    def save(self, filepath: str, /) -> None: ...
    def save_weights(self, filepath: str, /) -> None: ...
    def to_json(self) -> str: ...


class Callback:
    """Subclass it and override any of `on_train_begin`, `on_epoch_begin`, `on_train_batch_begin`,
    `on_test_begin`, `on_test_batch_begin`, the same two for `predict`, and their `_end` forms. Each
    gets `logs`, after any epoch or batch number. `model` and `params` are set first."""

    model = cast(Trainee, None)
    params: dict[str, Any]
    remembered: tuple[str, ...] | None = None  # what a backup keeps; None: all plain attributes

    # fmt: off
    def set_model(self, model: Trainee) -> None: self.model = model
    def set_params(self, params: dict[str, Any]) -> None: self.params = params
    def on_train_begin(self, logs: Logs | None = None) -> None: ...
    def on_train_end(self, logs: Logs | None = None) -> None: ...
    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None: ...
    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None: ...
    def on_test_begin(self, logs: Logs | None = None) -> None: ...
    def on_test_end(self, logs: Logs | None = None) -> None: ...
    def on_test_batch_begin(self, batch: int, logs: Logs | None = None) -> None: ...
    def on_test_batch_end(self, batch: int, logs: Logs | None = None) -> None: ...
    def on_predict_begin(self, logs: Logs | None = None) -> None: ...
    def on_predict_end(self, logs: Logs | None = None) -> None: ...
    def on_predict_batch_begin(self, batch: int, logs: Logs | None = None) -> None: ...
    def on_predict_batch_end(self, batch: int, logs: Logs | None = None) -> None: ...
    def on_batch_begin(self, batch: int, logs: Logs | None = None) -> None: ...
    def on_batch_end(self, batch: int, logs: Logs | None = None) -> None: ...
    # fmt: on

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self.on_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self.on_batch_end(batch, logs)

    def absorbs(self, error: FloatingPointError) -> bool:
        """Whether `fit` should return, rather than raise this."""
        return False

    def overrides(self, hook: str) -> bool:
        return getattr(getattr(self, hook), "__func__", None) is not getattr(Callback, hook)


class Resumer(Callback):
    """A callback that can take up an interrupted run. It hears of everything after the others."""

    def resume(self, initial_epoch: int, run: Run, others: list[Callback]) -> int:
        """The epoch to start from. `run` holds the data and settings of this call of `fit`."""
        raise NotImplementedError


class History(Callback):
    """What `fit` returns: `history` maps each metric's name to its value in every epoch."""

    remembered = ("epoch", "history")

    def __init__(self) -> None:
        self.epoch: list[int] = []
        self.history: dict[str, list[float]] = {}

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self.epoch.append(epoch)
        for name, value in (logs or {}).items():
            self.history.setdefault(name, []).append(value)


class LambdaCallback(Callback):
    """Hooks given as functions: `LambdaCallback(on_epoch_end=lambda epoch, logs: ...)`."""

    def __init__(self, **hooks: Callable[..., object] | None) -> None:
        for name, hook in hooks.items():
            if not (name.startswith("on_") and hasattr(Callback, name)):
                raise TypeError(f"LambdaCallback got an unknown hook {name!r}.")
            if hook:
                setattr(self, name, hook)


class CallbackList:
    """The callbacks of one call of `fit` or `evaluate`."""

    def __init__(
        self, callbacks: Iterable[Callback], model: Trainee, params: dict[str, Any]
    ) -> None:
        self.callbacks = sorted(callbacks, key=lambda callback: isinstance(callback, Resumer))
        self.model = model
        for callback in self.callbacks:
            if not isinstance(callback, Callback):
                raise TypeError(f"A callback is an instance of Callback, not {callback!r}.")
            callback.set_model(model)
            callback.set_params(params)

    def send(self, hook: str, *args: int | Logs) -> None:
        for callback in self.callbacks:
            getattr(callback, hook)(*args)

    def absorb(self, error: FloatingPointError) -> bool:
        return any(callback.absorbs(error) for callback in self.callbacks)

    def define(self, *hooks: str) -> bool:
        """Whether any callback has its own version of one of these."""
        return any(callback.overrides(hook) for callback in self.callbacks for hook in hooks)

    def resume(self, initial_epoch: int, run: Run) -> int:
        *others, last = self.callbacks
        if any(isinstance(callback, Resumer) for callback in others):
            raise ValueError("fit takes one BackupAndRestore at most.")
        return (
            last.resume(initial_epoch, run, others) if isinstance(last, Resumer) else initial_epoch
        )
