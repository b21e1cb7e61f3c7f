"""The graph behind a segment's results. Each tensor that the user holds gets one node for all the
ops between it and the next such tensors, so a backward pass takes a few steps of Python."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from tinynet import backend
from tinynet.autodiff import Node, Shares, Tensor, by_rerunning, wrap
from tinynet.backend import mode, setting
from tinynet.compiler.entries import Call, Entry, Gradient, Input, Number, Spec, arguments, by_slot
from tinynet.compiler.segment import Placeholder, Segment, lock
from tinynet.cuts import merged


class Piece(NamedTuple):
    entries: list[Entry]  # in order, ending with the one that makes its result
    stops: tuple[int, ...]  # where its gradient goes: results of other pieces, and inputs
    sources: dict[int, Entry]  # all that it reads from outside itself

    @property
    def root(self) -> int:
        return self.entries[-1].first


def pieces_of(end: Entry, held: tuple[int, ...]) -> list[Piece]:
    """Also cut wherever two pieces would share an op, or its gradient would be taken twice."""
    if (known := end.made.get((Piece, held))) is not None:
        return known
    made_by = by_slot(end.path())
    roots = {slot: slot for slot in held}  # of the piece that each slot is in
    members: dict[int, list[Entry]] = {}
    for slot in range(len(made_by) - 1, -1, -1):
        if slot in roots:
            members.setdefault(roots[slot], []).append(made_by[slot])
            for used in made_by[slot].uses:
                if isinstance(made_by[used].what, Call) and made_by[used].specs[0].is_tracked:
                    roots[used] = (
                        roots[slot] if roots.get(used, roots[slot]) == roots[slot] else used
                    )
    pieces = end.made[Piece, held] = []
    for root, entries in sorted(members.items()):
        sources = {
            x: made_by[x] for entry in entries[::-1] for x in entry.uses if roots.get(x) != root
        }
        given = {x for entry in entries for x in entry.call.inputs}
        stops = [
            x for x, maker in sources.items() if x in roots or (x in given and may_learn(maker))
        ]
        pieces.append(Piece(entries[::-1], tuple(stops), sources))
    return pieces


def may_learn(entry: Entry) -> bool:
    return isinstance(entry.what, Input) and (entry.what.is_tracked or entry.what.is_assignable)


def link(segment: Segment) -> None:
    """Give each tracked placeholder its node."""
    refs = segment.placeholders.items()
    tensors: dict[int, Tensor] = {slot: kept for slot, ref in refs if (kept := ref()) is not None}
    held = segment.held if segment.is_done else tracked_among(segment.live())
    for piece in pieces_of(segment.at, held):
        if (y := tensors.get(root := piece.root)) is None:
            y = tensors[root] = segment.placeholder(root, piece.entries[-1].specs[0])
        if "node" not in vars(y):
            inputs = [tensors[x] if x in tensors else segment.inputs[x] for x in piece.stops]
            for entry in piece.entries if segment.cuts else ():
                if behind := segment.cuts.get(entry.first):
                    inputs.append(wrap(np.zeros(())))
                    inputs[-1].cuts_behind = behind
            version, runner = (
                sum([segment.versions[x] for x in piece.stops]),
                Runner(segment, piece),
            )
            op = piece.entries[-1].call.op
            y.node = Node(
                segment.serials[root], op, tuple(inputs), version, runner.rerun, None, runner
            )


def tracked_among(live: Sequence[Placeholder]) -> tuple[int, ...]:
    return tuple([y._slot for y in live if y._spec.is_tracked])


class Runner(NamedTuple):
    """Stands where a kernel would, in a piece's node."""

    segment: Segment
    piece: Piece

    def __deepcopy__(self, memo: object) -> Runner:
        return self  # as the rules in any other node are

    def forward(self, *call: object) -> None:
        """The segment has seen to that."""

    def backward(self, node: Node, g: Tensor) -> Shares:
        segment = self.segment
        with lock:
            if mode.trace is segment.owner and not (mode.recording or segment.is_done):
                return self.put_off(node, g)
            segment.owner.finish(segment)
        # If the ops that are run again cannot wait either, a third run would only lead to a fourth.
        is_plain = mode.recording or mode.rerunning
        with setting(trace=None if is_plain else mode.trace, rerunning=True):
            return by_rerunning(node, g, mode.kernels, segment.placeholders[self.piece.root]())

    def put_off(self, node: Node, g: Tensor) -> Shares:
        segment, stops = self.segment, self.piece.stops
        needs = tuple(node.needs()[: len(stops)])
        key = Gradient(self.piece.root, segment.slot_of(g), stops, needs, mode.precision)
        wanted = list(compress(node.inputs, needs))
        if not (entry := segment.at.next.get(key)):
            specs = tuple(Spec(x.shape, x.dtype, depth=np.inf) for x in wanted)
            entry = segment.at.next[key] = Entry(segment.at, key, specs, len(segment.inputs))
            entry.uses = (key.root, key.seed, *stops)
        shares = segment.add_all(entry) or []
        for x in (g, *node.inputs[len(stops) :]):  # the constants that it was made with
            for share in shares if x.cuts_behind else ():
                share.cuts_behind = merged(share.cuts_behind, x.cuts_behind)
        return list(zip(wanted, shares))

    def rerun(self, inputs: Sequence[Tensor]) -> Tensor:
        """The piece's ops again, one by one."""
        segment, known = self.segment, dict(zip(self.piece.stops, inputs))
        segment.owner.finish(segment)

        def at(slot: int, kind: type) -> object:
            if slot in known:
                return known[slot]
            if isinstance((maker := self.piece.sources[slot]).what, Number):
                return backend.scalar(segment.numbers[maker.first_number], maker.what.dtype)
            with lock:
                x = (
                    segment.inputs[slot]
                    if isinstance(maker.what, Input)
                    else wrap(segment.result(slot).copy())
                )
            return x if kind is Tensor else x.read()

        for entry in self.piece.entries:
            args, named = arguments(entry, at, lambda place, _: segment.numbers[place])
            with setting(precision=entry.call.precision):
                known[entry.first] = entry.call.op(*args, **named)
        return known[self.piece.root]
