"""What is timed: a model with its data and training settings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import networks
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


def on_digits(
    model: Callable[[Any], Any], shape: tuple[int, ...], rows: int, batch_size: int, optimizer: str
) -> Callable[[bool], Workload]:
    def make(gpu: bool) -> Workload:
        (x, y), _ = tn.datasets.mnist.load_data()
        x = x[:rows].reshape(rows, *shape).astype("float32") / 255
        if model is networks.autoencoder:
            return Workload(model, x, x, optimizer, batch_size, loss="mse")
        return Workload(model, x, tn.utils.to_categorical(y[:rows]), optimizer, batch_size)

    return make


def on_noise(
    model: Callable[[Any], Any], shape: tuple[int, ...], rows: int, batch_size: int, optimizer: str
) -> Callable[[bool], Workload]:
    def make(gpu: bool) -> Workload:
        rng, size = np.random.default_rng(0), (rows, *shape)
        takes_ids = model in (networks.text, networks.bidirectional, networks.masked)
        x = rng.integers(10_000, size=size) if takes_ids else rng.normal(size=size)
        if model is networks.masked:  # from 20 to 100 words, then padding
            x = np.maximum(x, 1) * (np.arange(100) < rng.integers(20, 101, (rows, 1)))
        y = tn.utils.to_categorical(rng.integers(10, size=rows))
        return Workload(model, x.astype("float32"), y, optimizer, batch_size)

    return make


RECIPE_WORKLOADS = {
    name: partial(from_recipe, name) for name in ("mnist-mlp", "mnist-cnn", "fashion-cnn")
}
# The row counts give the fastest peer epochs of about a second, in multiples of 20 steps.
WIDE_WORKLOADS = {
    "lenet5": on_digits(networks.lenet5, (28, 28, 1), 19_200, 64, "adam"),
    "vgg": on_noise(networks.vgg, (32, 32, 3), 1280, 64, "adam"),
    "residual": on_noise(networks.residual, (32, 32, 3), 2560, 64, "sgd"),
    "strided": on_digits(networks.strided, (28, 28, 1), 15_360, 256, "adam"),
    "odd-channels": on_digits(networks.odd_channels, (28, 28, 1), 12_000, 100, "rmsprop"),
    "pooled": on_noise(networks.pooled, (32, 32, 3), 5120, 64, "adam"),
    "five-by-five": on_noise(networks.five_by_five, (32, 32, 3), 1280, 64, "adam"),
    "strided-norm": on_noise(networks.strided_norm, (32, 32, 3), 10_240, 128, "adam"),
    "tanh-mlp": on_noise(
        lambda k: networks.mlp(k, 256, 512, 256, activation="tanh"), (256,), 102_400, 128, "adam"
    ),
    "wide-mlp": on_noise(lambda k: networks.mlp(k, 512, 1024, 1024), (512,), 40_960, 1024, "adam"),
    "tiny-mlp": on_noise(lambda k: networks.mlp(k, 20, 32, 32), (20,), 320_000, 32, "adam"),
    "online-mlp": on_digits(lambda k: networks.mlp(k, 784, 100), (784,), 10_000, 1, "sgd"),
    "autoencoder": on_digits(networks.autoencoder, (28, 28, 1), 5120, 128, "adam"),
    "lstm": on_digits(networks.lstm, (28, 28), 10_240, 128, "adam"),
    "gru": on_noise(networks.gru, (50, 20), 5120, 32, "rmsprop"),
    "text": on_noise(networks.text, (100,), 7680, 32, "adam"),
    "bidirectional": on_noise(networks.bidirectional, (100,), 1920, 32, "adam"),
    "masked": on_noise(networks.masked, (100,), 3200, 32, "adam"),
    "separable": on_noise(networks.separable, (32, 32, 3), 2560, 64, "adam"),
    "resized": on_noise(networks.resized, (48, 48, 3), 6400, 64, "adam"),
    "noisy-mlp": on_noise(networks.noisy_mlp, (64,), 64_000, 64, "adam"),
    "pairs": on_noise(networks.pairs, (24, 40), 25_600, 64, "adam"),
}
WORKLOADS: dict[str, Callable[[bool], Workload]] = {**RECIPE_WORKLOADS, **WIDE_WORKLOADS}
