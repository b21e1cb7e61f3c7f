"""Labelled images in one form, whatever file they came from, and the limits on their size."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tinynet.datasets import pixels
from tinynet.datasets.classes import class_name, places_of

MOST_BYTES = 1 << 30  # of one array: 1.3 million images of 28x28
MOST_CLASSES = 4096
FEW_COLUMNS = 64  # a row of fewer is more likely to be measurements than an image
MEASUREMENTS = "its {} columns look like measurements, not the pixels of an image."


@dataclass(frozen=True)
class Examples:
    images: np.ndarray  # uint8: (count, height, width), or (count, height, width, channels)
    labels: np.ndarray  # each image's class name
    sources: np.ndarray  # where each image is: its file, its line, or its index
    stored_range: pixels.Range = pixels.BYTES  # black and white in the file
    is_stored_transposed: bool = False

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice | np.ndarray) -> "Examples":
        images, labels, sources = self.images[rows], self.labels[rows], self.sources[rows]
        return replace(self, images=images, labels=labels, sources=sources)

    def indices(self, class_names: Sequence[str]) -> np.ndarray:
        """Each image's place in `class_names`, by name."""
        present, inverse = np.unique(self.labels, return_inverse=True)
        if -1 in (places := places_of(present.tolist(), class_names)):
            known = ", ".join(class_names[:20]) + ", ..." * (len(class_names) > 20)
            unknown = str(present[places.index(-1)])
            raise ValueError(f"The data has a class {unknown!r}, but the model knows {known}.")
        return np.array(places)[inverse]

    def fits(self, class_names: Sequence[str]) -> bool:
        """Whether every image's class is among `class_names`."""
        return -1 not in places_of(np.unique(self.labels).tolist(), class_names)

    def transposed(self) -> "Examples":
        images = np.ascontiguousarray(self.images.swapaxes(1, 2))
        return replace(self, images=images, is_stored_transposed=not self.is_stored_transposed)

    def as_stored(self) -> "Examples":
        """Neither turned nor brightened: what models and runs of format 1 learned from."""
        examples = self.transposed() if self.is_stored_transposed else self
        black, white = self.stored_range
        if black == 0 and 1 < white < 255:
            images = pixels.as_bytes(examples.images, 0, 255 * 255 / white)
            return replace(examples, images=images, stored_range=pixels.BYTES)
        return examples

    def fingerprint(self) -> int:
        """Changes with the examples. Pictures count by file name, however they were prepared."""
        content = self.sources if self.sources.dtype.kind == "U" else self.images
        return zlib.crc32(np.ascontiguousarray(content).data, zlib.crc32(self.labels.tobytes()))


def in_an_array(image: int, pixel: int, value: float) -> str:
    return f"image {image} has the value {value:g}"


def examples_of(
    path: Path,
    images: np.ndarray,
    labels: ArrayLike,
    sources: ArrayLike | None = None,
    place: Callable[[int, int, float], str] = in_an_array,
) -> Examples:
    """Check the arrays that were read from `path`, and bring them to the one form."""
    labels = np.asarray(labels)
    if images.ndim < 2 or labels.shape[:1] != images.shape[:1] or not images.size:
        raise ValueError(
            f"{path} has images of shape {images.shape} and labels of shape {labels.shape}, "
            "which is not one label for each of one or more images."
        )
    sources = np.arange(len(images)) if sources is None else np.asarray(sources)
    grid, names = as_grid(path, images), as_names(path, labels)
    try:
        if images.ndim == 2 and are_measurements(images):
            raise ValueError(MEASUREMENTS.format(images.shape[1]))
        stored_range = pixels.range_of(grid, place)
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from None
    return Examples(pixels.as_bytes(grid, *stored_range), names, sources, stored_range)


def are_measurements(rows: np.ndarray) -> bool:
    """Few columns, with fractions that bytes would lose."""
    is_short = rows.shape[1] < FEW_COLUMNS and rows.dtype.kind == "f"
    return is_short and np.mean((abs(rows) > 1.5) & (rows != rows.round())) > 0.1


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


def refuse_oversized(path: Path | str, size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(f"{path} needs {size:,} bytes for one array. The limit is {MOST_BYTES:,}.")
