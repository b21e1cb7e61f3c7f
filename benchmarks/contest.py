"""What `run.py` and `own.py` share: contenders in fresh processes, and tables of their times."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

PATIENCE_SECONDS = 45  # some settings are a hundred times slower, or compile for minutes
Times = dict[str, float | str]  # each contender's milliseconds, or why there are none


class Contender(NamedTuple):
    module: str
    settings: list[str]
    is_peer: bool = True


def in_fresh_process(
    script: str | Path, arguments: list[str], timeout: float | None
) -> dict[str, Any] | str:
    """The JSON on the script's last line, or "given up" or "failed"."""
    command = [sys.executable, script, *arguments]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        outcome, report = "given up", f"given up after {timeout} s"
    else:
        report = done.stderr[-1500:] if done.returncode else done.stdout.splitlines()[-1]
        outcome = "failed" if done.returncode else json.loads(report)
    print(*arguments, report, file=sys.stderr, flush=True)
    return outcome


def ratios(row: Times, contenders: dict[str, Contender]) -> dict[str, float]:
    """Each speed relative to the fastest peer's. Empty if no peer was timed."""
    timed = {k: ms for k, ms in row.items() if not isinstance(ms, str)}
    peers = [ms for k, ms in timed.items() if contenders[k].is_peer]
    return {k: min(peers) / ms for k, ms in timed.items()} if peers else {}


def print_table(title: str, rows: dict[str, dict[str, str]]) -> None:
    if not rows:
        return
    columns = next(iter(rows.values()))
    print(f"\n{title}\n\n| workload |", " | ".join(columns), "|")
    print("| --- " * (len(columns) + 1) + "|")
    for name, row in rows.items():
        print(f"| {name} |", " | ".join(row.values()), "|")


def print_times(title: str, times: dict[str, Times], contenders: dict[str, Contender]) -> None:
    rows = {}
    for name, row in times.items():
        rows[name] = {k: ms if isinstance(ms, str) else f"{ms:.3g}" for k, ms in row.items()}
        for k, ratio in ratios(row, contenders).items():
            rows[name][k] += f" ({ratio:.2f}x)"
    print_table(f"{title} (speed relative to the fastest peer)", rows)
