"""Fetching a batch and keeping score, each in one launch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinynet import backend
from tinynet.backend import Array
from tinynet.kernels.caches import cached
from tinynet.kernels.cuda.launch import LARGEST, compiled, empty, launch, pack_size, packed
from tinynet.kernels.cuda.update import WEIGHTS_AT_A_TIME

C_TYPES = {
    np.dtype(dtype): name
    for dtype, name in [
        ("uint8", "unsigned char"),
        ("int32", "int"),
        ("int64", "long long"),
        ("float32", "float"),
        ("float64", "double"),
    ]
}


@cached
def taker(layouts: tuple[tuple[np.dtype, int], ...]) -> Any:
    """Each source's threads follow those of the one before."""
    parameters, bodies = [], []
    for s, (dtype, width) in enumerate(layouts):
        pack = pack_size(width)
        parameters.append(f"float* batch{s}, const {C_TYPES[dtype]}* source{s}, float divisor{s}")
        bodies.append(f"""
        if (i < rows * {width // pack}) {{
            long long row = order[*start + i / {width // pack}u];
            auto values = load<{pack}>(source{s} + row * {width} + i % {width // pack}u * {pack});
            Pack<{pack}> scaled;
            UNROLL for (int v = 0; v < {pack}; v++) scaled.at[v] = float(values.at[v]) / divisor{s};
            return store(batch{s} + i * {pack}, scaled);
        }}
        i -= rows * {width // pack};""")
    source = f"""
    KERNEL void take_batch(
        const long long* order, const long long* start, int rows, {", ".join(parameters)}
    ) {{
        unsigned i = thread_number();
        {"".join(bodies)}
    }}"""
    return compiled("take_batch", source)


def take_batch(
    sources: Sequence[Array], divisors: Sequence[Any], order: Array, start: Array, size: int
) -> Any:
    layouts = tuple((x.dtype, x.size // len(x)) for x in sources)
    threads = size * sum(width // pack_size(width) for _, width in layouts)
    if not backend.on_device(order) or 4 * threads > LARGEST:
        return NotImplemented
    if None in divisors or not all(x.dtype in C_TYPES and x.flags.c_contiguous for x in sources):
        return NotImplemented
    batches = [empty((size, *x.shape[1:])) for x in sources]
    triples = [each for triple in zip(batches, sources, divisors) for each in triple]
    launch(taker(layouts), threads, order, start, size, *triples)
    return batches


@cached
def tallier(count: int) -> Any:
    """A warp for each score."""
    scores = [f"score{s}" for s in range(count)]
    source = f"""
    KERNEL void tally(
        double* totals, long long* steps, long long* halted, int rows,
        {", ".join(f"const float* {score}" for score in scores)}
    ) {{
        int index = thread_number() / 32;
        if (index >= {count}) return;
        const float* score = {"".join(f"index == {s} ? {x} : " for s, x in enumerate(scores))}0;
        double before = totals[index], total = 0;
        long long step = index ? 0 : *steps + 1;
        _Pragma("unroll 4") for (int i = threadIdx.x % 32; i < rows; i += 32) total += score[i];
        total = before + warp_sum(total);
        if (threadIdx.x % 32) return;
        totals[index] = total;
        if (index) return;
        *steps = step;
        if (!isfinite(total) && !*halted) *halted = step;
    }}"""
    return compiled("tally", source)


@cached
def fault_finder(sizes: tuple[int, ...]) -> Any:
    """Each gradient's threads follow those of the one before."""
    calls = [
        f"""
        if (i < {size // pack_size(size)}) return look<{pack_size(size)}>(g{w}, i, steps, halted);
        i -= {size // pack_size(size)};"""
        for w, size in enumerate(sizes)
    ]
    source = f"""
    template <int V>
    DEVICE void look(const float* g, unsigned i, const long long* steps, long long* halted) {{
        Pack<V> values = load<V>(g + i * V);
        bool is_finite = true;
        UNROLL for (int v = 0; v < V; v++) is_finite &= isfinite(values.at[v]);
        if (!is_finite && !*halted) *halted = -*steps;
    }}
    KERNEL void halt_unless_finite(
        const long long* steps, long long* halted,
        {", ".join(f"const float* g{w}" for w in range(len(sizes)))}
    ) {{
        unsigned i = thread_number();
        {"".join(calls)}
    }}"""
    return compiled("halt_unless_finite", source)


def halt_unless_finite(gradients: Sequence[Array], steps: Array, halted: Array) -> None:
    for first in range(0, len(gradients), WEIGHTS_AT_A_TIME):
        some = [packed(g) for g in gradients[first : first + WEIGHTS_AT_A_TIME]]
        sizes = tuple(g.size for g in some)
        launch(fault_finder(sizes), sum(n // pack_size(n) for n in sizes), steps, halted, *some)


def tally(scores: Sequence[Array], *counters: Array) -> Any:
    if any(score.dtype != np.float32 or score.size != scores[0].size for score in scores):
        return NotImplemented
    launch(tallier(len(scores)), 32 * len(scores), *counters, scores[0].size, *map(packed, scores))
    return None
