"""`tf.data`."""

from tinynet import absent
from tinynet.utils.dataset import AUTOTUNE, INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Dataset

__all__ = ["AUTOTUNE", "INFINITE_CARDINALITY", "UNKNOWN_CARDINALITY", "Dataset", "experimental"]

experimental = absent.namespace(
    "data.experimental", AUTOTUNE=AUTOTUNE, cardinality=Dataset.cardinality
)
