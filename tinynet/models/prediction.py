"""A model's outputs for new inputs."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tinynet import backend, cuts, nests, ops
from tinynet.arguments import positive
from tinynet.autodiff import Tensor, as_tensor, wrap
from tinynet.backend import Array, mode
from tinynet.callbacks.callback import Callback, CallbackList
from tinynet.compiler.function import jit
from tinynet.compiler.shortcuts import skipping
from tinynet.layers.layer import Layer
from tinynet.layers.variable import enclosing
from tinynet.models import checks
from tinynet.models.batches import Batches, divisor_of
from tinynet.models.network import Network
from tinynet.models.own_loop import as_given, with_gaps
from tinynet.models.progress import VERBOSE, Progress, progress_for
from tinynet.models.streams import Source, Stream, is_stream
from tinynet.models.training import stepping, wants_kernels
from tinynet.origins import is_overridden, refuse_overridden
from tinynet.utils import Scaled
from tinynet.utils.py_dataset import pack_x_y_sample_weight, unpack_x_y_sample_weight

MOST_KEPT, MOST_BYTES = 4, 64 << 20  # predictors that a model keeps, and the buffers of each


def predict(
    model: Network,
    x: Any,
    batch_size: int | None,
    verbose: int | str,
    steps: int | None,
    callbacks: Sequence[Callback] | None,
) -> Any:
    batch_size = positive("batch_size", 32 if batch_size is None else batch_size)
    is_plain = steps is None and not callbacks
    is_one_batch = type(x) is np.ndarray and x.shape[:1] <= (batch_size,) and verbose in VERBOSE
    known = is_plain and is_one_batch and model.kept.get("predictors", {}).get((x.shape, x.dtype))
    if known and (outputs := known.at_once(model, x)) is not None:
        return outputs

    refuse_overridden(model, "make_predict_function", "Override predict_step.")
    if not is_plain or is_stream(x) or is_overridden(model, "predict_step"):
        return predict_by_steps(model, source_for(model, x, batch_size, steps), verbose, callbacks)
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


def source_for(model: Network, x: Any, batch_size: int, steps: int | None) -> Source:
    is_own, passed = is_overridden(model, "predict_step"), checks.Passed()

    def prepare(batch: Any) -> Any:
        if is_own:
            return as_given(batch)
        data = checks.inputs(model, unpack_x_y_sample_weight(batch)[0], passed)
        if not model.built:
            model.infer(data)
        return pack_x_y_sample_weight(data)

    if is_stream(x):
        return Stream(x, steps, prepare)
    return Batches(prepare(pack_x_y_sample_weight(x)), batch_size, steps)


def predict_by_steps(
    model: Any, batches: Source, verbose: int | str, callbacks: Sequence[Callback] | None
) -> Any:
    params = {"epochs": 1, "steps": batches.count, "verbose": verbose}
    listeners = CallbackList(nests.flatten(callbacks or ()), model, params)
    step = jit(lambda size: model.predict_step(with_gaps(batches.take(size))))
    parts: list[list[np.ndarray]] = []
    vars(model).pop("stop_predicting", None)

    def show(outputs: Any) -> None:
        logs = {}
        if progress.has_callbacks:
            logs["outputs"] = nests.pack(map(joined, zip(*parts[-progress.untold :])), outputs)
        progress.show(logs)

    listeners.send("on_predict_begin", {})
    batches.restart()
    with progress_for("predict", listeners, "Prediction", batches.count, verbose) as progress:
        while batches.has_more() and progress.stride(1):
            with stepping(model, batches.rows, batches.batch_size, training=False):
                outputs = step(batches.next_run(1)[0])
            parts.append([as_tensor(y).numpy() for y in nests.flatten(outputs)])
            if progress.advance(1):
                show(outputs)
        if progress.untold:
            show(outputs)
    batches.finish()
    listeners.send("on_predict_end", {})
    cuts.note_prediction(model.weights)
    return nests.pack(map(joined, zip(*parts, strict=True)), outputs)


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    if len(shapes := {part.shape[1:] for part in parts}) > 1:
        raise ValueError(
            f"predict joins the batches' outputs row by row, but their rows have the shapes "
            f"{sorted(shapes)}. Call the model itself."
        )
    return np.concatenate(parts) if parts[0].ndim else np.stack(parts)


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
