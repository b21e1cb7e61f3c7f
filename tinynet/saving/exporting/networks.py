"""Convolution, pooling, enlarging and recurrence in ONNX's terms, where channels come first."""

from dataclasses import replace
from typing import Any

import numpy as np

from tinynet import nests, ops
from tinynet.ops.conv_transpose import kept_part
from tinynet.ops.recurrent import Cell, gru_reset_first_step, gru_step, lstm_step, simple_step
from tinynet.ops.windows import Window
from tinynet.saving.exporting.graph import Value, Writer
from tinynet.saving.exporting.indexing import LAST
from tinynet.saving.keras2 import keras2_hard_sigmoid

# ONNX's name for each activation that its recurrent nodes have, and that one's alpha and beta
ACTIVATIONS: dict[Any, tuple[Any, ...]] = {
    ops.tanh: ("Tanh",),
    ops.sigmoid: ("Sigmoid",),
    ops.relu: ("Relu",),
    ops.hard_sigmoid: ("HardSigmoid", 1 / 6, 0.5),
    keras2_hard_sigmoid: ("HardSigmoid", 0.2, 0.5),
}
CELLS = {  # the node, and the order in which it wants the gates
    simple_step: ("RNN", [0]),
    lstm_step: ("LSTM", [0, 3, 1, 2]),
    gru_step: ("GRU", [0, 1, 2]),
    gru_reset_first_step: ("GRU", [0, 1, 2]),
}


def is_covered(name: str, arguments: dict[str, Any]) -> bool:
    """Otherwise the op's parts are recorded: for a recurrence, step by step."""
    if name == "recurrence":
        cell = arguments["cell"]
        is_known = cell.step in CELLS and {cell.activation, cell.gate} <= ACTIVATIONS.keys()
        return is_known and not any(nests.flatten(arguments["rates"]))
    return arguments.get("activation", ops.linear) is ops.linear


def channels_first(g: Writer, kind: str, x: Value, *others: Any, **attributes: Any) -> Value:
    space = range(1, x.ndim - 1)
    y = g(kind, g("Transpose", x, perm=[0, x.ndim - 1, *space]), *others, **attributes)
    return g("Transpose", y, perm=[0, *(axis + 1 for axis in space), 1])


def turned(g: Writer, kernel: Value) -> Value:
    """(*size, a, b) -> (b, a, *size)"""
    return g("Transpose", kernel, perm=[kernel.ndim - 1, kernel.ndim - 2, *range(kernel.ndim - 2)])


def movement(x: Value, window: Window) -> dict[str, Any]:
    moves = {"kernel_shape": window.size, "strides": window.strides}
    if {*window.dilation} != {1}:
        moves["dilations"] = window.dilation
    axes = [*zip(x.shape[1:], window.strides, window.reach)]
    if window.padding != "same" or all(n or 1 in (stride, reach) for n, stride, reach in axes):
        margins = window.margins(tuple(n or 1 for n in x.shape))[1:-1]
        return moves | {"pads": [pair[side] for side in (0, 1) for pair in margins]}
    if "dilations" in moves or any(stride > reach for _, stride, reach in axes):
        raise NotImplementedError("pads by an amount that depends on a length which is not fixed")
    return moves | {"auto_pad": "SAME_UPPER"}


def biased_conv(g: Writer, x: Value, kernel: Value, bias: Value | None, window: Window) -> Value:
    return channels_first(g, "Conv", x, turned(g, kernel), bias, **movement(x, window))


def pool(g: Writer, kind: str, x: Value, window: Window) -> Value:
    # ONNX Runtime, to 1.28 at least, merges zero padding into a pool, where the zeros then do not
    # count. A node between the two prevents that.
    apart = g("Max", x, x) if any(node.op_type == "Pad" for node in g.nodes) else x
    return channels_first(g, kind, replace(x, name=apart.name), **movement(x, window))


def window_max(g: Writer, x: Value, window: Window) -> Value:
    return pool(g, "MaxPool", x, window)


def window_mean(g: Writer, x: Value, window: Window) -> Value:
    return pool(g, "AveragePool", x, window)


def transposed_conv(
    g: Writer, x: Value, kernel: Value, bias: Value | None, window: Window, extra: Any, _: Any
) -> Value:
    kept = kept_part((1,) * len(window.size), window, extra)
    beyond = [part.stop - reach for part, reach in zip(kept, window.reach)]
    return channels_first(
        *(g, "ConvTranspose", x, turned(g, kernel), bias),
        strides=window.strides,
        dilations=window.dilation,
        pads=[*(part.start for part in kept), *(max(-n, 0) for n in beyond)],
        output_padding=[max(n, 0) for n in beyond],
    )


def im2col(g: Writer, x: Value, window: Window) -> Value:
    taps, axes = [], list(range(1, x.ndim - 1))
    for tap in np.ndindex(window.size):
        starts = [i * gap for i, gap in zip(tap, window.dilation)]
        stops = [start + 1 - reach or LAST for start, reach in zip(starts, window.reach)]
        taps.append(g("Unsqueeze", g("Slice", x, starts, stops, axes, window.strides), [-2]))
    return g("Concat", *taps, axis=-2)


def upsample(g: Writer, x: Value, factors: tuple[int, ...], interpolation: str) -> Value:
    scales = np.array([1, 1, *factors], np.float32)
    mode = "nearest" if interpolation == "nearest" else "linear"
    return channels_first(g, "Resize", x, None, scales, mode=mode)


def recurrence(
    g: Writer,
    x: Value,
    kernel: Value,
    recurrent_kernel: Value,
    bias: Value | None,
    h: Value | None,
    c: Value | None,
    cell: Cell,
    returns: str,
    backwards: bool,
    *dropout: Any,
) -> Value:
    (kind, order), units = CELLS[cell.step], recurrent_kernel.shape[0]
    assert units
    columns = [gate * units + i for gate in order for i in range(units)]
    kernels = [
        g("Unsqueeze", g("Transpose", g("Gather", each, columns, axis=1)), [0])
        for each in (kernel, recurrent_kernel)
    ]
    if bias:  # that of the input, then that of the state
        row = g("Reshape", g("Gather", bias, columns, axis=-1), [1, -1])
        bias = row if bias.ndim == 2 else g("Pad", row, [0, 0, 0, len(columns)])
    used = {"RNN": [], "GRU": [cell.gate], "LSTM": [cell.gate, cell.activation]}[kind]
    functions = [ACTIVATIONS[each] for each in (*used, cell.activation)]
    settings: dict[str, Any] = {"hidden_size": units, "activations": [f[0] for f in functions]}
    if sloped := [f[1:] for f in functions if f[1:]]:
        settings["activation_alpha"], settings["activation_beta"] = zip(*sloped)
    if cell.step is gru_step:
        settings["linear_before_reset"] = 1

    steps = g("Transpose", x, perm=[1, 0, 2])
    steps = g("Slice", steps, [LAST], [-LAST], [0], [-1]) if backwards else steps
    state = [each and g("Unsqueeze", each, [0]) for each in (h, c)[: cell.states]]
    every, *last = g.node(kind, 1 + cell.states, steps, *kernels, bias, None, *state, **settings)
    if returns == "last":
        return g("Squeeze", last[0], [0])
    parts = [g("Squeeze", every, [1]), *(last[1:] if returns == "all" else ())]
    return g("Transpose", g("Concat", *parts, axis=0), perm=[1, 0, 2])
