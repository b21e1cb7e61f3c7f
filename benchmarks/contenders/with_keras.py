"""Keras on TensorFlow or JAX."""

import os

import numpy as np
from contenders.keras_api import compiled, run_model
from measure import Clock
from workloads import Workload


def run(task: str, workload: Workload, device: str, setting: list[str], clock: Clock) -> None:
    os.environ["KERAS_BACKEND"] = setting[0]
    import keras

    model = compiled(
        keras,
        workload,
        steps_per_execution=20 if "unrolled" in setting and task not in ("single", "loop") else 1,
        jit_compile=True if "xla" in setting else "auto",
    )
    run_model(task, keras, model, workload, np.asarray(workload.x, np.float32), clock)
