"""Recurrent layers, which read (batch, time, features) one step at a time."""

from typing import Any

from tinynet import activations, constraints, initializers, ops, regularizers
from tinynet.arguments import positive
from tinynet.autodiff import Tensor
from tinynet.layers.core import KernelLayer, drop_rate
from tinynet.layers.layer import as_input
from tinynet.ops.masked_recurrence import masked_recurrence
from tinynet.ops.masking import as_mask, mask_of, without_padding
from tinynet.ops.recurrent import (
    Cell,
    Start,
    gru_reset_first_step,
    gru_step,
    lstm_step,
    recurrence,
    simple_step,
)
from tinynet.seeds import KeyStream


class Recurrent(KernelLayer):
    """Its kernels hold a block of `units` columns for each gate."""

    gates: int

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        *,
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        recurrent_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        unroll: bool = False,  # the result is the same either way
        zero_output_for_mask: bool = False,
        **others: Any,
    ) -> None:
        others |= {"kernel_regularizer": kernel_regularizer, "bias_regularizer": bias_regularizer}
        super().__init__(activation, use_bias, kernel_initializer, bias_initializer, **others)
        self.units = positive("units", units)
        self.recurrent_initializer = initializers.get(recurrent_initializer)
        self.recurrent_regularizer = regularizers.get(recurrent_regularizer)
        self.recurrent_constraint = constraints.get(recurrent_constraint)
        self.zero_output_for_mask = zero_output_for_mask
        self.dropout = drop_rate("dropout", dropout)
        self.recurrent_dropout = drop_rate("recurrent_dropout", recurrent_dropout)
        self.seed, self.keys = seed, KeyStream(seed)
        self.return_sequences, self.return_state = return_sequences, return_state
        self.go_backwards, self.unroll = go_backwards, unroll

    @property
    def cell(self) -> Cell:
        raise NotImplementedError("Use SimpleRNN, LSTM or GRU.")

    def build(self, input_shape: Any) -> None:
        check_sequences(input_shape)
        width = self.gates * self.units
        self.add_kernel(input_shape[-1], width)
        self.recurrent_kernel = self.add_named("recurrent_kernel", (self.units, width), "recurrent")
        self.add_bias(*[2] * (self.cell.step is gru_step), width)

    def call(
        self, inputs: Tensor, initial_state: Any = None, mask: Any = None, training: bool = False
    ) -> Any:
        check_sequences(inputs.shape)
        mask = checked_mask(mask_of(inputs) if mask is None else mask, inputs)
        rates = (self.dropout, self.recurrent_dropout) if training else (0, 0)
        returns = "all" if self.return_state else "sequence" if self.return_sequences else "last"
        weights = self.kernel, self.recurrent_kernel, self.bias
        start = self.first_state(initial_state, len(inputs))
        keys = tuple(self.keys() if rate else None for rate in rates)
        settings: Any = self.cell, returns, self.go_backwards, rates, keys
        if mask is None:
            y = recurrence(inputs, *weights, *start, *settings)
        else:
            y = masked_recurrence(inputs, mask, weights, start, *settings)
        steps = inputs.shape[1]
        state = [y[:, steps - 1 + i] for i in range(self.cell.states * self.return_state)]
        if self.return_state:
            y = y[:, :steps] if self.return_sequences else state[0]
        if mask is not None and (self.zero_output_for_mask or initial_state is not None):
            # A masked step repeats the last output, and before the first real step there is none.
            shown = mask[:, ::-1] if self.go_backwards else mask
            shown = shown if self.zero_output_for_mask else shown.astype(y.dtype).cumsum(1) > 0
            y = without_padding(y, shown if self.return_sequences else shown[:, -1])
        return (y, *state) if self.return_state else y

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        if previous_mask is None or not self.return_sequences:
            return None
        return ops.flip(previous_mask, 1) if self.go_backwards else previous_mask

    def first_state(self, given: Any, batch: int) -> Start:
        """h and c, with None for zeros."""
        if given is None:
            return None, None
        state = [as_input(x) for x in (given if isinstance(given, list | tuple) else [given])]
        shapes, expected = [x.shape for x in state], [(batch, self.units)] * self.cell.states
        if shapes != expected:
            raise ValueError(f"Its initial_state must have shapes {expected}, not {shapes}.")
        return state[0], state[1] if state[1:] else None


def checked_mask(mask: Any, inputs: Tensor) -> Tensor | None:
    if mask is None:
        return None
    mask = as_mask(mask)
    if mask.shape not in (inputs.shape[:2], (*inputs.shape[:2], 1)):
        raise ValueError(f"Its mask must have shape {inputs.shape[:2]}, not {mask.shape}.")
    return mask.reshape(inputs.shape[:2])


def check_sequences(shape: Any) -> None:
    if len(shape) != 3 or shape[1] == 0:
        raise ValueError(
            "It needs (batch, time, features), with at least one step of time. "
            "A recurrent layer before it must have return_sequences=True."
        )


def begin_by_remembering(bias: Tensor, units: int) -> None:
    values = bias.numpy().copy()
    values[units : 2 * units] = 1
    bias.assign(values)


class SimpleRNN(Recurrent):
    """At each step of (batch, time, features): h = activation(x @ kernel + h @ recurrent_kernel +
    bias)"""

    gates = 1

    @property
    def cell(self) -> Cell:
        return Cell(simple_step, self.activation)


class LSTM(Recurrent):
    """Long short-term memory, over (batch, time, features). With gates i, f and o and a candidate
    g: c = f * c + i * g, then h = o * activation(c)."""

    gates = 4

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        *args: Any,
        unit_forget_bias: bool = True,
        **others: Any,
    ) -> None:
        super().__init__(units, activation, *args, **others)
        self.recurrent_activation = activations.get(recurrent_activation)
        self.unit_forget_bias = unit_forget_bias

    @property
    def cell(self) -> Cell:
        return Cell(lstm_step, self.activation, self.recurrent_activation)

    def add_bias(self, *shape: int) -> None:
        super().add_bias(*shape)
        if self.bias is not None and self.unit_forget_bias:
            begin_by_remembering(self.bias, self.units)


class GRU(Recurrent):
    """A gated recurrent unit, over (batch, time, features). With an update gate z, and a candidate
    that sees h through a reset gate: h = z * h + (1 - z) * candidate."""

    gates = 3

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        *args: Any,
        reset_after: bool = True,
        **others: Any,
    ) -> None:
        super().__init__(units, activation, *args, **others)
        self.recurrent_activation = activations.get(recurrent_activation)
        self.reset_after = reset_after

    @property
    def cell(self) -> Cell:
        step = gru_step if self.reset_after else gru_reset_first_step
        return Cell(step, self.activation, self.recurrent_activation)
