"""Layers that run another along a sequence: from both ends, or on each step."""

import functools
from typing import Any

from tinynet import nests, ops
from tinynet.autodiff import Tensor
from tinynet.layers.layer import Layer, saving
from tinynet.layers.recurrent import Recurrent
from tinynet.ops.masking import with_mask

MERGES: dict[str | None, Any] = {
    "concat": lambda a, b: [ops.concatenate([a, b], -1)],
    "sum": lambda a, b: [a + b],
    "mul": lambda a, b: [a * b],
    "ave": lambda a, b: [(a + b) / 2],
    None: lambda a, b: [a, b],
}


class Bidirectional(Layer):
    """Two copies of a recurrent layer, one for each direction. `merge_mode` joins their outputs:
    "concat", "sum", "mul" or "ave", or None for both. States are listed forward first."""

    casts_integers = True

    def __init__(
        self,
        layer: Recurrent,
        merge_mode: str | None = "concat",
        *,
        backward_layer: Recurrent | None = None,
        **others: Any,
    ) -> None:
        super().__init__(**others)
        if not (isinstance(layer, Recurrent) and isinstance(backward_layer, Recurrent | None)):
            raise ValueError("Bidirectional takes a SimpleRNN, an LSTM or a GRU.")
        if merge_mode not in MERGES:
            raise ValueError(f"merge_mode must be one of {[*MERGES]}, not {merge_mode!r}.")
        copy = functools.partial(saving("objects").copy_of, layer)
        stem = layer.name.removeprefix("forward_")
        self.forward_layer: Recurrent = copy(name=f"forward_{stem}")
        self.backward_layer: Recurrent = backward_layer or copy(
            name=f"backward_{stem}", go_backwards=not layer.go_backwards
        )
        if self.backward_layer.go_backwards == layer.go_backwards:
            raise ValueError("One of Bidirectional's layers needs go_backwards=True.")
        for setting in ("return_sequences", "return_state"):
            if getattr(self.backward_layer, setting) != getattr(layer, setting):
                raise ValueError(f"Bidirectional's layers must agree on {setting}.")
        for each in (self.forward_layer, self.backward_layer):
            each.zero_output_for_mask = layer.return_sequences
        self.merge_mode, self.declared_shape = (
            merge_mode,
            self.declared_shape or layer.declared_shape,
        )

    @property
    def layer(self) -> Recurrent:
        """The forward layer."""
        return self.forward_layer

    def build(self, input_shape: Any) -> None:
        for layer in (self.forward_layer, self.backward_layer):
            if not layer.built:
                layer.build(input_shape)

    def call(
        self, inputs: Tensor, initial_state: Any = None, mask: Any = None, training: bool = False
    ) -> Any:
        half = 0 if initial_state is None else len(initial_state) // 2
        states = (
            (None, None) if initial_state is None else (initial_state[:half], initial_state[half:])
        )
        (forward, *first), (backward, *second) = (
            nests.flatten(layer(inputs, initial_state=state, mask=mask))
            for layer, state in zip((self.forward_layer, self.backward_layer), states)
        )
        backward = ops.flip(backward, 1) if self.layer.return_sequences else backward
        outputs = (*MERGES[self.merge_mode](forward, backward), *first, *second)
        return outputs if len(outputs) > 1 else outputs[0]

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        return [self.layer.compute_mask(inputs, previous_mask)] * (1 if self.merge_mode else 2)


class TimeDistributed(Layer):
    """Applies `layer` to each step of (batch, time, ...), with the same weights. The steps go
    through it as one batch."""

    supports_masking = True

    def __init__(self, layer: Layer, **others: Any) -> None:
        super().__init__(**others)
        if not isinstance(layer, Layer):
            raise ValueError(f"TimeDistributed takes a layer, such as Dense(10), not {layer!r}.")
        self.layer = layer

    def call(self, inputs: Tensor, *, mask: Any = None) -> Any:
        if not isinstance(inputs, Tensor) or inputs.ndim < 3:
            raise ValueError("It needs one input of shape (batch, time, features, ...).")
        batch, time, *rest = inputs.shape
        x = inputs.reshape(batch * time, *rest)
        if mask is not None and mask.ndim > 2:  # or else it says nothing of a step's inside
            x = with_mask(x, mask.reshape(batch * time, *mask.shape[2:]))

        def by_step(y: Tensor) -> Tensor:
            steps = y.reshape(batch, time, *y.shape[1:])
            for name in ("logits", "sigmoid_logits"):  # from which a loss starts
                if (logits := getattr(y, name, None)) is not None:
                    setattr(steps, name, logits.reshape(steps.shape))
            return steps

        return nests.apply(by_step, self.layer(x))

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        mask = previous_mask
        return mask if mask is None or mask.ndim == 2 else mask.any(tuple(range(2, mask.ndim)))
