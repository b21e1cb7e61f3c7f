"""Choosing the loop, and the source of its batches, for the data that a user gives."""

import warnings
from typing import Any

from tinynet import nests
from tinynet.models import checks
from tinynet.models.batches import Batches
from tinynet.models.own_loop import OwnLoop, as_given, has_own_logic
from tinynet.models.streams import Source, Stream, is_stream
from tinynet.models.training import Loop, weights_to_train
from tinynet.utils.py_dataset import pack_x_y_sample_weight, unpack_x_y_sample_weight


class Feeder:
    """Checks a model's data, for the plain loop or for its own steps."""

    def __init__(self, model: Any, training: bool, class_weight: Any = None) -> None:
        self.model, self.training, self.class_weight = model, training, class_weight
        self.is_own, self.passed = has_own_logic(model), checks.Passed()
        is_bare = model.built and not (model.trainable_weights or model.weights)
        if training and is_bare and not self.is_own:
            warnings.warn(f"{model.name!r} has no weights, so it is only scored.", stacklevel=3)
            self.is_own = True  # whose step can do without an update

    def prepare(self, batch: Any) -> Any:
        if self.is_own:
            return as_given(batch, self.class_weight)
        parts = unpack_x_y_sample_weight(batch)
        return checks.examples(self.model, *parts, self.class_weight, self.passed)[0]

    def source(self, given: Any, batch_size: int | None, steps: int | None) -> Source:
        """`given` is (x, y, sample_weight)."""
        if not is_stream(given[0]):
            return Batches(self.prepare(pack_x_y_sample_weight(*given)), batch_size, steps)
        if given[1] is not None or given[2] is not None:
            kind = type(given[0]).__name__
            raise ValueError(f"The batches of a {kind} must bring their own y and sample_weight.")
        return Stream(given[0], steps, self.prepare, continues=self.training)

    def split(self, given: Any, validation_split: float) -> tuple[Any, Any]:
        if is_stream(given[0]):
            raise ValueError("validation_split needs arrays. Give validation_data in its place.")
        data = self.prepare(pack_x_y_sample_weight(*given))
        if self.is_own:
            cut = checks.training_rows(data, validation_split)
            data, held_out = (
                nests.apply(lambda x: x[:cut], data),
                nests.apply(lambda x: x[cut:], data),
            )
            return data, held_out if self.class_weight is None else held_out[:2]
        data, held_out = checks.split(self.model, data, validation_split)
        # Class weights are for training alone.
        return data, held_out if self.class_weight is None else held_out._replace(weights={})

    def loop(self, batches: Source, training: bool) -> Loop:
        if self.is_own:
            return OwnLoop(self.model, batches, training)
        if training:
            weights_to_train(self.model)  # fails now if there are none, before any callback has run
            if self.model.optimizer is None:
                raise ValueError(f"Model {self.model.name!r} was compiled without an optimizer.")
        optimizer = self.model.optimizer if training else None
        return Loop(self.model, batches, self.passed.objective, optimizer)
