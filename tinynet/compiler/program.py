"""A segment's launches, and running them on one function's arrays."""

from __future__ import annotations

import operator
import struct
import weakref
from collections.abc import Sequence
from typing import Any

from tinynet import backend
from tinynet.autodiff import Tensor
from tinynet.backend import Array, setting
from tinynet.clock import compiling
from tinynet.compiler import values
from tinynet.compiler.entries import Call, Entry, Number
from tinynet.compiler.loops import Planner
from tinynet.compiler.lowering import PLAIN_MODE, Target, lowered, part_of
from tinynet.compiler.pieces import pieces_of
from tinynet.compiler.segment import Segment
from tinynet.compiler.values import Value

FORMATS = {"f": "f4x", "d": "d", "I": "I4x"}  # each number takes 8 bytes; other types are int64
MOST_STAGED = 64 << 20  # bytes; a larger input that changes gets a new tape, and is never copied
ARRAY = operator.attrgetter("_data")


def home_of(x: Value) -> Value:
    """The value whose buffer `x` is in."""
    while x.kind == "write":
        x = x.inputs[0]
    return x


class Program:
    @compiling()
    def __init__(
        self, end: Entry, live: Sequence[int], held: tuple[int, ...] | None, target: Target
    ) -> None:
        """With `held` None, it only works out `live` and changes nothing."""
        self.target, self.sources = target, later_sources(end, held or ())
        roots = [piece.root for piece in pieces_of(end, held or ())]
        self.outputs = list(dict.fromkeys([*live, *roots, *self.sources]))
        results, writes, self.instructions = lowered(end, self.outputs, held is not None, target)
        self.results = [(*own_buffer(x), x.shape) for x in results]
        planned = Planner([x for x, *_ in self.results], writes).launches
        self.launches = [each for each in planned if not each.loop or 0 not in each.loop.shape]
        self.codes = target.compiled([each.loop for each in self.launches if each.loop])

        used = [[home_of(x) for x, _ in each.operands] for each in self.launches]
        kept = [home_of(x) for x, *_ in self.results]
        last_use = {x: i for i, buffers in enumerate([*used, kept]) for x in buffers}
        self.freed: list[list[Value]] = [[] for _ in range(len(used) + 1)]
        for x, i in last_use.items():
            self.freed[i].append(x)
        self.given = {x for x in last_use if x.kind in ("input", "constant")}
        self.inputs = sorted({x.detail for x in self.given if x.kind == "input" and x.detail >= 0})
        self.written = {home_of(x).detail for batch in writes for x in batch}
        self.made_by_calls: dict[Value, list[Value]] = {}
        for x in (x for x in last_use if x.kind == "result"):
            self.made_by_calls.setdefault(x.inputs[0], []).append(x)
        self.packing = struct.Struct("".join(number_formats(end)))

    def launch(self, given: dict[Value, Array], numbers: Array) -> list[Array]:
        """Hand each launch to `mode.tape`. A buffer is free again after its last use."""
        buffers = dict(given)
        for x in self.given - given.keys():
            buffers[x] = numbers[-1 - x.detail :][:1].view(x.dtype)[:1].reshape(())

        def buffer(x: Value) -> Array:
            if (x := home_of(x)) not in buffers:
                buffers[x] = self.target.empty(x.shape, x.dtype)
            return buffers[x]

        for (loop, operands, made), freed in zip(self.launches, self.freed):
            if loop:
                self.codes[loop]([buffer(x) for x, _ in operands], [start for _, start in operands])
            else:
                results = made[0].detail(*[buffer(x) for x, _ in operands])
                buffers |= {x: results[x.detail] for x in self.made_by_calls.get(made[0], ())}
                del results
            for x in freed:
                del buffers[x]
        return [part_of(buffer(x), start, shape) for x, start, shape in self.results]


def own_buffer(x: Value) -> tuple[Value, int]:
    """A result must outlast any change to an input."""
    base, start = values.packed(x)
    return (
        (values.mapped("copy", x.dtype, x), 0) if home_of(base).kind == "input" else (base, start)
    )


def later_sources(end: Entry, held: tuple[int, ...]) -> list[int]:
    """What a backward pass after the segment would read, unless an update has ruled it out."""
    pieces = [piece for piece in pieces_of(end, held) if end.written.isdisjoint(piece.stops)]
    sources = {x: maker for piece in pieces for x, maker in piece.sources.items()}
    return [x for x, maker in sources.items() if maker.uses or isinstance(maker.what, Call)]


def number_formats(end: Entry) -> list[str]:
    formats = []
    for entry in end.path():
        if isinstance(entry.what, Number):
            formats.append(FORMATS.get(entry.what.dtype.char, "q"))
        elif isinstance(entry.what, Call):
            formats += ["q" if x is int else "d" for x in entry.what.inputs if isinstance(x, type)]
    return formats


class Binding:
    """A program on a tape. That knows the address of each input that has stayed the same array,
    such as a weight. The others are copied into buffers of its own."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.staged: dict[int, Array] = {}  # by slot
        self.bound: dict[int, Array] = {}
        self.tape: Any = None
        self.borrower: weakref.ref[Segment] | None = None

    def run(self, inputs: Sequence[Tensor], numbers: bytes, times: int = 1) -> list[Array]:
        """The results, in buffers that the next run overwrites."""
        if self.borrower and (segment := self.borrower()):
            segment.give_back_buffers()
        self.borrower = None
        arrays = map(ARRAY, map(inputs.__getitem__, self.bound))
        if not (self.tape and all(map(operator.is_, arrays, self.bound.values()))):
            self.bind(inputs)
        for slot, room in self.staged.items():
            room[...] = inputs[slot]._data
        results = self.tape.play(numbers, times)
        for slot in self.program.written.intersection(self.staged) if self.staged else ():
            inputs[slot]._data[...] = self.staged[slot]
        return results

    @compiling()
    def bind(self, inputs: Sequence[Tensor]) -> None:
        program, self.tape = self.program, None
        with setting(**PLAIN_MODE):
            for slot in set(program.inputs) - self.staged.keys():
                # Not `read`, which would first make any change that is pending.
                if type(array := inputs[slot]._data) is not backend.xp.ndarray:
                    array = inputs[slot]._data = backend.to_backend(array)
                before = self.bound.pop(slot, None)
                has_moved = (
                    before is not None and before is not array and array.nbytes <= MOST_STAGED
                )
                is_locked = slot in program.written and not getattr(array.flags, "writeable", True)
                if has_moved or is_locked or not array.flags.c_contiguous:
                    self.staged[slot] = program.target.empty(array.shape, array.dtype)
                else:
                    self.bound[slot] = array
            arrays = self.bound | self.staged
            given = {
                x: backend.xp.full(x.shape, x.detail) if x.kind == "constant" else arrays[x.detail]
                for x in program.given
                if x.kind == "constant" or x.detail >= 0
            }
            self.tape = program.target.Tape(
                lambda numbers: program.launch(given, numbers), program.packing.size // 8
            )
