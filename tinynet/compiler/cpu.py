"""The CPU as the compiler's target: its machine code, its products and its tape."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence

import llvmlite.binding as llvm
import numpy as np

from tinynet.autodiff import Shape
from tinynet.backend import mode
from tinynet.compiler import values
from tinynet.compiler.llvm import Function
from tinynet.compiler.loops import COSTS, Loop
from tinynet.compiler.values import Value
from tinynet.kernels.cpu.batched import multiply_batches
from tinynet.kernels.cpu.machine.hardware import LANES, THREADS, target_machine
from tinynet.kernels.cpu.machine.memory import blank, empty
from tinynet.kernels.cpu.machine.tape import Tape
from tinynet.kernels.cpu.machine.team import task_count

__all__ = ["Tape", "blank", "compiled", "empty", "parts_for", "product"]
_known: weakref.WeakValueDictionary[Loop, Code] = weakref.WeakValueDictionary()


class Code:
    """One loop's machine code, which lasts as long as its engine."""

    def __init__(self, function: Function, engine: llvm.ExecutionEngine, name: str) -> None:
        self.engine, self.address = engine, engine.get_function_address(name)
        loop = function.loop
        cost = sum(COSTS.get(step.op, 1) for step in loop.steps) + 2 * len(loop.stores)
        registers = math.prod(loop.shape[:-1]) * -(-loop.shape[-1] // LANES)
        self.work = registers * cost
        self.items = 1 if loop.stores[0].how == "scatter" else function.items

    def __call__(self, arrays: Sequence[np.ndarray], starts: Sequence[int]) -> None:
        addresses = [x.ctypes.data + start * x.itemsize for x, start in zip(arrays, starts)]
        # To share out a small weight's update would take the weight from the core that uses it.
        is_update = len(set(addresses)) < len(addresses)
        tasks = task_count(self.work * LANES // 128 if is_update else self.work, self.items, 2)
        mode.tape.add(self.address, [tasks, *addresses], arrays)


def compiled(loops: Sequence[Loop]) -> dict[Loop, Code]:
    found = {loop: code for loop in loops if (code := _known.get(loop))}
    if new := [loop for loop in dict.fromkeys(loops) if loop not in found]:
        declarations: set[str] = set()
        functions = [Function(f"loop{i}", loop, LANES, declarations) for i, loop in enumerate(new)]
        text = "\n".join([*sorted(declarations), *(line for f in functions for line in f.lines)])
        machine = target_machine()
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), machine)
        engine.finalize_object()
        for i, function in enumerate(functions):
            found[function.loop] = _known[function.loop] = Code(function, engine, f"loop{i}")
    return found


def parts_for(shape: Shape, axes: Shape) -> int:
    """Each core has the rows that it wrote in its cache, so it sums those."""
    is_first = math.prod(shape[: axes[0]]) == 1
    is_long = math.prod(shape[axis] for axis in axes) >= 32 * THREADS
    return 2 * THREADS if is_first and is_long and math.prod(shape) >= 32768 else 1


def product(a: Value, b: Value) -> Value:
    """Of any views, with equal batch axes. Only the columns of `b` need some order in memory."""
    if 1 not in values.peeled(b)[1].strides[-2:]:
        b = values.mapped("copy", b.dtype, b)
    (a_base, a_layout), (b_base, b_layout) = values.peeled(a), values.peeled(b)
    shapes, dtype = (a.shape, b.shape), a.dtype
    shape = (*a.shape[:-1], b.shape[-1])

    def matmul(left: np.ndarray, right: np.ndarray) -> list[np.ndarray]:
        c = empty(shape, dtype)
        if dtype == np.float32:
            multiply_batches(c, left, a_layout, right, b_layout, shapes[0][-1])
            return [c]
        views = [
            np.ndarray(size, dtype, x, start * x.itemsize, [n * x.itemsize for n in strides])
            for x, size, (start, strides) in zip((left, right), shapes, (a_layout, b_layout))
        ]
        mode.tape.call(np.matmul, *views, c)
        return [c]

    return Value(
        "result", shape, dtype, Value("call", (), dtype, a_base, b_base, detail=matmul), detail=0
    )
