"""Times one contender on one workload, in a process of its own. `run.py` starts it."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
from workloads import WORKLOADS

WARM_EPOCHS = 3
ALIKE_TO_THE_PEERS = {"call": "single", "ops": "loop", "plain": "loop", "subclass": "fit"}


class Clock:
    """Times epochs. The cold ones, which compile and capture, are not counted."""

    def __init__(self, give_up_after: float, cold_epochs: int) -> None:
        self.give_up_after, self.cold_epochs = give_up_after, cold_epochs
        self.seconds: list[float] = []
        self.logs: list[dict[str, float]] = []
        self.last = time.perf_counter()

    def epoch_ended(self, logs: dict[str, float]) -> bool:
        """Returns whether to stop."""
        self.seconds.append(time.perf_counter() - self.last)
        self.logs.append({name: float(value) for name, value in logs.items()})
        self.last = time.perf_counter()
        warm = self.seconds[self.cold_epochs :]
        return len(warm) == WARM_EPOCHS or (bool(warm) and min(warm) > self.give_up_after)

    def repeat(self, epoch: Callable[[], Any]) -> None:
        self.last = time.perf_counter()
        while True:
            epoch()
            if self.epoch_ended({}):
                return

    def train(self, epoch: Callable[[], float]) -> None:
        """`repeat`, for an epoch that returns its loss."""
        self.last = time.perf_counter()
        while not self.epoch_ended({"loss": epoch()}):
            pass

    def ms_a_step(self, steps: int) -> float:
        return 1000 * statistics.median(self.seconds[self.cold_epochs :]) / steps


def main(
    name: str, device: str, module: str, setting: str, give_up_ms: str, task: str = "fit"
) -> None:
    workload = WORKLOADS[name](device == "gpu")
    spelling, task = task, ALIKE_TO_THE_PEERS.get(task, task)
    if task != "fit":  # no validation, and a number of rows that suits the task
        rows = {"single": 200, "loop": 100 * workload.batch_size}.get(task, 10_240)
        x, size = (
            np.asarray(workload.x[:rows], np.float32),
            1 if task == "single" else workload.batch_size,
        )
        workload = replace(workload, x=x, y=workload.y[:rows], batch_size=size, validation_split=0)
    clock = Clock(float(give_up_ms) / 1000 * workload.steps, 2 if device == "gpu" else 1)
    words = [*setting.split("+"), spelling]
    import_module(f"contenders.{module}").run(task, workload, device, words, clock)
    print(json.dumps({"ms": clock.ms_a_step(workload.steps), **clock.logs[-1]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
