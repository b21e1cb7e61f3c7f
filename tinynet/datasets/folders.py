"""A folder of pictures for each class."""

from collections import Counter
from pathlib import Path

import numpy as np

from tinynet import pictures
from tinynet.datasets.examples import Examples, as_names, refuse_oversized

LONGEST_SIDE = 64  # larger pictures are scaled down to this
MOST_NAMED = 10
NOT_PICTURES = (".txt", ".md", ".csv", ".json", ".xml", ".db", ".ini")


def visible(folder: Path, pattern: str = "*") -> list[Path]:
    """In order of name, and without what operating systems and notebooks leave behind."""
    return sorted(
        path
        for path in folder.glob(pattern)
        if not any(part.startswith((".", "__")) for part in path.relative_to(folder).parts)
    )


def read(folders: list[Path], shape: tuple[int, ...] | None, form: str) -> list[Examples]:
    """Each of `folders` holds a folder for each class. With no `shape`, the pictures decide it."""
    listings = [labelled_files(folder) for folder in folders]
    chosen = shape or usual_shape(list(listings[0]))
    parts = []
    for folder, files in zip(folders, listings):
        refuse_oversized(folder, len(files) * int(np.prod(chosen)))
        images = np.empty((len(files), *chosen), np.uint8)
        fill(images, list(files), form)
        sources = [path.relative_to(folder).as_posix() for path in files]
        parts.append((images, as_names(folder, np.array([*files.values()])), np.array(sources)))
    is_grey = not shape and all((x[..., 1:] == x[..., :1]).all() for x, _, _ in parts)
    return [Examples(x[..., 0].copy() if is_grey else x, y, names) for x, y, names in parts]


def fill(images: np.ndarray, files: list[Path], form: str) -> None:
    """One error names several bad pictures, so that they need not be found one run at a time."""
    faults = []
    for image, path in zip(images, files):
        try:
            image[...] = pictures.prepare(path, image.shape, form)
        except ValueError as error:
            faults.append(f"{str(error).rstrip('.')}.")
            if len(faults) == MOST_NAMED:
                break
    if faults:
        raise ValueError(" ".join([*faults, "Move such pictures out of the folder."]))


def picture_files(folder: Path) -> list[Path]:
    """At any depth."""
    files = filter(Path.is_file, visible(folder, "**/*"))
    return [path for path in files if path.suffix.lower() not in NOT_PICTURES]


def labelled_files(folder: Path) -> dict[Path, str]:
    files: dict[Path, str] = {}
    for inner in filter(Path.is_dir, visible(folder)):
        if not (found := picture_files(inner)):
            raise ValueError(f"{inner} should hold the pictures of a class, but it has none.")
        files |= dict.fromkeys(found, inner.name)
    if not files:
        raise ValueError(
            f"{folder} has no IDX files, no .npz or .csv file, and no folder for each class."
        )
    return files


def usual_shape(files: list[Path]) -> tuple[int, int, int]:
    sample = files[:: 1 + len(files) // 50]
    [(size, _)] = Counter(pictures.read(path).size for path in sample).most_common(1)
    scale = min(1, LONGEST_SIDE / max(size))
    return max(1, round(size[1] * scale)), max(1, round(size[0] * scale)), 3
