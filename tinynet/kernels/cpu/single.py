"""Calls of a model on one batch, where checking the call would take longer than answering it."""

import functools
import math
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from tinynet import backend, nests
from tinynet.autodiff import Tensor, wrap
from tinynet.backend import mode
from tinynet.cuts import note_prediction, serials
from tinynet.kernels.cpu.recording import Recording, recording_of
from tinynet.study.gradcheck import tensors_behind

LOGITS = ("logits", "sigmoid_logits")  # where an output may carry its activation's input
IS_TRACKED = operator.attrgetter("requires_grad")


def ready_for(model: Any, x: Any) -> Recording | None:
    if not (model.graph and type(x) is np.ndarray and x.ndim and x.size and x.dtype.kind in "biuf"):
        return None
    recording = recording_of(model, x.shape)
    return recording if recording and recording.stands_alone else None


def predict(model: Any, x: Any, batch_size: Any, verbose: Any) -> Any:
    """Only for a shape that has been through the model before, and so is known to suit it."""
    batch_size = 32 if batch_size is None else batch_size
    is_one_batch = type(batch_size) is int and getattr(x, "shape", ())[:1] <= (batch_size,)
    recording = is_one_batch and verbose in ("auto", 0, 1, 2) and ready_for(model, x)
    if not recording or recording.outputs is None:
        return NotImplemented
    note_prediction(recording.snapshot.weights)
    copy_all = functools.partial(nests.apply, lambda y: y.data.copy())
    return recording.run(model, lambda room: np.copyto(room, x, "unsafe"), copy_all)


class Rerun:
    """The graph of a replayed call. Few callers use it, so it is built when one does."""

    def __init__(self, model: Any, x: np.ndarray, weights: list[Tensor]) -> None:
        self.model, self.x, self.weights = model, x, weights
        self.serial, self.versions = next(serials), [w.version for w in weights]

    @functools.cached_property
    def output(self) -> Tensor:
        if self.versions != [w.version for w in self.weights]:
            raise self.error()
        with backend.use_backend("numba"), backend.setting(recording=True, watcher=None):
            y = call_as_in_a_step(self.model, self.x)
        # Its nodes must be older than those of the ops that have used the output since.
        nodes = [each.node for each in tensors_behind(y) if each.node]
        for i, node in enumerate(nodes):
            node.serial = self.serial + i / len(nodes)
        return y

    def error(self) -> RuntimeError:
        return RuntimeError(f"{self.model.name} was updated after the forward pass. Rerun it.")


class Deferred(Tensor):
    """The output of a replayed call or, given a name, the logits that it carries."""

    requires_grad = True

    def __init__(self, value: np.ndarray, rerun: Rerun, name: str = "") -> None:
        self._data, self._rerun, self._name = value, rerun, name

    @functools.cached_property
    def node(self) -> Any:  # type: ignore[override]
        y = self._rerun.output
        twin = getattr(y, self._name) if self._name else y
        if not np.array_equal(twin.numpy(), self.numpy(), equal_nan=True):
            raise self._rerun.error()
        # The twin of the logits is in the output's graph, and two nodes may not share a number.
        return twin.node and replace(twin.node, serial=math.nextafter(twin.node.serial, math.inf))


def call_as_in_a_step(model: Any, x: np.ndarray) -> Tensor:
    with backend.setting(stepping=True, kernels=True):
        return model(wrap(x), training=False)


def call_on_one(model: Any, x: np.ndarray, training: bool | None) -> Any:
    recording = ready_for(model, x)
    if not recording or recording.has_effects or isinstance(model.output, list | tuple | dict):
        return NotImplemented
    x, weights, model.added_losses = x.astype(np.float32), recording.snapshot.weights, ()
    is_trainable = any(map(IS_TRACKED, weights))
    rerun = Rerun(model, x, weights) if is_trainable and mode.recording else None

    def copy_of(y: Tensor, name: str = "") -> Tensor:
        copy = Deferred(y.data.copy(), rerun, name) if rerun else wrap(y.data.copy())
        copy.cuts_behind = (mode.cut,) if mode.cut and is_trainable and not rerun else ()
        return copy

    def with_logits(y: Tensor) -> Tensor:
        copy = copy_of(y)
        for name in LOGITS:
            if (logits := getattr(y, name, None)) is not None:
                setattr(copy, name, copy_of(logits, name))
        return copy

    y = recording.run(model, lambda room: np.copyto(room, x), with_logits)
    return call_as_in_a_step(model, x) if y is NotImplemented else y
