"""A user's own data set: finding what a path holds, and holding out a test part."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tinynet.datasets import folders, idx, npz, orientation, table
from tinynet.datasets.examples import Examples, examples_of

TEST_SHARE = 0.2
PART_NAMES = ("train(ing)?", "test(ing)?|t10k", "val(id|idation)?")


@dataclass(frozen=True)
class Dataset:
    """The parts of a data set of your own, each with `images`, `labels` and `sources`."""

    train: Examples  # all of the images, if there is no test part
    test: Examples | None = None

    @property
    def class_names(self) -> list[str]:
        """Numbers by value, then words by alphabet."""
        names = np.unique(self.train.labels).tolist()
        return sorted(names, key=lambda name: int(name) if name.isdecimal() else np.inf)

    def as_stored(self) -> "Dataset":
        """See `Examples.as_stored`."""
        return Dataset(self.train.as_stored(), self.test and self.test.as_stored())

    def split(self) -> tuple[Examples, Examples]:
        """A shuffled training part, and the test part or else a fifth of each class.

        The order depends on the data alone, so that every run is tested on the same images.
        """
        order = np.random.default_rng(0).permutation(len(self.train))
        if self.test is not None:
            return self.train[order], self.test
        labels, is_test = self.train.labels[order], np.zeros(len(order), bool)
        for name in np.unique(labels):
            rows = np.flatnonzero(labels == name)
            is_test[rows[: max(round(len(rows) * TEST_SHARE), len(rows) > 1)]] = True
        if not is_test.any():
            raise ValueError("Each class has only one image, so none can be held out for testing.")
        return self.train[order[~is_test]], self.train[np.sort(order[is_test])]


def load(path: str | Path, shape: tuple[int, ...] | None = None, form: str = "plain") -> Dataset:
    """Read an .npz or CSV file, or a folder of those, of IDX files or of pictures by class.

    `shape` and `form` say how pictures are prepared: see `pictures.prepare`.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if class_folders := picture_parts(path):
        return Dataset(*folders.read(class_folders, shape, form))
    name, parts = read_folder(path) if path.is_dir() else (path.name, read_file(path))
    if len({part.images.shape[1:] for part in parts}) > 1:
        sizes = " and ".join(str(part.images.shape[1:]) for part in parts)
        raise ValueError(f"The training and test images in {path} differ in shape: {sizes}.")
    if orientation.is_transposed(parts[0], name):
        parts = [part.transposed() for part in parts]
    return Dataset(*parts)


def picture_parts(path: Path) -> list[Path]:
    """The folders that hold a folder of pictures for each class, if that is what `path` has."""
    if not path.is_dir() or idx.pairs_in(path):
        return []
    inner = [entry for entry in folders.visible(path) if entry.is_dir()]
    return named_parts(inner, "(?:{})") or [path] * (len(inner) > 1 or not data_files(path))


def data_files(folder: Path) -> list[Path]:
    return [path for path in folders.visible(folder) if path.suffix.lower() in (".npz", ".csv")]


def read_file(path: Path) -> list[Examples]:
    if path.suffix.lower() == ".npz":
        return npz.read(path)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return [table.read(path)]
    raise ValueError(f"{path} is not an .npz or .csv file. For IDX or pictures, give the folder.")


def read_folder(folder: Path) -> tuple[str, list[Examples]]:
    """The name of the first file, and the parts."""
    if pairs := idx.pairs_in(folder):
        return pairs[0][0], [examples_of(folder, *idx.load_split(folder, *p)) for p in pairs]
    files = data_files(folder)
    if not (files := named_parts(files, r"(.*[\W_])?(?:{})[\W_].*") or files * (len(files) == 1)):
        raise ValueError(f"{folder} has several data files, and none is named train. Choose one.")
    found = read_file(files[0])
    if len(found) == 1 and len(files) == 2:
        with contextlib.suppress(table.Unlabelled):
            found.append(read_file(files[1])[-1])
    return files[0].name, found


def named_parts(paths: list[Path], pattern: str) -> list[Path]:
    """The training part, then the test part or, failing that, the validation part."""
    train, test, validation = (
        [path for path in paths if re.fullmatch(pattern.format(name), path.name.lower())]
        for name in PART_NAMES
    )
    for alike in (train, test or validation):
        if train and len(alike) > 1:
            raise ValueError(f"Either {alike[0]} or {alike[1]} could be meant. Keep only one.")
    return train and train + (test or validation)
