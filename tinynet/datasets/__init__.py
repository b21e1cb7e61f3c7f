"""Keras's data sets, each with its `load_data()`; and `load(path)` for data of your own."""

from tinynet.datasets import (
    boston_housing,
    california_housing,
    cifar10,
    cifar100,
    fashion_mnist,
    idx,
    imdb,
    mnist,
    reuters,
)
from tinynet.datasets.own import Dataset, load
