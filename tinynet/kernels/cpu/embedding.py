"""Looking up an embedding's rows, and adding their gradients back."""

from typing import Any

import numpy as np

from tinynet.kernels.cpu.copying import add_to, copy, fill
from tinynet.kernels.cpu.machine.hardware import LANES, THREADS
from tinynet.kernels.cpu.machine.jit import inline
from tinynet.kernels.cpu.machine.memory import empty
from tinynet.kernels.cpu.machine.pointers import prefetch
from tinynet.kernels.cpu.machine.team import Job, parallel, share, task_count
from tinynet.kernels.cpu.product import Pointer
from tinynet.kernels.registry import Result
from tinynet.ops.embedding import names_a_row

is_valid = inline(names_a_row)
IDS_AHEAD = 8


@parallel
def look_up(
    job: Job, y: Pointer, table: Pointer, ids: Pointer, count: int, rows: int, width: int
) -> None:
    first, end = share(job, count, 1)
    for i in range(first, end):
        coming = table + int(ids[min(i + IDS_AHEAD, end - 1)]) * width
        for j in range(0, width, LANES):
            prefetch(coming + j)
        if is_valid(ids[i], rows):
            copy(y + i * width, table + int(ids[i]) * width, width)
        else:
            fill(y + i * width, width, np.nan)


@parallel
def add_back(
    job: Job, slopes: Pointer, g: Pointer, ids: Pointer, count: int, rows: int, width: int
) -> None:
    """Each task owns some of the table's rows, so repeated ids add up in one order."""
    first, end = share(job, rows, 1)
    fill(slopes + first * width, (end - first) * width, 0.0)
    for i in range(count):
        if first <= ids[i] < end and is_valid(ids[i], rows):
            add_to(slopes + int(ids[i]) * width, g + i * width, width)


def embed(table: np.ndarray, ids: np.ndarray) -> Result:
    if table.ndim != 2:
        return NotImplemented
    y, sizes = empty((*ids.shape, table.shape[1])), (ids.size, *table.shape)
    look_up(task_count(y.size // 2, ids.size), y, table, ids, *sizes)

    def backward(g: np.ndarray, needs: list[bool]) -> Any:
        if needs[1]:
            return NotImplemented
        slopes = empty(table.shape)
        add_back(task_count(y.size + table.size // 4, THREADS), slopes, g, ids, *sizes)
        return slopes, None

    return y, backward
