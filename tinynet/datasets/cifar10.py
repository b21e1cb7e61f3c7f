"""CIFAR-10, by Alex Krizhevsky, Vinod Nair and Geoffrey Hinton."""

import numpy as np

from tinynet.datasets import hosted
from tinynet.datasets.idx import Split


def load_data() -> tuple[Split, Split]:
    """50,000 training and 10,000 test images of 32x32x3, with labels of shape (n, 1)."""
    names = "cifar-10-python.tar.gz", "cifar-10-batches-py-target_archive"
    parts = [f"data_batch_{i}" for i in range(1, 6)], ["test_batch"]
    (x, y), (x_test, y_test) = hosted.cifar(*names, "labels", *parts)
    return (x, y.astype(np.uint8)), (x_test, y_test.astype(np.uint8))
