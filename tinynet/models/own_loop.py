"""A pass of a model's own `train_step` or `test_step` over the data."""

from typing import Any

import numpy as np

from tinynet import nests
from tinynet.callbacks.callback import Logs
from tinynet.compiler.function import jit
from tinynet.layers.layer import Layer, is_nest
from tinynet.models import checks
from tinynet.models.batches import Whole, as_rows
from tinynet.models.network import Network
from tinynet.models.progress import Progress, as_logs
from tinynet.models.steps import HOOKS, as_constant
from tinynet.models.streams import Source, Stream
from tinynet.models.training import Loop
from tinynet.optimizers.optimizer import Optimizer, Updates, unchecked_updates
from tinynet.origins import is_overridden
from tinynet.utils.py_dataset import unpack_x_y_sample_weight
from tinynet.utils.registry import assigned


def has_own_logic(model: Any) -> bool:
    checks.refuse_uncompiled(model)
    is_changed = any(is_overridden(model, name) for name in (*HOOKS.split(), "metrics", "losses"))
    return is_changed or not any(nests.flatten(model.compiled_with["loss"]))


class OwnLoop(Loop):
    """The step's Python runs each time, and its metrics keep the score."""

    def __init__(self, model: Any, batches: Source, training: bool) -> None:
        self.model, self.batches, self.training = model, batches, training
        self.steps_done, self.stride = 0, 1
        self.compiled = jit(OwnLoop.step)  # type: ignore[arg-type]
        self.updates, self.passed = Updates(), checks.Passed()
        self.results: dict[str, Any] = {}  # of the latest step
        self.outputs: Any = None  # their shapes, if the compiled loss has met the batch's targets
        self.is_checked = False
        self.layers: list[Layer] = []

    def step(self, size: int) -> None:
        batch, scoring = with_gaps(self.batches.take(size)), self.model.scoring
        name = "train_step" if self.training else "test_step"
        try:
            results = getattr(self.model, name)(batch)
        finally:  # any tensor that is left would have to be kept, with what its gradient needs
            self.forget_losses()
            (y, self.outputs), scoring.scored = scoring.scored or (None, None), None
        if not (isinstance(batch, tuple) and len(batch) in (2, 3) and y is batch[1]):
            self.outputs = None
        if not isinstance(results, dict):
            raise TypeError(f"{name} must return a dict of logs, not {type(results).__name__}.")
        self.results = nests.apply(as_constant, results)

    def forget_losses(self) -> None:
        for layer in self.layers:
            vars(layer).pop("added_losses", None)

    def take_steps(self, size: int, times: int) -> None:
        with assigned(unchecked_updates, self.updates):
            for _ in range(times):
                self.results = {}
                try:
                    self.compiled(self, size)
                    self.check_targets()
                except FloatingPointError:
                    self.check_targets()
                    raise
                finally:
                    failure = self.updates.failure()
                if failure:
                    raise failure
                self.steps_done += 1
                if self.steps_done == 1:  # it may have made more layers
                    self.follow_callbacks()

    def check_targets(self) -> None:
        """Only a step shows what its targets are for, so this follows the first one."""
        if self.outputs is None or (self.is_checked and not isinstance(self.batches, Stream)):
            return
        x, y, weights = unpack_x_y_sample_weight(self.batches.sources)
        objective, shape = self.model.scoring.objective, nests.flatten(x)[0].shape
        given = checks.targets_and_weights(
            self.model, self.outputs, y, weights or None, objective, shape
        )
        data = checks.Examples(x, *given)
        checks.check_targets(self.model, self.outputs, data, objective, self.passed)
        self.is_checked = True

    def age(self, epoch: int) -> list[int]:
        return [epoch, *(optimizer.iterations for optimizer in self.model.held(Optimizer))]

    def reset(self) -> None:
        self.model.reset_metrics()
        self.is_checked &= self.batches.count != 1  # `train_on_batch` refills its one batch

    def follow_callbacks(self) -> None:
        self.layers = list(self.model.walk())
        if self.steps_done and type(self.model).call is Network.call:
            self.model.built = True  # a model with no `call` is built by its first step
        self.forget_losses()

    def has_failed(self) -> bool:
        return False  # `take_steps` has raised

    def means(self) -> Logs:
        """As in Keras, a step's logs are read afresh from the metrics if they have the same names,
        and otherwise only put in their order."""
        logs, fresh = as_logs(self.results), as_logs(self.model.get_metrics_result())
        if logs.keys() == fresh.keys():
            return fresh
        names = [*(name for name in fresh if name in logs), *sorted(logs.keys() - fresh.keys())]
        return {name: logs[name] for name in names}

    def run(self, progress: Progress) -> Logs:
        try:
            return super().run(progress)
        finally:
            self.layers = []  # a model keeps the loop of `train_on_batch`, and must be in no cycle

    def leave_scores(self) -> None:
        """They are in the model's metrics already."""


def as_given(batch: Any, class_weight: Any = None) -> Any:
    """Any nest of arrays. Floats become float32, lists tuples, and None an empty nest."""
    if class_weight is not None:
        x, y, weights = unpack_x_y_sample_weight(batch)
        if weights is not None or is_nest(y):
            raise ValueError("class_weight needs one array of targets, and no sample_weight.")
        batch = x, y, checks.weights_by_class(class_weight, as_rows("y", y), (np.iinfo(int).max,))
    return as_nest(batch)


def as_nest(part: Any) -> Any:
    if isinstance(part, dict):
        return {key: as_nest(each) for key, each in part.items()}
    if part is None or isinstance(part, tuple) or is_nest(part):
        return tuple(map(as_nest, part or ()))
    rows = as_rows("The data", part)
    return Whole(rows.values, 1) if rows.values.dtype.kind != "f" and rows.divisor == 1 else rows


def with_gaps(batch: Any) -> Any:
    """None again, for a part of the batch that was left out."""
    if not isinstance(batch, tuple):
        return batch
    return tuple([None if type(part) is tuple and not part else part for part in batch])
