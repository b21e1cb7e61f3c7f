"""Film reviews from IMDB, labelled as good or bad, by Andrew Maas and others."""

import numpy as np

from tinynet.datasets import hosted
from tinynet.datasets.idx import Split


def load_data(
    path: str = "imdb.npz",
    num_words: int | None = None,
    skip_top: int = 0,
    maxlen: int | None = None,
    seed: int | None = 113,
    start_char: int | None = 1,
    oov_char: int | None = 2,
    index_from: int = 3,
) -> tuple[Split, Split]:
    """25,000 training and 25,000 test reviews. Each is a list: `start_char`, then each word's rank
    plus `index_from`. An id outside `range(skip_top, num_words)` becomes `oov_char`."""
    file, generator = hosted.arrays("imdb.npz", path), np.random.RandomState(seed)
    parts = [hosted.shuffled(file[f"x_{p}"], file[f"y_{p}"], generator) for p in ("train", "test")]
    (x, y), (x_test, y_test) = (
        hosted.shorter_than(maxlen, *part, start_char is not None) for part in parts
    )
    both = hosted.encoded([*x, *x_test], num_words, skip_top, start_char, oov_char, index_from)
    return (both[: len(x)], y), (both[len(x) :], y_test)


def get_word_index(path: str = "imdb_word_index.json") -> dict[str, int]:
    """Each word's rank by frequency, from 1."""
    return hosted.word_index("imdb_word_index.json", path)
