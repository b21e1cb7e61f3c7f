"""The named recipes, defined once for the command and the benchmarks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType

import numpy as np

from tinynet import layers, losses, optimizers
from tinynet.datasets import fashion_mnist, idx, mnist
from tinynet.layers.layer import Layer
from tinynet.models import Sequential
from tinynet.optimizers import Optimizer
from tinynet.pictures.forms import FRAME, form_of
from tinynet.pictures.variations import with_variations
from tinynet.utils import Scaled, to_categorical


@dataclass(frozen=True)
class Recipe:
    dataset: ModuleType
    stack: Callable[[ModuleType, int], list[Layer]]  # from a `layers` module and a class count
    optimizer: str | Callable[[int], Optimizer]  # a name, or a function of the number of steps
    epochs: int
    validation_split: float
    is_flat: bool = False  # whether an image goes in as one row of pixels
    batch_size: int = 128
    label_smoothing: float = 0.0
    variations: int = 0  # of each training image, as other hands would write it

    def prepare(
        self, split: idx.Split, classes: int = 10, class_names: Sequence[str] | None = None
    ) -> tuple[Scaled, np.ndarray]:
        """Pixels from 0 to 1, and one-hot labels. Give `class_names` for training images alone."""
        images, labels = split
        if (
            self.variations
            and class_names
            and images.shape[1:] == (FRAME, FRAME)
            and form_of(images) == "digit"
        ):
            images, labels = with_variations(images, labels, class_names, self.variations)
        shape = (-1,) if self.is_flat else (*images.shape[1:3], -1)
        return Scaled(images.reshape(len(images), *shape), 255), to_categorical(labels, classes)

    def build(self, input_shape: tuple[int, ...], classes: int = 10, steps: int = 1) -> Sequential:
        try:
            model = Sequential([layers.Input(input_shape), *self.stack(layers, classes)])
        except ValueError:  # the convolutions leave nothing of so small an image
            enlarge = layers.UpSampling2D(math.ceil(24 / min(input_shape[:2])))
            model = Sequential([layers.Input(input_shape), enlarge, *self.stack(layers, classes)])
        optimizer = self.optimizer(steps) if callable(self.optimizer) else self.optimizer
        loss = losses.CategoricalCrossentropy(label_smoothing=self.label_smoothing)
        model.compile(optimizer, loss, metrics=["accuracy"])
        return model


def mnist_mlp(layers: ModuleType, classes: int) -> list[Layer]:
    return [
        layers.Dense(256, activation="relu"),
        layers.Dropout(0.25),
        layers.Dense(128, activation="relu"),
        layers.Dropout(0.25),
        layers.Dense(64, activation="relu"),
        layers.Dropout(0.25),
        layers.Dense(classes, activation="softmax"),
    ]


def mnist_cnn(layers: ModuleType, classes: int) -> list[Layer]:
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


def fashion_cnn(layers: ModuleType, classes: int) -> list[Layer]:
    return [
        layers.Conv2D(8, 4, activation="relu"),
        layers.Conv2D(16, 3, activation="relu"),
        layers.Flatten(),
        layers.Dense(16, activation="relu"),
        layers.Dense(classes, activation="softmax"),
    ]


def mnist_fast(layers: ModuleType, classes: int) -> list[Layer]:
    return [
        layers.Conv2D(16, 5, activation="relu"),
        layers.MaxPooling2D(2),
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPooling2D(2),
        layers.Flatten(),
        layers.Dense(128, activation="relu"),
        layers.Dense(classes, activation="softmax"),
    ]


def handwriting(layers: ModuleType, classes: int) -> list[Layer]:
    return [
        layers.Conv2D(32, 5, activation="relu"),
        layers.MaxPooling2D(2),
        layers.Conv2D(48, 3, activation="relu"),
        layers.Conv2D(64, 3, activation="relu"),
        layers.MaxPooling2D(2),
        layers.Flatten(),
        layers.Dense(128, activation="relu"),
        layers.Dense(classes, activation="softmax"),
    ]


def normalized_cnn(layers: ModuleType, classes: int, padding: str) -> list[Layer]:
    def normalized(layer: Layer) -> list[Layer]:
        return [layer, layers.BatchNormalization(momentum=0.9), layers.Activation("relu")]

    stack = []
    for filters in (32, 64):
        for _ in range(2):
            stack += normalized(layers.Conv2D(filters, 3, padding=padding, use_bias=False))
        stack.append(layers.MaxPooling2D(2))
    stack += [layers.Flatten(), layers.Dropout(0.3), *normalized(layers.Dense(128, use_bias=False))]
    return [*stack, layers.Dense(classes, activation="softmax")]


def mnist_best(layers: ModuleType, classes: int) -> list[Layer]:
    return [
        layers.RandomRotation(0.03, fill_mode="constant"),
        layers.RandomZoom(0.1, 0.1, fill_mode="constant"),
        layers.RandomTranslation(0.07, 0.07, fill_mode="constant", interpolation="nearest"),
        *normalized_cnn(layers, classes, "valid"),
    ]


def fashion_best(layers: ModuleType, classes: int) -> list[Layer]:
    return [
        layers.RandomFlip("horizontal"),
        layers.RandomTranslation(0.05, 0.05, fill_mode="constant", interpolation="nearest"),
        *normalized_cnn(layers, classes, "same"),
    ]


def one_cycle(peak: float, warmup: float, weight_decay: float | None, steps: int) -> Optimizer:
    """Adam, with a rate that climbs for a share `warmup` of the run and then falls to zero."""
    climb = int(warmup * steps)
    rate = optimizers.schedules.CosineDecay(
        peak / 25, steps - climb, warmup_target=peak, warmup_steps=climb
    )
    return optimizers.Adam(rate, beta_2=0.99, weight_decay=weight_decay)


QUICK_CYCLE, LONG_CYCLE = (
    partial(one_cycle, 0.006, 0.2, None),
    partial(one_cycle, 0.005, 0.2, 0.05),
)

RECIPES = {
    "mnist-mlp": Recipe(mnist, mnist_mlp, "adam", 50, validation_split=0.15, is_flat=True),
    "mnist-cnn": Recipe(mnist, mnist_cnn, "rmsprop", 10, validation_split=0.2),
    "fashion-cnn": Recipe(fashion_mnist, fashion_cnn, "sgd", 5, validation_split=0.2),
    # The records' settings were chosen on the last 10,000 training images. They train on all.
    "mnist-fast": Recipe(mnist, mnist_fast, QUICK_CYCLE, 1, 0, batch_size=64, label_smoothing=0.2),
    "mnist-best": Recipe(mnist, mnist_best, LONG_CYCLE, 30, 0, label_smoothing=0.1),
    "fashion-best": Recipe(fashion_mnist, fashion_best, LONG_CYCLE, 16, 0, label_smoothing=0.1),
    "handwriting": Recipe(mnist, handwriting, LONG_CYCLE, 2, 0, label_smoothing=0.1, variations=7),
}
