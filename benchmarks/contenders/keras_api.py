"""The tasks as tinynet and Keras both spell them."""

from typing import Any

from measure import Clock
from workloads import Workload


def compiled(library: Any, workload: Workload, **options: Any) -> Any:
    library.utils.set_random_seed(0)
    model = workload.model(library)
    model.compile(workload.optimizer, workload.loss, metrics=workload.metrics, **options)
    return model


def timer(library: Any, clock: Clock) -> Any:
    class Timer(library.callbacks.Callback):
        def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
            self.model.stop_training = clock.epoch_ended(logs)

    return Timer()


def run_model(
    task: str, library: Any, model: Any, workload: Workload, x: Any, clock: Clock
) -> None:
    y, size = workload.y, workload.batch_size
    if task == "fit":
        model.fit(x, y, size, 100, 0, [timer(library, clock)], workload.validation_split)
    elif task == "evaluate":
        clock.repeat(lambda: model.evaluate(x, y, size, verbose=0))
    elif task == "predict":
        clock.repeat(lambda: model.predict(x, size, verbose=0))
    elif task == "single":
        clock.repeat(lambda: [model.predict_on_batch(x[i : i + 1]) for i in range(len(x))])
    else:
        starts = range(0, len(x), size)
        clock.repeat(
            lambda: [model.train_on_batch(x[i : i + size], y[i : i + size]) for i in starts]
        )
