"""Try learning rates on a logarithmic scale: too low crawls, and too high never settles."""

import numpy as np

import tinynet as tn
from tinynet import layers

(x_train, y_train), (x_test, y_test) = tn.datasets.mnist.load_data()
x_train, x_test = (x.reshape(-1, 784).astype("float32") / 255 for x in (x_train, x_test))

losses, models = {}, {}
for rate in np.logspace(-5, 0, 11):
    tn.utils.set_random_seed(0)  # every rate starts from the same weights
    model = tn.Sequential([layers.Dense(128, "relu"), layers.Dense(10, "softmax")])
    model.compile(tn.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["accuracy"])
    history = model.fit(x_train, y_train, 128, epochs=3, verbose=0, validation_split=0.1).history
    losses[rate], models[rate] = history["val_loss"][-1], model
    print(
        f"{rate:.0e}  validation loss {losses[rate]:.3f}  {'#' * min(int(25 * losses[rate]), 60)}"
    )

# The validation digits chose the rate, so only the test digits can judge the result.
best = min(losses, key=losses.get)
accuracy = models[best].evaluate(x_test, y_test, verbose=0)[1]
print(f"Best rate: {best:.0e}, with a test accuracy of {accuracy:.2%}")
