"""Compiling a loaded model as its file says, so that it trains on from where it was."""

import warnings
from collections.abc import Iterable

from tinynet import nests, optimizers
from tinynet.autodiff import Tensor
from tinynet.layers.variable import Variable
from tinynet.models.model import Model
from tinynet.models.steps import HOOKS
from tinynet.optimizers import Optimizer
from tinynet.origins import is_overridden
from tinynet.saving import keras2_training, layout
from tinynet.saving.matching import Saved, stored
from tinynet.saving.objects import Json, decode
from tinynet.utils import registry


class Unavailable(Optimizer):
    """In place of an optimizer that tinynet lacks, which only training needs."""

    def __init__(self, cause: str) -> None:
        super().__init__(0.0)
        self.cause = cause

    def build(self, variables: Iterable[Tensor]) -> None:
        raise ValueError(f"{self.cause} To train the model, compile it with another optimizer.")


def compile_as(model: Model, saved: Saved, loaded: list[Variable]) -> None:
    assert saved.config
    if is_overridden(model, "compile") and any(is_overridden(model, x) for x in HOOKS.split()):
        kind = type(model).__name__
        warnings.warn(f"{kind} has a compile of its own. Call it before training.", stacklevel=4)
        return
    training, writer = saved.config["compile_config"], saved.writer
    was_undivided = writer.is_standalone or (3,) <= writer.release < (3, 14)

    def scorers(key: str, family: str) -> object:
        found = decode(training.get(key), family)
        return nests.apply(lambda x: (isinstance(x, str) and registry.find(x)) or x, found)

    try:
        if was_undivided and any(layer.activity_regularizer for layer in model.walk()):
            raise ValueError(
                f"Keras {writer.version} did not divide an activity_regularizer by the batch's "
                "size, so the loss would differ."
            )
        if writer.is_keras2:
            training = keras2_training.modern_training(training, model, writer)
        weighted = scorers("weighted_metrics", "keras.metrics")
        model.compile(
            optimizer_for(training.get("optimizer"), saved),
            scorers("loss", "keras.losses"),
            training.get("loss_weights"),
            scorers("metrics", "keras.metrics"),
            weighted_metrics=weighted if any(nests.flatten(weighted)) else None,
        )
    except (ValueError, TypeError) as error:
        raise ValueError(f"{error} To predict only, load it with compile=False.") from error
    if not isinstance(model.optimizer, Unavailable):
        set_optimizer(model, saved, loaded)


def optimizer_for(spec: Json, saved: Saved) -> Optimizer:
    if not spec:  # Keras 3 forgets it once it has written a `.h5` file
        return Unavailable(f"{saved.path} names no optimizer.")
    try:
        return optimizers.get(decode(spec, "keras.optimizers"))
    except (ValueError, TypeError) as error:
        if saved.extras:  # tinynet has trained with it, so only `custom_objects` is missing
            raise
        return Unavailable(f"The optimizer of {saved.path} was not loaded. {error}")


def set_optimizer(model: Model, saved: Saved, loaded: list[Variable]) -> None:
    values = stored(saved.content, "optimizer/vars") or stored(saved.content, "optimizer_weights")
    trainable = set(model.trainable_weights)
    weights = [w for w in loaded if w in trainable]
    if saved.writer.is_keras2 and values:
        weights, values = keras2_training.modern_state(model.optimizer, weights, values, saved)
    fits = layout.restore_optimizer(model.optimizer, weights, values)
    if not fits and len(values) > 2:  # an optimizer that has never run has two at most
        warnings.warn(
            f"The optimizer's state in {saved.path} is for other trainable weights or another "
            "optimizer, so only the model's weights were loaded.",
            stacklevel=4,
        )
