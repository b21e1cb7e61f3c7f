"""The rarer losses."""

import math
from typing import Any

from tinynet import ops
from tinynet.autodiff import Tensor, as_tensor
from tinynet.losses.base import LossFunction, MeanError
from tinynet.ops.crossentropy import EPSILON
from tinynet.targets import one_hot_pair, same_shape_pair


def huber(y_true: Any, y_pred: Any, delta: float = 1.0) -> Tensor:
    """The mean of e ** 2 / 2 for errors e up to `delta`, and of a straight line beyond."""
    if not delta > 0:
        raise ValueError(f"delta must be above 0, not {delta!r}.")
    error = ops.subtract(*same_shape_pair(y_true, y_pred))
    near = ops.clip(error, -delta, delta)
    return (near * (error - near / 2)).mean(-1)


def log_cosh(y_true: Any, y_pred: Any) -> Tensor:
    """mean(log(cosh(y_true - y_pred)))"""
    error = ops.subtract(*same_shape_pair(y_true, y_pred))
    return (error + ops.softplus(-2 * error) - math.log(2)).mean(-1)


def mean_absolute_percentage_error(y_true: Any, y_pred: Any) -> Tensor:
    """100 * mean(|y_true - y_pred| / |y_true|)"""
    y_true, y_pred = same_shape_pair(y_true, y_pred)
    return 100 * (abs(y_true - y_pred) / ops.maximum(abs(y_true), EPSILON)).mean(-1)


def mean_squared_logarithmic_error(y_true: Any, y_pred: Any) -> Tensor:
    """mean((log(1 + y_true) - log(1 + y_pred)) ** 2), where a negative value counts as 0."""
    logs = [ops.log1p(ops.maximum(y, EPSILON)) for y in same_shape_pair(y_true, y_pred)]
    return ops.square(logs[0] - logs[1]).mean(-1)


def poisson(y_true: Any, y_pred: Any) -> Tensor:
    """mean(y_pred - y_true * log(y_pred)), for counts."""
    y_true, y_pred = same_shape_pair(y_true, y_pred)
    return (y_pred - y_true * ops.log(y_pred + EPSILON)).mean(-1)


def kl_divergence(y_true: Any, y_pred: Any) -> Tensor:
    """sum(y_true * log(y_true / y_pred)). One number as `y_true` is the target of every element."""
    y_true, y_pred = as_tensor(y_true), as_tensor(y_pred)
    y_true = y_true if y_true.ndim else ops.broadcast_to(y_true, y_pred.shape)
    p, q = (ops.clip(y, EPSILON, 1) for y in same_shape_pair(y_true, y_pred))
    return (p * ops.log(p / q)).sum(-1)


def cosine_similarity(y_true: Any, y_pred: Any, axis: int = -1) -> Tensor:
    """Minus the cosine of the angle between y_true and y_pred, so that lower is better."""
    a, b = (ops.normalize(y, axis) for y in same_shape_pair(y_true, y_pred))
    return -(a * b).sum(axis)


def shortfall(y_true: Any, y_pred: Any) -> Tensor:
    y_true, y_pred = same_shape_pair(y_true, y_pred)
    signs = ops.where(ops.all((y_true == 0) | (y_true == 1)), 2 * y_true - 1, y_true)
    return at_least_zero(1 - signs * y_pred)


def at_least_zero(x: Tensor) -> Tensor:
    """Unlike relu, its slope at 0 is 1, as in Keras's hinges."""
    return ops.where(x < 0, 0, x)


def hinge(y_true: Any, y_pred: Any) -> Tensor:
    """mean(max(1 - y_true * y_pred, 0)), for targets of -1 and 1, or of 0 and 1."""
    return shortfall(y_true, y_pred).mean(-1)


def squared_hinge(y_true: Any, y_pred: Any) -> Tensor:
    """mean(max(1 - y_true * y_pred, 0) ** 2), for targets of -1 and 1, or of 0 and 1."""
    return ops.square(shortfall(y_true, y_pred)).mean(-1)


def categorical_hinge(y_true: Any, y_pred: Any) -> Tensor:
    """max(1 + the best wrong score or 0 - the right score, 0), for one-hot targets."""
    y_true, y_pred = one_hot_pair(y_true, y_pred)
    return at_least_zero(1 + ((1 - y_true) * y_pred).max(-1) - (y_true * y_pred).sum(-1))


class Huber(MeanError):
    """`huber`, reduced over the batch."""

    def __init__(self, delta: float = 1.0, **others: Any) -> None:
        super().__init__(**{"name": "huber_loss", **others})
        self.delta = float(delta)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return huber(y_true, y_pred, self.delta)


class CosineSimilarity(MeanError):
    """`cosine_similarity`, reduced over the batch."""

    def __init__(self, axis: int = -1, **others: Any) -> None:
        super().__init__(**others)
        self.axis = axis

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return cosine_similarity(y_true, y_pred, self.axis)


class LogCosh(MeanError):
    """`log_cosh`, reduced over the batch."""

    call = staticmethod(log_cosh)


class MeanAbsolutePercentageError(MeanError):
    """`mean_absolute_percentage_error`, reduced over the batch."""

    call = staticmethod(mean_absolute_percentage_error)


class MeanSquaredLogarithmicError(MeanError):
    """`mean_squared_logarithmic_error`, reduced over the batch."""

    call = staticmethod(mean_squared_logarithmic_error)


class Poisson(MeanError):
    """`poisson`, reduced over the batch."""

    call = staticmethod(poisson)


class KLDivergence(MeanError):
    """`kl_divergence`, reduced over the batch."""

    call = staticmethod(kl_divergence)


class Hinge(MeanError):
    """`hinge`, reduced over the batch."""

    call = staticmethod(hinge)


class SquaredHinge(MeanError):
    """`squared_hinge`, reduced over the batch."""

    call = staticmethod(squared_hinge)


class CategoricalHinge(MeanError):
    """`categorical_hinge`, reduced over the batch."""

    call = staticmethod(categorical_hinge)


mape = MAPE = mean_absolute_percentage_error
msle = MSLE = mean_squared_logarithmic_error
kld = KLD = kullback_leibler_divergence = kl_divergence

FUNCTIONS = [huber, log_cosh, mape, msle, poisson, kld, cosine_similarity]
FUNCTIONS += [hinge, squared_hinge, categorical_hinge]
BY_NAME: dict[str, LossFunction] = {function.__name__: function for function in FUNCTIONS}
BY_NAME |= {"mape": mape, "msle": msle, "kld": kld, "kullback_leibler_divergence": kld}
