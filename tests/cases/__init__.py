"""Odd shapes that kernels and loops get wrong: each module has `KERNEL_CASES`, by op name.

Those for gradient checks are in `tinynet.study.cases`, where `tinynet gradcheck` finds them too.
"""

from tinynet.study import cases
from tinynet.study.cases import KEY, Case, positive, sparse


def collect(table):
    return cases.collect(table, "cases" if table == "KERNEL_CASES" else "tinynet.study.cases")


def flatten(table):
    return {f"{name}-{i}": (name, case) for name in table for i, case in enumerate(table[name])}
