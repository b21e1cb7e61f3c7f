"""CIFAR-100, by Alex Krizhevsky, Vinod Nair and Geoffrey Hinton."""

from tinynet.arguments import look_up
from tinynet.datasets import hosted
from tinynet.datasets.idx import Split


def load_data(label_mode: str = "fine") -> tuple[Split, Split]:
    """As CIFAR-10, with 100 "fine" or 20 "coarse" classes."""
    labels = look_up("label_mode", label_mode, {"fine": "fine_labels", "coarse": "coarse_labels"})
    names = "cifar-100-python.tar.gz", "cifar-100-python-target_archive"
    train, test = hosted.cifar(*names, labels, ["train"], ["test"])
    return train, test
