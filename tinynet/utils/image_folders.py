"""A folder of pictures for each class, read a batch at a time, in Keras's order."""

import functools
import operator
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tinynet.arguments import look_up, per_axis, refuse_unsupported
from tinynet.files import Where
from tinynet.ops.resampling import INTERPOLATIONS, sources
from tinynet.utils.dataset import Dataset
from tinynet.utils.images import MODES, in_mode, middle, opened
from tinynet.utils.rows import any_seed, dataset_of_rows

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png")


def visible(names: Iterable[str]) -> list[str]:
    """In order, and without what operating systems and notebooks leave behind."""
    return sorted(name for name in names if not name.startswith((".", "__MACOSX")))


def class_folders(directory: Where, chosen: Iterable[str] | None) -> list[str]:
    found = visible(entry.name for entry in os.scandir(directory) if entry.is_dir())
    names = found if chosen is None else list(chosen)
    if not names:
        raise ValueError(f"{directory} should hold a folder for each class, but it has none.")
    for name in names:
        if names.count(name) > 1 or not os.path.isdir(os.path.join(directory, name)):
            raise ValueError(f"The class {name!r} must name one of the folders {found}, once.")
    return names


def files_under(folder: Where, suffixes: tuple[str, ...], follow_links: bool) -> list[str]:
    def refuse(error: OSError) -> None:
        raise error

    listed = {}
    for root, folders, files in os.walk(folder, onerror=refuse, followlinks=follow_links):
        folders[:], listed[root] = visible(folders), visible(files)
    paths = (os.path.join(root, name) for root in sorted(listed) for name in listed[root])
    return [path for path in paths if path.lower().endswith(suffixes)]


@functools.lru_cache(64)
def taps(old: int, new: int, interpolation: str, channels: int) -> list[tuple[np.ndarray, ...]]:
    places, weights = sources(old, new, interpolation, False)
    return list(zip(places, weights.astype(np.float32)[..., None].repeat(channels, -1)))


def resized(x: np.ndarray, size: Sequence[int], interpolation: str) -> np.ndarray:
    """`ops.image.resize` on the host. Of a large photo, only the rows that count become floats."""
    *_, height, width, channels = x.shape
    if height != size[0]:
        parts = (x.take(i, -3) * w[:, None] for i, w in taps(height, size[0], interpolation, 1))
        x = functools.reduce(operator.iadd, parts)
    if width != size[1]:
        parts = (x.take(j, -2) * w for j, w in taps(width, size[1], interpolation, channels))
        x = functools.reduce(operator.iadd, parts)
    return x.astype(np.float32)


def smart_resize(x: ArrayLike, size: Sequence[int], interpolation: str = "bilinear") -> np.ndarray:
    """Resize the middle of a picture, or of each in a batch, keeping its proportions."""
    x = np.asarray(x)
    if x.ndim not in (3, 4):
        raise ValueError(f"Pictures are ([batch,] height, width, channels), not {x.shape}.")
    left, top, right, bottom = middle(*x.shape[-3:-1], *per_axis("size", size, 2))
    return resized(x[..., top:bottom, left:right, :], size, interpolation)


def padded(x: np.ndarray, size: Sequence[int], interpolation: str) -> np.ndarray:
    """All of the picture, between black bars. TensorFlow rounds these lengths in float32."""
    old, new = np.array([x.shape[:2], size], np.float32)
    exact = old / max(old / new)
    inner, before = np.maximum(exact, 1).astype(int), ((new - exact) / 2).astype(int)
    x = resized(x, inner.tolist(), interpolation)
    return np.pad(x, [*zip(before, size - inner - before), (0, 0)])


def targets_of(labels: np.ndarray, label_mode: str, classes: int) -> np.ndarray:
    if label_mode == "int":
        return labels.astype(np.float32 if labels.dtype.kind == "f" else np.int32)
    if label_mode == "binary" and classes != 2:
        raise ValueError(f'label_mode="binary" needs 2 classes, but there are {classes}.')
    if not np.isin(labels, range(classes)).all():
        raise ValueError(f"With {classes} classes, labels must be from 0 to {classes - 1}.")
    columns = [1] if label_mode == "binary" else range(classes)
    return np.equal.outer(labels, columns).astype(np.float32)


def image_dataset_from_directory(
    directory: Where,
    labels: str | Sequence[float] | None = "inferred",
    label_mode: str | None = "int",
    class_names: Sequence[str] | None = None,
    color_mode: str = "rgb",
    batch_size: int | None = 32,
    image_size: int | Sequence[int] = (256, 256),
    shuffle: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    subset: str | None = None,
    interpolation: str = "bilinear",
    follow_links: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    data_format: str | None = None,
    *,
    verbose: bool = True,
) -> Dataset | list[Dataset]:
    """Batches of pictures, from 0 to 255, with their labels. The data set has `class_names` and
    `file_paths`. `subset="both"` gives the training and the validation part."""
    refuse_unsupported("image_dataset_from_directory", data_format=data_format)
    mode, size = look_up("color_mode", color_mode, MODES), per_axis("image_size", image_size, 2)
    look_up("interpolation", interpolation, INTERPOLATIONS)
    is_inferred = isinstance(labels, str) and labels == "inferred"
    if label_mode not in ("int", "categorical", "binary", None):
        raise ValueError(f"Unknown label_mode {label_mode!r}. Choose int, categorical or binary.")
    if class_names is not None and not (is_inferred and label_mode):
        raise ValueError('class_names needs labels="inferred" and a label_mode.')
    if crop_to_aspect_ratio and pad_to_aspect_ratio:
        raise ValueError("Choose one of crop_to_aspect_ratio and pad_to_aspect_ratio.")
    if (validation_split or subset) and not (subset and 0 < (validation_split or 0) < 1):
        raise ValueError("Give both a validation_split between 0 and 1, and a subset.")
    if subset and shuffle and seed is None:
        raise ValueError("validation_split needs a seed, or else the subsets would overlap.")

    names = class_folders(directory, class_names) if is_inferred and label_mode else None
    folders = [os.path.join(directory, name) for name in names or [""]]
    listings = [files_under(folder, SUFFIXES, follow_links) for folder in folders]
    paths, targets = [path for listing in listings for path in listing], None
    if labels is not None and label_mode:
        y = np.repeat(range(len(folders)), list(map(len, listings))) if names else np.array(labels)
        if y.shape != (len(paths),) or y.dtype.kind not in "biuf":
            raise ValueError(f'labels must be "inferred", None, or {len(paths)} numbers.')
        names = names or [str(label) for label in np.unique(y)]
        targets = targets_of(y, label_mode, len(names))
    if verbose:
        print(
            f"Found {len(paths)} files" + (f" belonging to {len(names)} classes." if names else ".")
        )

    fit = smart_resize if crop_to_aspect_ratio else padded if pad_to_aspect_ratio else resized
    seed = any_seed(seed)
    order = np.random.RandomState(seed).permutation(len(paths)) if shuffle else range(len(paths))
    end = len(paths) - int((validation_split or 0) * len(paths))
    parts = {"training": order[:end], "validation": order[end:]}

    def batch(rows: np.ndarray) -> Any:
        x = np.empty((len(rows), *size, len(mode)), np.float32)
        for image, row in zip(x, rows):
            pixels = np.atleast_3d(np.asarray(in_mode(opened(paths[row]), mode)))
            image[...] = fit(pixels, size, interpolation)
        return x if targets is None else (x, targets[rows])

    def part(name: str) -> Dataset:
        if not len(rows := look_up("subset", name, parts)):
            raise ValueError(f"{directory} has no pictures ({', '.join(SUFFIXES)}) for {name}.")
        if subset and verbose:
            print(f"Using {len(rows)} files for {name}.")
        reshuffles = shuffle and (subset, name) != ("both", "validation")
        dataset = dataset_of_rows(rows, batch, batch_size, seed if reshuffles else None)
        vars(dataset).update(class_names=names, file_paths=[paths[row] for row in rows])
        return dataset

    return [part(name) for name in parts] if subset == "both" else part(subset or "training")
