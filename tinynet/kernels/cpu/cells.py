"""One example's step through a recurrent cell and back, once the products are done.

`z` holds the sums for the gates, `units` apart. A GRU keeps those of h apart, behind those of x.
A step's record holds what entered it and what its gates came to:

    h after dropout | the carry: an LSTM's c, a GRU's whole h | the gates | x after dropout
"""

from typing import Any, NamedTuple

from tinynet.kernels.cpu.machine.hardware import LANES
from tinynet.kernels.cpu.machine.jit import inline, inner
from tinynet.kernels.cpu.machine.vectors import at_least, load, reinterpret, store, where
from tinynet.kernels.cpu.product import Pointer

SIMPLE, LSTM, GRU = range(3)
ROUNDER = 1.5 * 2**23  # adding it rounds a float32 to an integer, left in the lowest bits


@inline
def split_exp(x: Any) -> Any:
    """(2**n, p) with exp(x) = 2**n * (1 + p), for x <= 0. At -88 and below, 2**n is 0."""
    rounded = at_least(x, -88.0) * 1.4426950408889634 + ROUNDER
    n = rounded - ROUNDER
    r = at_least(x, -88.0) - n * 0.693359375 + n * 2.1219444005469057e-4  # x - n ln 2, in two parts
    series = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))
    return reinterpret((reinterpret(rounded) + 127) << 23), r + r * r * (
        0.5 + r * (1 / 6 + r * series)
    )


@inline
def sigmoid_of(x: Any) -> Any:
    power, p = split_exp(where(x > 0, 0 - x, x))
    small = power + power * p
    return where(x > 0, 1, small) / (1 + small)


@inline
def tanh_of(x: Any) -> Any:
    power, p = split_exp(where(x > 0, -2 * x, 2 * x))
    less_one = (power - 1) + power * p  # exp(-2|x|) - 1, accurate near 0
    return where(x > 0, 0 - less_one, less_one) / (2 + less_one)


class Kind(NamedTuple):
    cell: int
    is_relu: bool  # or else tanh
    units: int


@inline
def squash(z: Any, is_relu: bool) -> Any:
    return at_least(z, 0) if is_relu else tanh_of(z)


@inline
def unsquash(g: Any, y: Any, is_relu: bool) -> Any:
    return where(y > 0, g, 0) if is_relu else g * (1 - y * y)


@inline
def flushed(x: Any) -> Any:
    """A gradient fades through time into denormals, which some CPUs take a hundred cycles over.
    Below 2**-100 it counts as zero."""
    return where(reinterpret(x) << 1 < 27 << 24, 0, x)


@inner
def advance(following: Pointer, record: Pointer, z: Pointer, kind: Kind) -> None:
    """Fill in this record's gates, and the following record's h and carry."""
    cell, is_relu, n = kind
    for j in range(0, n, LANES):
        count, sums, gates = n - j, z + j, record + (2 * n + j)
        if cell == LSTM:
            write = sigmoid_of(load(sums, count))
            keep = sigmoid_of(load(sums + n, count))
            new = squash(load(sums + 2 * n, count), is_relu)
            show = sigmoid_of(load(sums + 3 * n, count))
            carry = keep * load(record + (n + j), count) + write * new
            h = show * squash(carry, is_relu)
            found = (new, keep, write, show)
        elif cell == GRU:
            keep = sigmoid_of(load(sums, count) + load(sums + 3 * n, count))
            reset = sigmoid_of(load(sums + n, count) + load(sums + 4 * n, count))
            echo = load(sums + 5 * n, count)
            new = squash(load(sums + 2 * n, count) + reset * echo, is_relu)
            h = carry = keep * load(record + (n + j), count) + (1 - keep) * new
            found = (new, keep, reset, echo)
        else:
            h = carry = squash(load(sums, count), is_relu)
            found = (h, h, h, h)
        store(gates, count, found[0])
        if cell != SIMPLE:
            store(gates + n, count, found[1])
            store(gates + 2 * n, count, found[2])
            store(gates + 3 * n, count, found[3])
        store(following + j, count, h)
        store(following + (n + j), count, carry)


@inner
def retreat(dz: Pointer, dh: Pointer, d_carry: Pointer, record: Pointer, kind: Kind) -> None:
    """From the gradients of the following h and carry to that of z, and in place of this carry."""
    cell, is_relu, n = kind
    for j in range(0, n, LANES):
        count, slopes, gates = n - j, dz + j, record + (2 * n + j)
        g, new = flushed(load(dh + j, count)), load(gates, count)
        if cell == SIMPLE:
            store(slopes, count, unsquash(g, new, is_relu))
            continue
        before, keep = load(record + (n + j), count), load(gates + n, count)
        carried = flushed(load(d_carry + j, count))
        if cell == LSTM:
            write, show = load(gates + 2 * n, count), load(gates + 3 * n, count)
            shown = squash(keep * before + write * new, is_relu)
            carried += unsquash(g * show, shown, is_relu)
            store(slopes, count, carried * new * write * (1 - write))
            store(slopes + n, count, carried * before * keep * (1 - keep))
            store(slopes + 2 * n, count, unsquash(carried * write, new, is_relu))
            store(slopes + 3 * n, count, g * shown * show * (1 - show))
        else:
            reset, echo = load(gates + 2 * n, count), load(gates + 3 * n, count)
            carried += g
            d_keep = carried * (before - new) * keep * (1 - keep)
            d_new = unsquash(carried * (1 - keep), new, is_relu)
            d_reset = d_new * echo * reset * (1 - reset)
            store(slopes, count, d_keep)
            store(slopes + n, count, d_reset)
            store(slopes + 2 * n, count, d_new)
            store(slopes + 3 * n, count, d_keep)
            store(slopes + 4 * n, count, d_reset)
            store(slopes + 5 * n, count, d_new * reset)
        store(d_carry + j, count, carried * keep)
