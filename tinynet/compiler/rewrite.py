"""Drops the ops that nothing needs, and merges neighbours into the blocks that have kernels. It
does not matter whether a layer or a user wrote them."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinynet.autodiff import Op
from tinynet.compiler.entries import Call, Entry, Input, Number, Spec, arguments, by_slot
from tinynet.ops.activation import linear, relu
from tinynet.ops.conv import biased_conv, conv_block
from tinynet.ops.conv_transpose import transposed_conv
from tinynet.ops.core import add, matmul
from tinynet.ops.dense import affine, dense_block
from tinynet.ops.dropout import dropout
from tinynet.ops.normalization import batch_norm, standardize
from tinynet.ops.pool import window_max

BLOCKS = (dense_block, conv_block, transposed_conv, batch_norm, standardize)
Given = dict[str, Any]  # an op's arguments, by name


@dataclass(frozen=True)
class Slot:
    number: int
    kind: type
    spec: Spec


@dataclass(frozen=True)
class Place:
    """Of a Python number, among those of a call."""

    number: int
    kind: type


@dataclass
class Instruction:
    entry: Entry  # the last of those that it stands for
    op: Op | None = None
    args: tuple[Any, ...] = ()
    named: dict[str, Any] = field(default_factory=dict)
    writes: tuple[int, ...] = ()
    given: Given | None = None  # for a block, which a later op may join
    merged: list[str] = field(default_factory=list)
    start: int = 0  # the slot of the first of them


def with_bias(block: Given, op: Op, other: Any) -> Given | None:
    is_bare = op in (dense_block, conv_block) and block["bias"] is None and is_unfinished(block)
    fits = is_bare and isinstance(other, Slot) and other.spec.dtype == np.float32
    return {"bias": other} if fits and other.spec.shape == block["kernel"].spec.shape[-1:] else None


def is_unfinished(block: Given) -> bool:
    return block["activation"] is linear and not block.get("pool") and not block.get("rate")


def with_relu(block: Given, op: Op) -> Given | None:
    """It makes no difference whether ReLU comes before max-pooling or after it."""
    return {"activation": relu} if block["activation"] is linear and not block.get("rate") else None


def with_pooling(block: Given, op: Op, window: Any) -> Given | None:
    return {"pool": window} if op is conv_block and not (block["pool"] or block["rate"]) else None


def with_dropout(block: Given, op: Op, rate: float, key: Slot) -> Given | None:
    fits = block["activation"] is relu and block.get("rate") == 0
    return {"rate": rate, "key": key} if fits else None


# For each op that can join the block before it: from its other arguments, what the block gains.
PATTERNS: dict[Op, Callable[..., Given | None]] = {
    add: with_bias,
    relu: with_relu,
    window_max: with_pooling,
    dropout: with_dropout,
}


def as_block(op: Op, args: tuple[Any, ...], named: Given) -> tuple[Op, Given] | None:
    if not all(isinstance(x, Slot) and x.spec.dtype == np.float32 for x in args[: op.arity] if x):
        return None
    if op in (matmul, affine) and len(args[0].spec.shape) >= len(args[1].spec.shape) == 2:
        op, args = dense_block, (*args, *[None] * (op is matmul), linear)
    elif op is biased_conv:
        op, named = conv_block, named | {"activation": linear}
    if op not in BLOCKS:
        return None
    (bound := inspect.signature(op.function).bind(*args, **named)).apply_defaults()
    return op, dict(bound.arguments)


def needed(path: list[Entry], outputs: Collection[int], with_changes: bool) -> list[Entry]:
    wanted, entries = set[int | None](outputs), []
    for entry in path[::-1]:
        slots = range(entry.first, entry.first + len(entry.specs))
        if (entry.writes and with_changes) or not wanted.isdisjoint(slots):
            entries.append(entry)
            wanted.update(entry.uses)
            wanted.add(entry.what.earlier if isinstance(entry.what, Input) else None)
    return entries[::-1]


def rewritten(path: list[Entry], outputs: Collection[int], with_changes: bool) -> list[Instruction]:
    made_by, entries = by_slot(path), needed(path, outputs, with_changes)
    users = Counter([*outputs, *(slot for entry in entries for slot in entry.uses)])
    instructions: list[Instruction] = []
    blocks: dict[int, Instruction] = {}  # by the slot of their result

    def slot_at(number: int, kind: type) -> Slot:
        return Slot(number, kind, made_by[number].specs[number - made_by[number].first])

    def is_ready(x: object, entry: Entry, block: Instruction) -> bool:
        """The merged op runs where the block began."""
        if not isinstance(x, Slot):
            return True
        maker = made_by[x.number].what
        is_outside = isinstance(maker, Input | Number) and getattr(maker, "earlier", None) is None
        return x.number not in entry.written and (is_outside or x.number < block.start)

    def joins(entry: Entry, x: Any, /, *others: Any, **named: Any) -> bool:
        """Merge an op into the block that made `x`, if nothing else needs `x`."""
        block = blocks.get(x.number) if isinstance(x, Slot) and users[x.number] == 1 else None
        if not (block and block.op and block.given):
            return False
        gained = PATTERNS[entry.call.op](block.given, block.op, *others, **named)
        are_ready = all(is_ready(each, entry, block) for each in (*others, *named.values()))
        if not (gained and are_ready and block.entry.call.recording == entry.call.recording):
            return False
        block.given |= gained
        block.entry, block.args = entry, tuple(block.given.values())
        block.merged.append(entry.call.op.name)
        blocks[entry.first] = block
        return True

    for entry in entries:
        if not isinstance(entry.what, Call):
            instructions.append(Instruction(entry))
            continue
        op, (args, named) = entry.call.op, arguments(entry, slot_at, Place)
        orders = [args, args[::-1]] if op is add else [args]
        if op in PATTERNS and any(joins(entry, *order, **named) for order in orders):
            continue
        instruction = Instruction(entry, op, args, named, entry.writes, None, [op.name])
        if op in (matmul, affine, biased_conv, *BLOCKS) and (found := as_block(op, args, named)):
            instruction.op, instruction.given = found
            instruction.args, instruction.named = tuple(found[1].values()), {}
            blocks[entry.first], instruction.start = instruction, entry.first
        instructions.append(instruction)
    return instructions
