"""Hooks into `fit`."""

from typing import Any

Logs = dict[str, float]


class Callback:
    """Override the methods that you need. `fit` sets `model` and `params` first."""

    model: Any = None
    params: dict[str, Any]

    def on_train_begin(self, logs: Logs | None = None) -> None: ...

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None: ...

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None: ...

    def on_train_end(self, logs: Logs | None = None) -> None: ...


class History(Callback):
    """What `fit` returns: `history` maps each metric's name to its value in every epoch."""

    def __init__(self) -> None:
        self.epoch: list[int] = []
        self.history: dict[str, list[float]] = {}

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self.epoch.append(epoch)
        for name, value in (logs or {}).items():
            self.history.setdefault(name, []).append(value)
