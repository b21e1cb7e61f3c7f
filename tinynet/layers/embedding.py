"""The embedding layer."""

from typing import Any

from tinynet import constraints, initializers, ops, regularizers
from tinynet.arguments import positive
from tinynet.autodiff import Tensor
from tinynet.backend import mode
from tinynet.batching.examples import all_values
from tinynet.layers.layer import Layer
from tinynet.ops.embedding import embed, names_a_row

MOST_IDS = 2**24  # ids travel as float32, which counts exactly this far


class Embedding(Layer):
    """A learned vector for each id from 0 to `input_dim` - 1. With `mask_zero`, the id 0 is
    padding, which the layers after it and the loss pass over."""

    casts_integers = True
    fixed_by_build = ("input_dim", "output_dim")
    checks_values = True  # a step cannot look at them, so the model shows it the doubtful ones

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Any = "uniform",
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        mask_zero: bool = False,
        **others: Any,
    ) -> None:
        others.pop("input_length", None)  # Keras still takes it, to no effect
        weights = others.pop("weights", None)
        super().__init__(**others)
        self.input_dim = positive("input_dim", input_dim)
        self.output_dim = positive("output_dim", output_dim)
        if input_dim > MOST_IDS:
            raise ValueError(f"input_dim must be at most {MOST_IDS}, not {input_dim}.")
        self.embeddings_initializer = initializers.get(embeddings_initializer)
        self.embeddings_regularizer = regularizers.get(embeddings_regularizer)
        self.embeddings_constraint = constraints.get(embeddings_constraint)
        self.mask_zero = self.supports_masking = bool(mask_zero)
        if weights is not None:
            self.build(None)
            self.set_weights(weights if isinstance(weights, list | tuple) else [weights])

    def build(self, input_shape: Any = None) -> None:
        if not self.own_weights:
            shape = self.input_dim, self.output_dim
            self.embeddings = self.add_named("embeddings", shape, "embeddings")

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Tensor | None:
        return ops.not_equal(inputs, 0) if self.mask_zero else None

    def call(self, inputs: Tensor) -> Tensor:
        if (
            not mode.stepping
            and (bad := (ids := all_values(inputs))[~names_a_row(ids, self.input_dim)]).size
        ):
            raise ValueError(
                f"It holds the id {float(bad[0]):.9g}, but with input_dim={self.input_dim} "
                f"the ids are the whole numbers from 0 to {self.input_dim - 1}."
            )
        return embed(self.embeddings, inputs)
