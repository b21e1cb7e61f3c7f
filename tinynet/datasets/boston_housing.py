"""Boston's districts in the 1970s, from David Harrison and Daniel Rubinfeld."""

import numpy as np

from tinynet.datasets import hosted
from tinynet.datasets.idx import Split


def load_data(
    path: str = "boston_housing.npz", test_split: float = 0.2, seed: int | None = 113
) -> tuple[Split, Split]:
    """13 features and the median house price of 506 districts. It is here for older books: one
    feature assumes that race sets prices, so prefer `california_housing`."""
    file = hosted.arrays("boston_housing.npz", path)
    x, y = hosted.shuffled(file["x"], file["y"], np.random.RandomState(seed))
    return hosted.split(x, y, test_split)
