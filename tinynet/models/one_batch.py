"""Training on one batch at a time. The loop is kept between calls, with its compiled step."""

from dataclasses import replace
from typing import Any

from tinynet import backend, nests
from tinynet.callbacks.callback import Logs
from tinynet.models.batches import Batches
from tinynet.models.checks import Examples
from tinynet.models.failures import refuse_broken_weights
from tinynet.models.objective import Objective
from tinynet.models.progress import Progress
from tinynet.models.training import Loop


def train_on(model: Any, data: Examples, objective: Objective) -> Logs:
    layout = nests.apply(lambda x: (x.shape, x.values.dtype, x.dtype, x.divisor), data)
    key = backend.name, id(model), layout, model.optimizer, objective.terms, objective.outputs
    known, loop = model.kept.pop("loop", (None, None))
    if loop and known == key:
        loop.model = model
        loop.batches.refill(data)
    else:
        copies = nests.apply(lambda x: replace(x, values=x.values.copy()), data)
        loop = Loop(model, Batches(copies, len(nests.flatten(data)[0])), objective, model.optimizer)
    logs = loop.run(Progress("This batch", 1, verbose=0))
    del loop.model  # so that the model is in no cycle, and is freed when dropped
    model.kept["loop"] = key, loop
    refuse_broken_weights(model, "This batch")
    return logs
