"""Multi-head attention. B is the batch, T and S are the positions of the queries and of the keys,
N is the heads, and H is the length of a head's vectors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinynet import constraints, initializers, ops, regularizers
from tinynet.arguments import positive
from tinynet.autodiff import Shape, Tensor
from tinynet.layers.core import KernelLayer, drop_rate
from tinynet.layers.layer import Layer
from tinynet.layers.masks import Grid, Mask, unless_additive
from tinynet.ops.attention import attention_weights
from tinynet.origins import refuse_overridden
from tinynet.seeds import KeyStream

KERAS_HOOKS = """_build_attention _compute_attention _compute_attention_mask _compute_causal_mask
    _masked_softmax"""


class Projection(KernelLayer):
    """A dense layer from the last `rank` axes of its input to axes of these `lengths`."""

    supports_masking = True

    def __init__(self, rank: int, lengths: Shape, *args: Any, **others: Any) -> None:
        super().__init__(*args, **others)
        self.rank, self.lengths = rank, lengths

    def build(self, input_shape: Any) -> None:
        if isinstance(draw := self.kernel_initializer, initializers.VarianceScaling):
            # Drawn as a matrix, since the fans of three axes would be those of a convolution.
            columns = math.prod(self.lengths)
            self.kernel_initializer = lambda shape, dtype: np.reshape(
                draw((math.prod(shape) // columns, columns), dtype), shape
            )
        self.add_kernel(*input_shape[-self.rank :], *self.lengths)
        self.kernel_initializer = draw
        self.add_bias(*self.lengths)

    def call(self, inputs: Tensor) -> Tensor:
        rows, features = inputs.shape[: -self.rank], inputs.shape[-self.rank :]
        if features != self.kernel.shape[: self.rank]:
            raise ValueError(f"It was built for {len(self.kernel)} features.")
        x, bias = inputs.reshape(*rows, math.prod(features)), self.bias
        kernel = self.kernel.reshape(x.shape[-1], -1)
        y = ops.affine(x, kernel, None if bias is None else bias.reshape(-1))
        return y.reshape(*rows, *self.lengths)


class MultiHeadAttention(Layer):
    """softmax(q @ k.T / sqrt(key_dim)) @ v for each head, where q, k and v are learned projections
    of the query, key and value. A last projection joins the heads."""

    casts_integers = supports_masking = True
    fixed_by_build = ("num_heads", "key_dim", "value_dim", "output_shape", "use_bias", "use_gate")

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_shape: int | Sequence[int] | None = None,
        attention_axes: int | Sequence[int] | None = None,
        sliding_window: int | None = None,
        flash_attention: bool | None = None,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        *,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        use_gate: bool = False,
        seed: int | None = None,
        **others: Any,
    ) -> None:
        super().__init__(flash_attention=flash_attention, **others)
        refuse_overridden(self, KERAS_HOOKS, "Write a layer with ops.dot_product_attention.")
        self.num_heads = positive("num_heads", num_heads)
        self.key_dim = positive("key_dim", key_dim)
        self.value_dim = positive("value_dim", key_dim if value_dim is None else value_dim)
        self.dropout, self.seed, self.keys = drop_rate("dropout", dropout), seed, KeyStream(seed)
        self.use_bias, self.use_gate = use_bias, use_gate
        lengths = as_tuple(output_shape)
        self.output_shape = lengths and tuple(positive("output_shape", n) for n in lengths)
        self.attention_axes = as_tuple(attention_axes)
        is_whole = sliding_window is None
        self.sliding_window = None if is_whole else positive("sliding_window", sliding_window)
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.bias_constraint = constraints.get(bias_constraint)

    def build(self, query_shape: Any, value_shape: Any = None, key_shape: Any = None) -> None:
        """With no `value_shape`, the first call builds the projections of the key and value."""
        self.axes_of_positions(len(query_shape))
        keys, values = (self.num_heads, self.key_dim), (self.num_heads, self.value_dim)
        # Keras's files know the weights by the names of these attributes.
        self.query_dense = self.projection("query", query_shape, keys)
        self.key_dense = self.projection("key", key_shape or value_shape, keys)
        if self.use_gate:
            self._gate_dense = self.projection("gate", query_shape, values)
        self.value_dense = self.projection("value", value_shape, values)
        joined, outputs = (*query_shape[:-1], *values), self.output_shape or (query_shape[-1],)
        self.output_dense = self.projection("attention_output", joined, outputs, rank=2)

    def call(
        self,
        query: Tensor,
        value: Tensor | None = None,
        key: Tensor | None = None,
        query_mask: Mask = None,
        value_mask: Mask = None,
        key_mask: Mask = None,
        attention_mask: Mask = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        use_causal_mask: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """A query (B, T, features) attends to a value (B, S, features), which is also the key
        unless one is given; `layer(x, x)` is self-attention. The scores are (B, heads, T, S). A
        mask is true where attention is allowed: `attention_mask` is (B, T, S) or (T, S),
        `query_mask` is (B, T), and the other two are (B, S)."""
        if value is None:
            raise ValueError("It needs a value too. For self-attention, call it as layer(x, x).")
        q = self.query_dense(query)
        k, v = self.key_dense(value if key is None else key), self.value_dense(value)
        grid = Grid.of(self.axes_of_positions(query.ndim), q.shape, k.shape, v.shape)
        q, k, v = map(grid.flat, (q, k, v))  # (B, T, N, H), then (B, S, N, H) twice

        masks = attention_mask, query_mask, value_mask, key_mask
        allowed = grid.allowed(masks, use_causal_mask, self.sliding_window)
        scores = attention_weights(q, k, mask=allowed)  # (B, N, T, S)
        if allowed is not None and (self.dropout or return_attention_scores or query.ndim > 3):
            # A query that may see no key gets zeros here, and otherwise an even mix: as in Keras.
            scores = ops.where(allowed, scores, 0)
        drops = training and self.dropout
        kept = ops.dropout(scores, self.dropout, self.keys()) if drops else scores
        y = grid.unflat((kept @ v.swapaxes(1, 2)).swapaxes(1, 2))  # (B, T, N, H)

        y = self.output_dense(y * ops.sigmoid(self._gate_dense(query)) if self.use_gate else y)
        y = unless_additive(masks, y)
        return (y, scores.reshape(grid.shape)) if return_attention_scores else y

    def axes_of_positions(self, rank: int) -> Shape:
        between = range(1, rank - 1)
        axes = tuple(each + rank * (each < 0) for each in self.attention_axes or between)
        if not axes or len(axes) != len({*axes} & {*between}):
            raise ValueError(
                "It needs (batch, positions, features), and any attention_axes must name axes "
                "between the first and the last, each once."
            )
        return axes

    def projection(self, name: str, input_shape: Any, lengths: Shape, rank: int = 1) -> Projection:
        for_kernel, for_bias = (  # or else the queries and the keys would start out equal
            each.afresh() if isinstance(each, initializers.Random) else each
            for each in (self.kernel_initializer, self.bias_initializer)
        )
        layer = Projection(
            *(rank, lengths, None, self.use_bias, for_kernel, for_bias),
            *(self.kernel_regularizer, self.bias_regularizer),
            kernel_constraint=self.kernel_constraint,
            bias_constraint=self.bias_constraint,
            activity_regularizer=self.activity_regularizer,
            name=f"{self.name}/{name}",
            trainable=self.trainable,
        )
        if input_shape:
            layer.build(tuple(input_shape))
        return layer

    def _penalize_activity(self, outputs: Any) -> None:
        """As in Keras, it is each projection's activity that counts."""

    def compute_output_shape(
        self, query_shape: Any, value_shape: Any = None, key_shape: Any = None
    ) -> Shape:
        return (*query_shape[:-1], *(self.output_shape or query_shape[-1:]))


def as_tuple(given: int | Sequence[int] | None) -> Shape | None:
    return None if given is None else tuple(np.ravel(given).tolist())
