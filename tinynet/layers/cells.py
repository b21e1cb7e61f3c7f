"""One step of a recurrent layer as a layer of its own, and the loop that runs any such cell."""

from typing import Any

from tinynet import activations, constraints, initializers, nests, ops, regularizers
from tinynet.arguments import positive
from tinynet.autodiff import Tensor
from tinynet.layers.core import KernelLayer
from tinynet.layers.layer import Layer, as_input
from tinynet.layers.recurrent import begin_by_remembering, check_sequences, checked_mask
from tinynet.ops import recurrent
from tinynet.ops.dense import affine
from tinynet.ops.masking import mask_of
from tinynet.ops.recurrent import Cell


def states_for(inputs: Tensor, given: Any, state_size: Any) -> list[Tensor]:
    states = [as_input(x) for x in (given if isinstance(given, list | tuple) else [given])]
    shapes, expected = (
        [x.shape for x in states],
        [(len(inputs), n) for n in nests.flatten(state_size)],
    )
    if shapes != expected:
        raise ValueError(f"Its states must have shapes {expected}, not {shapes}.")
    return states


def zero_states(batch_size: int, state_size: Any) -> list[Tensor]:
    return [as_input(ops.zeros((batch_size, n))) for n in nests.flatten(state_size)]


class GatedCell(KernelLayer):
    """`cell(inputs, states)` gives the output and the list of new states."""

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
        seed: int | None = None,  # of the dropout
        **others: Any,
    ) -> None:
        if dropout or recurrent_dropout:
            raise ValueError("A cell does not support dropout; SimpleRNN, LSTM and GRU do.")
        others |= {"kernel_regularizer": kernel_regularizer, "bias_regularizer": bias_regularizer}
        super().__init__(activation, use_bias, kernel_initializer, bias_initializer, **others)
        self.units = self.output_size = positive("units", units)
        self.recurrent_initializer = initializers.get(recurrent_initializer)
        self.recurrent_regularizer = regularizers.get(recurrent_regularizer)
        self.recurrent_constraint = constraints.get(recurrent_constraint)

    @property
    def formula(self) -> Cell:
        raise NotImplementedError("Use SimpleRNNCell, LSTMCell or GRUCell.")

    @property
    def state_size(self) -> int | list[int]:
        """The width of the state, or of each state."""
        return self.units if self.formula.states == 1 else [self.units] * 2

    def get_initial_state(self, batch_size: int) -> list[Tensor]:
        """Zeros for each state."""
        return zero_states(batch_size, self.state_size)

    def build(self, input_shape: Any) -> None:
        width = self.gates * self.units
        self.add_kernel(input_shape[-1], width)
        self.recurrent_kernel = self.add_named("recurrent_kernel", (self.units, width), "recurrent")
        self.add_bias(*[2] * (self.formula.step is recurrent.gru_step), width)

    def call(self, inputs: Tensor, states: Any, training: bool = False) -> Any:
        if inputs.ndim != 2:
            raise ValueError("It needs one step, (batch, features). RNN(cell) takes sequences.")
        rows = self.bias
        bias, recurrent_bias = rows if rows is not None and rows.ndim == 2 else (rows, None)

        def recur(h: Tensor, columns: slice | None = None) -> Tensor:
            part = self.recurrent_kernel[:, columns] if columns else self.recurrent_kernel
            return affine(h, part, recurrent_bias)

        cell, before = self.formula, states_for(inputs, states, self.state_size)
        new = cell.step(cell, affine(inputs, self.kernel, bias), recur, *before)
        return new[0], list(new) if isinstance(states, list | tuple) else new[0]


class SimpleRNNCell(GatedCell):
    """One step of a `SimpleRNN`: `cell(inputs, [h])` gives `h, [h]`."""

    gates = 1

    @property
    def formula(self) -> Cell:
        return Cell(recurrent.simple_step, self.activation)


class LSTMCell(GatedCell):
    """One step of an `LSTM`: `cell(inputs, [h, c])` gives `h, [h, c]`."""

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
    def formula(self) -> Cell:
        return Cell(recurrent.lstm_step, self.activation, self.recurrent_activation)

    def add_bias(self, *shape: int) -> None:
        super().add_bias(*shape)
        if self.bias is not None and self.unit_forget_bias:
            begin_by_remembering(self.bias, self.units)


class GRUCell(GatedCell):
    """One step of a `GRU`: `cell(inputs, [h])` gives `h, [h]`."""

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
    def formula(self) -> Cell:
        step = recurrent.gru_step if self.reset_after else recurrent.gru_reset_first_step
        return Cell(step, self.activation, self.recurrent_activation)


class RNN(Layer):
    """Calls `cell(inputs, states)` at each step of (batch, time, ...), in a plain loop. The cell is
    any layer that has a `state_size`, and gives its output and its new states."""

    casts_integers = True

    def __init__(
        self,
        cell: Any,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        *,
        unroll: bool = False,  # the result is the same either way
        zero_output_for_mask: bool = False,
        **others: Any,
    ) -> None:
        super().__init__(**others)
        if not (isinstance(cell, Layer) and hasattr(cell, "state_size")):
            raise ValueError("RNN takes one cell: a layer that has a state_size.")
        self.cell: Any = cell
        self.return_sequences, self.return_state = return_sequences, return_state
        self.go_backwards, self.unroll = go_backwards, unroll
        self.zero_output_for_mask = zero_output_for_mask

    def build(self, input_shape: Any) -> None:
        check_sequences(input_shape[:3])
        if not self.cell.built:
            self.cell.build((input_shape[0], *input_shape[2:]))

    def get_initial_state(self, batch_size: int) -> list[Tensor]:
        """The cell's own `get_initial_state`, or else zeros."""
        if hasattr(self.cell, "get_initial_state"):
            return nests.flatten(self.cell.get_initial_state(batch_size=batch_size))
        return zero_states(batch_size, self.cell.state_size)

    def call(
        self, inputs: Tensor, initial_state: Any = None, mask: Any = None, training: bool = False
    ) -> Any:
        check_sequences(inputs.shape[:3])
        mask = checked_mask(mask_of(inputs) if mask is None else mask, inputs)
        start = self.get_initial_state(len(inputs)) if initial_state is None else initial_state
        states, outputs = states_for(inputs, start, self.cell.state_size), list[Tensor]()
        steps = ops.unstack(inputs if len(inputs) else inputs[:, :1], axis=1)  # no rows: a trial
        for t in range(len(steps))[:: -1 if self.go_backwards else 1]:
            y, new = self.cell(steps[t], states)
            new = nests.flatten(new)
            if mask is not None:  # a masked step keeps the state, and repeats the last output
                last = outputs[-1] if outputs and not self.zero_output_for_mask else 0
                y = ops.where(mask[:, t].reshape(len(y), *[1] * (y.ndim - 1)), y, last)
                new = [ops.where(mask[:, t, None], *pair) for pair in zip(new, states, strict=True)]
            states = new
            outputs.append(y)
        if self.return_sequences:
            y = ops.broadcast_to(ops.stack(outputs, axis=1), (*inputs.shape[:2], *y.shape[1:]))
        return (y, *states) if self.return_state else y

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        if previous_mask is None or not self.return_sequences:
            return None
        return ops.flip(previous_mask, 1) if self.go_backwards else previous_mask
