"""MNIST's handwritten digits, shipped with tinynet. See `mnist_files/README.md` for the credit."""

from pathlib import Path

from tinynet.datasets import idx

CLASS_NAMES = tuple("0123456789")


def load_data(path: str = "mnist.npz") -> tuple[idx.Split, idx.Split]:
    """60,000 training and 10,000 test images of 28x28, with their labels. `path` names Keras's
    cached copy; the same images are here without one."""
    return idx.load_folder(Path(__file__).with_name("mnist_files"))
