"""Test accuracy and training time over seeds: python benchmarks/records.py RECIPE SEED...

`mnist-fast` runs beside the fastest published recipe, github.com/tuomaso/train_mnist_fast, in
PyTorch. For both, a short run first loads the kernels.
"""

import multiprocessing
import sys
import time
from typing import Any

import numpy as np

import tinynet as tn
from tinynet.recipes import RECIPES


def with_tinynet(name: str, seed: int, splits: Any) -> tuple[float, float]:
    recipe = RECIPES[name]
    (x, y), test = map(recipe.prepare, splits)
    tn.utils.set_random_seed(seed)
    steps = recipe.epochs * -(-int(len(x) * (1 - recipe.validation_split)) // recipe.batch_size)
    model, began = recipe.build(x.shape[1:], steps=steps), time.perf_counter()
    model.fit(x, y, recipe.batch_size, recipe.epochs, 0, validation_split=recipe.validation_split)
    seconds = time.perf_counter() - began
    return model.evaluate(*test, recipe.batch_size, verbose=0)[1], seconds


def published_in_torch(name: str, seed: int, splits: Any) -> tuple[float, float]:
    import torch
    from torch import nn

    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    (x, y), (x_test, y_test) = (
        (
            (torch.tensor(x)[..., None].movedim(-1, 1) / 255 - 0.1307) / 0.3081,
            torch.tensor(y).long(),
        )
        for x, y in splits
    )
    model = nn.Sequential(
        *(nn.Conv2d(1, 24, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(24, 32, 3), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(800, 256), nn.ReLU(), nn.Linear(256, 10)),
    ).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), betas=(0.7, 0.9), fused=True)
    batches = torch.randperm(len(x)).split(256)
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, len(batches), cycle_momentum=False)
    began = time.perf_counter()
    for rows in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
        cycle.step()
    seconds = time.perf_counter() - began
    with torch.no_grad():
        return (model(x_test).argmax(1) == y_test).double().mean().item(), seconds


def report(train: Any, name: str, seeds: list[int]) -> None:
    splits = RECIPES[name].dataset.load_data()
    train(name, 0, [(x[:600], y[:600]) for x, y in splits])
    accuracies, seconds = np.array([train(name, seed, splits) for seed in seeds]).T * [[100], [1]]
    print(
        f"{name} {train.__name__}: mean {accuracies.mean():.2f}%, from {accuracies.min():.2f} to "
        f"{accuracies.max():.2f}%, in {np.median(seconds):.2f} s (median); {accuracies.round(2)}"
    )


if __name__ == "__main__":
    name, seeds = sys.argv[1], list(map(int, sys.argv[2:]))
    for train in [with_tinynet] + [published_in_torch] * (name == "mnist-fast"):
        process = multiprocessing.get_context("spawn").Process(
            target=report, args=(train, name, seeds)
        )
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(process.exitcode)
