"""Ops on single numbers, where nearly all of the time would go on tensors and arrays.

The readable op's own lines run on NumPy scalars, and so do its rules. Those are made again for the
backward pass: a graph that kept them would give Python's collector twice the objects to scan.
"""

import operator
from typing import Any

import numpy as np

from tinynet.autodiff import OPS, Inputs, Node, Tensor
from tinynet.backend import mode
from tinynet.kernels.registry import Kernel

NAMES = "add subtract multiply divide negative power exp log sqrt tanh sigmoid"

# Scalars that an op can take for tensors: their `data` is the plain scalar.
KINDS = {
    np.dtype(kind): type("Number", (kind,), {"data": property(operator.pos), "__slots__": ()})
    for kind in (np.float32, np.float64)
}


class NumberKernel:
    """Passes all other inputs on to the op's kernel for arrays, if it has one."""

    def __init__(self, name: str, for_arrays: Kernel | None) -> None:
        self.op, self.for_arrays = OPS[name], for_arrays

    @property
    def function(self) -> Any:
        return (self.for_arrays or self.op).function

    def forward(self, inputs: Inputs, settings: tuple[Any, ...], named: dict[str, Any]) -> Any:
        a, b = inputs[0]._data, inputs[-1]._data
        kind = not (a.ndim or b.ndim) and (dtype := a.dtype) is b.dtype and KINDS.get(dtype)
        if not kind or settings or named or mode.stepping or mode.watcher:
            return self.for_arrays and self.for_arrays.forward(inputs, settings, named)
        numbers = (kind(a), kind(b)) if len(inputs) == 2 else (kind(a),)
        return self.op.function(*numbers)[0], numbers

    def backward(self, node: Node, y: Tensor, g: Tensor) -> Any:
        if type(node.rules) is not tuple:
            return self.for_arrays and self.for_arrays.backward(node, y, g)
        inputs, rules, shares = node.inputs, self.op.function(*node.rules), []
        if inputs[0].requires_grad:
            shares.append((inputs[0], rules[1](g._data, y._data)))
        if len(inputs) == 2 and inputs[1].requires_grad:
            shares.append((inputs[1], rules[2](g._data, y._data)))
        return shares
