"""A sigmoid's slope is at most 1/4, so little of the gradient reaches a deep network's start."""

import numpy as np

import tinynet as tn
from tinynet import layers

tn.utils.set_random_seed(0)
(x_train, y_train), (x_test, y_test) = tn.datasets.mnist.load_data()
x_train, x_test = (x.reshape(-1, 784).astype("float32") / 255 for x in (x_train, x_test))

for activation in ("sigmoid", "relu"):
    hidden = [layers.Dense(64, activation) for _ in range(8)]
    model = tn.Sequential([tn.Input(shape=(784,)), *hidden, layers.Dense(10, "softmax")])

    loss = tn.losses.sparse_categorical_crossentropy(y_train[:256], model(x_train[:256])).mean()
    gradients = tn.gradients(loss, [layer.kernel for layer in hidden])
    print(f"{activation}: gradient norms, first layer to last:", end=" ")
    print(*(f"{np.linalg.norm(gradient):.0e}" for gradient in gradients))

    model.compile(tn.optimizers.SGD(0.05), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(x_train, y_train, epochs=3, verbose=0)
    print(f"{activation}: test accuracy {model.evaluate(x_test, y_test, verbose=0)[1]:.2%}")
