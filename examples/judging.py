"""What `vae.py`, `gan.py` and `diffusion.py` share: their data, and a judge of their digits."""

from collections.abc import Callable, Iterator

import matplotlib.pyplot as plt
import numpy as np

import tinynet as tn
from tinynet import layers

ONE_HOT = np.eye(10, dtype="float32")


def batches(steps: int, size: int = 128) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Random training digits, as rows of 784 pixels from 0 to 1, with one-hot labels."""
    (x, y), _ = tn.datasets.mnist.load_data()
    for rows in np.random.default_rng(0).integers(len(x), size=(steps, size)):
        yield x[rows].reshape(size, 784) / np.float32(255), ONE_HOT[y[rows]]


def spread(images: np.ndarray, labels: np.ndarray) -> float:
    """How much digits of one class differ: a pixel's deviation, as a root mean square."""
    return float(np.mean([images[labels == i].var(0).mean() for i in range(10)]) ** 0.5)


def judge(draw: Callable[[np.ndarray], tn.Tensor], picture: str) -> tuple[float, float]:
    """Asks `draw` for 100 of each digit, by one-hot labels. Returns the share that a classifier
    reads as asked, and their variety, which is 0 if the generator knows one picture a class."""
    asked = np.arange(1000) % 10
    with tn.no_grad():
        drawn = draw(ONE_HOT[asked]).numpy().reshape(-1, 28, 28).clip(0, 1)

    (x, y), (x_test, y_test) = tn.datasets.mnist.load_data()
    classifier = tn.Sequential(
        [
            layers.Reshape((28, 28, 1)),
            layers.Conv2D(16, 5, activation="relu"),
            layers.MaxPooling2D(2),
            layers.Conv2D(32, 3, activation="relu"),
            layers.MaxPooling2D(2),
            layers.Flatten(),
            layers.Dense(10, activation="softmax"),
        ]
    )
    optimizer = tn.optimizers.Adam(0.003)
    classifier.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    classifier.fit(x / np.float32(255), y, batch_size=64, verbose=0)
    _, real = classifier.evaluate(x_test / 255, y_test, verbose=0)
    _, recognised = classifier.evaluate(drawn, asked, verbose=0)
    variety = spread(drawn, asked) / spread(x_test / 255, y_test)

    print(f"Read as the digit asked for: {recognised:.1%} (real test digits: {real:.1%})")
    print(f"Variety within a class: {variety:.0%} of real digits'")
    rows = [np.concatenate(row, 1) for row in np.split(drawn[:100], 10)]
    plt.imsave(picture, np.vstack(rows), cmap="gray")
    print("The first hundred:", picture)
    return recognised, variety
