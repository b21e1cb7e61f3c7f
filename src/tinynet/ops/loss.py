"""Scoring a classifier. Targets are one-hot rows, or one label for each row of scores."""

import math

import numpy as np

from tinynet.autodiff import Tensor, composite, wrap
from tinynet.ops.activation import log_softmax
from tinynet.ops.arrays import one_hot
from tinynet.ops.elementwise import where


@composite
def softmax_crossentropy(target: Tensor, logits: Tensor) -> Tensor:
    # (..., classes) or (...), and (..., classes) -> (...)
    if target.ndim < logits.ndim:
        target = one_hot(target, logits.shape[-1], logits.dtype)
        # A label that names no class gives NaN, never a loss of zero.
        target = where(target.sum(-1, keepdims=True) == 1, target, math.nan)
    return -(target * log_softmax(logits)).sum(-1)


@composite
def hits(target: Tensor, scores: Tensor) -> Tensor:
    """1 where the highest score is the target's class, else 0."""
    labels = target.data.argmax(-1) if target.ndim == scores.ndim else target.data
    return wrap((scores.data.argmax(-1) == labels).astype(np.float32))


@composite
def penalty(w: Tensor, /, l1: float, l2: float) -> Tensor:
    """l1 * sum(|w|) + l2 * sum(w ** 2)"""
    squares = l2 * (w * w).sum()
    return squares + l1 * abs(w).sum() if l1 else squares
