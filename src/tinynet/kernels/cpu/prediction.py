"""Replays a model's forward pass for `predict`, also from one call to the next."""

import operator
import threading
import weakref
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from tinynet import nests
from tinynet.autodiff import Tensor, wrap
from tinynet.backend import mode
from tinynet.kernels.cpu.memory import empty
from tinynet.kernels.cpu.replay import Recorder
from tinynet.kernels.replay import Unreplayable, is_ours, settings_of

MOST_SHAPES, MOST_BYTES = 3, 64 << 20  # that a model keeps recordings of, and that each may hold
_recordings: weakref.WeakKeyDictionary[Any, dict[Any, "Recording"]] = weakref.WeakKeyDictionary()


class Recording:
    """Valid while every attribute of every layer and weight is the very object that it was."""

    def __init__(self, model: Any, shape: tuple[int, ...]) -> None:
        layers = list(model.walk())
        try:
            settings = [setting for layer in layers for setting in settings_of(layer)]
            self.is_allowed = all(is_ours(x) for x in settings if isinstance(x, FunctionType))
        except Unreplayable:
            self.is_allowed = False
        self.attributes = [vars(part) for part in (*layers, *model.weights)]
        self.values = self.present_values()
        self.input, self.outputs = empty(shape), list[np.ndarray]()
        self.recorder, self.lock = Recorder(model.weights), threading.Lock()

    def present_values(self) -> list[Any]:
        return [value for attributes in self.attributes for value in attributes.values()]

    def is_current(self) -> bool:
        now = self.present_values()
        return len(now) == len(self.values) and all(map(operator.is_, now, self.values))

    def run(self, model: Any) -> None:
        def forward() -> list[np.ndarray]:
            self.outputs = [y.data for y in nests.flatten(model(wrap(self.input), training=False))]
            self.values = self.present_values()  # the call itself sets some
            return self.outputs

        self.recorder.run(forward)


def predict_into(targets: Sequence[np.ndarray], model: Any, x: Any) -> Any:
    if mode.watcher or not isinstance(x, Tensor) or x.data.nbytes > MOST_BYTES / 8:
        return NotImplemented
    known = _recordings.setdefault(model, {})
    recording = known.get(x.shape)
    if recording is None or (recording.is_allowed and not recording.is_current()):
        if len(known) >= MOST_SHAPES:
            known.clear()
        recording = known[x.shape] = Recording(model, x.shape)
    if not (recording.is_allowed and recording.lock.acquire(blocking=False)):
        return NotImplemented
    try:
        recording.input[...] = x.data
        recording.run(model)
        for target, output in zip(targets, recording.outputs):
            target[...] = output
        if recording.recorder.size > MOST_BYTES:  # such a batch gains nothing from replay
            recording.is_allowed, recording.recorder, recording.outputs = False, Recorder([]), []
    finally:
        recording.lock.release()
    return None
