"""Callbacks that write files. Both find out before training whether they can."""

import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from tinynet import files
from tinynet.arguments import positive, refuse_unsupported
from tinynet.callbacks.callback import Callback, Logs, Resumer
from tinynet.callbacks.monitors import Monitor

BACKUP = "backup.zip"


class ModelCheckpoint(Monitor):
    """Saves the model after each epoch, or each best one. `filepath` may name `{epoch}` and the
    logged values, as in "{epoch:02d}-{val_loss:.2f}.keras"."""

    remembered = ("best", "_epoch", "_batches")

    def __init__(
        self,
        filepath: str | os.PathLike[str],
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: str | int = "epoch",
        initial_value_threshold: float | None = None,
    ) -> None:
        from tinynet.saving.formats import refuse_suffix  # saving builds on callbacks

        super().__init__(monitor, mode, 0, verbose)
        refuse_suffix(filepath, save_weights_only)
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

    def __init__(
        self,
        backup_dir: str | os.PathLike[str],
        save_freq: str = "epoch",
        double_checkpoint: bool = False,  # a backup is never half written, so one is enough
        delete_checkpoint: bool = True,
    ) -> None:
        refuse_unsupported("BackupAndRestore", save_freq=save_freq)
        self.backup_dir, self.delete_checkpoint = backup_dir, delete_checkpoint
        self.path = Path(backup_dir, BACKUP)

    def resume(self, initial_epoch: int, run: Any, others: list[Callback]) -> int:
        from tinynet.saving import backup

        files.prepare(self.path)
        identity = backup.identity(self.model, initial_epoch, run, others)
        step = self.model.optimizer.iterations
        self._others, self._header = others, {"identity": identity, "first_step": step}
        if not self.path.exists():
            return initial_epoch
        saved = backup.read(self.path)
        differences = backup.differences(saved, identity, self.model)
        # The steps are beyond the backup's when the interrupted model itself is fitted again.
        if step != saved["first_step"] and step < saved["state"]["iterations"]:
            differences.append("steps taken before this call of fit")
        if saved["epochs_done"] > self.params["epochs"]:
            differences.append(f"epochs, of which it has done {saved['epochs_done']}")
        if differences:
            raise ValueError(
                f"{self.path} is the backup of another run, which differs in its "
                f"{'; '.join(differences)}. Delete it to start afresh, or use another folder."
            )
        backup.restore(self.model, others, saved)
        self._header["first_step"] = saved["first_step"]
        return saved["epochs_done"]

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        from tinynet.saving import backup

        backup.write(self.path, self.model, self._others, self._header | {"epochs_done": epoch + 1})

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self.delete_checkpoint:
            self.path.unlink(missing_ok=True)
