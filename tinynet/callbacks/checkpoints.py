"""Callbacks that write files. Both find out before training whether they can."""

import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

from tinynet import files
from tinynet.arguments import positive, refuse_unsupported
from tinynet.callbacks.callback import Callback, Logs, Resumer, Run
from tinynet.callbacks.monitors import Monitor

BACKUP = "backup.zip"


class ModelCheckpoint(Monitor):
    """Saves the model after each epoch, or each best one. `filepath` may name `{epoch}` and the
    logged values, as in "{epoch:02d}-{val_loss:.2f}.keras"."""

    remembered = ("best", "_epoch", "_batches")

    def __init__(
        self,
        filepath: files.Where,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: str | int = "epoch",
        initial_value_threshold: float | None = None,
    ) -> None:
        super().__init__(monitor, mode, 0, verbose)
        files.refuse_suffix(filepath, save_weights_only)
        self.filepath, self.best = os.fspath(filepath), initial_value_threshold
        self.save_best_only, self.save_weights_only = save_best_only, save_weights_only
        self.save_freq = save_freq if save_freq == "epoch" else positive("save_freq", save_freq)
        self._epoch = self._batches = 0

    def on_train_begin(self, logs: Logs | None = None) -> None:
        files.prepare(self.filepath.format_map(defaultdict(lambda: 1)))
        if not self.save_weights_only:
            self.model.to_json()  # a layer that cannot be saved fails now too

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._epoch = epoch

    def overrides(self, hook: str) -> bool:
        is_ours = getattr(type(self), hook) is ModelCheckpoint.on_train_batch_end
        return self.save_freq != "epoch" if is_ours else super().overrides(hook)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self._batches += 1
        if isinstance(self.save_freq, int) and self._batches % self.save_freq == 0:
            self.save({"batch": batch + 1, **(logs or {})})

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self.save_freq == "epoch":
            self.save(logs or {})

    def save(self, logs: Logs) -> None:
        title = f"Epoch {self._epoch + 1}"
        if self.save_best_only and not self.improves(self.value_in(logs), self.best):
            return self.say(f"{title}: {self.monitor} did not improve on {self.best}")
        try:
            path = self.filepath.format(epoch=self._epoch + 1, **logs)
        except KeyError as name:
            raise ValueError(f"{self.filepath} names {name}; the logs hold {list(logs)}.") from None
        files.prepare(path)
        (self.model.save_weights if self.save_weights_only else self.model.save)(path)
        if self.save_best_only:
            self.best = self.value_in(logs)
        self.say(f"{title}: saved {path}")


class BackupAndRestore(Resumer):
    """Backs the run up after each epoch. If the script is stopped and run again, `fit` goes on
    from there, and ends with the same bits as if it had never been stopped."""

    # `saving.backup` knows the file and is built on models, so it hands its `take_up` down.
    take_up: ClassVar[Callable[..., tuple[int, Callable[[int], None]]]]

    def __init__(
        self,
        backup_dir: files.Where,
        save_freq: str = "epoch",
        double_checkpoint: bool = False,  # a backup is never half written, so one is enough
        delete_checkpoint: bool = True,
    ) -> None:
        refuse_unsupported("BackupAndRestore", save_freq=save_freq)
        self.backup_dir, self.delete_checkpoint = backup_dir, delete_checkpoint
        self.path = Path(backup_dir, BACKUP)

    def resume(self, initial_epoch: int, run: Run, others: list[Callback]) -> int:
        first, self._write = BackupAndRestore.take_up(
            self.path, self.model, others, run, initial_epoch, self.params["epochs"]
        )
        return first

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._write(epoch + 1)

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self.delete_checkpoint:
            files.delete(self.path)
