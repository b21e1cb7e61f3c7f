"""A sequence at another length, as `tf.image.resize` makes it along each axis of an image."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tinynet.arguments import look_up
from tinynet.autodiff import Tensor, as_tensor, composite


def cubic(d: np.ndarray) -> np.ndarray:
    """Keys's, with a = -1/2."""
    return np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)


def lanczos(lobes: int, d: np.ndarray) -> np.ndarray:
    return np.sinc(d) * np.sinc(d / lobes)


# How far each filter reaches, and its weight at a distance within that
FILTERS: dict[str, tuple[int, Callable[[np.ndarray], np.ndarray]]] = {
    "bilinear": (1, lambda d: 1 - d),
    "bicubic": (2, cubic),
    "lanczos3": (3, partial(lanczos, 3)),
    "lanczos5": (5, partial(lanczos, 5)),
}
INTERPOLATIONS = {name: name for name in ("nearest", "area", *FILTERS)}


def sources(old: int, new: int, interpolation: str, antialias: bool) -> tuple[np.ndarray, ...]:
    """The old pixels that each new one is made of, and their weights: both (taps, new)."""
    interpolation, scale = look_up("interpolation", interpolation, INTERPOLATIONS), old / new
    # In float32, as in TensorFlow, since rounding decides which pixel is the nearest.
    centres = (np.arange(new, dtype=np.float32) + 0.5) * np.float32(scale)
    if interpolation == "nearest":
        return np.minimum(centres.astype(np.int64), old - 1)[None], np.ones((1, new))
    if interpolation == "area":  # each old pixel counts as much as the new one covers of it
        reach, weigh = (scale + 1) / 2, lambda d: np.minimum((scale + 1) / 2 - d, min(scale, 1))
        stretch = 1.0
    else:
        reach, weigh = FILTERS[interpolation]
        stretch = max(scale, 1) if antialias else 1
    if interpolation == "bicubic" and not antialias:  # TensorFlow looks its weights up in a table
        centres = np.round(centres * 1024) / 1024
    first = np.floor(centres - 0.5 - reach * stretch).astype(np.int64) + 1
    places = first + np.arange(np.ceil(2 * reach * stretch), dtype=np.int64)[:, None]
    distances = abs(places + 0.5 - centres) / stretch
    weights = np.where((distances < reach) & (places >= 0) & (places < old), weigh(distances), 0)
    return np.clip(places, 0, old - 1), weights / weights.sum(0)


@composite
def resample(x: Tensor, /, length: int, interpolation: str, antialias: bool) -> Tensor:
    """(batch, steps, channels) -> (batch, length, channels)"""
    if not len(x):  # an empty batch only shows the shape
        return x.reshape(0, length, x.shape[2])
    places, weights = sources(x.shape[1], length, interpolation, antialias)
    return (x[:, places] * as_tensor(weights[..., None].astype(x.dtype))).sum(1)
