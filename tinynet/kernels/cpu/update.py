"""Optimizer updates: each rule of `ops/update.py`, compiled to run on vector registers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinynet.kernels.cpu.jit import LANES, inline
from tinynet.kernels.cpu.pointers import on_stack, overwrite
from tinynet.kernels.cpu.product import Pointer
from tinynet.kernels.cpu.team import Job, flat, parallel, share, task_count
from tinynet.kernels.cpu.vectors import load, reinterpret, store, where
from tinynet.ops.update import RULES, Arrays, Rule

BLOCK = 8192  # weights at a time


@inline
def store_state(target: Pointer, count: int, value: Any) -> None:
    """An idle average decays into denormals, which some CPUs take a hundred cycles over."""
    store(target, count, where(reinterpret(value) << 1 < 1 << 24, 0, value))


@functools.cache
def updater(rule: Rule, slots: int) -> Callable[..., None]:
    formula = inline(rule)

    def apply(
        job: Job, arrays: Any, size: int, rate: Pointer, constants: Any, halted: Pointer
    ) -> None:
        if halted[0]:
            return
        first, end = share(job, size, LANES)
        step_size, new = rate[0], on_stack(BLOCK, np.float32)
        for start in range(first, end, BLOCK):
            stop = min(end, start + BLOCK)
            for i in range(start, stop, LANES):
                count = stop - i
                w, g = load(arrays[0] + i, count), load(arrays[1] + i, count)
                if slots == 0:
                    (w,) = formula(w, g, step_size, *constants)
                elif slots == 1:
                    w, a = formula(w, g, load(arrays[-1] + i, count), step_size, *constants)
                    store_state(arrays[-1] + i, count, a)
                else:
                    a, b = load(arrays[-2] + i, count), load(arrays[-1] + i, count)
                    w, a, b = formula(w, g, a, b, step_size, *constants)
                    store_state(arrays[-2] + i, count, a)
                    store_state(arrays[-1] + i, count, b)
                store(new + (i - start), count, w)
            overwrite(arrays[0] + start, new, stop - start)  # other cores may have read them

    apply.__name__ = rule.__name__
    return parallel(apply)


def update(
    rule: Rule, groups: Sequence[Arrays], rate: np.ndarray, constants: Any, halted: np.ndarray
) -> Any:
    is_writable = all(x.flags.writeable for w, _, *state in groups for x in (w, *state))
    if rule not in RULES or not is_writable:
        return NotImplemented
    for group in groups:
        size, arrays = group[0].size, tuple([flat(x) for x in group])
        updater(rule, len(group) - 2)(
            task_count(size * (len(group) - 1) // 8, size), arrays, size, rate, constants, halted
        )
    return None
