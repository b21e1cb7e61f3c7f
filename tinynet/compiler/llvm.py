"""Writes a loop as LLVM's text, with its last axis in vector registers. Sizes are constants and
nothing is left for an optimizer to find, so it compiles in milliseconds."""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Callable, Sequence

import numpy as np

from tinynet.autodiff import Shape
from tinynet.compiler.formulas import IN_FLOAT32, Operand, Writer
from tinynet.compiler.loops import Loop, Step, Store

CHUNK = 1024  # elements of a long last axis that count as one item of work
ARITHMETIC = {  # for floats, signed and unsigned integers
    "add": "fadd add add",
    "subtract": "fsub sub sub",
    "multiply": "fmul mul mul",
    "divide": "fdiv sdiv udiv",
    "fmod": "frem srem urem",
    "bitwise_and": "- and and",
    "bitwise_or": "- or or",
    "bitwise_xor": "- xor xor",
    "left_shift": "- shl shl",
    "right_shift": "- ashr lshr",
}
TESTS = {"less": "olt slt ult", "less_equal": "ole sle ule", "equal": "oeq eq eq"}
TESTS |= {"not_equal": "une ne ne"}
Body = Callable[[str, list[str]], list[str]]  # from a counter and what is carried, the next of that


def element(dtype: np.dtype) -> str:
    return {"f": "float", "d": "double"}.get(dtype.char) or f"i{8 * dtype.itemsize}"


def mangled(dtype: np.dtype) -> str:
    return f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


class Function(Writer):
    """`void name(arguments, task, thread)`, as the team runs it. The arguments are the number of
    tasks and then each operand's address."""

    in_float32 = IN_FLOAT32

    def __init__(self, name: str, loop: Loop, lanes: int, declarations: set[str]) -> None:
        self.loop, self.declarations = loop, declarations
        self.last, length = len(loop.shape) - 1, loop.shape[-1]
        self.sums = [store for store in loop.stores if store.how not in ("set", "scatter")]
        self.is_by_columns = bool(loop.reduced) and self.last not in loop.reduced
        self.axes_of: list[set[int]] = []  # that each step varies along
        for step in loop.steps:
            own = {axis for axis, stride in enumerate(step.strides) if stride}
            self.axes_of.append(own.union(*(self.axes_of[i] for i in step.args)))

        # Several registers at a time, so that one sum does not wait for the last.
        is_light = len(loop.steps) * len(self.sums) < 24
        lanes *= 4 if self.sums and is_light and (self.is_by_columns or length > 512) else 1
        may_collide = any(self.last in self.axes_of[i] for s in loop.stores for i in s.args[1:])
        self.width = 1 if may_collide else min(lanes, 1 << (length - 1).bit_length())
        self.chunk = self.width if self.is_by_columns else CHUNK
        self.chunk = length if self.last in loop.reduced else self.chunk
        self.outer = [axis for axis in range(self.last) if axis not in loop.reduced]
        self.chunks = -(-length // self.chunk)
        self.items = self.chunks * math.prod(loop.shape[axis] for axis in self.outer)

        self.lines = [f"define void @{name}(i64* %arguments, i64 %task, i64 %thread) {{", "b0:"]
        self.numbers, self.block = itertools.count(1), "b0"
        self.counters: dict[int, str] = {}
        self.names: dict[int, str] = {}
        self.used = self.width  # of the lanes
        self.write()

    def emit(self, text: str) -> str:
        self.lines.append(f"  {(name := f'%v{next(self.numbers)}')} = {text}")
        return name

    def do(self, text: str) -> str:
        self.lines.append(f"  {text}")
        return ""

    def vector(self, dtype: np.dtype) -> str:
        return f"<{self.width} x {'i1' if dtype.kind == 'b' else element(dtype)}>"

    def call(self, result: str, name: str, *args: tuple[str, str]) -> str:
        self.declarations.add(f"declare {result} @{name}({', '.join(kind for kind, _ in args)})")
        text = f"call {result} @{name}({', '.join(map(' '.join, args))})"
        return self.emit(text) if result != "void" else self.do(text)

    def repeat(
        self, span: tuple[object, object, int], body: Body, carried: Sequence[tuple[str, str]] = ()
    ) -> list[str]:
        """`for counter in range(*span)`. `carried` is (type, value) of what each round hands on."""
        (start, end, step), n, before = span, next(self.numbers), self.block
        counter, values = f"%i{n}", [f"%c{n}_{i}" for i in range(len(carried))]
        self.lines += [f"  br label %test{n}", f"test{n}:"]
        top = len(self.lines)
        goes_on = self.emit(f"icmp slt i64 {counter}, {end}")
        self.lines += [f"  br i1 {goes_on}, label %body{n}, label %done{n}", f"body{n}:"]
        self.block, known = f"body{n}", (dict(self.names), dict(self.counters))
        news = [*body(counter, values), self.emit(f"add nsw i64 {counter}, {step}")]
        self.lines[top:top] = [
            f"  {name} = phi {kind} [{first}, %{before}], [{new}, %{self.block}]"
            for name, (kind, first), new in zip(
                [*values, counter], [*carried, ("i64", start)], news
            )
        ]
        self.lines += [f"  br label %test{n}", f"done{n}:"]
        self.block, (self.names, self.counters) = f"done{n}", known
        return values

    # ---- The nest of loops

    def write(self) -> None:
        words = [
            self.emit(f"load i64, i64* {self.emit(f'getelementptr i64, i64* %arguments, i64 {i}')}")
            for i in range(len(self.loop.dtypes) + 1)
        ]
        self.pointers = [
            self.emit(f"inttoptr i64 {word} to {element(dtype)}*")
            for word, dtype in zip(words[1:], self.loop.dtypes)
        ]
        first, end = (
            self.emit(f"udiv i64 {self.emit(f'mul i64 {task}, {self.items}')}, {words[0]}")
            for task in ("%task", self.emit("add i64 %task, 1"))
        )
        self.compute()
        self.repeat((first, end, 1), self.item)
        self.lines += ["  ret void", "}"]

    def item(self, number: str, _: list[str]) -> list[str]:
        start = self.emit(f"mul i64 {self.emit(f'urem i64 {number}, {self.chunks}')}, {self.chunk}")
        number = self.emit(f"udiv i64 {number}, {self.chunks}")
        for axis in self.outer[::-1]:
            n = self.loop.shape[axis]
            self.counters[axis] = (
                number if axis == self.outer[0] else self.emit(f"urem i64 {number}, {n}")
            )
            number = self.emit(f"udiv i64 {number}, {n}")
        self.compute()
        if self.last in self.loop.reduced:
            self.reduce(start)
        else:
            self.along_last(start, [], lambda _: self.reduce(start))
        return []

    def reduce(self, start: str) -> list[str]:
        dtypes = [self.loop.dtypes[store.operand] for store in self.sums]

        def descend(axes: Sequence[int], totals: list[str]) -> list[str]:
            def deeper(counter: str, totals: list[str]) -> list[str]:
                self.counters[axes[0]] = counter
                self.compute()
                return descend(axes[1:], totals)

            if not axes:
                return self.innermost(totals)
            if axes[0] == self.last:
                return self.along_last(start, totals, self.innermost)
            return self.repeat((0, self.loop.shape[axes[0]], 1), deeper, self.typed(totals))

        starts = [self.start_of(store.how, dtype) for store, dtype in zip(self.sums, dtypes)]
        for store, dtype, total in zip(self.sums, dtypes, descend(self.loop.reduced, starts)):
            if not self.is_by_columns:
                for bit in range(self.width.bit_length() - 1):  # each lane gets the lanes' total
                    other = self.shuffled(total, dtype, [i ^ 1 << bit for i in range(self.width)])
                    total = self.apply(store.how, dtype, [(total, dtype), (other, dtype)])
            self.access(store, dtype, total)
        return []

    def typed(self, totals: list[str]) -> list[tuple[str, str]]:
        return [(self.vector(self.loop.dtypes[s.operand]), x) for s, x in zip(self.sums, totals)]

    def along_last(
        self, start: str, totals: list[str], body: Callable[[list[str]], list[str]]
    ) -> list[str]:
        """A chunk's whole registers, then any part of one."""
        length = self.loop.shape[-1]
        whole = length - length % self.width
        start, end = (
            ("0", str(length))
            if self.chunks == 1
            else (start, self.emit(f"add i64 {start}, {self.chunk}"))
        )

        def step(counter: str, totals: list[str]) -> list[str]:
            self.counters[self.last] = counter
            self.compute()
            return body(totals)

        for first, stop, used in ((start, whole, self.width), (whole, length, length - whole)):
            if stop and used:
                self.used = used
                limit = self.call("i64", "llvm.smin.i64", ("i64", end), ("i64", str(stop)))
                totals = self.repeat((first, limit, self.width), step, self.typed(totals))
        self.used = self.width
        return totals

    def innermost(self, totals: list[str]) -> list[str]:
        news, totals = [], list(totals)
        for store in self.loop.stores:
            dtype, value = self.loop.dtypes[store.operand], self.names[store.args[0]]
            if store.how == "scatter":
                value = self.apply(
                    "add", dtype, [(self.access(store, dtype), dtype), (value, dtype)]
                )
            if store.how in ("set", "scatter"):
                self.access(store, dtype, value)
                continue
            old, kind = totals.pop(0), self.vector(dtype)
            new = self.apply(store.how, dtype, [(old, dtype), (value, dtype)])
            if self.used < self.width and not self.is_by_columns:
                new = self.emit(f"select {' '.join(self.mask())}, {kind} {new}, {kind} {old}")
            news.append(new)
        return news

    def compute(self) -> None:
        """Each step, in the outermost loop that has all of its counters."""
        for i, step in enumerate(self.loop.steps):
            if i in self.names or not self.axes_of[i] <= self.counters.keys():
                continue
            if step.op == "constant":
                self.names[i] = self.constant(str(step.operand), step.dtype)
            elif step.op == "load":
                self.names[i] = self.access(step, step.dtype)
            elif step.op == "count":
                kind = np.dtype(np.int32 if step.dtype.itemsize <= 4 else np.int64)
                first = self.emit(f"add i64 {self.offset(step.strides)}, {step.operand}")
                places = self.spread(first, step.strides[-1], kind)
                self.names[i] = self.cast(places, kind, step.dtype)
            else:
                args = [(self.names[at], self.loop.steps[at].dtype) for at in step.args]
                self.names[i] = self.apply(step.op, step.dtype, args)

    # ---- Memory

    def offset(self, strides: Shape) -> str:
        total = "0"
        for axis, stride in enumerate(strides):
            if stride:
                term = self.emit(f"mul nsw i64 {self.counters[axis]}, {stride}")
                total = self.emit(f"add nsw i64 {total}, {term}")
        return total

    def literal(self, kind: str, values: Sequence[object]) -> str:
        return f"<{', '.join(f'{kind} {value}' for value in values)}>"

    def mask(self) -> tuple[str, str]:
        lanes = [int(lane < self.used) for lane in range(self.width)]
        return f"<{self.width} x i1>", self.literal("i1", lanes)

    def shuffled(self, x: str, dtype: np.dtype, lanes: Sequence[int]) -> str:
        kind, order = self.vector(dtype), self.literal("i32", lanes)
        return self.emit(f"shufflevector {kind} {x}, {kind} undef, <{self.width} x i32> {order}")

    def splat(self, x: str, dtype: np.dtype) -> str:
        first = self.emit(f"insertelement {self.vector(dtype)} undef, {element(dtype)} {x}, i32 0")
        return self.shuffled(first, dtype, [0] * self.width)

    def spread(self, first: str, stride: int, dtype: np.dtype) -> str:
        first = first if dtype.itemsize == 8 else self.emit(f"trunc i64 {first} to i32")
        steps = self.literal(element(dtype), [lane * stride for lane in range(self.width)])
        return self.emit(f"add {self.vector(dtype)} {self.splat(first, dtype)}, {steps}")

    def access(self, place: Step | Store, dtype: np.dtype, value: str = "") -> str:
        """Load the lanes that are in use or, given a value, store them."""
        if dtype.kind == "b":  # a byte in memory
            byte = np.dtype(np.uint8)
            loaded = self.access(place, byte, value and self.cast(value, dtype, byte))
            return loaded and self.cast(loaded, byte, dtype)
        kind, vector, stride = element(dtype), self.vector(dtype), place.strides[-1]
        offset, moves = self.offset(place.strides), place.args[isinstance(place, Store) :]
        is_scattered = any(self.last in self.axes_of[i] for i in moves) and self.width > 1
        for i in () if is_scattered else moves:
            move = self.emit(f"extractelement <{self.width} x i64> {self.names[i]}, i32 0")
            offset = self.emit(f"add i64 {offset}, {move}")
        base = f"{kind}* {self.pointers[int(place.operand)]}"
        address = self.emit(f"getelementptr {kind}, {base}, i64 {offset}")

        # LLVM turns a narrowing store with a mask of one lane into a store of the wide type.
        if (stride == 0 or self.used == 1) and not is_scattered:
            if not value:
                return self.splat(self.emit(f"load {kind}, {kind}* {address}, align 1"), dtype)
            first = self.emit(f"extractelement {vector} {value}, i32 0")
            return self.do(f"store {kind} {first}, {kind}* {address}, align 1")
        name = f"v{self.width}{mangled(dtype)}"
        if stride == 1 and not is_scattered:
            pointer = f"{vector}*", self.emit(f"bitcast {kind}* {address} to {vector}*")
            if self.used == self.width and not value:
                return self.emit(f"load {vector}, {' '.join(pointer)}, align 1")
            if self.used == self.width:
                return self.do(f"store {vector} {value}, {' '.join(pointer)}, align 1") or ""
            name = f"{'store' if value else 'load'}.{name}.p0{name}"
        else:
            index = np.dtype(np.int64 if is_scattered or abs(stride) >= 2**24 else np.int32)
            lanes = self.literal(element(index), [i * stride for i in range(self.width)])
            for i in moves if is_scattered else ():
                lanes = self.emit(f"add {self.vector(index)} {lanes}, {self.names[i]}")
            places = f"getelementptr {kind}, {kind}* {address}, {self.vector(index)} {lanes}"
            pointer = f"<{self.width} x {kind}*>", self.emit(places)
            name = f"{'scatter' if value else 'gather'}.{name}.v{self.width}p0{mangled(dtype)}"
        rest = pointer, ("i32", "1"), self.mask()
        if value:
            return self.call("void", f"llvm.masked.{name}", (vector, value), *rest)
        return self.call(vector, f"llvm.masked.{name}", *rest, (vector, "zeroinitializer"))

    # ---- Arithmetic

    def constant(self, text: str, dtype: np.dtype) -> str:
        if dtype.kind == "f":
            text = "0x" + struct.pack(">d", float(text)).hex()
        return self.literal(
            "i1" if dtype.kind == "b" else element(dtype), [text.lower()] * self.width
        )

    def cast(self, x: str, source: np.dtype, target: np.dtype) -> str:
        old, new, grows = (
            self.vector(source),
            self.vector(target),
            target.itemsize > source.itemsize,
        )
        if old == new:
            return x
        if target.kind == "b":
            return self.instruction("not_equal", target, [(x, source), ("zeroinitializer", source)])
        if source.kind == "f" and target.kind != "f":  # NumPy wraps what does not fit a small type
            wide = np.dtype(np.int32 if target.itemsize < 4 or target == np.int32 else np.int64)
            how = "fptoui" if target == np.uint64 else "fptosi"
            whole = self.emit(f"{how} {old} {x} to {self.vector(wide)}")
            return self.cast(self.emit(f"freeze {self.vector(wide)} {whole}"), wide, target)
        if target.kind == "f":
            how = {"f": "fpext" if grows else "fptrunc", "i": "sitofp"}.get(source.kind, "uitofp")
        else:
            how = (
                ("sext" if source.kind == "i" else "zext")
                if grows or source.kind == "b"
                else "trunc"
            )
        return self.emit(f"{how} {old} {x} to {new}")

    def instruction(self, op: str, dtype: np.dtype, args: Sequence[Operand]) -> str:
        (x, source), y = args[0], args[-1][0]
        kind, column = self.vector(source), {"f": 0, "i": 1}.get(source.kind, 2)
        if op in ARITHMETIC:
            flags = " contract" * (self.may_contract and not column)
            return self.emit(f"{ARITHMETIC[op].split()[column]}{flags} {kind} {x}, {y}")
        if op in TESTS:
            return self.emit(
                f"{'i' if column else 'f'}cmp {TESTS[op].split()[column]} {kind} {x}, {y}"
            )
        if op == "cast":
            return self.cast(x, source, dtype)
        if op == "bits":
            return self.emit(f"bitcast {kind} {x} to {self.vector(dtype)}")
        if op == "negative":
            return self.emit(f"sub {kind} zeroinitializer, {x}" if column else f"fneg {kind} {x}")
        if op == "where":
            return self.emit("select " + ", ".join(f"{self.vector(t)} {name}" for name, t in args))
        if op in ("sqrt", "floor", "ceil", "rint"):
            return self.call(kind, f"llvm.{op}.v{self.width}{mangled(dtype)}", (kind, x))
        result, name = "zeroinitializer", op.replace("power", "pow") + "f" * (dtype == np.float32)
        for lane in range(self.used):  # the C library's, one lane at a time
            given = [self.emit(f"extractelement {kind} {each}, i32 {lane}") for each, _ in args]
            one = self.call(element(dtype), name, *((element(dtype), each) for each in given))
            result = self.emit(f"insertelement {kind} {result}, {element(dtype)} {one}, i32 {lane}")
        return result
