"""NumPy's .npz files, such as Keras's mnist.npz. Nothing in them is ever unpickled."""

import math
import zipfile
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from tinynet.datasets.examples import MOST_BYTES, Examples, examples_of

# The names of the images and the labels, first of the training part and then of the test part.
NAMES = (
    [("x_train", "y_train"), ("train_images", "train_labels"), ("x", "y"), ("images", "labels")],
    [("x_test", "y_test"), ("test_images", "test_labels")],
)


def read(path: Path) -> list[Examples]:
    """The parts that the file has: training, test, or both."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {m.filename.lower().removesuffix(".npy"): m for m in archive.infolist()}
            pairs = [next((p for p in part if members.keys() & p), None) for part in NAMES]
            if not any(pairs) or any(pair and not members.keys() >= {*pair} for pair in pairs):
                raise ValueError(
                    f"it holds {list(members)[:10]}, not x_train and y_train, with x_test and "
                    "y_test if there is a test part"
                )
            parts = [[read_array(archive, members[n]) for n in pair] for pair in pairs if pair]
    except MemoryError:
        raise
    except Exception as error:  # zipfile and NumPy have a dozen kinds for a damaged file
        raise ValueError(f"Cannot read {path} as an .npz file: {error}.") from None
    return [examples_of(path, images, labels) for images, labels in parts]


def read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    """NumPy allocates whatever a header claims, so the claim is checked first."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{member.filename} is not compressed as NumPy does it")
    if member.file_size > MOST_BYTES:
        raise ValueError(f"{member.filename} is over the limit of {MOST_BYTES:,} bytes")
    with archive.open(member) as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise ValueError(f"{member.filename} holds Python objects, not numbers or strings")
        if math.prod(shape) * dtype.itemsize != member.file_size - file.tell():
            raise ValueError(f"{member.filename} claims a shape, {shape}, that it does not hold")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
