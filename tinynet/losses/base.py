"""The base of losses, which weights and reduces their values."""

from collections.abc import Callable
from typing import Any

from tinynet import ops
from tinynet.arguments import Configurable, refuse_unsupported, snake_case
from tinynet.autodiff import Tensor, as_tensor
from tinynet.ops.masking import weights_under_mask
from tinynet.origins import is_overridden

LossFunction = Callable[[Tensor, Tensor], Any]
MEANS = ("sum_over_batch_size", "mean")
REDUCTIONS = (*MEANS, "mean_with_sample_weight", "sum", "none", None)


class Reduction:
    """TensorFlow's names for the values of `reduction`."""

    NONE, SUM, SUM_OVER_BATCH_SIZE = "none", "sum", "sum_over_batch_size"


def weighted(values: Tensor, weights: Tensor) -> Tensor:
    """`weights` has one value for each example, or for each step of each example."""
    if weights.shape == (*values.shape, 1):
        weights = weights.reshape(values.shape)
    if weights.shape not in (values.shape[: weights.ndim], (len(values), 1)):
        raise ValueError(
            f"Each row of sample_weight has shape {weights.shape[1:]}, "
            f"but each row's loss {values.shape[1:]}."
        )
    spare_axes = (1,) * (values.ndim - weights.ndim)
    return values * (weights.reshape(*weights.shape, *spare_axes) if spare_axes else weights)


class Loss(Configurable):
    """The base of losses. Calling one weights and reduces the values of `call`."""

    reduction: str | None = "sum_over_batch_size"

    def __init__(
        self,
        name: str | None = None,
        reduction: Any = "sum_over_batch_size",
        dtype: Any = None,
        **others: Any,
    ) -> None:
        refuse_unsupported(type(self).__name__, dtype=dtype, **others)
        if reduction not in REDUCTIONS:
            raise ValueError(f"reduction must be one of {REDUCTIONS}, not {reduction!r}.")
        self.name, self.reduction = name or snake_case(type(self).__name__), reduction

    @property
    def is_plain_mean(self) -> bool:
        """Whether calling it only takes the mean of `call`."""
        return self.reduction in MEANS and not is_overridden(self, "__call__")

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        """One value for each example. Subclasses define it."""
        raise NotImplementedError(f"{type(self).__name__} must define call(y_true, y_pred).")

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        values = as_tensor(self.call(as_tensor(y_true), as_tensor(y_pred)))
        weights = None if sample_weight is None else ops.cast(sample_weight, values.dtype)
        weights = weights_under_mask(y_pred, values, weights, rescales=self.reduction in MEANS)
        terms = values if weights is None else weighted(values, weights)
        if self.reduction == "mean_with_sample_weight" and weights is not None:
            total = weights.sum()
            return terms.sum() / ops.where(total == 0, 1, total)
        if self.reduction in ("none", None):
            return terms
        return terms.sum() if self.reduction == "sum" else terms.mean()


class MeanError(Loss):
    """The base of the losses for regression, in whose arguments `reduction` comes first."""

    def __init__(
        self, reduction: Any = "sum_over_batch_size", name: str | None = None, dtype: Any = None
    ) -> None:
        super().__init__(name, reduction, dtype)
