"""Ops on single numbers, where nearly all of the time would go on tensors and arrays.

The readable op's own lines run on NumPy scalars, and so do its rules. Those are made again for the
backward pass: a graph that kept them would give Python's collector twice the objects to scan.
"""

import operator
from typing import Any

import numpy as np

from tinynet.autodiff import OPS, Inputs, Node, Op, Tensor
from tinynet.backend import mode
from tinynet.kernels.registry import Kernel

NAMES = "add subtract multiply divide negative power exp log sqrt tanh sigmoid"

# Scalars that an op can take for tensors: their `data` is the plain scalar.
KINDS = {
    np.dtype(kind): type("Number", (kind,), {"data": property(operator.pos), "__slots__": ()})
    for kind in (np.float32, np.float64)
}


class NumberKernel:
    """For an op of one input. It passes arrays on to the op's kernel for them, if there is one."""

    def __init__(self, op: Op, for_arrays: Kernel | None) -> None:
        self.op, self.for_arrays = op, for_arrays

    @property
    def function(self) -> Any:
        return (self.for_arrays or self.op).function

    def forward(self, inputs: Inputs, settings: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if len(inputs) == 1 and not (x := inputs[0]._data).ndim:
            kind = KINDS.get(x.dtype)
            if kind and not (settings or named or mode.stepping or mode.watcher):
                return self.op.function(kind(x))[0], kind
        return self.for_arrays and self.for_arrays.forward(inputs, settings, named)

    def backward(self, node: Node, y: Tensor, g: Tensor) -> Any:
        if type(kind := node.rules) is not type:
            return self.for_arrays and self.for_arrays.backward(node, y, g)
        (x,) = node.inputs
        return [(x, self.op.function(kind(x._data))[1](g._data, y._data))]


class PairKernel(NumberKernel):
    """For an op of two inputs."""

    def forward(self, inputs: Inputs, settings: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if len(inputs) == 2 and not ((a := inputs[0]._data).ndim or (b := inputs[1]._data).ndim):
            kind = (dtype := a.dtype) is b.dtype and KINDS.get(dtype)
            if kind and not (settings or named or mode.stepping or mode.watcher):
                return self.op.function(kind(a), kind(b))[0], kind
        return self.for_arrays and self.for_arrays.forward(inputs, settings, named)

    def backward(self, node: Node, y: Tensor, g: Tensor) -> Any:
        if type(kind := node.rules) is not type:
            return self.for_arrays and self.for_arrays.backward(node, y, g)
        a, b = node.inputs
        _, rule_a, rule_b = self.op.function(kind(a._data), kind(b._data))
        shares = [(a, rule_a(g._data, y._data))] if a.requires_grad else []
        if b.requires_grad:
            shares.append((b, rule_b(g._data, y._data)))
        return shares


def with_numbers(kernels: dict[str, Kernel]) -> dict[str, Any]:
    classes = {1: NumberKernel, 2: PairKernel}
    ops = [OPS[name] for name in NAMES.split()]
    return kernels | {op.name: classes[op.arity](op, kernels.get(op.name)) for op in ops}
