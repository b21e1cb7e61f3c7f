"""Seeding, and preparing arrays, files and pictures for a model."""

import random
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tinynet import ops, seeds
from tinynet.autodiff import holds_tracked
from tinynet.layers.layer import name_counts
from tinynet.utils.downloads import get_file
from tinynet.utils.image_folders import image_dataset_from_directory
from tinynet.utils.images import array_to_img, img_to_array, load_img, save_img
from tinynet.utils.progbar import Progbar
from tinynet.utils.py_dataset import (
    PyDataset,
    Sequence,
    pack_x_y_sample_weight,
    unpack_x_y_sample_weight,
)
from tinynet.utils.registry import (
    custom_object_scope,
    get_custom_objects,
    register_keras_serializable,
)
from tinynet.utils.rows import split_dataset, timeseries_dataset_from_array
from tinynet.utils.sequences import pad_sequences

chosen_seed: int | None = None


def set_random_seed(seed: int) -> None:
    """Seed tinynet and, as Keras does, Python's and NumPy's global generators."""
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**32:
        raise ValueError(f"The seed must be an integer from 0 to 2**32 - 1, not {seed!r}.")
    global chosen_seed
    chosen_seed = int(seed)
    seeds.reset(seed)
    random.seed(int(seed))
    np.random.seed(seed)  # noqa: NPY002


def clear_session(free_memory: bool = True) -> None:
    """Start the layers' automatic names afresh. Models are freed as soon as they are dropped."""
    name_counts.clear()


def to_categorical(x: ArrayLike, num_classes: int | None = None) -> np.ndarray:
    """Turn integer labels of shape (...) or (..., 1) into one-hot rows (..., num_classes)."""
    labels = np.asarray(x, np.float64)
    if labels.ndim > 1 and labels.shape[-1] == 1:
        labels = labels[..., 0]
    classes = np.arange(num_classes or int(labels[np.isfinite(labels)].max(initial=0)) + 1)
    if (wrong := labels[~np.isin(labels, classes)]).size:
        raise ValueError(f"The label {wrong[0]:g} is not an integer from 0 to {classes[-1]}.")
    return (labels[..., None] == classes).astype(np.float32)


def class_indices(labels: ArrayLike) -> np.ndarray:
    """From integer labels or one-hot rows."""
    labels = np.asarray(labels)
    return labels.argmax(1) if labels.ndim == 2 and labels.shape[1] > 1 else labels.reshape(-1)


def normalize(x: Any, axis: int = -1, order: int = 2) -> Any:
    """Scale each vector along `axis` to length 1. Zeros stay zeros."""
    x = ops.convert_to_tensor(x) if holds_tracked(x) else np.asarray(x)
    lengths = np.linalg.norm(x, order, axis, keepdims=True)
    return x / np.where(lengths == 0, 1, lengths)


@dataclass(frozen=True)
class Scaled:
    """`values / divisor` without the float copy: a model divides each batch as it takes it.

    `Scaled(images, 255)` needs a quarter of the memory of `images.astype("float32") / 255`.
    """

    values: np.ndarray
    divisor: float

    @property
    def dtype(self) -> np.dtype:
        """Of the batches."""
        return np.dtype(np.float32)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def ndim(self) -> int:
        return self.values.ndim

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, key: int | slice | list[int] | np.ndarray) -> "Scaled":
        return replace(self, values=self.values[key])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.values.astype(np.float32) / self.divisor, dtype)
