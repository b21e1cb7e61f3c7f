"""Fashion-MNIST, by Zalando Research (MIT licence, (c) 2017 Zalando SE)."""

from pathlib import Path

from tinynet.datasets import idx
from tinynet.datasets.classes import CLOTHES

CLASS_NAMES = CLOTHES
DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
MIRRORS = (
    "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
)
# Of each file once uncompressed, so that it does not matter who compressed it.
SHA256 = {
    "train-images-idx3-ubyte": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "t10k-images-idx3-ubyte": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
}


def is_at_hand() -> bool:
    """Whether `load_data` can do without a download."""
    from tinynet.datasets.download import cache_of

    folders = DEBIAN_FOLDER, cache_of("fashion-mnist")
    return any(all(idx.find(folder, name) for name in idx.NAMES) for folder in folders)


def load_data() -> tuple[idx.Split, idx.Split]:
    """60,000 training and 10,000 test images of 28x28: Debian's copy, or a cached download."""
    if all(idx.find(DEBIAN_FOLDER, name) for name in idx.NAMES):
        return idx.load_folder(DEBIAN_FOLDER)
    from tinynet.datasets.download import cached_folder

    return idx.load_folder(cached_folder("fashion-mnist", SHA256, MIRRORS))
