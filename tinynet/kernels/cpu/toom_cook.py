"""The transforms of F(4, 3), which gets 4 outputs of a 3-tap filter from 6 multiplications:

    y = A' [(G w) * (B' d)]     for 6 inputs d

This is a product of polynomials, transposed. A and G evaluate a polynomial at five points and at
infinity, and B interpolates one from such values.
"""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tinynet.kernels.cpu.machine.hardware import LANES
from tinynet.kernels.cpu.machine.jit import inline
from tinynet.kernels.cpu.machine.pointers import I64, moved
from tinynet.kernels.cpu.machine.vectors import Vector, access, splat, store
from tinynet.kernels.cpu.product import Pointer

POINTS = np.array([0, 0.75, -0.75, 1.5, -1.5])  # half the rounding error of 0, 1, -1, 2, -2


def evaluation(terms: int) -> np.ndarray:
    return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])


# Lagrange's polynomials, whose denominators go into G, where they cost nothing.
_numerators = [np.poly(np.delete(POINTS, i)) for i in range(5)]
_denominators = np.array([*map(np.polyval, _numerators, POINTS), 1])
A, G = evaluation(4), evaluation(3) / _denominators[:, None]
B = np.array([*([0, *each] for each in _numerators), np.poly(POINTS)]).T[::-1]


def multiplier(matrix: np.ndarray) -> Any:
    """`matrix` times the vectors at source, source + step and so on, with no work for its zeros."""

    def define(_: Any, source: Any, step: Any, count: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            def term(x: Any, factor: float) -> Any:
                return builder.fmul(x, splat(builder, ir.FloatType()(factor)), flags=["contract"])

            offsets = [builder.mul(args[1], I64(i)) for i in range(matrix.shape[1])]
            xs = [
                access(builder, moved(builder, args[0], at), 0, args[2], None, True)
                for at in offsets
            ]
            add = functools.partial(builder.fadd, flags=["contract"])
            sums = []
            for row in matrix.tolist():
                ones_first = sorted(zip(xs, row), key=lambda pair: pair[1] != 1)
                total = functools.reduce(add, [term(*pair) for pair in ones_first if pair[1]])
                sums.append(cgutils.pack_array(builder, [total]))
            return context.make_tuple(builder, signature.return_type, sums)

        result = types.UniTuple(Vector(types.float32), len(matrix))
        return result(source, types.intp, types.intp), emit

    return intrinsic(define)


def transform(name: str, matrix: np.ndarray) -> Any:
    """The same for runs of `size` floats, from memory to memory. They may be the same memory."""
    times, rows = multiplier(matrix), len(matrix)

    def apply(target: Pointer, target_step: int, source: Pointer, step: int, size: int) -> None:
        for k in range(0, size, LANES):
            values = times(source + k, step, size - k)
            for i in range(rows):
                store(target + (i * target_step + k), size - k, values[i])

    apply.__qualname__ = name  # in the machine code, where two of one name would be confused
    return inline(apply)


times_b = multiplier(B)
apply_a, apply_b, apply_g = transform("a", A), transform("b", B), transform("g", G)
apply_b_transposed, apply_g_transposed = transform("bt", B.T), transform("gt", G.T)
