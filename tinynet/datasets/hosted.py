"""The data sets that Keras hosts: fetching them, and the preparation that several share."""

import json
import pickle
import tarfile
from collections.abc import Iterable, Sequence

import numpy as np

from tinynet.datasets.idx import Split
from tinynet.utils.downloads import get_file

ORIGIN = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"
HASHES = {
    "boston_housing.npz": "f553886a1f8d56431e820c5b82552d9d95cfcb96d1e678153f8839538947dff5",
    "california_housing.npz": "1a2e3a52e0398de6463aebe6f4a8da34fb21fbb6b934cf88c3425e766f2a1a6f",
    "cifar-10-python.tar.gz": "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",
    "cifar-100-python.tar.gz": "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7",
    "imdb.npz": "69664113be75683a8fe16e3ed0ab59fda8886cb3cd7ada244f7d9544e4676b9f",
    "imdb_word_index.json": "bfafd718b763782e994055a2d397834f",
    "reuters.npz": "d6586e694ee56d7a4e65172e12b3e987c03096cb01eab99753921ef915959916",
    "reuters_word_index.json": "4d44cc38712099c9e383dc6e5f11a921",
}


def checked(name: str, cached_as: str) -> str:
    """The path of a file whose hash has just matched. Only such a file may be unpickled."""
    return get_file(cached_as, ORIGIN + name, file_hash=HASHES[name])


def arrays(name: str, cached_as: str) -> dict[str, np.ndarray]:
    with np.load(checked(name, cached_as), allow_pickle=True) as file:
        return dict(file)


def word_index(name: str, cached_as: str) -> dict[str, int]:
    with open(checked(name, cached_as), "rb") as file:
        return json.load(file)


def cifar(name: str, cached_as: str, labels: str, *parts: Sequence[str]) -> list[Split]:
    """Each part joins the batches so named. They are read from the archive itself, since the hash
    does not vouch for unpacked copies."""
    batches = {}
    with tarfile.open(checked(name, cached_as)) as archive:
        for member in archive:
            batch = member.name.rpartition("/")[2]
            if any(batch in part for part in parts) and (file := archive.extractfile(member)):
                found = pickle.load(file, encoding="bytes")
                images = found[b"data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
                batches[batch] = images.copy(), np.reshape(found[labels.encode()], (-1, 1))
    joined = [map(np.concatenate, zip(*map(batches.pop, part))) for part in parts]
    return [(x, y) for x, y in joined]


def shuffled(x: np.ndarray, y: np.ndarray, generator: np.random.RandomState) -> Split:
    order = generator.permutation(len(x))
    return x[order], y[order]


def split(x: np.ndarray, y: np.ndarray, test_split: float) -> tuple[Split, Split]:
    if not 0 <= test_split < 1:
        raise ValueError(f"test_split must be at least 0 and less than 1, not {test_split!r}.")
    end = int(len(x) * (1 - test_split))
    return (x[:end], y[:end]), (x[end:], y[end:])


def shorter_than(maxlen: int | None, x: np.ndarray, y: np.ndarray, has_start: bool) -> Split:
    kept = np.array([not maxlen or len(words) + has_start < maxlen for words in x])
    if not kept.any():
        raise ValueError(f"No sequence is shorter than maxlen={maxlen}. Raise it.")
    return x[kept], y[kept]


def encoded(
    texts: Iterable[list[int]],
    num_words: int | None,
    skip_top: int,
    start_char: int | None,
    oov_char: int | None,
    index_from: int,
) -> np.ndarray:
    """An array of lists of ids. Those outside `range(skip_top, num_words)` become `oov_char`, or
    are dropped if that is None."""
    start = [] if start_char is None else [start_char]
    rows = [start + [word + index_from for word in words] for words in texts]
    end = num_words or max(map(max, rows))
    if oov_char is None:
        rows = [[word for word in row if skip_top <= word < end] for row in rows]
    else:
        rows = [[word if skip_top <= word < end else oov_char for word in row] for row in rows]
    return np.fromiter(rows, object, len(rows))
