"""Data sets, each as `(x_train, y_train), (x_test, y_test)` in uint8."""

from tinynet.datasets import fashion_mnist, idx, mnist
