"""A model's forward pass for one shape of input, replayed from one batch or call to the next."""

import inspect
import itertools
import math
import operator
import re
import threading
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
NO_SETTINGS = re.compile("(losses|history|names|training|trainable|recordings|initializer)$")


class Snapshot:
    """Tells whether each layer's settings and each weight's array are the very objects that they
    were. It is asked at every call, so its loops are all in C."""

    def __init__(self, model: Any) -> None:
        # The model holds this, so holding its attributes in turn would make a cycle.
        self.inner = [
            vars(layer) for layer in model.walk() if layer is not model and is_ours(layer)
        ]
        self.weights, attributes = model.weights, [vars(model), *self.inner]
        self.getters = [
            operator.itemgetter(*(name for name in each if not NO_SETTINGS.search(name)))
            for each in attributes
        ]
        self.counts, self.values = [*map(len, attributes)], [*self.values_in(attributes)]

    def values_in(self, attributes: list[dict[str, Any]]) -> Any:
        settings = map(operator.call, self.getters, attributes)
        return itertools.chain(*settings, map(operator.attrgetter("_data"), self.weights))

    def is_current(self, model: Any) -> bool:
        attributes = [vars(model), *self.inner]
        has_same_names = self.counts == [*map(len, attributes)]
        return has_same_names and all(map(operator.is_, self.values_in(attributes), self.values))


def has_effects(layer: Any) -> bool:
    """Whether a call that does not ask for training may still add a loss, draw or learn."""
    default = inspect.signature(layer.call).parameters.get("training")
    calls = layer.graph.calls if getattr(layer, "graph", None) else ()
    is_forced = any(len(call.args) > 1 or call.named.get("training") for call in calls)
    return bool(layer.activity_regularizer or is_forced or (default and default.default is True))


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
        self.has_effects = self.is_allowed and self.stands_alone and any(map(has_effects, layers))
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
    known = backend.kept_with(model).setdefault("shapes", {})
    recording = known.get(shape)
    if recording is None or not recording.snapshot.is_current(model):
        if len(known) >= MOST_SHAPES:
            known.clear()
        recording = known[shape] = Recording(model, shape)
    return recording if recording.is_allowed else None
