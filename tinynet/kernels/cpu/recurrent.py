"""A recurrent layer in one launch each way. Examples do not depend on each other, so each task
takes its own through the whole sequence, with a copy of the weights in its own cache."""

from typing import Any, NamedTuple

import numpy as np

from tinynet import ops
from tinynet.autodiff import Shape
from tinynet.backend import mode
from tinynet.kernels.caches import cached
from tinynet.kernels.cpu.ahead import QUEUE, Queue, emptied, expect
from tinynet.kernels.cpu.cells import GRU, LSTM, SIMPLE, Kind, advance, retreat
from tinynet.kernels.cpu.copying import add_column_sums, add_to, copy, fill, transpose
from tinynet.kernels.cpu.dense import NO_DROPOUT, add_up
from tinynet.kernels.cpu.dropout import drop, dropout_settings
from tinynet.kernels.cpu.machine.hardware import LANES, THREADS
from tinynet.kernels.cpu.machine.jit import inline, inner
from tinynet.kernels.cpu.machine.memory import NOTHING, empty
from tinynet.kernels.cpu.machine.pointers import on_stack
from tinynet.kernels.cpu.machine.team import Job, own, parallel, scratch, share, task_count
from tinynet.kernels.cpu.product import NO_FLOOR, Finish, Matrix, Pointer, Rows, plainly, product
from tinynet.kernels.cpu.tables import odd_lines
from tinynet.kernels.registry import Result
from tinynet.ops.recurrent import Cell, gru_step, lstm_step, simple_step

CELLS = {simple_step: (SIMPLE, 1), lstm_step: (LSTM, 4), gru_step: (GRU, 3)}  # and their gates
GROUP = 96  # the most examples that go through time together
DEPTH = 128  # examples * steps that the weights' gradients sum at a time


class Plan(NamedTuple):
    """A group's records (see `cells`) lie together, as (slots, examples, record)."""

    kind: Kind
    batch: int
    steps: int
    features: int
    width: int  # gates * units
    backwards: bool
    outputs: int  # vectors that each example gives: the last h, every h, or those and the last c
    slots: int  # steps + 1, or just 1 if there will be no backward pass
    x_at: int  # in a record
    echo_at: int  # where h's product goes in z
    counting: Pointer  # i; each of the rest is i times the length of a row
    record_rows: Pointer
    z_rows: Pointer
    x_rows: Pointer  # the same step of each example
    weight_rows: Pointer
    packed_rows: Pointer  # of the weights' copy
    turned_rows: Pointer  # of their transpose: the recurrent kernel's columns, then the kernel's
    unit_rows: Pointer


class Inputs(NamedTuple):
    """The op's arrays. Those that are absent are empty, and `has_` says so."""

    x: Pointer
    kernel: Pointer
    recurrent_kernel: Pointer
    bias: Pointer
    h: Pointer
    c: Pointer
    has_bias: bool
    has_h: bool
    has_c: bool


@cached
def plan_loop(
    kind: Kind, gates: int, shape: Shape, backwards: bool, outputs: int, slots: int
) -> Plan:
    (_, steps, features), units, width = shape, kind.units, gates * kind.units
    x_at, echo_at = units * (3 if kind.cell == SIMPLE else 6), width * (kind.cell == GRU)
    record, z, packed, turned = map(
        odd_lines, (x_at + features, echo_at + width, width, units + features)
    )
    counting = np.arange(max(DEPTH, width, features, 2))
    tables = (counting * n for n in (1, record, z, steps * features, width, packed, turned, units))
    return Plan._make([kind, *shape, width, backwards, outputs, slots, x_at, echo_at, *tables])


@inline
def copy_dropped(target: Pointer, source: Pointer, example: int, count: int, dropping: Any) -> None:
    """An example's mask is the same at every step."""
    if dropping[1]:
        drop(target, source, example * count, count, *dropping)
    else:
        copy(target, source, count)


@inline
def output_of(t: int, plan: Plan) -> int:
    """Which of an example's outputs is step t's h; negative if none is."""
    return t - max(plan.steps - plan.outputs, 0)


@inner
def run_group(
    y: Pointer, records: Pointer, given: Inputs, group: Any, plan: Plan, drops: Any, spare: Any
) -> None:
    (first, rows), (weights, z), (cell, _, units) = group, spare, plan.kind
    features, width, pitch = plan.features, plan.width, plan.record_rows[1]
    for i in range(rows):
        record, at = records + i * pitch, (first + i) * units
        fill(record, 2 * units, 0.0)
        if given.has_h:
            copy_dropped(record, given.h + at, first + i, units, drops[1])
        if given.has_c if cell == LSTM else given.has_h:
            copy(record + units, (given.c if cell == LSTM else given.h) + at, units)

    kernel = Rows(weights, plan.packed_rows)
    recurrent_kernel = Rows(weights + features * plan.packed_rows[1], plan.packed_rows)
    ahead = on_stack(QUEUE, np.int64)
    from_x = Finish(False, given.has_bias, given.bias, NO_FLOOR, ahead)
    from_h = Finish(
        cell != GRU, given.has_bias and cell == GRU, given.bias + width, NO_FLOOR, ahead
    )
    for t in range(plan.steps):
        following = records + (rows * pitch if plan.slots > 1 else 0)
        expect(emptied(ahead), following, rows * pitch * (plan.slots > 1))
        x = given.x + (plan.steps - 1 - t if plan.backwards else t) * features
        for i in range(rows):
            source = x + (first + i) * plan.x_rows[1]
            copy_dropped(records + (i * pitch + plan.x_at), source, first + i, features, drops[0])
        xs = Matrix(records + plan.x_at, plan.record_rows, plan.counting)
        hs = Matrix(records, plan.record_rows, plan.counting)
        product(Rows(z, plan.z_rows), xs, kernel, rows, width, features, from_x)
        product(
            Rows(z + plan.echo_at, plan.z_rows), hs, recurrent_kernel, rows, width, units, from_h
        )
        for i in range(rows):
            h, outputs = following + i * pitch, y + (first + i) * plan.outputs * units
            advance(h, records + i * pitch, z + plan.z_rows[i], plan.kind)
            if output_of(t, plan) >= 0:
                copy(outputs + output_of(t, plan) * units, h, units)
            if t + 1 == plan.steps < plan.outputs:
                copy(outputs + plan.steps * units, h + units, units)
            if drops[1][1]:
                copy_dropped(h, h, first + i, units, drops[1])
        records = following


@parallel
def forward(
    job: Job, y: Pointer, records: Pointer, given: Inputs, plan: Plan, drops: Any, rooms: Any
) -> None:
    weights, z, pitch = own(rooms[0], job), own(rooms[1], job), plan.packed_rows[1]
    for i in range(plan.features):
        copy(weights + i * pitch, given.kernel + i * plan.width, plan.width)
    for i in range(plan.kind.units):
        source = given.recurrent_kernel + i * plan.width
        copy(weights + (plan.features + i) * pitch, source, plan.width)
    first, end = share(job, plan.batch, 1)
    for n in range(first, end, GROUP):
        own_records = records + n * plan.slots * plan.record_rows[1]
        run_group(y, own_records, given, (n, min(GROUP, end - n)), plan, drops, (weights, z))


@inner
def add_weight_gradients(
    partial: Pointer, records: Pointer, dz: Pointer, depth: int, plan: Plan, ahead: Queue
) -> None:
    """`partial` holds the gradients of the kernel, the recurrent kernel, and the biases."""
    features, units, width = plan.features, plan.kind.units, plan.width
    adding, biases = plainly(True, dz, ahead), partial + (features + units) * width
    for top, count, record_at, z_at in (
        (0, features, plan.x_at, 0),
        (features, units, 0, plan.echo_at),
    ):
        turned = Matrix(records + record_at, plan.counting, plan.record_rows)
        sums, slopes = Rows(partial + top * width, plan.weight_rows), Rows(dz + z_at, plan.z_rows)
        product(sums, turned, slopes, count, width, depth, adding)
    add_column_sums(biases, dz, plan.z_rows[1], depth, plan.echo_at + width)


@inner
def rewind_group(
    slopes: Any, g: Pointer, records: Pointer, group: Any, plan: Plan, drops: Any, spare: Any
) -> None:
    """The gradients of h and of the carry are worked on where those of the first state belong."""
    (needs_dx, dx, dh, d_carry, partial), (first, rows), (turned, dz) = slopes, group, spare
    features, units, width = plan.features, plan.kind.units, plan.width
    dh, d_carry, g = dh + first * units, d_carry + first * units, g + first * plan.outputs * units
    fill(dh, rows * units, 0.0)
    fill(d_carry, rows * units, 0.0)
    for i in range(rows if plan.outputs > plan.steps else 0):
        copy(d_carry + i * units, g + (i * plan.outputs + plan.steps) * units, units)

    ahead = on_stack(QUEUE, np.int64)
    span, plain = DEPTH // rows, plainly(False, dz, ahead)
    recurrent_kernel, kernel = (
        Rows(turned, plan.turned_rows),
        Rows(turned + units, plan.turned_rows),
    )
    for t in range(plan.steps - 1, -1, -1):
        now, dz_now = records + t * plan.record_rows[rows], dz + plan.z_rows[t % span * rows]
        expect(emptied(ahead), now + -plan.record_rows[rows], plan.record_rows[rows] * (t > 0))
        for i in range(rows):
            if output_of(t, plan) >= 0:
                add_to(dh + i * units, g + (i * plan.outputs + output_of(t, plan)) * units, units)
            state = (dh + i * units, d_carry + i * units)
            retreat(dz_now + plan.z_rows[i], *state, now + plan.record_rows[i], plan.kind)
        echoes = Matrix(dz_now + plan.echo_at, plan.z_rows, plan.counting)
        product(Rows(dh, plan.unit_rows), echoes, recurrent_kernel, rows, units, width, plain)
        for i in range(rows if drops[1][1] else 0):
            copy_dropped(dh + i * units, dh + i * units, first + i, units, drops[1])
        if needs_dx:
            step = plan.steps - 1 - t if plan.backwards else t
            target = dx + (first * plan.steps + step) * features
            drives = Matrix(dz_now, plan.z_rows, plan.counting)
            product(Rows(target, plan.x_rows), drives, kernel, rows, features, width, plain)
            for i in range(rows if drops[0][1] else 0):
                row = target + plan.x_rows[i]
                copy_dropped(row, row, first + i, features, drops[0])
        if t % span == 0:
            add_weight_gradients(partial, now, dz, min(span, plan.steps - t) * rows, plan, ahead)
    if plan.kind.cell == GRU:
        add_to(dh, d_carry, rows * units)


@parallel
def backward(
    job: Job,
    slopes: Any,
    g: Pointer,
    records: Pointer,
    given: Inputs,
    plan: Plan,
    drops: Any,
    rooms: Any,
) -> None:
    (needs_dx, dx, dh, d_carry, partials), spare = slopes, (own(rooms[0], job), own(rooms[1], job))
    features, units, width, pitch = plan.features, plan.kind.units, plan.width, plan.turned_rows[1]
    transpose(spare[0], pitch, given.recurrent_kernel, width, units, width)
    if needs_dx:
        transpose(spare[0] + units, pitch, given.kernel, width, features, width)
    size = (features + units + 1) * width + plan.echo_at
    own_slopes = (needs_dx, dx, dh, d_carry, partials + job.task * size)
    fill(own_slopes[-1], size, 0.0)
    first, end = share(job, plan.batch, 1)
    for n in range(first, end, GROUP):
        own_records = records + n * plan.slots * plan.record_rows[1]
        rewind_group(own_slopes, g, own_records, (n, min(GROUP, end - n)), plan, drops, spare)


def recurrence(
    x: np.ndarray,
    kernel: np.ndarray,
    recurrent_kernel: np.ndarray,
    bias: Any,
    h: Any,
    c: Any,
    cell: Cell,
    returns: str = "last",
    backwards: bool = False,
    rates: tuple[float, float] = (0, 0),
    keys: tuple[Any, Any] = (None, None),
) -> Result:
    is_usual = cell.activation in (ops.tanh, ops.relu) and cell.gate is ops.sigmoid
    if not (is_usual and cell.step in CELLS and x.ndim == 3):
        return NotImplemented
    (batch, steps, features), units, (code, gates) = (
        x.shape,
        len(recurrent_kernel),
        CELLS[cell.step],
    )
    width, arrays = gates * units, (x, kernel, recurrent_kernel, bias, h, c)
    bias_shape = (2, width) if code == GRU else (width,)
    shapes = [x.shape, (features, width), (units, width), bias_shape, *[(batch, units)] * 2]
    if any(each is not None and each.shape != shape for each, shape in zip(arrays, shapes)):
        return NotImplemented

    outputs = {"last": 1, "sequence": steps, "all": steps + cell.states - 1}[returns]
    kind, slots = Kind(code, cell.activation is ops.relu, units), 1 + steps * mode.recording
    plan = plan_loop(kind, gates, x.shape, bool(backwards), outputs, slots)
    given = Inputs._make(
        [NOTHING if each is None else each for each in arrays]
        + [each is not None for each in arrays[3:]]
    )
    drops = tuple(map(dropout_settings, rates, keys))
    y = empty((batch, units) if returns == "last" else (batch, outputs, units))
    records = empty((batch, slots, plan.record_rows[1]))
    work = batch * steps * (features + units) * -(-width // LANES)
    tasks = task_count(work, most=min(THREADS, -(-batch // 4)))
    z_pitch = odd_lines(plan.echo_at + width)
    rooms = scratch((features + units) * odd_lines(width), GROUP * z_pitch)
    forward(tasks, y, records, given, plan, drops, rooms)

    def gradients(g: np.ndarray, needs: list[bool]) -> tuple[Any, ...]:
        size = (features + units + 1) * width + plan.echo_at
        dx, partials = empty(x.shape if needs[0] else 0), empty(tasks * size)
        dh, d_carry, total = empty((batch, units)), empty((batch, units)), empty(size)
        slopes = (needs[0], dx, dh, d_carry, partials)
        rooms = scratch(width * odd_lines(units + features), DEPTH * z_pitch)
        backward(tasks, slopes, g, records, given, plan, drops, rooms)
        add_up(task_count(size, size), total, partials, tasks, size, NO_FLOOR, NO_DROPOUT)
        dw, du, db = np.split(total.reshape(-1, width), [features, features + units])
        return dx, dw, du, db.reshape(bias_shape), dh, d_carry

    return y, gradients
