"""Linear and logistic regression are networks of one layer."""

import numpy as np

import tinynet as tn
from tinynet import layers

tn.utils.set_random_seed(0)
(images, labels), (test_images, test_labels) = tn.datasets.mnist.load_data()

# Linear: how much ink is in a digit's lower half, given the ink in each row of its upper half?
ink = images.mean(axis=2) / 255
x, y = ink[:, :14], ink[:, 14:].sum(axis=1)
linear = tn.Sequential([tn.Input(shape=(14,)), layers.Dense(1)])
linear.compile(tn.optimizers.SGD(0.05, momentum=0.9), loss="mse")
linear.fit(x, y, batch_size=256, epochs=20, verbose=0)

# This problem also has an exact answer.
with_ones = np.column_stack([x, np.ones(len(x))])
exact = np.mean((with_ones @ np.linalg.lstsq(with_ones, y)[0] - y) ** 2)
learned = linear.evaluate(x, y, verbose=0)
print(f"Squared error: gradient descent {learned:.4f}, least squares {exact:.4f}")


# Logistic: is it a 3 or a 5? A sigmoid turns the same weighted sum into a probability.
def threes_and_fives(images, labels):
    chosen = np.isin(labels, (3, 5))
    return images[chosen].reshape(-1, 784) / 255, labels[chosen] == 5


logistic = tn.Sequential([tn.Input(shape=(784,)), layers.Dense(1, activation="sigmoid")])
logistic.compile(tn.optimizers.SGD(0.1), loss="binary_crossentropy", metrics=["accuracy"])
logistic.fit(*threes_and_fives(images, labels), epochs=10, verbose=0)
_, accuracy = logistic.evaluate(*threes_and_fives(test_images, test_labels), verbose=0)
print(f"3 against 5: {accuracy:.2%}")
