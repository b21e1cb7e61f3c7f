"""Callbacks that write the logs to files."""

import csv
import os
import time
import warnings
from pathlib import Path
from typing import Any, Literal, TextIO

import numpy as np

from tinynet import files
from tinynet.arguments import positive, refuse_unsupported
from tinynet.callbacks.callback import Callback, Logs


class CSVLogger(Callback):
    """Writes a row of the logs after each epoch. Without `append`, each `fit` starts the file anew,
    unless it takes up a backup."""

    remembered = ("_has_begun",)

    def __init__(self, filename: files.Where, separator: str = ",", append: bool = False) -> None:
        if len(separator) != 1:
            raise ValueError(f"separator must be one character, not {separator!r}.")
        self.filename, self.sep, self.append = os.fspath(filename), separator, append

    def on_train_begin(self, logs: Logs | None = None) -> None:
        files.prepare(self.filename)
        self._has_begun = self.append
        self._columns: list[str] = []
        self.earlier()  # a wrong file fails now

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        values = {name: np.asarray(x).tolist() for name, x in sorted((logs or {}).items())}
        row = {"epoch": epoch, **values}
        if row.keys() <= {*self._columns}:
            with self.opened("a", "utf-8") as file:
                self.table(file).writerow(row)
            return
        # In the first epoch, or when a new value is logged, the earlier rows need its column too.
        columns, rows = self.earlier()
        is_validated = any(name.startswith("val_") for name in values)
        later = [] if columns or is_validated else [f"val_{name}" for name in values]  # as in Keras
        self._columns = list(dict.fromkeys([*columns, *row, *later]))
        with files.atomic(self.filename) as to, open(to, "w", encoding="utf-8", newline="") as file:
            self.table(file).writeheader()
            self.table(file).writerows([*rows, row])
        self._has_begun = True

    def opened(self, mode: Literal["r", "a"], encoding: str) -> TextIO:
        return files.patiently(lambda: open(self.filename, mode, encoding=encoding, newline=""))

    def table(self, file: TextIO) -> csv.DictWriter:
        return csv.DictWriter(file, self._columns, "NA", delimiter=self.sep)

    def earlier(self) -> tuple[list[str], list[dict[str, str]]]:
        """The columns and rows that are to be kept."""
        if not (self._has_begun and os.path.exists(self.filename)):
            return [], []
        with self.opened("r", "utf-8-sig") as file:
            table = csv.DictReader(file, delimiter=self.sep)
            columns, rows = [*(table.fieldnames or ())], [*table]
        if columns and ("epoch" not in columns or any(None in row for row in rows)):
            raise ValueError(f"{self.filename} is no log of epochs with separator {self.sep!r}.")
        return columns, rows


class TensorBoard(Callback):
    """Writes event files for TensorBoard into `log_dir`/train and /validation, under Keras's tags.
    It needs the extra `tensorboard`. `profile_batch`, a number or a pair, times those steps."""

    remembered = ("_steps",)

    def __init__(
        self,
        log_dir: files.Where = "logs",
        histogram_freq: int = 0,
        write_graph: bool = True,
        write_images: bool = False,
        write_steps_per_second: bool = False,
        update_freq: str | int = "epoch",
        profile_batch: int | str | tuple[int, int] = 0,
        **others: Any,
    ) -> None:
        refuse_unsupported("TensorBoard", **others)
        tensorboardx()
        self.log_dir, self.write_graph = os.fspath(log_dir), write_graph
        self.histogram_freq = histogram_freq and positive("histogram_freq", histogram_freq)
        self.write_images, self.write_steps_per_second = write_images, write_steps_per_second
        self.update_freq = update_freq
        named: dict[object, int] = {"epoch": 0, "batch": 1}
        self._every = (
            named[update_freq] if update_freq in named else positive("update_freq", update_freq)
        )
        ends = profile_batch.split(",") if isinstance(profile_batch, str) else profile_batch
        steps = [int(step) for step in np.ravel(ends)]
        if len(steps) not in (1, 2) or not 0 <= steps[0] <= steps[-1]:
            raise ValueError(f"profile_batch is a step or (first, last), not {profile_batch!r}.")
        self._timed = range(max(steps[0], 1), steps[-1] + 1)
        self._writers: dict[str, Any] = {}
        self._is_training = False

    def writer(self, run: str) -> Any:
        if run not in self._writers:
            folder = Path(self.log_dir, run).absolute()
            files.prepare(folder / "events")
            # Without a suffix, two runs within a second would write the same file.
            self._writers[run] = tensorboardx().SummaryWriter(
                str(folder), filename_suffix=f".{time.time_ns()}"
            )
        return self._writers[run]

    def write(self, run: str, tag: str, logs: Logs, step: int) -> None:
        for name, value in logs.items():
            for i, number in enumerate(np.ravel(value)):
                label = f"{name}_{i}" if np.ndim(value) else name
                self.writer(run).add_scalar(tag.format(label), float(number), step)

    def iterations(self) -> int:
        return self.model.optimizer.iterations if self.model.optimizer else 0

    def close(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()

    def overrides(self, hook: str) -> bool:
        is_ours = getattr(type(self), hook) is getattr(TensorBoard, hook)
        if is_ours and hook.startswith("on_train_batch"):
            return bool(self._every or self._timed)
        return super().overrides(hook)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.close()
        self._steps, self._is_training = 0, True
        writer = self.writer("train")
        if self.write_graph and (description := described(self.model)):
            writer.file_writer.add_summary(graph_summary(description), 0)

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._is_training = False
        self.close()

    def on_test_end(self, logs: Logs | None = None) -> None:
        self.write("validation", "evaluation_{}_vs_iterations", logs or {}, self.iterations())
        if not self._is_training:
            self.close()

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self._batch_start = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self._steps, seconds = self._steps + 1, time.perf_counter() - self._batch_start
        if self._steps in self._timed:
            self.write("train", "profile/{}", {"step_seconds": seconds}, self._steps)
        if self._every and self._steps % self._every == 0:
            speed = {"steps_per_second": 1 / seconds} if self.write_steps_per_second else {}
            self.write("train", "batch_{}", (logs or {}) | speed, self._steps)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._epoch_start = time.perf_counter(), self.iterations()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        logs, (began, steps) = dict(logs or {}), self._epoch_start
        if self.model.optimizer:
            logs["learning_rate"] = float(self.model.optimizer.learning_rate)
        if self.write_steps_per_second:
            logs["steps_per_second"] = (self.iterations() - steps) / (time.perf_counter() - began)
        for name, value in logs.items():
            run = "validation" if name.startswith("val_") else "train"
            self.write(run, "epoch_{}", {name.removeprefix("val_"): value}, epoch)
        if self.histogram_freq and epoch % self.histogram_freq == 0:
            for weight in self.model.weights:
                values, writer = weight.numpy().astype(float), self.writer("train")
                writer.add_histogram(f"{weight.path}/histogram", values, epoch, bins=30)
                if self.write_images:
                    writer.add_image(f"{weight.path}/image", grey(values), epoch, dataformats="HW")
        for writer in self._writers.values():
            writer.flush()


def tensorboardx() -> Any:
    try:
        import tensorboardX
    except ImportError:
        raise ImportError("Writing for TensorBoard needs `pip install tensorboardX`.") from None
    return tensorboardX


def described(model: Any) -> str | None:
    """TensorBoard draws wired models from Keras's JSON, which not every layer of a user's has."""
    try:
        return model.to_json() if model.graph else None
    except (TypeError, ValueError) as error:
        warnings.warn(f"TensorBoard gets no graph of the model. {error}", stacklevel=2)
        return None


def graph_summary(description: str) -> Any:
    plugin = {"plugin_name": "graph_keras_model", "content": b"1"}
    text = {"dtype": "DT_STRING", "string_val": [description.encode()]}
    value = {"tag": "keras", "metadata": {"plugin_data": plugin}, "tensor": text}
    return tensorboardx().proto.summary_pb2.Summary(value=[value])


def grey(weight: np.ndarray) -> np.ndarray:
    """A column for each output, from black for the lowest value to white for the highest."""
    rows = weight.reshape(-1, np.atleast_1d(weight).shape[-1])
    return (rows - rows.min()) / (np.ptp(rows) or 1)
