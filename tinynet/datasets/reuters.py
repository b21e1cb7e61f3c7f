"""Newswires from Reuters, in 46 topics."""

import numpy as np

from tinynet.datasets import hosted
from tinynet.datasets.idx import Split

TOPICS = """
cocoa grain veg-oil earn acq wheat copper housing money-supply coffee sugar trade reserves ship
cotton carcass crude nat-gas cpi money-fx interest gnp meal-feed alum oilseed gold tin
strategic-metal livestock retail ipi iron-steel rubber heat jobs lei bop zinc orange pet-chem dlr
gas silver wpi hog lead
"""


def load_data(
    path: str = "reuters.npz",
    num_words: int | None = None,
    skip_top: int = 0,
    maxlen: int | None = None,
    test_split: float = 0.2,
    seed: int | None = 113,
    start_char: int | None = 1,
    oov_char: int | None = 2,
    index_from: int = 3,
) -> tuple[Split, Split]:
    """11,228 newswires, encoded as IMDB's reviews are, with their topics."""
    file = hosted.arrays("reuters.npz", path)
    x, y = hosted.shuffled(file["x"], file["y"], np.random.RandomState(seed))
    x, y = hosted.shorter_than(maxlen, x, y, start_char is not None)
    x = hosted.encoded(x, num_words, skip_top, start_char, oov_char, index_from)
    return hosted.split(x, y, test_split)


def get_word_index(path: str = "reuters_word_index.json") -> dict[str, int]:
    """Each word's rank by frequency, from 1."""
    return hosted.word_index("reuters_word_index.json", path)


def get_label_names() -> tuple[str, ...]:
    """The topics, in the order of their labels."""
    return tuple(TOPICS.split())
