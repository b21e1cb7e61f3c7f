"""Keras on TensorFlow or JAX."""

import os

import numpy as np
from contenders.keras_api import fit_with
from measure import Clock
from workloads import Workload


def fit(workload: Workload, device: str, setting: list[str], clock: Clock) -> None:
    os.environ["KERAS_BACKEND"] = setting[0]
    import keras

    fit_with(
        keras,
        workload,
        np.asarray(workload.x, np.float32),
        clock,
        steps_per_execution=20 if "unrolled" in setting else 1,
        jit_compile=True if "xla" in setting else "auto",
    )
