"""Times `fit` beside the peers and prints a table of ratios: python benchmarks/run.py [--gpu]

Each contender runs each of its settings in a fresh process, and its best one counts.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from workloads import RECIPE_WORKLOADS, WIDE_WORKLOADS, WORKLOADS


class Contender(NamedTuple):
    module: str
    settings: list[str]
    is_peer: bool = True


LAYOUTS = ["channels_last", "channels_first"]
CONTENDERS = {
    "cpu": {
        "tinynet": Contender("with_tinynet", ["numba"], is_peer=False),
        "PyTorch": Contender("with_torch", [*LAYOUTS, "channels_last+compiled"]),
        "Keras on TensorFlow": Contender(
            "with_keras", ["tensorflow+unrolled", "tensorflow", "tensorflow+unrolled+xla"]
        ),
        "Keras on JAX": Contender("with_keras", ["jax", "jax+unrolled"]),
        "tinynet, Numba's im2col alone": Contender("with_tinynet", ["numba+im2col"], is_peer=False),
        "tinynet, numpy backend": Contender("with_tinynet", ["numpy"], is_peer=False),
    },
    "gpu": {
        "tinynet": Contender("with_tinynet", ["cupy"], is_peer=False),
        "PyTorch eager": Contender("with_torch", LAYOUTS),
        "PyTorch, CUDA graphs": Contender("with_torch", [f"{each}+graphs" for each in LAYOUTS]),
        "PyTorch, compiled, CUDA graphs": Contender(
            "with_torch", ["channels_last+compiled+graphs"]
        ),
        "JAX": Contender("with_jax", ["scan+graphs", "scan+graphs+unrolled"]),
        "PyTorch, CUDA graphs, TF32 (less precise)": Contender(
            "with_torch", ["channels_last+graphs+tf32"], is_peer=False
        ),
    },
}
# "single" is one image at a time through `predict`, and "call" through `model(x)`. "loop" is a
# training loop written by hand around a model, and "ops" one that also writes each layer as ops.
# "subclass" is `fit` of a model whose own `call` runs the layers.
TASKS = ("fit", "evaluate", "predict", "single", "call", "loop", "ops", "subclass")
AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt,+prfchw",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
PATIENCE_SECONDS = 45  # for a second or later setting; some are a hundred times slower


def is_worth_trying(setting: str, workload: str) -> bool:
    words, is_flat = (
        set(setting.split("+")),
        workload.endswith("mlp") or workload in ("lstm", "gru"),
    )
    if "xla" in words or words >= {"jax", "unrolled"}:
        return is_flat  # both slow convolutions down on the CPU, up to eight times
    return not (is_flat and "channels_first" in words)


def best_time(workload: str, device: str, task: str, contender: Contender) -> float:
    """Milliseconds a training step, with the epoch's shuffling and validation shared out."""
    best = math.inf
    for setting in (each for each in contender.settings if is_worth_trying(each, workload)):
        # A setting that is clearly behind an earlier one stops after one warm epoch.
        arguments = [workload, device, contender.module, setting, str(1.3 * best), task]
        command = [sys.executable, Path(__file__).with_name("measure.py"), *arguments]
        timeout = None if best == math.inf else PATIENCE_SECONDS
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            outcome = f"given up after {timeout} s"
        else:
            outcome = done.stderr[-1500:] if done.returncode else done.stdout.splitlines()[-1]
            best = best if done.returncode else min(best, json.loads(outcome)["ms"])
        print(workload, contender.module, setting, outcome, file=sys.stderr, flush=True)
    return best


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"from: {', '.join(WORKLOADS)}")
    parser.add_argument("--wide", action="store_true", help="the networks beyond the recipes")
    parser.add_argument("--task", choices=TASKS, default="fit")
    parser.add_argument("--avx2", action="store_true", help="keep everyone from AVX-512")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--skip", default="^$", help="a regular expression for their settings")
    parser.add_argument("--only", default="", help="a regular expression for the contenders")
    options = parser.parse_args()
    os.environ.update(AVX2_ONLY if options.avx2 else {})
    device = "gpu" if options.gpu else "cpu"
    workloads = options.workloads or list(WIDE_WORKLOADS if options.wide else RECIPE_WORKLOADS)
    contenders = {
        name: each._replace(settings=[s for s in each.settings if not re.search(options.skip, s)])
        for name, each in CONTENDERS[device].items()
        if re.search(options.only, name)
    }

    times = {
        w: {k: best_time(w, device, options.task, v) for k, v in contenders.items()}
        for w in workloads
    }
    print("\nms a step (speed relative to the fastest peer)\n")
    print("| workload |", " | ".join(contenders), "|")
    print("| --- " * (len(contenders) + 1) + "|")
    for workload, row in times.items():
        fastest = min((ms for k, ms in row.items() if contenders[k].is_peer), default=math.nan)
        cells = [f"{ms:.3g} ({fastest / ms:.2f}x)" for ms in row.values()]
        print(f"| {workload} |", " | ".join(cells).replace("inf (0.00x)", "failed"), "|")
    return any(math.inf in row.values() for row in times.values())


if __name__ == "__main__":
    sys.exit(main())
