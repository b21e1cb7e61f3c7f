"""The compiler's target for the double of CuPy. It divides the work as on a GPU, and has NumPy
interpret each loop."""

import cupy_double
import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy.special import erf

from tinynet.compiler import cuda, formulas, values
from tinynet.compiler.lowering import part_of
from tinynet.compiler.values import Value

parts_for = cuda.parts_for
FUNCTIONS = {"cast": lambda x: x, "place": formulas.place, "erf": erf}


def empty(shape, dtype):
    """Poisoned, so that an element which nothing writes shows."""
    return cupy_double.full(shape, np.nan if dtype.kind == "f" else 1, dtype)


def interpret(loop, buffers):
    """`buffers` are flat, and begin at the loop's starts."""
    counters = np.indices(loop.shape, sparse=True)

    def offsets(place, moves=()):
        return sum([*(i * by for i, by in zip(counters, place.strides) if by), *moves])

    def walked(place):
        x = buffers[place.operand]
        shape = [n if by else 1 for n, by in zip(loop.shape, place.strides)]
        return as_strided(x, shape, [by * x.itemsize for by in place.strides])

    found = []
    for step in loop.steps:
        args = [found[i] for i in step.args]
        if step.op == "constant":
            value = eval(step.operand, {"inf": np.inf, "nan": np.nan})
        elif step.op == "count":
            value = step.operand + offsets(step)
        elif step.op == "load":
            value = buffers[step.operand][offsets(step, args)] if args else walked(step).copy()
        elif step.op == "bits":
            value = args[0].view(step.dtype)
        else:
            value = (FUNCTIONS.get(step.op) or getattr(np, step.op))(*args)
        found.append(np.asarray(value).astype(step.dtype, copy=False))
    for store in loop.stores:
        value, *moves = (np.broadcast_to(found[i], loop.shape) for i in store.args)
        if store.how == "scatter":
            np.add.at(buffers[store.operand], offsets(store, moves), value)
        elif store.how == "set":
            walked(store)[...] = value
        else:
            walked(store)[...] = getattr(np, store.how).reduce(value, loop.reduced, keepdims=True)


def compiled(loops):
    def code(loop):
        @np.errstate(all="ignore")
        def run(arrays, starts):
            interpret(loop, [x._values.reshape(-1)[i:] for x, i in zip(arrays, starts)])

        return run

    return {loop: code(loop) for loop in loops}


def product(a, b):
    """NumPy stands for the tensor cores."""

    if a.size * b.shape[-1] < 4096:
        return None
    (a_base, a_start), (b_base, b_start) = values.packed(a), values.packed(b)

    def matmul(left, right):
        return [part_of(left, a_start, a.shape) @ part_of(right, b_start, b.shape)]

    call = Value("call", (), a.dtype, a_base, b_base, detail=matmul)
    return Value("result", (*a.shape[:-1], b.shape[-1]), a.dtype, call, detail=0)


class Tape:
    size = 0

    def __init__(self, launch, numbers):
        self.launch, self.numbers, self.results = launch, numbers, None

    def play(self, numbers, times):
        """As a graph does, it overwrites the results of the run before."""
        rows = cupy_double.asarray(np.frombuffer(numbers, np.int64).reshape(times, self.numbers))
        cupy_double.is_capturing = True
        try:
            for i in range(times):
                results = self.launch(rows[i])
        finally:
            cupy_double.is_capturing = False
        self.results = self.results or results
        for old, new in zip(self.results, results):
            old[...] = new
        return self.results
