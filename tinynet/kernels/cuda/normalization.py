"""Batch normalization while training. The kernels are in `normalization.cuh`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinynet import ops
from tinynet.backend import Array
from tinynet.kernels.cuda.launch import THREADS, compiled, empty, header, launch, packed
from tinynet.kernels.registry import Result


def run(name: str, threads: int, *args: Any) -> None:
    launch(compiled(name, header("normalization")), threads, *args)


def batch_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    epsilon: float,
    activation: Any = ops.linear,
    moments: Array = None,
) -> Result:
    fits = x.ndim > 1 and all(w is None or w.shape == x.shape[-1:] for w in (gamma, beta))
    if not fits or activation not in (ops.linear, ops.relu):
        return NotImplemented
    x, channels, is_relu = packed(x), x.shape[-1], activation is ops.relu
    count = min(512, max(1, x.size // (16 * max(channels, THREADS))))  # of partial sums
    sizes = x.size // channels, channels, count

    def sums(g: Array, gate: Array) -> Array:
        parts = empty((channels, 2, count), np.float64)
        run("sum_parts", -(-channels // THREADS) * count * THREADS, parts, x, g, gate, *sizes)
        return parts

    def apply(terms: Array, g: Array, gate: Array, rectify: bool) -> Array:
        out, threads = empty(x.shape), x.size if channels % 4 else x.size // 4
        run("apply_terms", threads, out, x, g, gate, terms, rectify, x.size, channels)
        return out

    terms, weights = empty((5, channels)), (packed(gamma), packed(beta))
    settings = (float(epsilon), *sizes)
    run("forward_terms", 32 * channels, terms, moments, sums(None, None), *weights, *settings)
    y = apply(terms, None, None, is_relu)

    def backward(g: Array, needs: list[bool]) -> list[Array]:
        g, gate = packed(g), y if is_relu else None
        back, *slopes = empty((4, channels)), empty(channels), empty(channels)
        run("backward_terms", 32 * channels, back, *slopes, sums(g, gate), terms, *settings)
        return [apply(back, g, gate, False) if needs[0] else None, *slopes]

    return y, backward


def update_moving_averages(averages: Sequence[Array], moments: Array, momentum: float) -> Any:
    if moments.dtype != np.float32:
        return NotImplemented
    run("blend", moments.size, *averages, moments, 1.0 - momentum, moments.shape[1])
    return None
