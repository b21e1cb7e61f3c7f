"""Tables of offsets, which let one flat loop walk windows of any rank, stride and dilation."""

import math
from collections.abc import Sequence

import numpy as np

from tinynet.autodiff import Shape
from tinynet.ops.windows import Window


def grid(counts: Sequence[int], pitches: Sequence[int]) -> np.ndarray:
    """The offset of each point of a grid, in an array of shape `counts`."""
    return np.tensordot(np.array(pitches, np.intp), np.indices(counts, np.intp), axes=1)


def pitches(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def odd_lines(floats: int) -> int:
    """A pitch of an odd number of cache lines, so that rows spread over all of a cache's sets."""
    return (-(-floats // 16) | 1) * 16


def window_origins(shape: Shape, window: Window) -> np.ndarray:
    """Where each window starts in a padded (batch, *space, channels): (batch, *positions)."""
    steps = [pitch * stride for pitch, stride in zip(pitches(shape), (1, *window.strides))]
    return grid((shape[0], *window.positions(shape)), steps)


def window_taps(shape: Shape, window: Window) -> np.ndarray:
    """How far each pixel of a window is from its start."""
    steps = [pitch * gap for pitch, gap in zip(pitches(shape)[1:], window.dilation)]
    return grid(window.size, steps).ravel()
