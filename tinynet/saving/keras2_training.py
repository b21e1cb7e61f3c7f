"""How a model of Keras 2 was compiled, and its optimizer's state, in Keras 3's terms."""

import numpy as np

from tinynet.layers.variable import Variable
from tinynet.models.graph import names_of
from tinynet.models.model import Model
from tinynet.optimizers import Optimizer
from tinynet.saving.keras2 import Spec, Writer, modern
from tinynet.saving.layout import slots_in_order
from tinynet.saving.matching import Saved


def modern_training(training: Spec, model: Model, writer: Writer) -> Spec:
    outputs = names_of(model.output) if model.graph and len(model.outputs) > 1 else []
    training = modern(training, writer)
    given = training.get("metrics")
    if outputs and isinstance(given, list) and not any(isinstance(x, list) for x in given):
        given = [given] * len(outputs)  # a plain list was for every output
    optimizer = modern_optimizer(training["optimizer"], writer)
    return training | {"optimizer": optimizer, "metrics": modern_metrics(given, outputs)}


def modern_metrics(given: object, outputs: list[str]) -> object:
    """After a step, a `.h5` file has each metric as an object, under its name in the history."""
    if not (isinstance(given, dict) and isinstance(given.get("config"), dict)):
        if isinstance(given, dict):
            return {key: modern_metrics(each, outputs) for key, each in given.items()}
        return [modern_metrics(x, outputs) for x in given] if isinstance(given, list) else given
    config = dict(given["config"])
    if name := config.get("name"):
        config["name"] = min([name, *(name.removeprefix(f"{x}_") for x in outputs)], key=len)
    return given | {"config": config}


def is_rewritten(spec: Spec | str) -> bool:
    """Keras 2.11 brought the optimizers that Keras 3 has."""
    return isinstance(spec, str) or "use_ema" in spec["config"]


def modern_optimizer(spec: Spec, writer: Writer) -> Spec | str:
    if isinstance(spec, str):
        return spec
    kind, config = spec["class_name"].removeprefix("Custom>"), dict(spec["config"])
    if "lr" in config:
        config["learning_rate"] = config.pop("lr")
    if kind == "Nadam" and not is_rewritten(spec):
        kind = "Nadam of Keras 2"  # another formula
    if decay := config.pop("decay", 0):
        rate = config["learning_rate"]
        schedule = {"initial_learning_rate": rate, "decay_steps": 1, "decay_rate": decay}
        config["learning_rate"] = {"class_name": "InverseTimeDecay", "config": schedule}
    if writer.is_standalone and "clipnorm" in config:
        config["global_clipnorm"] = config.pop("clipnorm")
    if kind == "RMSprop" and not (is_rewritten(spec) or config.get("momentum")):
        config["epsilon"] **= 2  # it stood outside the root
    return spec | {"class_name": kind, "config": config}


def modern_state(
    optimizer: Optimizer, weights: list[Variable], values: list[np.ndarray], saved: Saved
) -> tuple[list[Variable], list[np.ndarray]]:
    """Keras 2 stored no rate, and at times no count of steps, or a slot that it did not use."""
    assert saved.config
    if saved.writer.release < (2, 0, 6):
        weights = sorted(weights, key=lambda w: w.path)
    steps, *slots = values if values[0].shape == () else [np.zeros(()), *values]
    count, kinds = len(weights), len(optimizer.slots)
    if len(slots) in (kinds * count, (kinds + 1) * count):
        slots = slots[: kinds * count]
        if not is_rewritten(saved.config["compile_config"]["optimizer"]):  # kind after kind
            slots = slots_in_order(optimizer, [slots[i::count] for i in range(count)])
    is_scheduled = callable(optimizer.rate_or_schedule)
    rate = [] if is_scheduled else [np.array(optimizer.learning_rate, np.float32)]
    return weights, [steps, *rate, *slots]
