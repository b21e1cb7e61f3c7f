"""Memory that a task will need next, fetched a little at a time while its products compute.

A product keeps the arithmetic busy and memory idle, and the copies between products do the
opposite. So a task says what is coming with `expect`, and the products call `fetch_some`.
"""

from typing import Any

from tinynet.kernels.cpu.machine.jit import inline, inner
from tinynet.kernels.cpu.machine.pointers import address, prefetch_far, words_at

Queue = Any  # words: where the last block is, then (start, width, pitch, rows) in bytes for each
QUEUE = 4 * 8  # words; room for 7 blocks
LINE = 64
MOST_FLOATS = 1 << 15  # of a run; more would push what is in use out of the second-level cache


@inline
def emptied(queue: Queue) -> Queue:
    queue[0] = 0
    return queue


@inner
def expect_block(queue: Queue, start: Any, rows: int, columns: int, pitch: int) -> None:
    """Of floats. The block that is added last is fetched first."""
    if rows > 0 and columns > 0:
        queue[0] += 4
        block = queue + queue[0]
        block[0], block[1], block[2], block[3] = address(start), 4 * columns, 4 * pitch, rows


@inner
def expect(queue: Queue, start: Any, count: int) -> None:
    expect_block(queue, start, (min(count, MOST_FLOATS) + 63) // 64, 64, 64)


@inline
def fetch_some(queue: Queue, lines: int) -> None:
    if queue[0]:
        block = queue + queue[0]
        start, width, pitch, rows = block[0], block[1], block[2], block[3]
        while lines > 0 and rows > 0:
            for at in range(start, start + width, LINE):
                prefetch_far(words_at(at))
                lines -= 1
            start, rows = start + pitch, rows - 1
        block[0], block[3] = start, rows
        if rows == 0:
            queue[0] -= 4
