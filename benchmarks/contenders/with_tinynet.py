"""tinynet on each backend, and with Numba's im2col and col2im as its only kernels."""

from contenders.keras_api import fit_with
from measure import Clock
from workloads import Workload

import tinynet as tn


def fit(workload: Workload, device: str, setting: list[str], clock: Clock) -> None:
    tn.set_backend(setting[0])
    if "im2col" in setting:
        tn.backend.kernels = {name: tn.backend.kernels[name] for name in ("im2col", "col2im")}
    fit_with(tn, workload, workload.x, clock)
