"""Attention. B is the batch, T the queries, S the keys, N the heads and H a head's width."""

import math
from typing import Any

from tinynet.autodiff import Tensor, as_tensor
from tinynet.ops.activation import normalized_exp
from tinynet.ops.core import broadcast_to
from tinynet.ops.elementwise import where
from tinynet.ops.matrices import triangles
from tinynet.ops.shaping import repeat
from tinynet.spellings import hinted

MASKED = -0.7 * 3.38953e38  # Keras's. With -inf, a row that is all masked would give NaN.


def by_head(x: Tensor, heads: int) -> Tensor:
    """(B, S, N, H) -> (B, N, S, H). Where there are too few heads, each serves a group."""
    return (x if x.shape[2] in (1, heads) else repeat(x, heads // x.shape[2], 2)).swapaxes(1, 2)


def attention_weights(
    query: Tensor,
    key: Tensor,
    bias: Any = None,
    mask: Any = None,
    scale: Any = None,
    is_causal: bool = False,
) -> Tensor:
    """softmax(scale * query . key + bias) over the keys, in shape (B, N, T, S)."""
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    scores = (query * scale).swapaxes(1, 2) @ by_head(key, query.shape[2]).mT
    if bias is not None:
        scores = scores + broadcast_to(as_tensor(bias).astype(scores.dtype), scores.shape)
    if mask is not None:
        scores = where(broadcast_to(mask, scores.shape), scores, MASKED)
    return normalized_exp(triangles(scores, MASKED, 0) if is_causal else scores)


@hinted
def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    scale: Any = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    attn_logits_soft_cap: float | None = None,
) -> Tensor:
    """softmax(scale * query . key + bias) @ value for each head, on tensors of shape (batch, time,
    heads, width). `scale` is 1 / sqrt(width) unless given. `bias` and `mask` broadcast to (batch,
    heads, queries, keys). A query sees a key where `mask` is true and, if `is_causal`, the key is
    no later. One that sees none gets the mean of the values."""
    if flash_attention or attn_logits_soft_cap is not None:
        raise ValueError("tinynet supports neither flash_attention nor attn_logits_soft_cap.")
    query, key, value = map(as_tensor, (query, key, value))
    if (
        {query.ndim, key.ndim, value.ndim} != {4}
        or key.shape[:3] != value.shape[:3]
        or query.shape[3] != key.shape[3]
        or query.shape[2] % key.shape[2]
    ):
        raise ValueError(
            "The query, key and value must have shapes (batch, time, heads, width) that fit one "
            f"another, not {query.shape}, {key.shape} and {value.shape}."
        )
    if mask is not None and (mask := as_tensor(mask)).dtype.kind == "f":
        raise TypeError(
            "The mask must be true where a query may see a key. Write mask=(mask != 0) for one of "
            "ones and zeros, and bias=mask for one that is added to the scores."
        )
    weights = attention_weights(query, key, bias, mask, scale, is_causal)
    return (weights @ by_head(value, query.shape[2])).swapaxes(1, 2)
