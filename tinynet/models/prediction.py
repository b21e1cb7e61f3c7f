"""A model's outputs for new inputs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tinynet import backend, cuts, nests, ops
from tinynet.arguments import positive
from tinynet.autodiff import Tensor, wrap
from tinynet.backend import Array, mode
from tinynet.compiler.function import jit
from tinynet.compiler.shortcuts import skipping
from tinynet.layers.layer import Layer
from tinynet.layers.variable import enclosing
from tinynet.models import checks
from tinynet.models.batches import divisor_of
from tinynet.models.network import Network
from tinynet.models.progress import VERBOSE, Progress
from tinynet.models.training import stepping, wants_kernels
from tinynet.origins import refuse_overridden
from tinynet.utils import Scaled

MOST_KEPT, MOST_BYTES = 4, 64 << 20  # predictors that a model keeps, and the buffers of each


def predict(model: Network, x: Any, batch_size: int | None, verbose: int | str) -> Any:
    batch_size = positive("batch_size", 32 if batch_size is None else batch_size)
    is_one_batch = type(x) is np.ndarray and x.shape[:1] <= (batch_size,) and verbose in VERBOSE
    known = is_one_batch and model.kept.get("predictors", {}).get((x.shape, x.dtype))
    if known and (outputs := known.at_once(model, x)) is not None:
        return outputs

    refuse_overridden(model, "predict_step make_predict_function", "Put its work in call.")
    data = checks.inputs(model, x)
    if not model.built:
        model.infer(data)
    rows = len(nests.flatten(data)[0])
    results, starts = Results(rows), range(0, rows, batch_size)
    with (
        Progress("Prediction", len(starts), verbose) as progress,
        stepping(model, rows, batch_size, training=False),
    ):
        for part in (starts[: rows // batch_size], starts[rows // batch_size :]):
            if part:
                with lent_predictor(model, data, min(batch_size, rows - part[0])) as predictor:
                    for start in part:
                        results.keep(*predictor.run(model, data, start))
                        if progress.advance(1):
                            progress.show({})
    predictor.weights = model.weights
    cuts.note_prediction(predictor.weights)
    if is_one_batch and not any(getattr(each, "checks_values", False) for each in model.walk()):
        model.kept["predictors"][x.shape, x.dtype] = predictor if predictor.is_small else None
    return results.arrays


class Predictor:
    """A model's compiled forward pass for one shape of batch, with the arrays that it reads."""

    def __init__(self, data: Any, size: int) -> None:
        sources = nests.flatten(data)
        self.size, self.like = size, nests.apply(lambda _: None, data)
        self.divisors = [divisor_of(x) for x in sources]
        self.rooms = [backend.xp.empty((size, *x.shape[1:]), room_type(x)) for x in sources]
        self.compiled, self.lock = jit(Predictor.forward), threading.Lock()
        self.weights: list[Any] = []

    @property
    def is_small(self) -> bool:
        return sum(room.nbytes for room in self.rooms) + self.compiled.size <= MOST_BYTES

    def forward(self, model: Network) -> Any:
        def inputs_and_outputs() -> Any:
            batch = map(scaled, map(wrap, self.rooms), self.divisors)
            return model(nests.pack(batch, self.like), training=False)

        return skipping((model,), "predict", inputs_and_outputs)

    def run(self, model: Network, data: Any, start: int) -> tuple[slice, Any]:
        rows = slice(start, start + self.size)
        for room, x in zip(self.rooms, nests.flatten(data)):
            fill(room, x.values[rows])
        return rows, self.compiled.repeat(1, id(model), self, model)[0]

    def at_once(self, model: Network, x: np.ndarray) -> Any:
        """For a model that has not changed since an array like `x` passed the checks."""
        if not (self.compiled.can_skip(id(model)) and self.lock.acquire(blocking=False)):
            return None
        try:
            fill(self.rooms[0], x)
            cuts.note_prediction(self.weights)
            outputs = self.compiled.replay(id(model), 1)
            return nests.apply(lambda y: np.array(backend.to_host(y._data)), outputs)
        finally:
            self.lock.release()


@contextmanager
def lent_predictor(model: Network, data: Any, size: int) -> Iterator[Predictor]:
    layout = nests.apply(lambda x: (x.shape[1:], room_type(x).char, divisor_of(x)), data)
    key, kept = (backend.name, size, repr(layout)), model.kept.setdefault("predictors", {})
    predictor = kept.pop(key, None)
    if not (predictor and predictor.lock.acquire(blocking=False)):  # another thread may have it
        (predictor := Predictor(data, size)).lock.acquire()
    try:
        predictor.compiled.start_counting_again()
        yield predictor
    finally:
        predictor.lock.release()
    if len(kept) >= 2 * MOST_KEPT:
        kept.clear()
    if predictor.is_small:
        kept[key] = predictor


def room_type(x: Scaled) -> np.dtype:
    return x.values.dtype if x.values.dtype == np.uint8 else np.dtype(x.dtype)


def fill(room: Array, x: np.ndarray) -> None:
    room[...] = x if type(room) is np.ndarray else backend.to_backend(np.asarray(x, room.dtype))


def scaled(x: Tensor, divisor: float | None) -> Tensor:
    """A new tensor, since a layer may keep its input."""
    y = ops.cast(x, x.dtype if divisor is None else np.float32)
    return y if divisor in (None, 1) else y / divisor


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
            room[...] = backend.to_host(y.read())


def is_one_example(x: Any, training: bool | None = None, **others: Any) -> bool:
    """Whether a call of a model only asks for one prediction, and is no part of a larger one."""
    is_alone = not (
        training or others or mode.watcher or mode.trace or enclosing.get()[1] is not None
    )
    return is_alone and type(x) is np.ndarray and x.shape[:1] == (1,)


def call_on_one(model: Network, x: np.ndarray, training: bool | None) -> Any:
    if (key := ("one", backend.name, mode.kernels)) not in model.kept:
        # A sequence that grows by one at each call would be compiled each time.
        is_worth_it = wants_kernels(model, 1) and None not in model.inputs[0].shape[1:]
        model.kept[key] = jit(Layer.__call__) if is_worth_it else Layer.__call__
    return model.kept[key](model, x, training=training)
