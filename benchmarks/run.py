"""Times `fit` beside the peers and prints a table of ratios: python benchmarks/run.py [--gpu]

Each contender runs each of its settings in a fresh process, and its best one counts. That takes
hours for all the tables. With --survey FILE, later runs leave out what was far behind.
The order differs from one CPU to another, so keep a file for each, and one for --avx2.
"""

import argparse
import functools
import json
import math
import os
import re
import statistics
import sys
from pathlib import Path

from contest import PATIENCE_SECONDS, Contender, Times, in_fresh_process, print_times, ratios
from measure import ALIKE_TO_THE_PEERS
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
MARGIN = 1.15  # of the fastest peer's time in the survey, beyond which a setting is left out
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
    words = set(setting.split("+"))
    is_flat = workload.endswith("mlp") or workload in (
        "lstm",
        "gru",
        "bidirectional",
        "masked",
        "pairs",
    )
    if "xla" in words or words >= {"jax", "unrolled"}:
        return is_flat or workload in ("text", "resized")  # both slow large convolutions down
    return not (is_flat and "channels_first" in words)


@functools.cache
def times_of(
    workload: str, device: str, task: str, module: str, *settings: str
) -> dict[str, float]:
    """Each setting's ms a step, with the epoch's shuffling and validation shared out."""
    times: dict[str, float] = {}
    for setting in settings:
        # A setting that is clearly behind an earlier one stops after one warm epoch.
        best = min(times.values(), default=math.inf)
        limit = 0 if setting in ("numpy", "numba+im2col") else 1.3 * best
        arguments = [workload, device, module, setting, str(limit), task]
        timeout = None if best == math.inf else PATIENCE_SECONDS
        outcome = in_fresh_process(Path(__file__).with_name("measure.py"), arguments, timeout)
        times[setting] = math.inf if isinstance(outcome, str) else outcome["ms"]
    return times


def row_of(
    workload: str,
    device: str,
    task: str,
    contenders: dict[str, Contender],
    survey: dict[str, Times],
) -> Times:
    shared_task = ALIKE_TO_THE_PEERS.get(task, task)
    known, row = survey.setdefault(f"{workload} {device} {shared_task}", {}), {}
    limit = MARGIN * min(known.values(), default=math.inf)
    for name, (module, settings, is_peer) in contenders.items():
        settings = [
            s for s in settings if is_worth_trying(s, workload) and known.get(s, 0) <= limit
        ]
        times = times_of(workload, device, shared_task if is_peer else task, module, *settings)
        best = min(times.values(), default="left out")
        row[name] = "failed" if best == math.inf else best
        known |= {s: ms for s, ms in times.items() if is_peer and s not in known}
    return row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"from: {', '.join(WORKLOADS)}")
    parser.add_argument("--wide", action="store_true", help="the networks beyond the recipes")
    parser.add_argument("--task", choices=TASKS, default=["fit"], nargs="+")
    parser.add_argument("--avx2", action="store_true", help="keep everyone from AVX-512")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--skip", default="^$", help="a regular expression for their settings")
    parser.add_argument("--only", default="", help="a regular expression for the contenders")
    parser.add_argument("--survey", type=Path, help="keeps the first time of each peer's setting")
    options = parser.parse_args()
    os.environ.update(AVX2_ONLY if options.avx2 else {})
    device = "gpu" if options.gpu else "cpu"
    workloads = options.workloads or list(WIDE_WORKLOADS if options.wide else RECIPE_WORKLOADS)
    contenders = {
        name: each._replace(settings=[s for s in each.settings if not re.search(options.skip, s)])
        for name, each in CONTENDERS[device].items()
        if re.search(options.only, name)
    }

    has_survey = options.survey and options.survey.exists()
    survey, has_failed = json.loads(options.survey.read_text()) if has_survey else {}, False
    for task in options.task:
        times = {
            w: row_of(w, device, task, contenders, survey if options.survey else {})
            for w in workloads
        }
        print_times(f"{task}: ms a step", times, contenders)
        leads = [ratios(row, contenders).get("tinynet") for row in times.values()]
        if all(leads):
            print(f"\ngeometric mean {statistics.geometric_mean(leads):.2f}x")
        has_failed |= any("failed" in row.values() for row in times.values())
    if options.survey:
        options.survey.write_text(json.dumps(survey, indent=1))
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
