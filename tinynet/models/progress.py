"""What a pass over the data prints: nothing, a bar, or one line at its end."""

import sys
from typing import Any

import numpy as np

from tinynet import clock
from tinynet.callbacks.callback import CallbackList, Logs
from tinynet.interrupts import uninterrupted

SECONDS_BETWEEN_LOOKS = 0.1
VERBOSE = ("auto", 0, 1, 2)
BAR = "{desc} {n_fmt}/{total_fmt} |{bar:20}| {unit} left{postfix}"  # see `show`
STOPS = {"train": "stop_training", "test": "stop_evaluating", "predict": "stop_predicting"}


class Progress:
    has_callbacks = False
    untold = 0  # the steps that are done, of which the callbacks have yet to hear

    def __init__(self, title: str, steps: int | None, verbose: int | str) -> None:
        if verbose not in VERBOSE:
            raise ValueError(f'verbose must be "auto", 0, 1 or 2, not {verbose!r}.')
        self.title, self.steps, self.verbose = title, steps, verbose
        self.done = 0
        self.began = self.last_look = clock.now()
        self.bar: Any = None

    def __enter__(self) -> "Progress":
        if self.verbose in ("auto", 1) and self.steps != 1:
            with uninterrupted():
                from tinynet.bars import Bar

            self.bar = Bar(
                desc=self.title,
                total=self.steps,
                bar_format=BAR if self.steps else "{desc} {n_fmt}{postfix}",
                file=sys.stdout,
                unit="?",
                leave=False,
                mininterval=SECONDS_BETWEEN_LOOKS if sys.stdout.isatty() else 1,  # spares logs
                miniters=1,
            )
        return self

    def __exit__(self, *error: object) -> None:
        if self.bar is not None:
            self.bar.close()

    def stride(self, previous: int) -> int:
        """How many steps to take before the next chance to look: more when they are quick."""
        if not self.done:
            return previous
        pace = self.done / (clock.now() - self.began + 1e-9)
        return max(1, min(int(pace * SECONDS_BETWEEN_LOOKS), 8 * previous, 1024))

    def advance(self, steps: int) -> bool:
        """Count finished steps, and say whether it is time to look at the scores again."""
        self.done += steps
        return clock.now() - self.last_look > SECONDS_BETWEEN_LOOKS

    def show(self, logs: Logs) -> None:
        self.last_look = clock.now()
        if self.bar is not None:
            # tqdm's own estimate would count the time spent compiling.
            left = (self.last_look - self.began) * ((self.steps or 0) / max(self.done, 1) - 1)
            self.bar.unit = self.bar.format_interval(max(left, 0))
            self.bar.set_postfix_str(describe(logs), refresh=False)
            self.bar.update(self.done - self.bar.n)

    def summarise(self, logs: Logs) -> None:
        if self.verbose:
            seconds = clock.now() - self.began
            parts = [self.title, f"{seconds:.2f}s", f"{1000 * seconds / self.done:.3g} ms/step"]
            print(" - ".join(filter(None, [*parts, describe(logs)])), flush=True)


class HookedProgress(Progress):
    """Has the steps taken `steps_per_execution` at a time, and tells the callbacks of each run."""

    has_callbacks = True

    def __init__(self, phase: str, listeners: CallbackList, *progress: Any) -> None:
        super().__init__(*progress)
        self.phase, self.listeners = phase, listeners
        self.run_length = listeners.model.steps_per_execution

    def stride(self, previous: int) -> int:
        if self.untold:
            return self.run_length - self.untold
        if self.done and getattr(self.listeners.model, STOPS[self.phase]):
            return 0
        self.listeners.send(f"on_{self.phase}_batch_begin", self.done, {})
        return self.run_length

    def advance(self, steps: int) -> bool:
        super().advance(steps)
        self.untold += steps
        return self.untold == self.run_length

    def show(self, logs: Logs) -> None:
        self.untold = 0
        super().show({} if self.phase == "predict" else logs)
        self.listeners.send(f"on_{self.phase}_batch_end", self.done - 1, logs)


def progress_for(
    phase: str, listeners: CallbackList, title: str, steps: int | None, verbose: int | str
) -> Progress:
    """`phase` is "train", "test" or "predict"."""
    prefixes = ("on_train", "on") if phase == "train" else (f"on_{phase}",)
    if listeners.define(*(f"{on}_batch_{end}" for on in prefixes for end in ("begin", "end"))):
        return HookedProgress(phase, listeners, title, steps, verbose)
    return Progress(title, steps, verbose)


def as_logs(results: dict[str, Any]) -> Logs:
    """Numbers, or arrays where a metric has several values. A dict among them is spread out."""
    logs: dict[str, Any] = {}
    for name, value in results.items():
        if isinstance(value, dict):
            logs |= as_logs(value)
        else:
            array = value.numpy() if hasattr(value, "numpy") else np.asarray(value)
            logs[name] = float(array.item()) if array.size == 1 else array
    return logs


def describe(logs: Logs) -> str:
    means = {name: np.mean(value) for name, value in logs.items()}
    return " - ".join(
        f"{name}: {value:{'.4f' if abs(value) > 1e-3 or value == 0 else '.3e'}}"
        for name, value in means.items()
    )
