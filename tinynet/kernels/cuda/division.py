"""How a matrix product is divided among blocks and warps. See `product.cuh` for the terms."""

import functools
import itertools
import math
from typing import Any, NamedTuple

from tinynet import backend
from tinynet.kernels.caches import cached
from tinynet.kernels.cuda.launch import SHARED_BYTES

WARPS = 8
COSTS = (1.1439, 0.0197, 0.0104, 0.0406, 0.0468, -0.0536, 0.123, 0.0059, 1.4606, 2.8819)
PLAIN_COSTS = (2.0, 0.09, 0.05, 0.08, 0.1, 0.5, 0.3, 0.0, 2.5, 15.0)


class Layout(NamedTuple):
    """How an operand lies in memory. See `product.Operand`."""

    along_steps: bool
    pack: int
    is_gated: bool


class Problem(NamedTuple):
    m: int
    n: int
    depth: int
    a: Layout
    b: Layout


class Division(NamedTuple):
    rows: int  # a warp's part of the tile is 8 * rows x 8 * columns
    columns: int
    down: int
    across: int
    turns: int
    stages: int = 2
    parts: int = 1
    is_plain: bool = False  # with no tensor cores

    @property
    def sharers(self) -> int:
        return WARPS // (self.down * self.across)

    @property
    def height(self) -> int:
        return 8 * self.rows * self.down

    @property
    def width(self) -> int:
        return 8 * self.columns * self.across

    @property
    def steps(self) -> int:
        return 16 * self.sharers * self.turns

    def blocks(self, m: int, n: int) -> int:
        return math.ceil(m / self.height) * math.ceil(n / self.width) * self.parts

    def plane(self, along_steps: bool, is_a: bool) -> tuple[int, int]:
        """The pitch and the size of an operand's stage, with gaps against bank conflicts."""
        lines, run = (
            (self.height, min(self.rows, 4)) if is_a else (self.width, min(self.columns, 4))
        )
        pitch = self.steps + (16 // run - self.steps) % (32 // run)
        by_lines = along_steps and not self.is_plain
        return pitch, lines * pitch if by_lines else self.steps * (lines + 2)

    def planes(self, operand: Any) -> int:
        """Tensor cores' stages hold the gates too."""
        return 1 + (operand.is_gated and not self.is_plain)

    def stage_bytes(self, a: Any, b: Any) -> int:
        sides = ((a, True), (b, False))
        return 4 * sum(self.plane(x.along_steps, is_a)[1] * self.planes(x) for x, is_a in sides)

    def shared_bytes(self, a: Any, b: Any) -> int:
        sums = 4 * self.sharers * self.height * (self.width + 4)
        return max(sums, self.stages * self.stage_bytes(a, b))


@functools.cache
def has_tensor_cores() -> bool:
    """For TF32, which came with Ampere."""
    return int(backend.xp.cuda.Device().compute_capability) >= 80


@functools.cache
def device_limits() -> tuple[int, int]:
    """The number of multiprocessors, and the shared memory that a block may have."""
    attributes = backend.xp.cuda.Device().attributes
    room = attributes["MaxSharedMemoryPerBlockOptin"] if has_tensor_cores() else SHARED_BYTES
    return attributes["MultiProcessorCount"], room


def divisions(problem: Problem) -> list[Division]:
    (m, n, depth, a, b), (processors, room), found = problem, device_limits(), []
    tiles = [(2, 1), (2, 2), (4, 1), (4, 2), (2, 4), (4, 4), (4, 8)]
    for tile, down, across, turns in itertools.product(tiles, (1, 2, 4, 8), (1, 2, 4), (1, 2)):
        if down * across > WARPS:
            continue
        shape = Division(*tile, down, across, turns, is_plain=not has_tensor_cores())
        is_wasteful = (
            shape.width >= 2 * max(n, 8)
            or shape.height >= 2 * max(m, 16)
            or shape.steps >= 2 * max(depth, 16)
        )
        if (is_wasteful and (tile, turns) != (tiles[0], 1)) or shape.shared_bytes(a, b) > room:
            continue
        rounds = math.ceil(depth / shape.steps)
        for parts in {max(1, waves * processors // shape.blocks(m, n)) for waves in (0, 1, 2)}:
            each = math.ceil(rounds / parts)
            blocks = math.ceil(shape.blocks(m, n) * parts / processors)
            # Where blocks queue for a multiprocessor, they hide each other's waiting.
            most = min(room // 2 // shape.stage_bytes(a, b), 3 if blocks > 2 else 8)
            stages = 2 if shape.is_plain else max(2, min(each + 1, most))
            found.append(shape._replace(stages=stages, parts=math.ceil(rounds / each)))
    return sorted(set(found))


def microseconds(division: Division, problem: Problem) -> float:
    """A model fitted to an H100 by `benchmarks/fit_cuda_costs.py`. `PLAIN_COSTS` are not
    fitted, but estimated from a T4's rates.

    The choice depends on the shapes alone, never on a timing, so that runs repeat to the bit.
    """
    costs = PLAIN_COSTS if division.is_plain else COSTS
    return sum(cost * amount for cost, amount in zip(costs, work(division, problem), strict=True))


def work(d: Division, problem: Problem) -> tuple[float, ...]:
    """What a multiprocessor has to do, in the order of `COSTS`."""
    (m, n, depth, a, b), (processors, room) = problem, device_limits()
    rounds, area = math.ceil(depth / d.steps / d.parts), d.rows * d.columns
    blocks = math.ceil(d.blocks(m, n) / processors)
    held = area * (1 + d.is_plain)  # a plain block keeps a stage in registers too
    by_registers = 1 if held > 16 else 2 if held > 8 else 4
    waves = math.ceil(blocks / min(by_registers, room // d.shared_bytes(a, b)))
    copies = d.height * (1 + a.is_gated) / a.pack + d.width * (1 + b.is_gated) / b.pack
    reads = d.rows * d.planes(a) + d.columns * d.planes(b)
    return (
        1,  # launch
        blocks * rounds * d.turns * area,  # multiply
        blocks * rounds * d.turns * reads,  # read shared memory
        blocks * rounds * d.steps * copies / 256,  # start copies
        blocks * area,  # store
        waves,  # wait for the first stage
        waves * rounds,  # wait at barriers
        waves * rounds * d.turns * area,  # wait for the tensor cores
        d.parts > 1,  # launch `add_parts`
        (d.parts > 1) * (d.parts + 1) * m * n / 1e6,  # and run it
    )


@cached
def divide(problem: Problem) -> Division:
    return min(divisions(problem), key=lambda division: microseconds(division, problem))
