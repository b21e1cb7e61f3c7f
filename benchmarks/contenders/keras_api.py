"""`fit` as tinynet and Keras both spell it."""

from typing import Any

from measure import Clock
from workloads import Workload


def fit_with(library: Any, workload: Workload, x: Any, clock: Clock, **options: Any) -> None:
    class Timer(library.callbacks.Callback):
        def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
            self.model.stop_training = clock.epoch_ended(logs)

    library.utils.set_random_seed(0)
    model = workload.model(library)
    model.compile(workload.optimizer, workload.loss, metrics=workload.metrics, **options)
    model.fit(
        x,
        workload.y,
        workload.batch_size,
        epochs=100,
        verbose=0,
        callbacks=[Timer()],
        validation_split=workload.validation_split,
    )
