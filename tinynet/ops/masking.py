"""A mask is false at the steps of a sequence that are only padding. It travels on its tensor,
under Keras's name for it, and has the first few of that tensor's axes."""

from typing import Any

from tinynet.autodiff import Tensor, as_tensor
from tinynet.ops.core import broadcast_to, cast, identity
from tinynet.ops.elementwise import maximum, where

MASK = "_keras_mask"


def mask_of(x: object) -> Tensor | None:
    return getattr(x, MASK, None)


def as_mask(mask: Any) -> Tensor:
    mask = as_tensor(mask)
    return mask if mask.dtype == bool else mask != 0


def with_mask(x: Tensor, mask: Any) -> Tensor:
    """The same values as a tensor that carries `mask`. `x` is left as it is."""
    if mask is None or mask is mask_of(x):
        return x
    y = identity(x)
    vars(y).update({key: vars(x)[key] for key in ("logits", "sigmoid_logits") if key in vars(x)})
    vars(y)[MASK] = as_mask(mask)
    return y


def spread(mask: Any, x: Tensor) -> Tensor:
    """The mask with axes of length 1 behind it, so that it broadcasts with `x`."""
    mask = as_mask(mask)
    if mask.ndim > x.ndim or any(m not in (1, n) for m, n in zip(mask.shape, x.shape)):
        raise ValueError(f"A mask of shape {mask.shape} does not fit values of shape {x.shape}.")
    return mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim))


def without_padding(x: Tensor, mask: Any) -> Tensor:
    """Zeros at the masked steps, whatever was there."""
    return where(spread(mask, x), x, 0)


def masked_mean(x: Tensor, mask: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The mean of the steps that are not masked, and 0 where there are none."""
    counts = broadcast_to(cast(spread(mask, x), x.dtype), x.shape).sum(axis, keepdims)
    return without_padding(x, mask).sum(axis, keepdims) / maximum(counts, 1)


def weights_under_mask(
    y_pred: object, values: Tensor, weights: Tensor | None, rescales: bool = False
) -> Tensor | None:
    """The `sample_weight` for a loss's or a metric's `values`, with 0 where `y_pred` is masked. If
    it `rescales`, a plain mean of the weighted values is that of the real steps."""
    if (mask := mask_of(y_pred)) is None or not values.ndim:
        return weights
    if mask.ndim > values.ndim:
        raise ValueError(
            f"The output has a mask of shape {mask.shape}, so a loss or a metric must give one "
            f"value for each step, or one number. This gives shape {values.shape}."
        )
    shares = cast(mask, values.dtype if values.dtype.kind == "f" else "float32")
    shares = shares * (mask.size / maximum(shares.sum(), 1)) if rescales else shares
    if weights is None:
        return shares
    rank = max(shares.ndim, weights.ndim)
    shares, weights = (x.reshape(*x.shape, *[1] * (rank - x.ndim)) for x in (shares, weights))
    return shares * weights
