"""MNIST and Fashion-MNIST, with Keras's `load_data()`; and `load(path)` for data of your own."""

from tinynet.datasets import fashion_mnist, idx, mnist
from tinynet.datasets.own import Dataset, load
