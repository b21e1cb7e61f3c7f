"""Time `fit` with its plain step, with an overridden `train_step`, and on a generator.

python benchmarks/own_step.py tinynet
python benchmarks/own_step.py keras  # on TensorFlow
"""

import importlib
import itertools
import sys
import time

import numpy as np

STEPS, BATCH = 400, 32


def main(library: str) -> None:
    keras = importlib.import_module(library)
    tape_of = importlib.import_module(library.replace("keras", "tensorflow")).GradientTape

    class Own(keras.Model):
        def train_step(self, data):
            x, y = data
            with tape_of() as tape:
                y_pred = self(x, training=True)
                loss = self.compute_loss(y=y, y_pred=y_pred)
            weights = self.trainable_weights
            self.optimizer.apply(tape.gradient(loss, weights), weights)
            for metric in self.metrics:
                metric.update_state(*([loss] if metric.name == "loss" else [y, y_pred]))
            return {metric.name: metric.result() for metric in self.metrics}

    rng = np.random.default_rng(0)
    x, y = rng.random((STEPS * BATCH, 784), "float32"), rng.integers(10, size=STEPS * BATCH)
    batches = (pair for pair in itertools.cycle(zip(np.split(x, STEPS), np.split(y, STEPS))))
    for name, kind, data in [
        ("plain step", keras.Model, {"x": x, "y": y, "batch_size": BATCH}),
        ("own train_step", Own, {"x": x, "y": y, "batch_size": BATCH}),
        ("generator", keras.Model, {"x": batches, "steps_per_epoch": STEPS}),
    ]:
        inputs = keras.Input((784,))
        hidden = keras.layers.Dropout(0.2)(keras.layers.Dense(128, "relu")(inputs))
        model = kind(inputs, keras.layers.Dense(10, "softmax")(hidden))
        model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
        seconds = []
        for _ in range(4):  # the first compiles
            start = time.perf_counter()
            model.fit(**data, verbose=0)
            seconds.append(time.perf_counter() - start)
        print(f"{name}: {1e3 * min(seconds[1:]) / STEPS:.2f} ms a step")


if __name__ == "__main__":
    main(sys.argv[1])
