"""Optimizer updates: a rule of `ops/update.py` turned into C, for many weights in one launch."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinynet.backend import Array
from tinynet.kernels.caches import cached
from tinynet.kernels.cuda.expression import Symbol
from tinynet.kernels.cuda.launch import compiled, launch, pack_size, packed
from tinynet.ops.update import RULES, Arrays, Rule

WEIGHTS_AT_A_TIME = 32


@cached
def updater(rule: Rule, arrays: int, constants: int, sizes: tuple[int, ...]) -> Any:
    """Each weight has `arrays` arrays: itself, its gradient and its state."""
    inputs = [Symbol(f"old{a}.at[v]") for a in range(arrays)]
    outputs = rule(*inputs, Symbol("rate"), *(Symbol(f"c{i}", "double") for i in range(constants)))
    written = [0, *range(2, arrays)]
    settings = "".join(f", double c{i}" for i in range(constants))
    passed = "".join(f", c{i}" for i in range(constants))

    def pointers(prefix: str, suffix: str = "") -> str:
        return ", ".join(f"{prefix}a{a}{suffix}" for a in range(arrays))

    calls = [
        f"""
        if (i < {size // pack_size(size)})
            return apply<{pack_size(size)}>(i, {pointers("", f"_{w}")}, halted, *rate{passed});
        i -= {size // pack_size(size)};"""
        for w, size in enumerate(sizes)
    ]
    source = f"""
    template <int V>
    DEVICE void apply(
        unsigned i, {pointers("float* ")}, const long long* halted, float rate{settings}
    ) {{
        {" ".join(f"Pack<V> old{a} = load<V>(a{a} + i * V), new{a};" for a in range(arrays))}
        if (*halted) return;
        UNROLL for (int v = 0; v < V; v++) {{
            {" ".join(f"new{a}.at[v] = {new.code};" for a, new in zip(written, outputs))}
        }}
        {" ".join(f"store(a{a} + i * V, new{a});" for a in written)}
    }}
    KERNEL void update(
        const long long* halted, const float* rate{settings},
        {", ".join(pointers("float* ", f"_{w}") for w in range(len(sizes)))}
    ) {{
        unsigned i = thread_number();
        {"".join(calls)}
    }}"""
    return compiled("update", source)


def update(rule: Rule, groups: Sequence[Arrays], rate: Array, constants: Any, halted: Array) -> Any:
    if rule not in RULES:
        return NotImplemented
    for first in range(0, len(groups), WEIGHTS_AT_A_TIME):
        some = [
            (w, packed(g), *state) for w, g, *state in groups[first : first + WEIGHTS_AT_A_TIME]
        ]
        sizes = tuple(w.size for w, *_ in some)
        launch(
            updater(rule, len(some[0]), len(constants), sizes),
            sum(size // pack_size(size) for size in sizes),
            *(halted, rate, *map(np.float64, constants), *itertools.chain(*some)),
        )
    return None
