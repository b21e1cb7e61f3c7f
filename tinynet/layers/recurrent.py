"""Recurrent layers, which read (batch, time, features) one step at a time."""

from typing import Any

from tinynet import activations, initializers, regularizers
from tinynet.arguments import positive, refuse_unsupported
from tinynet.autodiff import Tensor
from tinynet.layers.core import KernelLayer, drop_rate
from tinynet.layers.layer import as_input
from tinynet.ops.recurrent import (
    Cell,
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
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        unroll: bool = False,  # the result is the same either way
        **others: Any,
    ) -> None:
        others |= {"kernel_regularizer": kernel_regularizer, "bias_regularizer": bias_regularizer}
        super().__init__(activation, use_bias, kernel_initializer, bias_initializer, **others)
        self.units = positive("units", units)
        self.recurrent_initializer = initializers.get(recurrent_initializer)
        self.recurrent_regularizer = regularizers.get(recurrent_regularizer)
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
        self.recurrent_kernel = self.add_weight(
            (self.units, width),
            self.recurrent_initializer,
            regularizer=self.recurrent_regularizer,
            name="recurrent_kernel",
        )
        self.add_bias(*[2] * (self.cell.step is gru_step), width)

    def call(
        self, inputs: Tensor, initial_state: Any = None, mask: None = None, training: bool = False
    ) -> Any:
        refuse_unsupported(type(self).__name__, mask=mask)
        check_sequences(inputs.shape)
        rates = (self.dropout, self.recurrent_dropout) if training else (0, 0)
        returns = "all" if self.return_state else "sequence" if self.return_sequences else "last"
        y = recurrence(
            inputs,
            *(self.kernel, self.recurrent_kernel, self.bias),
            *self.first_state(initial_state, len(inputs)),
            *(self.cell, returns, self.go_backwards),
            *(rates, tuple(self.keys() if rate else None for rate in rates)),
        )
        if not self.return_state:
            return y
        steps = inputs.shape[1]
        state = [y[:, steps - 1 + i] for i in range(self.cell.states)]
        return y[:, :steps] if self.return_sequences else state[0], *state

    def first_state(self, given: Any, batch: int) -> list[Tensor | None]:
        """h and c, with None for zeros."""
        if given is None:
            return [None, None]
        state = [as_input(x) for x in (given if isinstance(given, list | tuple) else [given])]
        shapes, expected = [x.shape for x in state], [(batch, self.units)] * self.cell.states
        if shapes != expected:
            raise ValueError(f"Its initial_state must have shapes {expected}, not {shapes}.")
        return [*state, None][:2]


def check_sequences(shape: Any) -> None:
    if len(shape) != 3 or shape[1] == 0:
        raise ValueError(
            "It needs (batch, time, features), with at least one step of time. "
            "A recurrent layer before it must have return_sequences=True."
        )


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
        if self.bias is not None and self.unit_forget_bias:  # begin by remembering
            values = self.bias.numpy().copy()
            values[self.units : 2 * self.units] = 1
            self.bias.assign(values)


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
