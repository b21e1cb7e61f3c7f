"""Telling images that are stored column by column, as EMNIST's and MATLAB's are."""

import re

import numpy as np

from tinynet.datasets import mnist
from tinynet.datasets.examples import Examples

EMNIST = re.compile(r"(?<![a-z])emnist.*(ubyte|\.gz|\.csv)$", re.IGNORECASE)


def is_transposed(examples: Examples, file_name: str) -> bool:
    """Digits show it themselves. For other characters, the file's name must tell."""
    sample = examples[np.random.default_rng(0).permutation(len(examples))[:5000]]
    is_emnist = bool(EMNIST.search(file_name))
    shape = sample.images.shape[1:]
    if shape != (shape[0], shape[0]):
        return False
    if not {*mnist.CLASS_NAMES} <= {*sample.labels.tolist()}:
        return is_emnist
    means = digit_means(sample.images, sample.labels)
    across, down = (spread(means[1].sum(axis)) for axis in (0, 1))  # of the ones
    if is_emnist:
        return not down > 1.5 * across  # unless somebody has already turned them
    if shape != (28, 28) or not across > 1.5 * down:
        return False
    images, labels = mnist.load_data()[1]
    usual = digit_means(images, labels.astype(str)).reshape(10, -1)
    likeness = np.corrcoef(means.transpose(0, 2, 1).reshape(10, -1), usual)[:10, 10:]
    return bool(np.mean(likeness.argmax(1) == np.arange(10)) >= 0.8)


def digit_means(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.stack([images[labels == name].mean(0) for name in mnist.CLASS_NAMES])


def spread(ink: np.ndarray) -> float:
    """The variance of the ink's place along a line."""
    return float(np.cov(np.arange(len(ink)), aweights=ink + 1e-9, ddof=0))
