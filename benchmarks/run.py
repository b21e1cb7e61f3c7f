"""Times `fit` beside the peers and prints a table of ratios: python benchmarks/run.py [--gpu]

Each contender runs each of its settings in a fresh process, and its best one counts.
"""

import argparse
import math
import os
import re
import sys
from pathlib import Path

from contest import PATIENCE_SECONDS, Contender, in_fresh_process, print_times
from workloads import RECIPE_WORKLOADS, WIDE_WORKLOADS, WORKLOADS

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
# training loop written by hand around a model, its step under `tn.jit`; "ops" also writes each
# layer as ops, and "plain" is "loop" without `tn.jit`. "subclass" is `fit` of a model whose own
# `call` runs the layers.
TASKS = ("fit", "evaluate", "predict", "single", "call", "loop", "ops", "plain", "subclass")
AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt,+prfchw",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def is_worth_trying(setting: str, workload: str) -> bool:
    words, is_flat = (
        set(setting.split("+")),
        workload.endswith("mlp") or workload in ("lstm", "gru", "bidirectional", "masked", "pairs"),
    )
    if "xla" in words or words >= {"jax", "unrolled"}:
        return is_flat  # both slow convolutions down on the CPU, up to eight times
    return not (is_flat and "channels_first" in words)


def best_time(workload: str, device: str, task: str, contender: Contender) -> float | str:
    """Milliseconds a training step, with the epoch's shuffling and validation shared out."""
    best = math.inf
    for setting in (each for each in contender.settings if is_worth_trying(each, workload)):
        # A setting that is clearly behind an earlier one stops after one warm epoch.
        arguments = [workload, device, contender.module, setting, str(1.3 * best), task]
        timeout = None if best == math.inf else PATIENCE_SECONDS
        outcome = in_fresh_process(Path(__file__).with_name("measure.py"), arguments, timeout)
        best = best if isinstance(outcome, str) else min(best, outcome["ms"])
    return "failed" if best == math.inf else best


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
    print_times("ms a step", times, contenders)
    return any("failed" in row.values() for row in times.values())


if __name__ == "__main__":
    sys.exit(main())
