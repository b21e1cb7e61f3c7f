"""A model's outputs for new inputs."""

from typing import Any

import numpy as np

from tinynet import backend, nests
from tinynet.backend import mode
from tinynet.layers.layer import Layer, enclosing
from tinynet.models import checks
from tinynet.models.batches import Batches
from tinynet.models.progress import Progress
from tinynet.models.training import stepping
from tinynet.ops.routine import routine


@routine
def predict(model: Any, x: Any, batch_size: int | None, verbose: int | str) -> Any:
    batches = Batches(x := checks.inputs(model, x), batch_size)
    outputs = nests.apply(
        lambda y: np.empty((batches.rows, *y.shape[1:]), np.float32), model.outputs_for(x)
    )
    network, targets = model.network_for(batches, training=False), nests.flatten(outputs)
    with (
        Progress("Prediction", batches.count, verbose) as progress,
        stepping(model, batches, training=False),
    ):
        for start in range(0, batches.rows, batches.batch_size):
            rows = slice(start, min(start + batches.batch_size, batches.rows))
            predict_rows(targets, network, batches, rows)
            if progress.advance(1):
                progress.show({})
    return outputs


@routine
def predict_rows(targets: list[np.ndarray], model: Any, batches: Batches, rows: slice) -> None:
    batches.restart(start=rows.start)
    outputs = model(batches.take(rows.stop - rows.start), training=False)
    for target, output in zip(targets, nests.flatten(outputs)):
        target[rows] = backend.to_host(output.data)


def is_one_example(x: Any, training: bool | None = None, **others: Any) -> bool:
    """Whether a call of a model only asks for one prediction, and is no part of a larger one."""
    is_alone = not (training or others or mode.watcher or enclosing.get()[1] is not None)
    return is_alone and type(x) is np.ndarray and x.shape[:1] == (1,)


@routine
def call_on_one(model: Layer, x: np.ndarray, training: bool | None) -> Any:
    return Layer.__call__(model, x, training=training)
