"""What is timed: a model with its data and training settings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import tinynet as tn
from tinynet.recipes import RECIPES


@dataclass(frozen=True)
class Workload:
    model: Callable[[Any], Any]  # builds it from the `tinynet` or the `keras` module
    x: Any
    y: np.ndarray
    optimizer: str
    batch_size: int
    validation_split: float = 0.0
    loss: str = "categorical_crossentropy"

    @property
    def training_rows(self) -> int:
        return int(len(self.y) * (1 - self.validation_split))

    @property
    def steps(self) -> int:
        return -(-self.training_rows // self.batch_size)

    @property
    def metrics(self) -> list[str]:
        return ["accuracy"] if self.loss == "categorical_crossentropy" else []

    def blueprint(self) -> tn.Model:
        """The model in tinynet's layers, for peers that translate it."""
        with tn.use_backend("numpy"):
            return self.model(tn)


def from_recipe(name: str, gpu: bool) -> Workload:
    recipe = RECIPES[name]
    x, y = recipe.prepare(recipe.dataset.load_data()[0])
    if name == "mnist-cnn" and not gpu:  # whole epochs would take the peers half an hour
        x, y = x[:16_000], y[:16_000]

    def model(library: Any) -> Any:
        return library.Sequential([library.Input(x.shape[1:]), *recipe.stack(library.layers, 10)])

    return Workload(model, x, y, recipe.optimizer, recipe.batch_size, recipe.validation_split)


WORKLOADS: dict[str, Callable[[bool], Workload]] = {
    name: partial(from_recipe, name) for name in ("mnist-mlp", "mnist-cnn", "fashion-cnn")
}
