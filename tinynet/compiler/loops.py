"""Turns a graph of values into launches: calls of kernels, and loops that each do many ops.

Most values never get a buffer. A loop works them out, element by element, from those that do.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tinynet.autodiff import Shape
from tinynet.compiler import values
from tinynet.compiler.values import Layout, Row, Value, contiguous, laid_out

INLINE = ("constant", "count", "map", "view", "strided", "take")
COSTS = {"divide": 4, "sqrt": 4, "remainder": 8, "floor_divide": 12, "copy": 0}
COSTS |= dict.fromkeys(["exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "erf", "power"], 12)
MOST_REPEATED, MOST_BROADCAST, MOST_IN_A_FORMULA = 11, 3, 120  # costs; an addition's is 1
MOST_STREAMS = 16  # of memory, that merging lets one loop read or write


class Step(NamedTuple):
    """One line of a loop's body: a ufunc, or "constant", "count" or "load"."""

    op: str
    dtype: np.dtype
    args: tuple[int, ...]  # earlier steps; for a load, any that gives a further offset
    operand: int | str  # the buffer of a load, the start of a count, or a constant's text
    strides: Shape


class Store(NamedTuple):
    how: str  # "set", "scatter", or the ufunc that reduces
    args: tuple[int, ...]  # the step that is stored, and for "scatter" its offset
    operand: int
    strides: Shape


class Loop(NamedTuple):
    """It names no buffer, so equal work has equal loops and is compiled once."""

    shape: Shape
    reduced: tuple[int, ...]
    steps: tuple[Step, ...]
    stores: tuple[Store, ...]
    dtypes: tuple[np.dtype, ...]  # of the operands


class Launch(NamedTuple):
    loop: Loop | None  # or else `made[0]` is a call
    operands: Sequence[tuple[Value, int]]  # each buffer, and the element to start from
    made: Sequence[Value]


@dataclass(eq=False, slots=True)
class Term:
    """One element of a value, in terms of a loop's counters."""

    op: str
    dtype: np.dtype
    args: tuple[Term, ...] = ()
    source: Value | None = None
    layout: Layout | None = None


class Job(NamedTuple):
    target: Value
    layout: Layout
    how: str
    terms: tuple[Term, ...]


@dataclass(eq=False)
class Group:
    shape: Shape
    reduced: tuple[int, ...] = ()
    jobs: list[Job] = field(default_factory=list)
    loads: list[Term] = field(default_factory=list)
    is_open: bool = True  # to further jobs
    call: Value | None = None

    def reads(self) -> list[Value]:
        return [*self.call.inputs] if self.call else [x.source for x in self.loads if x.source]


def behind(roots: Sequence[Value]) -> list[Value]:
    seen = set(found := list(dict.fromkeys(roots)))
    for value in found:
        found += (new := [x for x in dict.fromkeys(value.inputs) if x not in seen])
        seen.update(new)
    return sorted(found, key=lambda value: value.serial)


def without_repeats(graph: Sequence[Value]) -> None:
    """Make all the users of equal values use the first of them."""
    first: dict[object, Value] = {}
    same: dict[Value, Value] = {}
    for y in graph:
        y.inputs = tuple([same.get(x, x) for x in y.inputs])
        if y.kind in (*INLINE, "reduce"):
            detail = repr(y.detail) if y.kind == "constant" else y.detail
            same[y] = first.setdefault((y.kind, y.shape, y.dtype, y.inputs, detail), y)


def only_for_writes(graph: Sequence[Value], writes: Sequence[Sequence[Value]]) -> set[Value]:
    """What leads to one batch of changes alone, and so can be worked out in their loop."""
    batch_of = {y: i for i, batch in enumerate(writes) for y in batch}
    for y in graph[::-1]:
        i = batch_of.get(y, -1) if y.kind in ("map", "write") else -1
        for x in y.inputs[y.kind == "write" :]:
            if x.kind != "write":
                batch_of[x] = i if batch_of.get(x, i) == i else -1
    return {y for y, i in batch_of.items() if i >= 0}


def worth_storing(
    graph: Sequence[Value], outputs: Sequence[Value], inline_anyway: set[Value]
) -> set[Value]:
    """What must have a buffer, and what would cost more to work out again than to keep."""
    stored = {*outputs, *(x for x in graph if x.kind not in INLINE)}
    users, spread = Counter[Value](), set()
    for y in graph:
        stored.update(y.inputs if y.kind == "call" else y.inputs[: y.kind in ("strided", "take")])
        users.update(set(y.inputs))
        if y.kind == "view" and y.size > y.inputs[0].size > 1:
            spread.add(y.inputs[0])
    for y in graph[::-1]:  # the users of a view are those of what it shows
        if y.kind == "view" and y.size >= y.inputs[0].size:
            users[y.inputs[0]] += users[y] - 1

    costs: dict[Value, int] = {}
    streams: dict[Value, set[Value]] = {}  # the buffers as large as itself that it is made from
    for y in (y for y in graph if y not in stored):
        inline = [x for x in set(y.inputs) if x not in stored]
        cost = (COSTS.get(y.detail, 1) if y.kind == "map" else 0) + sum(costs[x] for x in inline)
        reads = {x for x in y.inputs if x in stored}.union(*(streams[x] for x in inline))
        costs[y], streams[y] = (
            cost * (y.size > 1 or y.kind != "view"),
            {x for x in reads if x.size >= y.size},
        )
        is_dear = (
            users[y] > 1
            and y not in inline_anyway
            and (cost > MOST_REPEATED or len(streams[y]) > 2)
        )
        is_large = (
            cost > MOST_IN_A_FORMULA * (1 + 9 * (y in inline_anyway))
            or len(streams[y]) >= MOST_STREAMS
        )
        if y.kind == "map" and (is_dear or is_large or (y in spread and cost > MOST_BROADCAST)):
            stored.add(y)
    return stored


def loads_in(terms: Sequence[Term]) -> list[Term]:
    seen = set(found := list(terms))
    for term in found:
        found += (new := [x for x in dict.fromkeys(term.args) if x not in seen])
        seen.update(new)
    return [term for term in found if term.op == "load"]


class Planner:
    def __init__(self, outputs: Sequence[Value], writes: Sequence[Sequence[Value]]) -> None:
        """The changes in each list of `writes` happen at once: all read what was there before."""
        without_repeats(behind(ends := [*outputs, *(x for batch in writes for x in batch)]))
        graph = behind(ends)
        self.stored = worth_storing(
            graph, outputs, only_for_writes(graph, writes) - {*behind(outputs)}
        )
        self.terms: dict[object, Term] = {}
        self.groups: list[Group] = []
        self.made_in: dict[Value, int] = {}
        self.last_used_in: dict[Value, int] = {}

        batches = {batch[0]: batch for batch in writes}
        for y in graph:
            if y.kind == "call":
                self.append(Group((), call=y, is_open=False), y)
            elif y.kind == "result" or (y.kind == "write" and y.inputs[1].kind == "call"):
                self.made_in[y] = self.made_in[y.inputs[-1]]
            elif y.kind == "write":
                self.write(batches.get(y, ()))
            elif y in self.stored and y.kind not in ("input", "constant"):
                for group in self.groups_for(y):
                    self.place(group, y)
        self.copies = self.keep_what_is_overwritten([x for batch in writes for x in batch])
        self.launches = list(self.finished(outputs))[::-1]

    def term(self, x: Value, index: tuple[Row, ...], rank: int, is_root: bool = False) -> Term:
        if not is_root and (known := self.terms.get((x, index, rank))):
            return known
        if x.kind == "constant":
            found = self.only(Term("constant", x.dtype, source=x), repr(x.detail))
        elif x in self.stored and not is_root:
            found = self.only(
                Term("load", x.dtype, (), x, laid_out(contiguous(x.shape), index, rank))
            )
        elif x.kind == "view":
            found = self.term(x.inputs[0], values.composed(x.detail, index), rank)
        elif x.kind == "count":
            found = self.only(Term("count", x.dtype, layout=laid_out(Layout(0, (1,)), index, rank)))
        elif x.kind == "map":
            args = tuple([self.term(each, index, rank) for each in x.inputs])
            found = args[0] if x.detail == "copy" else self.only(Term(x.detail, x.dtype, args))
        else:
            args = tuple([self.term(offsets, index, rank) for offsets in x.inputs[1:]])
            layout = laid_out(x.detail, index, rank)
            found = self.only(Term("load", x.dtype, args, x.inputs[0], layout))
        return found if is_root else self.terms.setdefault((x, index, rank), found)

    def only(self, term: Term, key: object = None) -> Term:
        """Equal terms are one, so that a loop works each out once."""
        key = key or (term.op, term.dtype, term.args, term.source, term.layout)
        return self.terms.setdefault(key, term)

    def group(self, y: Value, layout: Layout, how: str, *parts: Value) -> Group:
        shape = parts[0].shape
        terms = tuple(self.term(x, values.whole(shape), len(shape), x is y) for x in parts)
        return Group(shape, (), [Job(y, layout, how, terms)], loads_in(terms))

    def groups_for(self, y: Value) -> Iterator[Group]:
        own = contiguous(y.shape)
        if y.kind == "reduce":
            yield self.group(y, own, y.detail[0], *y.inputs)
            return
        if y.kind in INLINE:
            yield self.group(y, own, "set", y)
            return
        rest, regions = y.detail if y.kind == "assemble" else (0, ())
        if rest is not None and (not regions or sum(x.size for x in y.inputs) < y.size):
            yield self.group(y, own, "set", values.constant(rest, y.dtype, y.shape))
        for part, region in zip(y.inputs, regions):
            yield self.group(y, values.layout_of(region, y.shape), "set", part)
        if y.kind == "scatter":
            group = self.group(y, y.detail, "scatter", *y.inputs)
            group.is_open = False
            yield group

    def place(self, group: Group, y: Value) -> None:
        """Join the latest loop that touches the same memory, if all else is ready by then."""
        group.reduced = y.detail[1] if y.kind == "reduce" else ()
        large = [x for x in group.reads() if 4 * x.size >= math.prod(group.shape)]
        at = max((self.last_used_in.get(x, -1) for x in large), default=-1)
        if at <= self.made_in.get(y, -1) or not self.may_join(group, at):
            return self.append(group, y)
        host = self.groups[at]
        host.reduced, self.made_in[y], self.last_used_in[y] = host.reduced or group.reduced, at, at
        host.jobs += group.jobs
        host.loads += [load for load in group.loads if load not in host.loads]

    def may_join(self, group: Group, at: int) -> bool:
        host, last = self.groups[at], (len(group.shape) - 1,)
        if not (host.is_open and group.is_open and host.shape == group.shape):
            return False
        if host.reduced != group.reduced and {host.reduced, group.reduced} != {(), last}:
            return False
        at_hand = {(job.target, job.layout) for job in host.jobs if job.target.kind in INLINE}
        return len({*host.loads, *group.loads}) + len(host.jobs) < MOST_STREAMS and all(
            self.made_in.get(x.source, -1) < at or ((x.source, x.layout) in at_hand and not x.args)
            for x in group.loads
            if x.source
        )

    def append(self, group: Group, *made: Value) -> None:
        self.made_in |= dict.fromkeys(made, len(self.groups))
        self.last_used_in |= dict.fromkeys([*group.reads(), *made], len(self.groups))
        self.groups.append(group)

    def write(self, batch: Sequence[Value]) -> None:
        """A weight and its optimizer's state are read and written in one loop."""
        groups: list[Group] = []
        targets = {y.inputs[0] for y in batch}
        for y in batch:
            group = self.group(y, contiguous(y.shape), "set", y.inputs[1])
            for other in [each for each in groups[-3:] if each.shape == group.shape]:
                if targets.intersection(group.reads(), other.reads()):
                    groups.remove(other)
                    group.jobs, group.loads = other.jobs + group.jobs, other.loads + group.loads
            group.is_open = False
            groups.append(group)
        for group in groups:
            self.append(group, *(job.target for job in group.jobs))

    def keep_what_is_overwritten(self, writes: Sequence[Value]) -> dict[tuple[Group, Value], Value]:
        """An input is copied first if anything wants its old values after they have changed."""
        writers = {y.inputs[0]: self.groups[self.made_in[y]] for y in writes}
        gone: set[Value] = set()
        copies: dict[Value, Value] = {}
        readers = {}
        for group in self.groups:
            own = contiguous(group.shape)
            astray = [x.source for x in group.loads if x.args or x.layout != own]
            late = [
                x for x in group.reads() if x in gone or (writers.get(x) is group and x in astray)
            ]
            for x in late:
                readers[group, x] = copies.setdefault(x, values.mapped("copy", x.dtype, x))
            gone.update(self.overwritten_by(group, writers))
        for x, copy in copies.items():
            group = self.group(copy, contiguous(x.shape), "set", x)
            self.groups.insert(self.groups.index(writers[x]), group)
        return readers

    def overwritten_by(self, group: Group, writers: dict[Value, Group]) -> list[Value]:
        if group.call:
            return [x for x in group.call.inputs if writers.get(x) is group]
        return [job.target.inputs[0] for job in group.jobs if job.target.kind == "write"]

    def finished(self, outputs: Sequence[Value]) -> Iterator[Launch]:
        """From last to first, so that what only its own loop reads is not stored after all."""
        wanted = set(outputs)
        for group in self.groups[::-1]:
            if group.call:
                operands = [(self.copies.get((group, x), x), 0) for x in group.call.inputs]
                launch = Launch(None, operands, [group.call])
            else:
                launch = self.launch_of(group, wanted)
            wanted.update(x for x, _ in launch.operands)
            yield launch

    def launch_of(self, group: Group, wanted: set[Value]) -> Launch:
        at_hand = {job.target: job.terms[0] for job in group.jobs if job.target.kind in INLINE}
        operands: dict[tuple[Value, int], int] = {}
        places: dict[Term, int] = {}
        steps: list[Step] = []

        def step_of(term: Term) -> int:
            if term.op == "load" and term.source in at_hand:
                return step_of(at_hand[term.source])
            if term not in places:
                args, (offset, strides) = tuple(map(step_of, term.args)), term.layout or (0, ())
                operand: int | str = offset
                if term.source and term.op == "load":
                    source = self.copies.get((group, term.source), term.source)
                    operand = operands.setdefault((source, offset), len(operands))
                elif term.source:
                    operand = repr(term.source.detail.item())
                places[term] = len(steps)
                steps.append(Step(term.op, term.dtype, args, operand, strides))
            return places[term]

        stores, made = [], []
        for target, (offset, strides), how, terms in group.jobs:
            if target in wanted or target.kind == "write":
                args = tuple(map(step_of, terms))
                operand = operands.setdefault((target, offset), len(operands))
                stores.append(Store(how, args, operand, strides))
                made.append(target)
        is_reduced = any(store.how not in ("set", "scatter") for store in stores)
        dtypes = tuple(x.dtype for x, _ in operands)
        loop = Loop(group.shape, group.reduced * is_reduced, tuple(steps), tuple(stores), dtypes)
        return Launch(with_fewest_axes(loop), list(operands), made)


def with_fewest_axes(loop: Loop) -> Loop:
    """Neighbouring axes that every operand walks as one are one."""
    walks = [x.strides for x in loop.steps if x.strides] + [x.strides for x in loop.stores]
    axes: list[int] = []
    shape: list[int] = []
    for axis, n in enumerate(loop.shape):
        is_alike = axes and (axes[-1] in loop.reduced) == (axis in loop.reduced)
        if n != 1 and is_alike and all(walk[axes[-1]] == n * walk[axis] for walk in walks):
            axes[-1], shape[-1] = axis, shape[-1] * n
        elif n != 1:
            axes.append(axis)
            shape.append(n)

    def fewer(strides: Shape) -> Shape:
        return (
            tuple(strides[axis] for axis in axes) if strides and axes else (0,) * max(len(axes), 1)
        )

    return loop._replace(
        shape=tuple(shape or [1]),
        reduced=tuple(i for i, axis in enumerate(axes) if axis in loop.reduced),
        steps=tuple(step._replace(strides=fewer(step.strides)) for step in loop.steps),
        stores=tuple(store._replace(strides=fewer(store.strides)) for store in loop.stores),
    )
