"""Times a student's own layers, losses and loops beside the peers: python benchmarks/own.py [--gpu]

Each network is written once, in `student/`. Each contender trains it in a fresh process, from the
same weights, on shuffled batches, and reads the loss after each epoch, which waits for a GPU.
"""

import argparse
import json
import math
import re
import statistics
import sys
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
from contest import PATIENCE_SECONDS, Contender, in_fresh_process, print_table, print_times, ratios
from measure import Clock
from student.workloads import WORKLOADS, Workload

CONTENDERS = {
    "cpu": {
        "tinynet": Contender("in_tinynet", ["numba"], is_peer=False),
        "PyTorch eager": Contender("in_torch", ["cpu"]),
        "PyTorch compiled": Contender("in_torch", ["cpu+compiled"]),
        "JAX": Contender("in_jax", ["cpu"]),
        "TensorFlow": Contender("in_tensorflow", ["cpu"]),
        "TensorFlow XLA": Contender("in_tensorflow", ["cpu+xla"]),
    },
    "gpu": {
        "tinynet": Contender("in_tinynet", ["cupy"], is_peer=False),
        "PyTorch eager": Contender("in_torch", ["cuda"]),
        "PyTorch, CUDA graph": Contender("in_torch", ["cuda+graphs"]),
        "JAX": Contender("in_jax", ["cuda"]),
    },
}
NAMES = [*WORKLOADS, "overheads"]
GPU_STEPS = 200  # the fewest in an epoch
TOLERANCE = 2e-4  # between losses, relative


def on_one_batch(workload: Workload) -> Workload:
    """An epoch is then one step, and the order of its rows does not matter."""
    if workload.noise:
        row = workload.noise(1)
        workload = replace(workload, noise=lambda rows: row.repeat(rows, 0))
    return replace(workload, steps=1)


def measure(name: str, module: str, setting: str, purpose: str) -> dict[str, Any]:
    """The work of one fresh process. Its purpose is "cpu" or "gpu", to time there, or "check"."""
    if name == "overheads":
        return import_module("student.overheads").measure(setting)
    workload = on_one_batch(WORKLOADS[name]) if purpose == "check" else WORKLOADS[name]
    if purpose == "gpu":
        workload = replace(workload, steps=max(workload.steps, GPU_STEPS))
    clock = Clock(math.inf, 1 if purpose == "cpu" else 2)
    import_module(f"student.{module}").run(workload, setting.split("+"), clock)
    return {"ms": clock.ms_a_step(workload.steps), "losses": [x["loss"] for x in clock.logs]}


def outcome(name: str, contender: Contender, purpose: str) -> dict[str, Any] | str:
    """What was measured, or why nothing was."""
    (setting,) = contender.settings
    if "xla" in setting and name == "squeeze-excite":
        return "not tried"  # XLA slows convolutions down on the CPU
    arguments = ["--measure", name, contender.module, setting, purpose]
    return in_fresh_process(__file__, arguments, PATIENCE_SECONDS if contender.is_peer else None)


def print_agreement(outcomes: dict[str, dict[str, Any]]) -> bool:
    """Returns whether all who finished agree."""
    rows, errors = {}, []
    for name, row in outcomes.items():
        losses = {k: np.array(v["losses"]) for k, v in row.items() if isinstance(v, dict)}
        first = next(iter(losses.values()), np.array([math.nan]))
        gaps = {k: float(abs(each / first - 1).max()) for k, each in losses.items()}
        cells = row | {k: f"{gap:.0e}" + " DIFFERS" * (gap > TOLERANCE) for k, gap in gaps.items()}
        rows[name] = {"loss": f"{first[0]:.4g} to {first[-1]:.4g}", **cells}
        errors += gaps.values()
    print_table("The loss in five steps: its greatest relative gap from the first column's", rows)
    return all(error <= TOLERANCE for error in errors)


def print_speeds(outcomes: dict[str, dict[str, Any]], contenders: dict[str, Contender]) -> None:
    for by_hand, title in enumerate(["Through `fit`", "In a loop by hand"]):
        times = {
            name: {k: v["ms"] if isinstance(v, dict) else v for k, v in row.items()}
            for name, row in outcomes.items()
            if WORKLOADS[name].by_hand == by_hand
        }
        print_times(f"{title}: ms a step", times, contenders)
        leads = [ratios(row, contenders).get("tinynet") for row in times.values()]
        if leads and all(leads) and not by_hand:
            mean = statistics.geometric_mean(leads)
            print(f"\ntinynet: geometric mean {mean:.2f}x, lowest {min(leads):.2f}x")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"from: {', '.join(NAMES)}")
    parser.add_argument("--only", default="", help="a regular expression for the contenders")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--check", action="store_true", help="compare losses instead of times")
    parser.add_argument("--measure", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(*options.measure)))
        return 0
    device, names = "gpu" if options.gpu else "cpu", options.workloads or NAMES
    contenders = {k: v for k, v in CONTENDERS[device].items() if re.search(options.only, k)}
    if unknown := set(names) - set(NAMES):
        parser.error(f"no workload is called {min(unknown)}; choose from {', '.join(NAMES)}")
    if not contenders:
        parser.error(f"--only matches none of: {'; '.join(CONTENDERS[device])}")

    purpose = "check" if options.check else device
    outcomes = {
        name: {k: outcome(name, v, purpose) for k, v in contenders.items()}
        for name in names
        if name in WORKLOADS
    }
    has_failed = any("failed" in row.values() for row in outcomes.values())
    if options.check:
        return not print_agreement(outcomes) or has_failed
    print_speeds(outcomes, contenders)
    if "overheads" in names and "tinynet" in contenders:
        if isinstance(costs := outcome("overheads", contenders["tinynet"], device), str):
            return 1
        print_table("tinynet's overheads", {k: {"cost": f"{v:.3g}"} for k, v in costs.items()})
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
