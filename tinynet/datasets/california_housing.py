"""California's districts in the census of 1990, from Kelley Pace and Ronald Barry."""

import numpy as np

from tinynet.arguments import look_up
from tinynet.datasets import hosted
from tinynet.datasets.idx import Split


def load_data(
    version: str = "large",
    path: str = "california_housing.npz",
    test_split: float = 0.2,
    seed: int | None = 113,
) -> tuple[Split, Split]:
    """8 features and the median house price of 20,640 districts, or of 600 if "small"."""
    end = look_up("version", version, {"large": None, "small": 600})
    file = hosted.arrays("california_housing.npz", path)
    x, y = hosted.shuffled(file["x"][:end], file["y"][:end], np.random.RandomState(seed))
    return hosted.split(x, y, test_split)
