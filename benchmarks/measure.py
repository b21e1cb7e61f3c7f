"""Times one contender on one workload, in a process of its own. `run.py` starts it."""

import json
import statistics
import sys
import time
from importlib import import_module

from workloads import WORKLOADS

WARM_EPOCHS = 3


class Clock:
    """Times epochs. The cold ones, which compile and capture, are not counted."""

    def __init__(self, give_up_after: float, cold_epochs: int) -> None:
        self.give_up_after, self.cold_epochs = give_up_after, cold_epochs
        self.seconds: list[float] = []
        self.logs: dict[str, float] = {}
        self.last = time.perf_counter()

    def epoch_ended(self, logs: dict[str, float]) -> bool:
        """Returns whether to stop."""
        self.seconds.append(time.perf_counter() - self.last)
        self.logs = {name: float(value) for name, value in logs.items()}
        self.last = time.perf_counter()
        warm = self.seconds[self.cold_epochs :]
        return len(warm) == WARM_EPOCHS or (bool(warm) and min(warm) > self.give_up_after)


def main(name: str, device: str, module: str, setting: str, give_up_ms: str) -> None:
    workload = WORKLOADS[name](device == "gpu")
    clock = Clock(float(give_up_ms) / 1000 * workload.steps, 2 if device == "gpu" else 1)
    import_module(f"contenders.{module}").fit(workload, device, setting.split("+"), clock)
    seconds = statistics.median(clock.seconds[clock.cold_epochs :])
    print(json.dumps({"ms": 1000 * seconds / workload.steps, **clock.logs}))


if __name__ == "__main__":
    main(*sys.argv[1:])
