"""A model's outputs for new inputs."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tinynet import backend, cuts, nests
from tinynet.backend import mode
from tinynet.layers.layer import Layer
from tinynet.layers.variable import enclosing
from tinynet.models import checks
from tinynet.models.batches import Batches
from tinynet.models.progress import Progress
from tinynet.models.training import stepping
from tinynet.ops.routine import routine
from tinynet.origins import refuse_overridden


@routine
def predict(model: Any, x: Any, batch_size: int | None, verbose: int | str) -> Any:
    refuse_overridden(model, "predict_step make_predict_function", "Put its work in call.")
    batches = Batches(x := checks.inputs(model, x), batch_size)
    if not model.built:
        model.infer(x)
    results = Results(batches.rows)
    with (
        Progress("Prediction", batches.count, verbose) as progress,
        stepping(model, batches, training=False),
    ):
        for start in range(0, batches.rows, batches.batch_size):
            rows = slice(start, min(start + batches.batch_size, batches.rows))
            predict_rows(functools.partial(results.keep, rows), model, batches, rows)
            if progress.advance(1):
                progress.show({})
    cuts.note_prediction(model.weights)
    return results.arrays


@routine
def predict_rows(keep: Callable[[Any], None], model: Any, batches: Batches, rows: slice) -> None:
    batches.restart(start=rows.start)
    keep(model(batches.take(rows.stop - rows.start), training=False))


class Results:
    """Arrays for all the rows, with the shapes and types that the first batch gives."""

    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.arrays: Any = None

    def keep(self, rows: slice, outputs: Any) -> None:
        if self.arrays is None:
            self.arrays = nests.apply(
                lambda y: np.empty((self.rows, *y.shape[1:]), y.dtype), outputs
            )
        for array, y in zip(nests.flatten(self.arrays), nests.flatten(outputs), strict=True):
            if y.shape != (room := array[rows]).shape or y.dtype != room.dtype:
                raise ValueError(
                    f"predict joins the batches' outputs row by row, so one must be {room.dtype} "
                    f"of shape {room.shape}, not {y.dtype} of {y.shape}. Call the model itself."
                )
            room[...] = backend.to_host(y.data)


def is_one_example(x: Any, training: bool | None = None, **others: Any) -> bool:
    """Whether a call of a model only asks for one prediction, and is no part of a larger one."""
    is_alone = not (training or others or mode.watcher or enclosing.get()[1] is not None)
    return is_alone and type(x) is np.ndarray and x.shape[:1] == (1,)


@routine
def call_on_one(model: Layer, x: np.ndarray, training: bool | None) -> Any:
    return Layer.__call__(model, x, training=training)
