"""Pages of plain digits, and a model that reads them, for the tests of `predict` and `draw`."""

import functools

import numpy as np
from PIL import Image, ImageDraw

import tinynet as tn
from tinynet import layers

TURN = np.linspace(0, 2 * np.pi, 24)
STROKES = {  # in a square of side 1
    "0": np.column_stack([0.5 + 0.45 * np.sin(TURN), 0.5 + 0.5 * np.cos(TURN)]),
    "1": [(0.55, 0), (0.45, 1)],
    "7": [(0, 0.03), (1, 0), (0.4, 1)],
}


def page_of(rows, size=80):
    """Digits of height `size`. Row r's digit i is centred on (i + 1.5, 2 * r + 1.5) * size."""
    page = Image.new("L", ((max(map(len, rows)) + 2) * size, (2 * len(rows) + 1) * size), 255)
    for r, row in enumerate(rows):
        for i, digit in enumerate(row):
            if digit != " ":
                points = np.multiply(STROKES[digit], (0.65, 1)) + np.array([i + 1.175, 2 * r + 1])
                line = (points * size).ravel().tolist()
                ImageDraw.Draw(page).line(line, 0, size // 10, "curve")
    return page


@functools.cache
def small_reader():
    (x, y), _ = tn.datasets.mnist.load_data()
    with tn.use_backend("numpy"):
        tn.utils.set_random_seed(0)
        stack = [layers.Flatten(), layers.Dense(48, "relu"), layers.Dense(10, "softmax")]
        model = tn.Sequential([tn.Input((28, 28)), *stack])
        model.compile(tn.optimizers.Adam(0.005), "sparse_categorical_crossentropy")
        model.fit(x[:12_000] / np.float32(255), y[:12_000], batch_size=128, verbose=0)
    model.metadata |= {"class_names": list("0123456789"), "image_shape": [28, 28], "divisor": 255}
    model.metadata |= {"form": "digit", "data": "mnist", "held_out_from": None}
    return model
