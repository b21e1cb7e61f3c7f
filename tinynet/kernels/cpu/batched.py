"""Many small matrix products, as in attention. Each operand may be any view of its buffer."""

from typing import NamedTuple

import numpy as np

from tinynet.autodiff import Shape
from tinynet.kernels.cpu.copying import transpose
from tinynet.kernels.cpu.machine.hardware import LANES, THREADS
from tinynet.kernels.cpu.machine.team import Job, own, parallel, scratch, share, task_count
from tinynet.kernels.cpu.product import PLAIN, Finish, Matrix, Pointer, Rows, product
from tinynet.kernels.cpu.tables import grid

Layout = tuple[int, Shape]  # an offset and strides


class Batches(NamedTuple):
    matrices: int
    m: int
    n: int
    depth: int
    bands: int  # of rows, that each product is cut into
    b_pitch: int  # from one column of `b` to the next; unless that is 1, `b` is transposed first
    a_starts: Pointer
    b_starts: Pointer


@parallel
def multiply_each(
    job: Job,
    c: Rows,
    a: Matrix,
    b: Rows,
    batches: Batches,
    finish: Finish,
    room: tuple[Pointer, int],
) -> None:
    count, m, n, depth, bands, b_pitch, a_starts, b_starts = batches
    first, end = share(job, count * bands, 1)
    for item in range(first, end):
        i, top, bottom = item // bands, item % bands * m // bands, (item % bands + 1) * m // bands
        right = b.data + b_starts[i]
        if b_pitch != 1:
            transpose(own(room, job), n, right, b_pitch, n, depth)
            right = own(room, job)
        left = Matrix(a.data + a_starts[i], a.rows + top, a.columns)
        product(
            Rows(c.data + i * m * n, c.rows + top),
            left,
            Rows(right, b.rows),
            bottom - top,
            n,
            depth,
            finish,
        )


def multiply_batches(
    c: np.ndarray, a: np.ndarray, a_layout: Layout, b: np.ndarray, b_layout: Layout, depth: int
) -> None:
    (*batch, m, n), count = c.shape, c.size // (c.shape[-2] * c.shape[-1])
    starts = [
        start + grid([1, *batch], [0, *steps[:-2]]).ravel() for start, steps in (a_layout, b_layout)
    ]
    (a_down, a_across), (b_down, b_across) = a_layout[1][-2:], b_layout[1][-2:]
    b_across = 1 if n == 1 else b_across
    bands = min(m, -(-THREADS // count))
    multiply_each(
        task_count(count * max(m, 4) * depth * -(-n // LANES) // 2, count * bands, 2),
        Rows(c.ravel(), np.arange(m) * n),
        Matrix(a.ravel(), np.arange(m) * a_down, np.arange(depth) * a_across),
        Rows(b.ravel(), np.arange(depth) * (b_down if b_across == 1 else n)),
        Batches(count, m, n, depth, bands, b_across, *starts),
        PLAIN,
        scratch(depth * n * (b_across != 1))[0],
    )
