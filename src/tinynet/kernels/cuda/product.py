"""Describes matrix products to `product.cuh`, divides them among the GPU's warps, and runs them."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tinynet import backend
from tinynet.backend import Array
from tinynet.kernels.cuda import dropout
from tinynet.kernels.cuda.launch import THREADS, compiled, empty, header, launch, pack_size

# What a layer's products may read. Each launch passes all of them, or None.
ARRAYS = ("x", "w", "bias", "g", "y")
PARAMETERS = ", ".join([*(f"const float* __restrict__ {x}" for x in ARRAYS), dropout.PARAMETERS])
NAMES = ", ".join([*ARRAYS, "key", "drop_below", "scale"])
UNPACK = f"auto [{NAMES}] = in;"


class Operand(NamedTuple):
    """C expressions in `line` (a row of a, or a column of b) and `step` (along the sum)."""

    array: str
    index: str
    along_steps: bool  # whether neighbouring steps, rather than lines, are neighbours in memory
    pack: int
    is_inside: str = "true"
    is_gated: bool = False  # by the ReLU whose output is `y`
    ones_line: int | None = None  # a last line of ones, which gives the bias's gradient

    def source(self, name: str) -> str:
        value = f"load<V>({self.array} + at, wanted)"
        if self.is_gated:
            value = f"gated({value}, load<V>(y + at, wanted), scale)"
        is_ones = "false" if self.ones_line is None else f"line == {self.ones_line}"
        return f"""
        struct {name} {{
            static constexpr bool ALONG_STEPS = {int(self.along_steps)};
            static constexpr int PACK = {self.pack};
            template <int V>
            DEVICE Pack<V> read(Arguments in, unsigned line, unsigned step, bool exists) {{
                {UNPACK}
                int at = {self.index};
                bool wanted = exists && !({is_ones}) && {self.is_inside};
                Pack<V> pack = {value};
                if ({is_ones}) pack.at[0] = exists;
                return pack;
            }}
        }};"""


class Product(NamedTuple):
    """c (m, n) = a @ b. Whichever of m and the depth grows with the batch is given at the launch."""

    a: Operand
    b: Operand
    n: int
    m: int | None = None
    depth: int | None = None
    finish: str = "sum"  # an element of c, from its `sum`, `index` and `column`


def finish_of(has_bias: bool, is_relu: bool, drops: bool) -> str:
    value = "(sum + bias[column])" if has_bias else "sum"
    value = f"relu({value})" if is_relu else value
    return dropout.dropped(value, "index") if drops else value


class Division(NamedTuple):
    """A warp's tile is 8 * rows x 8 * columns. See `product.cuh` for the rest."""

    rows: int
    columns: int
    sharers: int
    ahead: int
    parts: int

    def blocks(self, m: int, n: int) -> int:
        tiles = math.ceil(m / (8 * self.rows)) * math.ceil(n / (8 * self.columns))
        return math.ceil(tiles * self.sharers / 8) * self.parts


@functools.cache
def multiprocessors() -> int:
    return backend.xp.cuda.Device().attributes["MultiProcessorCount"]


@functools.cache
def has_tensor_cores() -> bool:
    """TF32 came with Ampere. Older GPUs run the readable ops, on im2col and cuBLAS."""
    return int(backend.xp.cuda.Device().compute_capability) >= 80


def divisions(m: int, n: int, depth: int) -> list[Division]:
    found, chunks = [], math.ceil(depth / 16)
    for rows, columns, sharers in itertools.product((2, 4), (1, 2, 4, 8), (1, 2, 4, 8)):
        if (columns > 1 and 4 * columns >= n) or (sharers > 1 and sharers >= 2 * chunks):
            continue
        single = Division(rows, columns, sharers, 1, 1).blocks(m, n)
        fills = {max(1, waves * multiprocessors() // single) for waves in (0, 1, 2, 4)}
        for parts in sorted(p for p in fills if p == 1 or p * sharers * 2 <= chunks):
            each = math.ceil(chunks / parts / sharers)
            rounds = math.ceil(each / max(1, 24 // (rows + columns) // (1 + rows * columns // 32)))
            found.append(Division(rows, columns, sharers, math.ceil(each / rounds), parts))
    return found


def cycles(division: Division, m: int, n: int, depth: int) -> float:
    """A rough model. The choice must depend on the shapes alone, never on a timing."""
    rows, columns, sharers, ahead, parts = division
    chunks = math.ceil(depth / 16 / parts / sharers)
    blocks = math.ceil(division.blocks(m, n) / multiprocessors())  # for each multiprocessor
    registers = 40 + 2 * rows * columns + 4 * ahead * (rows + columns)
    waves = math.ceil(blocks / max(1, 256 // registers))
    busy = blocks * 8 * (chunks * (5 * rows * columns + 8 * (rows + columns)) + 6 * rows * columns)
    waiting = waves * (500 * math.ceil(chunks / ahead) + 600 + 8 * rows * columns * (sharers - 1))
    return busy + waiting + (parts > 1) * (3000 + parts * m * n / 200)


@functools.lru_cache(4096)
def divide(m: int, n: int, depth: int) -> Division:
    return min(divisions(m, n, depth), key=lambda division: cycles(division, m, n, depth))


def description(name: str, product: Product, division: Division) -> str:
    rows, columns, sharers, ahead, _ = division
    return f"""
    struct {name} {{
        static constexpr int N = {product.n}, PACK = {pack_size(product.n)};
        static constexpr int ROWS = {rows}, COLUMNS = {columns}, SHARERS = {sharers};
        static constexpr int AHEAD = {ahead}, ROWS_SHARED = {min(rows, 16 // columns)};
        {product.a.source("A")}
        {product.b.source("B")}
        DEVICE float finish(const Arguments& in, float sum, unsigned index, int column) {{
            {UNPACK}
            return {product.finish};
        }}
    }};"""


@functools.cache
def kernels_for(plans: tuple[tuple[Product, Division], ...]) -> list[Any]:
    """One kernel for all of the products, whose blocks follow one another; then an adder each."""
    source = [f"struct Arguments {{ {PARAMETERS.replace(',', ';')}; }};", header("product")]
    parameters, calls = [], []
    for i, (product, division) in enumerate(plans):
        source.append(description(f"P{i}", product, division))
        sizes = f"{product.m or 'rows' + str(i)}, {product.depth or 'rows' + str(i)}"
        parameters.append(f"float* c{i}, int rows{i}, int parts{i}, int blocks{i}")
        parts = f"parts{i}" if division.parts > 1 else "1"
        calls.append(f"""
        if (block < blocks{i}) return product<P{i}>(in, c{i}, {sizes}, {parts}, block, shared);
        block -= blocks{i};""")
        if division.parts > 1:
            source.append(f"""
            KERNEL void add_parts{i}(
                {PARAMETERS}, float* c, const float* source, int size, int parts
            ) {{
                add_parts<P{i}>({{{NAMES}}}, c, source, size, parts);
            }}""")
    shared = max(512 * min(d.rows * d.columns, 16) if d.sharers > 1 else 1 for _, d in plans)
    source.append(f"""
    KERNEL void products({PARAMETERS}, {", ".join(parameters)}) {{
        __shared__ float shared[{shared}];
        Arguments in = {{{NAMES}}};
        int block = blockIdx.x;
        {"".join(calls)}
    }}""")
    names = ["products", *(f"add_parts{i}" for i in range(len(plans)))]
    return [compiled(name, "\n".join(source)) for name in names]


def multiply(arguments: Sequence[Any], *jobs: tuple[Product, int]) -> list[Array]:
    """Each job is a product and the size that it leaves open. They run side by side."""
    plans, passed, results, blocks = [], [], [], 0
    for product, rows in jobs:
        m = product.m or rows
        division = divide(m, product.n, product.depth or rows)
        plans.append((product, division._replace(parts=min(division.parts, 2))))
        results.append(empty((division.parts, m, product.n)))
        passed += [results[-1], rows, division.parts, division.blocks(m, product.n)]
        blocks += passed[-1]
    together, *adders = kernels_for(tuple(plans))
    launch(together, blocks * THREADS, *arguments, *passed)
    for i, parts in enumerate(results):
        if len(parts) > 1:
            c = results[i] = empty((1, *parts.shape[1:]))
            launch(adders[i], 8 * c.size, *arguments, c, parts, c.size, len(parts))
    return [c[0] for c in results]
