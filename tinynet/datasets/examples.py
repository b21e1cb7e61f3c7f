"""Labelled images in one form, whatever file they came from, and the limits on their size."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

MOST_BYTES = 1 << 30  # of one array: 1.3 million images of 28x28
MOST_CLASSES = 4096


@dataclass(frozen=True)
class Examples:
    images: np.ndarray  # uint8: (count, height, width), or (count, height, width, channels)
    labels: np.ndarray  # each image's class name
    sources: np.ndarray  # where each image is: its file, its line, or its index

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice | np.ndarray) -> "Examples":
        return Examples(self.images[rows], self.labels[rows], self.sources[rows])

    def indices(self, class_names: Sequence[str]) -> np.ndarray:
        """Each image's place in `class_names`. Where those are words, a number is a place."""
        places = {}
        if not any(name.isdecimal() for name in class_names):
            places = {str(i): i for i in range(len(class_names))}
        # A folder cannot be called "T-shirt/top".
        places |= {name.replace("/", "_"): i for i, name in enumerate(class_names)}
        places |= {name: i for i, name in enumerate(class_names)}
        present, inverse = np.unique(self.labels, return_inverse=True)
        if unknown := [name for name in present.tolist() if name not in places]:
            known = ", ".join(class_names[:20]) + ", ..." * (len(class_names) > 20)
            raise ValueError(f"The data has a class {unknown[0]!r}, but the model knows {known}.")
        return np.array([places[name] for name in present])[inverse]

    def fingerprint(self) -> int:
        """Changes with the examples. Pictures count by file name, however they were prepared."""
        content = self.sources if self.sources.dtype.kind == "U" else self.images
        return zlib.crc32(np.ascontiguousarray(content).data, zlib.crc32(self.labels.tobytes()))


def examples_of(
    path: Path, images: np.ndarray, labels: ArrayLike, sources: ArrayLike | None = None
) -> Examples:
    """Check the arrays that were read from `path`, and bring them to the one form."""
    labels = np.asarray(labels)
    if images.ndim < 2 or labels.shape[:1] != images.shape[:1] or not images.size:
        raise ValueError(
            f"{path} has images of shape {images.shape} and labels of shape {labels.shape}, "
            "which is not one label for each of one or more images."
        )
    sources = np.arange(len(images)) if sources is None else np.asarray(sources)
    return Examples(as_bytes(path, as_grid(path, images)), as_names(path, labels), sources)


def as_grid(path: Path, images: np.ndarray) -> np.ndarray:
    if images.ndim == 2 and is_square(images.shape[1]):
        return images.reshape(len(images), math.isqrt(images.shape[1]), -1)
    if images.ndim == 4 and images.shape[1] in (1, 3) and images.shape[3] not in (1, 3):
        images = images.transpose(0, 2, 3, 1)  # channels first, as PyTorch has them
    if images.ndim == 2 or images.shape[3:] not in ((), (1,), (3,)):
        raise ValueError(
            f"Each image in {path} has shape {images.shape[1:]}. It must be (height, width), with "
            "1 or 3 channels, or the pixels of a square in one row."
        )
    return images[..., 0] if images.shape[3:] == (1,) else images


def is_square(count: int) -> bool:
    return count > 0 and math.isqrt(count) ** 2 == count


def as_bytes(path: Path, images: np.ndarray) -> np.ndarray:
    """Pixels that run from 0 to 1 are stretched to 255."""
    if images.dtype.kind not in "biuf":
        raise ValueError(f"The pixels in {path} are of type {images.dtype}, not numbers.")
    low, high = images.min(), images.max()
    if not 0 <= low <= high <= 255:
        raise ValueError(f"The pixels in {path} run from {low} to {high}, not within 0 to 255.")
    if images.dtype == np.uint8 and high > 1:
        return images
    pixels = np.empty(images.shape, np.uint8)
    for start in range(0, len(images), 1024):  # never a float copy of them all
        rows = slice(start, start + 1024)
        pixels[rows] = np.rint(images[rows].astype(np.float32) * (255 if high <= 1 else 1))
    return pixels


def as_names(path: Path, labels: np.ndarray) -> np.ndarray:
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    elif labels.ndim == 2 and labels.dtype.kind in "biuf":
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all()):
            raise ValueError(f"The labels in {path} have shape {labels.shape} but are not one-hot.")
        labels = labels.argmax(1)
    if labels.ndim != 1 or labels.dtype.kind not in "biufUS":
        raise ValueError(f"The labels in {path}, {labels.dtype} {labels.shape}, are not classes.")
    if (
        labels.dtype.kind == "f"
        and (wrong := labels[~np.isfinite(labels) | (labels != labels.round())]).size
    ):
        raise ValueError(f"The label {wrong[0]} in {path} is not a whole number.")
    present, inverse = np.unique(labels, return_inverse=True)
    if len(present) > MOST_CLASSES:
        raise ValueError(f"{path} has {len(present):,} classes. The limit is {MOST_CLASSES:,}.")
    names = [class_name(label) for label in present.tolist()]
    if max(map(len, names)) > 255:
        raise ValueError(f"A label in {path} is longer than the limit of 255 characters.")
    return np.array(names)[inverse]


def class_name(label: object) -> str:
    """7, "07" and "7.0" are all the class "7"."""
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    try:
        number = float(text)
    except ValueError:
        return text.strip()
    return str(int(number)) if number.is_integer() and "_" not in text else text.strip()


def refuse_oversized(path: Path | str, size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(f"{path} needs {size:,} bytes for one array. The limit is {MOST_BYTES:,}.")
