"""Scoring a model. Each loss and accuracy gives one value for each row of its last axis.

A classifier's targets are one-hot rows, or one label for each row of scores.
"""

import math

import numpy as np

from tinynet.autodiff import Tensor, composite
from tinynet.ops.activation import log_softmax
from tinynet.ops.arrays import argmax, one_hot
from tinynet.ops.core import cast, log
from tinynet.ops.elementwise import exp, maximum, where


@composite
def softmax_crossentropy(target: Tensor, logits: Tensor) -> Tensor:
    """-sum(target * log_softmax(logits)) over the last axis, for one-hot rows or labels."""
    # (..., classes) or (...), and (..., classes) -> (...)
    if target.ndim < logits.ndim:
        target = one_hot(target, logits.shape[-1], dtype=logits.dtype)
        # A label that names no class gives NaN, never a loss of zero.
        target = where(target.sum(-1, keepdims=True) == 1, target, math.nan)
    logs = log_softmax(logits)
    # A class that is masked with -inf costs nothing unless it is the target.
    return -(target * where((target == 0) & (logs == -math.inf), 0, logs)).sum(-1)


@composite
def hits(target: Tensor, scores: Tensor) -> Tensor:
    """1 where the highest score is the target's class, else 0."""
    labels = argmax(target, -1) if target.ndim == scores.ndim else target
    return cast(argmax(scores, -1) == labels, np.float32)


@composite
def sigmoid_crossentropy(target: Tensor, logits: Tensor) -> Tensor:
    """The mean of -t * log(p) - (1 - t) * log(1 - p), where p = sigmoid(logits)."""
    # That is log(1 + exp(z)) - t * z. Taking out the larger of z and 0 keeps exp from overflowing.
    shift = maximum(logits, 0).detach()
    return (shift - target * logits + log(exp(-shift) + exp(logits - shift))).mean(-1)


@composite
def binary_hits(target: Tensor, scores: Tensor, /, threshold: float) -> Tensor:
    """The share of the scores that are above `threshold` just where the target is 1."""
    return cast((scores > threshold) == target, np.float32).mean(-1)


@composite
def squared_error(target: Tensor, prediction: Tensor) -> Tensor:
    """mean((prediction - target) ** 2)"""
    error = prediction - target
    return (error * error).mean(-1)


@composite
def absolute_error(target: Tensor, prediction: Tensor) -> Tensor:
    """mean(|prediction - target|)"""
    return abs(prediction - target).mean(-1)


@composite
def penalty(w: Tensor, /, l1: float, l2: float) -> Tensor:
    """l1 * sum(|w|) + l2 * sum(w ** 2)"""
    squares = l2 * (w * w).sum()
    return squares + l1 * abs(w).sum() if l1 else squares
