"""Training on one batch at a time. The loop is kept between calls, with its compiled step."""

from dataclasses import replace
from typing import Any

from tinynet import backend, nests
from tinynet.callbacks.callback import Logs
from tinynet.models.batches import Batches, rows_in
from tinynet.models.failures import refuse_broken_weights
from tinynet.models.loops import Feeder
from tinynet.models.progress import Progress
from tinynet.utils.py_dataset import pack_x_y_sample_weight


def train_on(model: Any, given: tuple[Any, Any, Any], class_weight: Any) -> Logs:
    feeder = Feeder(model, True, class_weight)
    data = feeder.prepare(pack_x_y_sample_weight(*given))
    layout = nests.apply(lambda x: (x.shape, x.values.dtype, x.dtype, x.divisor), data)
    scoring = feeder.is_own or (feeder.passed.objective.terms, feeder.passed.objective.outputs)
    key = backend.name, id(model), layout, model.optimizer, scoring
    known, loop = model.kept.pop("loop", (None, None))
    if loop and known == key:
        loop.model = model
        loop.batches.refill(data)
    else:
        copies = nests.apply(lambda x: replace(x, values=x.values.copy()), data)
        loop = feeder.loop(Batches(copies, rows_in(data)), training=True)
    logs = loop.run(Progress("This batch", 1, verbose=0))
    del loop.model  # so that the model is in no cycle, and is freed when dropped
    model.kept["loop"] = key, loop
    refuse_broken_weights(model, "This batch")
    return logs
