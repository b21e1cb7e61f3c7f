"""A model's forward pass for one shape of input, replayed from one batch or call to the next."""

import itertools
import math
import operator
import threading
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from tinynet import backend, nests
from tinynet.autodiff import Shape, wrap
from tinynet.kernels.cpu.memory import empty
from tinynet.kernels.replay import Unreplayable, is_ours, settings_of

MOST_SHAPES, MOST_BYTES = 3, 64 << 20  # that a model keeps recordings of, and that each may hold
# Attributes that end so change as a model trains, or are read only while it is built.
NO_SETTINGS = ("losses", "history", "names", "training", "trainable", "initializer", "arguments")
_recordings: weakref.WeakKeyDictionary[Any, dict[Shape, "Recording"]] = weakref.WeakKeyDictionary()


class Snapshot:
    """Tells whether each layer's settings and each weight's array are the very objects that they
    were. It is asked at every call, so its loops are all in C."""

    def __init__(self, model: Any) -> None:
        self.attributes = [vars(layer) for layer in model.walk() if is_ours(layer)]
        self.weights = model.weights
        self.getters = [
            operator.itemgetter(*(name for name in each if not name.endswith(NO_SETTINGS)))
            for each in self.attributes
        ]
        self.counts, self.values = [*map(len, self.attributes)], [*self.present_values()]

    def present_values(self) -> Any:
        settings = map(operator.call, self.getters, self.attributes)
        return itertools.chain(*settings, map(operator.attrgetter("_data"), self.weights))

    def is_current(self) -> bool:
        has_same_names = self.counts == [*map(len, self.attributes)]
        return has_same_names and all(map(operator.is_, self.present_values(), self.values))


class Recording:
    def __init__(self, model: Any, shape: Shape) -> None:
        layers = list(model.walk())
        try:
            settings = [setting for layer in layers for setting in settings_of(layer)]
            self.is_allowed = all(is_ours(x) for x in settings if isinstance(x, FunctionType))
        except Unreplayable:
            self.is_allowed = False
        # Whether any input of this shape may come straight here, past the model's checks.
        self.stands_alone = backend.wants_kernels(model.weights, shape[0]) and not any(
            getattr(layer, "checks_values", False) for layer in layers
        )
        self.adds_losses = any(layer.activity_regularizer for layer in layers)
        self.snapshot, self.lock = Snapshot(model), threading.Lock()
        self.shape = shape
        self.recorder: Any = None
        self.outputs: Any = None

    def run(self, model: Any, fill: Callable[[Any], Any], read: Callable[[Any], Any]) -> Any:
        """`read(outputs)` for the input that `fill` writes; NotImplemented if another thread has
        the buffers."""
        if not self.lock.acquire(blocking=False):
            return NotImplemented
        try:
            if self.recorder is None:
                from tinynet.kernels.cpu.replay import Recorder  # which loads Numba

                self.recorder, self.input = Recorder(model.weights), empty(self.shape)
            fill(self.input)
            self.recorder.run(lambda: self.forward(model))
            result = read(self.outputs)
            if self.recorder.size > MOST_BYTES:  # such a batch gains nothing from replay
                self.is_allowed, self.recorder, self.outputs = False, None, None
            return result
        finally:
            self.lock.release()

    def forward(self, model: Any) -> list[np.ndarray]:
        with backend.setting(recording=False, stepping=True), np.errstate(all="ignore"):
            self.outputs = model(wrap(self.input), training=False)
        if not self.recorder.has_decided:
            self.snapshot = Snapshot(model)  # the first call adds attributes
        return [y.data for y in nests.flatten(self.outputs)]


def recording_of(model: Any, shape: Shape) -> Recording | None:
    """None if this model's forward pass may not be replayed."""
    if backend.mode.watcher or 4 * math.prod(shape) > MOST_BYTES / 8:
        return None
    known = _recordings.get(model) or _recordings.setdefault(model, {})
    recording = known.get(shape)
    if recording is None or not recording.snapshot.is_current():
        if len(known) >= MOST_SHAPES:
            known.clear()
        recording = known[shape] = Recording(model, shape)
    return recording if recording.is_allowed else None
