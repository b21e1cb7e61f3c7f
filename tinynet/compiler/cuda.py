"""A GPU as the compiler's target. It writes a loop as CUDA C, with a thread for each element of the
results, or a warp where they are sums."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tinynet.autodiff import Shape
from tinynet.backend import Array
from tinynet.compiler import values
from tinynet.compiler.formulas import Operand, Writer
from tinynet.compiler.loops import Loop, Step, Store
from tinynet.compiler.lowering import part_of
from tinynet.compiler.values import Value
from tinynet.kernels.cuda import launch
from tinynet.kernels.cuda.launch import blank, empty
from tinynet.kernels.cuda.tape import Tape

__all__ = ["Tape", "blank", "compiled", "empty", "parts_for", "product"]
BUSY = 1 << 15  # threads
OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "less": "<"}
OPERATORS |= {"less_equal": "<=", "equal": "==", "not_equal": "!=", "bitwise_and": "&"}
OPERATORS |= {"bitwise_or": "|", "bitwise_xor": "^", "left_shift": "<<", "right_shift": ">>"}


def c_type(dtype: np.dtype) -> str:
    integer = {1: "char", 2: "short", 4: "int", 8: "long long"}[dtype.itemsize]
    named = {"f": "float", "d": "double", "?": "bool"}.get(dtype.char)
    return named or f"{'unsigned' if dtype.kind == 'u' else 'signed'} {integer}"


class Code(Writer):
    def __init__(self, loop: Loop) -> None:
        self.loop, self.lines = loop, list[str]()
        kept = [axis for axis in range(len(loop.shape)) if axis not in loop.reduced]
        self.lanes = lanes_for(loop.shape, loop.reduced)
        results = math.prod(loop.shape[axis] for axis in kept)
        self.threads, length = results * self.lanes, math.prod(loop.shape) // results
        counter = "unsigned" if max(self.threads, length) < 2**31 else "unsigned long long"
        sums = {s: f"total{s.operand}" for s in loop.stores if s.how not in ("set", "scatter")}

        self.lines += [
            f"{counter} thread = blockIdx.x * ({counter})256 + threadIdx.x;",
            f"{counter} item = thread / {self.lanes}, k = thread % {self.lanes};",
            f"if (item >= {results}u) return;",
        ]
        self.count("item", kept)
        for store, total in sums.items():
            dtype = loop.dtypes[store.operand]
            self.lines.append(f"{c_type(dtype)} {total} = {self.start_of(store.how, dtype)};")
        self.lines.append(f'_Pragma("unroll 8") for (; k < {length}u; k += {self.lanes}) {{')
        self.count("k", loop.reduced)
        self.body(sums)
        self.lines.append("}")
        for store, total in sums.items():
            self.finish(store, total)

        written = {store.operand for store in loop.stores}
        parameters = [
            f"{'const ' * (i not in written)}{c_type(dtype)}* p{i}, long long start{i}"
            for i, dtype in enumerate(loop.dtypes)
        ]
        self.source = "\n".join([f"KERNEL void loop({', '.join(parameters)}) {{", *self.lines, "}"])

    def count(self, number: str, axes: Sequence[int]) -> None:
        lengths = [self.loop.shape[axis] for axis in axes]
        for axis, length, pitch in zip(axes, lengths, values.pitches(tuple(lengths))):
            self.lines.append(f"long long i{axis} = {number} / {pitch}u % {length}u;")

    def body(self, sums: dict[Store, str]) -> None:
        names: list[str] = []
        for step in self.loop.steps:
            args = [(names[i], self.loop.steps[i].dtype) for i in step.args]
            if step.op == "constant":
                names.append(self.constant(str(step.operand), step.dtype))
            elif step.op == "count":
                names.append(self.named(step.dtype, f"{step.operand}{self.offset(step.strides)}"))
            elif step.op == "load":
                names.append(self.named(step.dtype, self.element(step, *(x for x, _ in args))))
            else:
                names.append(self.apply(step.op, step.dtype, args))
        for store in self.loop.stores:
            (value, *moves), dtype = [names[i] for i in store.args], self.loop.dtypes[store.operand]
            if store.how == "scatter":
                self.lines.append(f"atomicAdd(&{self.element(store, *moves)}, {value});")
            elif store.how == "set":
                self.lines.append(f"{self.element(store)} = {value};")
            else:
                new = self.apply(store.how, dtype, [(sums[store], dtype), (value, dtype)])
                self.lines.append(f"{sums[store]} = {new};")

    def finish(self, store: Store, total: str) -> None:
        dtype = self.loop.dtypes[store.operand]
        if self.lanes > 1:
            kind = c_type(dtype)
            self.lines.append(f"{total} = over_warp({total}, []({kind} a, {kind} b) {{")
            self.lines += [
                f"return {self.apply(store.how, dtype, [('a', dtype), ('b', dtype)])};",
                "});",
            ]
        is_last = f"thread % {self.lanes} == {self.lanes - 1}"
        self.lines.append(f"if ({is_last}) {self.element(store)} = {total};")

    def offset(self, strides: Shape) -> str:
        return "".join(f" + i{axis} * {stride}" for axis, stride in enumerate(strides) if stride)

    def element(self, place: Step | Store, *moves: str) -> str:
        start = " + ".join([f"start{place.operand}", *moves])
        return f"p{place.operand}[{start}{self.offset(place.strides)}]"

    def named(self, dtype: np.dtype, expression: str) -> str:
        self.lines.append(f"{c_type(dtype)} {(name := f'v{len(self.lines)}')} = {expression};")
        return name

    def constant(self, text: str, dtype: np.dtype) -> str:
        special = {"inf": "-negative_infinity()", "-inf": "negative_infinity()"}
        special |= {"nan": "__int_as_float(0x7fc00000)", "True": "1", "False": "0"}
        text = f"{int(text) % 2**64}ull" if dtype.kind in "iu" else special.get(text, text)
        return f"({c_type(dtype)})({text})"

    def instruction(self, op: str, dtype: np.dtype, args: Sequence[Operand]) -> str:
        names = [name for name, _ in args]
        if symbol := OPERATORS.get(op, "%" * (op == "fmod" and dtype.kind != "f")):
            return self.named(dtype, f" {symbol} ".join(names))
        if op == "cast":  # NumPy wraps what does not fit a small type
            wraps = args[0][1].kind == "f" and dtype.kind in "iu" and dtype != np.uint64
            return self.named(dtype, "(long long)" * wraps + names[0])
        if op == "bits":
            return self.named(dtype, f"*({c_type(dtype)}*)&{self.named(args[0][1], names[0])}")
        forms = {"negative": "-{}", "where": "{} ? {} : {}", "power": "pow({}, {})"}
        return self.named(dtype, forms.get(op, f"{op}({', '.join(names)})").format(*names))

    def __call__(self, arrays: Sequence[Array], starts: Sequence[int]) -> None:
        arguments = [each for x, start in zip(arrays, starts) for each in (x, np.int64(start))]
        launch.launch(
            launch.compiled("loop", self.source, "--fmad=false"), self.threads, *arguments
        )


def compiled(loops: Sequence[Loop]) -> dict[Loop, Code]:
    return {loop: Code(loop) for loop in dict.fromkeys(loops)}


def lanes_for(shape: Shape, axes: Shape) -> int:
    """The threads that share a result. Down the columns of a large array, one is enough."""
    is_long = math.prod(shape[axis] for axis in axes) >= 8
    return 32 if is_long and (len(shape) - 1 in axes or math.prod(shape) <= 1 << 19) else 1


def parts_for(shape: Shape, axes: Shape) -> int:
    length, lanes = math.prod(shape[axis] for axis in axes), lanes_for(shape, axes)
    threads = lanes * math.prod(shape) // length
    return min(BUSY // threads, length // lanes // 8) if length > 64 * lanes else 1


def product(a: Value, b: Value) -> Value | None:
    """Of any views, with equal batch axes. Large ones go to cuBLAS, which no graph can hold, and
    None leaves the rest to a loop."""
    if a.dtype.kind != "f" or a.size * b.shape[-1] < 1 << 28:
        return None
    (a_base, a_start), (b_base, b_start) = values.packed(a), values.packed(b)

    def matmul(x: Array, w: Array) -> list[Array]:
        return [part_of(x, a_start, a.shape) @ part_of(w, b_start, b.shape)]

    call = Value("call", (), a.dtype, a_base, b_base, detail=matmul)
    return Value("result", (*a.shape[:-1], b.shape[-1]), a.dtype, call, detail=0)
