"""Describes matrix products to `product.cuh`, and runs them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tinynet.backend import Array
from tinynet.kernels.caches import cached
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

    def source(self, division: Division) -> str:
        constants = {
            "n": self.n,
            "pack": pack_size(self.n),
            "sharers": division.sharers,
            **division._asdict(),
            **self.finish._asdict(),
        }
        del constants["is_plain"]  # it chooses a header
        return f"""
        struct Product {{
            static constexpr int {", ".join(f"{k.upper()} = {v:d}" for k, v in constants.items())};
            {self.a.source("A", division)}
            {self.b.source("B", division)}
        }};"""


@cached
def kernels_for(product: Product, division: Division) -> tuple[Any, Any]:
    """The product's kernel, and the one that adds its parts. Their number is not in the code."""
    m, depth = product.m or "rows", product.depth or "rows"
    parts = "parts" if division.parts > 1 else 1
    needs_registers = division.is_plain or division.rows * division.columns > 16
    together = 1 if needs_registers else 2  # blocks in a multiprocessor, at least
    cores = "plain_cores" if division.is_plain else "tensor_cores"
    source = f"""{header("operands")}{header(cores)}{header("product")}
    {product.source(division._replace(parts=0))}
    extern "C" __global__ __launch_bounds__(256, {together})
    void multiply({PARAMETERS}, float* c, int rows, int parts) {{
        product<Product>({ARGUMENTS}, c, {m}, {depth}, {parts});
    }}
    KERNEL void add_up(
        {PARAMETERS}, float* c, const float* source, int size, int parts, int team
    ) {{
        add_parts<Product>({ARGUMENTS}, c, source, size, parts, team);
    }}"""
    return compiled("multiply", source), compiled("add_up", source)


def multiply(product: Product, rows: int, arguments: Sequence[Any]) -> Array:
    """`rows` is the size that the product leaves open."""
    problem = product.problem(rows)
    division, shape = divide(problem), (problem.m, product.n)
    (multiplier, adder), parts = kernels_for(product, division), empty((division.parts, *shape))
    threads, room = THREADS * division.blocks(*shape), division.shared_bytes(product.a, product.b)
    launch(multiplier, threads, *arguments, parts, rows, len(parts), shared_bytes=room)
    if len(parts) == 1:
        return parts[0]
    c, team = empty(shape), 8 if len(parts) > 16 else 1
    launch(adder, team * c.size, *arguments, c, parts, c.size, len(parts), team)
    return c
