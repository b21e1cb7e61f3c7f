"""The odd shapes that kernels get wrong: each module has `KERNEL_CASES`, by op name.

The cases for gradient checks are in `tinynet.cases`, where `tinynet gradcheck` finds them too.
"""

from tinynet import cases
from tinynet.cases import KEY, Case, positive, sparse


def collect(table):
    return cases.collect(table, "cases" if table == "KERNEL_CASES" else "tinynet.cases")


def flatten(table):
    return {f"{name}-{i}": (name, case) for name in table for i, case in enumerate(table[name])}
