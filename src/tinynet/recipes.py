"""The named recipes, defined once for the command and the benchmarks."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from tinynet import layers
from tinynet.datasets import fashion_mnist, idx, mnist
from tinynet.models import Sequential
from tinynet.utils import Scaled, to_categorical


@dataclass(frozen=True)
class Recipe:
    dataset: ModuleType
    stack: Callable[[Any, int], list[Any]]  # the layers, from a `layers` module and a class count
    optimizer: str | Callable[[int], Any]  # a name, or a function of the run's number of steps
    epochs: int
    validation_split: float
    is_flat: bool = False  # whether an image goes in as one row of pixels
    batch_size: int = 128

    def prepare(self, split: idx.Split, classes: int = 10) -> tuple[Scaled, np.ndarray]:
        """Pixels from 0 to 1, and one-hot labels."""
        images, labels = split
        shape = (-1,) if self.is_flat else (*images.shape[1:3], -1)
        return Scaled(images.reshape(len(images), *shape), 255), to_categorical(labels, classes)

    def build(self, input_shape: tuple[int, ...], classes: int = 10, steps: int = 1) -> Sequential:
        model = Sequential([layers.Input(input_shape), *self.stack(layers, classes)])
        optimizer = self.optimizer(steps) if callable(self.optimizer) else self.optimizer
        model.compile(optimizer, "categorical_crossentropy", metrics=["accuracy"])
        return model


def mnist_mlp(layers: Any, classes: int) -> list[Any]:
    return [
        layers.Dense(256, activation="relu"),
        layers.Dropout(0.25),
        layers.Dense(128, activation="relu"),
        layers.Dropout(0.25),
        layers.Dense(64, activation="relu"),
        layers.Dropout(0.25),
        layers.Dense(classes, activation="softmax"),
    ]


def mnist_cnn(layers: Any, classes: int) -> list[Any]:
    return [
        layers.Conv2D(32, 3, activation="relu"),
        layers.Conv2D(64, 3, activation="relu"),
        layers.MaxPooling2D(2),
        layers.Dropout(0.25),
        layers.Flatten(),
        layers.Dense(128, activation="relu"),
        layers.Dropout(0.5),
        layers.Dense(classes, activation="softmax"),
    ]


def fashion_cnn(layers: Any, classes: int) -> list[Any]:
    return [
        layers.Conv2D(8, 4, activation="relu"),
        layers.Conv2D(16, 3, activation="relu"),
        layers.Flatten(),
        layers.Dense(16, activation="relu"),
        layers.Dense(classes, activation="softmax"),
    ]


RECIPES = {
    "mnist-mlp": Recipe(mnist, mnist_mlp, "adam", 50, validation_split=0.15, is_flat=True),
    "mnist-cnn": Recipe(mnist, mnist_cnn, "rmsprop", 10, validation_split=0.2),
    "fashion-cnn": Recipe(fashion_mnist, fashion_cnn, "sgd", 5, validation_split=0.2),
}
