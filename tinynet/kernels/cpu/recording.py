"""A model's forward pass for one shape of input, replayed from one batch or call to the next."""

import inspect
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from tinynet import backend, nests
from tinynet.autodiff import Shape, wrap
from tinynet.interrupts import uninterrupted
from tinynet.kernels.cpu.memory import empty
from tinynet.kernels.replay import Snapshot

MOST_SHAPES, MOST_BYTES = 3, 64 << 20  # that a model keeps recordings of, and that each may hold


def has_effects(layer: Any) -> bool:
    """Whether a call that does not ask for training may still add a loss, draw or learn."""
    default = inspect.signature(layer.call).parameters.get("training")
    calls = layer.graph.calls if getattr(layer, "graph", None) else ()
    is_forced = any(len(call.args) > 1 or call.named.get("training") for call in calls)
    return bool(layer.activity_regularizer or is_forced or (default and default.default is True))


class Recording:
    def __init__(self, model: Any, shape: Shape) -> None:
        layers = list(model.walk())
        self.snapshot, self.lock = Snapshot(model), threading.Lock()
        self.is_allowed = self.snapshot.is_ours
        # Whether any input of this shape may come straight here, past the model's checks.
        self.stands_alone = backend.wants_kernels(model.weights, shape[0]) and not any(
            getattr(layer, "checks_values", False) for layer in layers
        )
        self.has_effects = self.is_allowed and self.stands_alone and any(map(has_effects, layers))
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
                with uninterrupted():
                    from tinynet.kernels.cpu.replay import Recorder  # which loads Numba

                self.recorder, self.input = Recorder(), empty(self.shape)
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
    if backend.mode.watcher or backend.mode.eager or 4 * math.prod(shape) > MOST_BYTES / 8:
        return None
    known = backend.kept_with(model).setdefault("shapes", {})
    recording = known.get(shape)
    if recording is None or not recording.snapshot.is_current(model):
        if len(known) >= MOST_SHAPES:
            known.clear()
        recording = known[shape] = Recording(model, shape)
    return recording if recording.is_allowed else None
