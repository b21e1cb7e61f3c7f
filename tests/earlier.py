"""The models behind the files in `fixtures/0.1.0/`, which that version wrote by running this
script. Never write them anew: every release must open what it saved."""

import contextlib
import sys
from pathlib import Path

import numpy as np

import tinynet as tn
from tinynet import layers


class Audio(tn.Model):
    def __init__(self, **others):
        super().__init__(**others)
        self.lstm, self.head = layers.LSTM(2), layers.Dense(1)

    def call(self, x, training=False):
        return self.head(self.lstm(x)) if training else self.lstm(x)


class Scale(layers.Layer):
    def __init__(self, **others):
        super().__init__(**others)
        self.factor = tn.Variable(np.ones(1, "float32"))

    def build(self, input_shape):
        self.offset = self.add_weight((1,), "ones")

    def call(self, x):
        return x * self.factor + self.offset


def long_sequence():
    (model := Audio())(np.ones((1, 16_000, 1), "float32"), training=True)
    return model


def wide_pool():
    return tn.Sequential([tn.Input((512, 512, 1)), layers.Conv2D(2, 1), layers.AvgPool2D(512)])


def large_example():
    return tn.Sequential([tn.Input((4200, 4200, 1)), layers.Conv2D(16, 1), layers.Dense(1)])


def unlucky_weights():
    """Two floats whose bytes spell the start of a heap of strings in HDF5."""
    model = tn.Sequential([tn.Input((8,)), layers.Dense(1)])
    kernel = np.append(np.frombuffer(b"\x00\x00GCOL\x01\x3c", "<f4"), np.full(6, 0.01, "float32"))
    model.set_weights([kernel[:, None], [0.0]])
    return model


def nested(frozen=(0,)):
    base = tn.Sequential([tn.Input((3,)), *(layers.Dense(3) for _ in range(3))])
    for i in frozen:
        base.layers[i].trainable = False
    return tn.Sequential([base, layers.Dense(1)])


def one_unit():
    return tn.Sequential([tn.Input((3,)), layers.Dense(1, "softmax")])


def loose():
    model = tn.Sequential([tn.Input((3,)), Scale(), layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(np.eye(3), np.ones(3), verbose=0)
    return model


def backed_up_run(folder, has_loose, stop_at=None):
    def stop(epoch, logs):
        if epoch == stop_at:
            raise KeyboardInterrupt

    tn.utils.set_random_seed(0)
    stack = [
        layers.RandomRotation(0.1),
        layers.Conv2D(2, 2),
        layers.MaxPooling2D(),
        layers.Flatten(),
    ]
    model = tn.Sequential([tn.Input((5, 5, 1)), *stack, *[Scale()] * has_loose, layers.Dense(1)])
    model.compile("adam", tn.losses.MeanSquaredError(), metrics=[tn.metrics.MeanAbsoluteError()])
    x = np.cos(np.arange(200.0)).round(2).reshape(8, 5, 5, 1)
    callbacks = [
        tn.callbacks.LambdaCallback(on_epoch_begin=stop),
        tn.callbacks.EarlyStopping("loss", patience=9, restore_best_weights=True),
        tn.callbacks.BackupAndRestore(folder),
    ]
    with tn.use_backend("numpy"):
        return model.fit(x, x[:, 0, 0], 4, 4, 0, callbacks).history


MODELS = (long_sequence, wide_pool, large_example, unlucky_weights, nested, one_unit, loose)

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for make in MODELS:
        model = make()
        model.metadata = {"weights": [w.tolist() for w in model.get_weights()]}
        model.save(folder / f"{make.__name__}.{'h5' if make is nested else 'keras'}")
    for has_loose in (False, True):
        with contextlib.suppress(KeyboardInterrupt):
            backed_up_run(folder / f"backup{'_loose' * has_loose}", has_loose, stop_at=2)
