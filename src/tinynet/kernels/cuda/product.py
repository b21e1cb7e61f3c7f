"""Describes matrix products to `product.cuh`, and runs them."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from tinynet import backend
from tinynet.backend import Array
from tinynet.kernels.cuda import dropout
from tinynet.kernels.cuda.division import Division, Layout, Problem, divide
from tinynet.kernels.cuda.launch import THREADS, compiled, empty, header, launch, pack_size

ARRAYS = ("x", "w", "bias", "g", "y")  # each launch passes all of them, or None
PARAMETERS = ", ".join([*(f"const float* {x}" for x in ARRAYS), dropout.PARAMETERS])
ARGUMENTS = f"Arguments{{{', '.join(ARRAYS)}, key, drop_below, scale}}"


class Operand(NamedTuple):
    """C expressions in `line` (a row of a, or a column of b) and `step` (along the sum)."""

    array: str
    offset: str
    along_steps: bool  # whether neighbouring steps, rather than lines, are neighbours in memory
    pack: int
    is_inside: str = "true"
    is_gated: bool = False  # by the ReLU whose output is `y`
    ones_line: int | None = None  # a last line of ones, which gives the bias's gradient

    def source(self, name: str, division: Division) -> str:
        pitch, plane = division.plane(self.along_steps, is_a=name == "A")
        is_ones = "false" if self.ones_line is None else f"line == {self.ones_line}"
        return f"""
        struct {name} {{
            static constexpr bool ALONG_STEPS = {self.along_steps:d}, IS_GATED = {self.is_gated:d};
            static constexpr int PACK = {self.pack}, PITCH = {pitch}, PLANE = {plane};
            DEVICE const float* array(Arguments in) {{ return in.{self.array}; }}
            DEVICE int index(unsigned line, unsigned step) {{ return {self.offset}; }}
            DEVICE bool exists(unsigned line, unsigned step) {{ return {self.is_inside}; }}
            DEVICE bool is_ones(int line) {{ return {is_ones}; }}
        }};"""


class Finish(NamedTuple):
    has_bias: bool = False
    is_relu: bool = False
    drops: bool = False


class Product(NamedTuple):
    """c (m, n) = a @ b. Whichever of m and the depth grows with the batch is given at launch."""

    a: Operand
    b: Operand
    n: int
    m: int | None = None
    depth: int | None = None
    finish: Finish = Finish()

    def problem(self, rows: int) -> Problem:
        a, b = (Layout(x.along_steps, x.pack, x.is_gated) for x in (self.a, self.b))
        return Problem(self.m or rows, self.n, self.depth or rows, a, b)

    def source(self, name: str, division: Division) -> str:
        constants = {
            "n": self.n,
            "pack": pack_size(self.n),
            "sharers": division.sharers,
            **division._asdict(),
            **self.finish._asdict(),
        }
        return f"""
        struct {name} {{
            static constexpr int {", ".join(f"{k.upper()} = {v:d}" for k, v in constants.items())};
            {self.a.source("A", division)}
            {self.b.source("B", division)}
        }};"""


@functools.cache
def has_tensor_cores() -> bool:
    """TF32 came with Ampere. Older GPUs run the readable ops, on im2col and cuBLAS."""
    return int(backend.xp.cuda.Device().compute_capability) >= 80


@functools.cache
def kernels_for(plans: tuple[tuple[Product, Division], ...]) -> list[Any]:
    """One kernel for all of the products, whose blocks follow one another; then an adder each."""
    source, parameters, calls = [header("product")], [], []
    for i, (product, division) in enumerate(plans):
        source.append(product.source(f"P{i}", division))
        parameters.append(f"float* c{i}, int rows{i}, int parts{i}, int blocks{i}")
        m, depth = (size or f"rows{i}" for size in (product.m, product.depth))
        parts = f"parts{i}" if division.parts > 1 else 1
        calls.append(f"""
        if (block < blocks{i})
            return product<P{i}>({ARGUMENTS}, c{i}, {m}, {depth}, {parts}, block);
        block -= blocks{i};""")
        if division.parts > 1:
            source.append(f"""
            KERNEL void add_parts{i}(
                {PARAMETERS}, float* c, const float* source, int size, int parts, int team
            ) {{
                add_parts<P{i}>({ARGUMENTS}, c, source, size, parts, team);
            }}""")
    together = 1 if any(d.rows * d.columns > 16 for _, d in plans) else 2  # blocks, by registers
    source.append(f"""
    extern "C" __global__ __launch_bounds__(256, {together})
    void products({PARAMETERS}, {", ".join(parameters)}) {{
        int block = blockIdx.x;
        {"".join(calls)}
    }}""")
    names = ["products", *(f"add_parts{i}" for i in range(len(plans)))]
    return [compiled(name, "\n".join(source)) for name in names]


def multiply(arguments: Sequence[Any], *jobs: tuple[Product, int]) -> list[Array]:
    """Each job is a product and the size that it leaves open. They run side by side."""
    plans, passed, results, blocks, shared_bytes = [], [], [], 0, 0
    for product, rows in jobs:
        problem = product.problem(rows)
        division = divide(problem)
        plans.append((product, division._replace(parts=min(division.parts, 2))))  # 2: several
        results.append(empty((division.parts, problem.m, product.n)))
        passed += [results[-1], rows, division.parts, division.blocks(problem.m, product.n)]
        blocks += passed[-1]
        shared_bytes = max(shared_bytes, division.shared_bytes(product.a, product.b))
    together, *adders = kernels_for(tuple(plans))
    launch(together, blocks * THREADS, *arguments, *passed, shared_bytes=shared_bytes)
    for i, parts in enumerate(results):
        if len(parts) > 1:
            c = results[i] = empty((1, *parts.shape[1:]))
            team = 8 if len(parts) > 16 else 1
            launch(adders[i], team * c.size, *arguments, c, parts, c.size, len(parts), team)
    return [c[0] for c in results]
