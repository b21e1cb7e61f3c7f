"""tinynet leaves the process as it found it, and keeps to the CPUs that it is given."""

import os

import pytest
from helpers import python

TRAIN = """
import numpy as np, tinynet as tn
from tinynet.recipes import RECIPES
x, y = np.random.default_rng(0).random((256, 28, 28, 1), "float32"), np.eye(10)[np.arange(256) % 10]
model = RECIPES["fashion-cnn"].build((28, 28, 1))
history = model.fit(x, y, epochs=2)
model.predict(x, verbose=0)
"""

SETTINGS = """
import logging, multiprocessing, os, random, signal, sys, warnings
import matplotlib, numpy as np, threadpoolctl

def settings():
    one, tiny = np.float32(1), np.float32(2**-126)
    with np.errstate(all="ignore"):
        denormals = [(tiny / 4).tobytes(), (tiny / 4 * 4).tobytes()]
    return {
        "BLAS threads": {i["filepath"]: i["num_threads"] for i in threadpoolctl.threadpool_info()},
        "denormals": denormals,
        "rounding": [(one / 3).tobytes(), (-one / 3).tobytes()],
        "floating-point errors": np.geterr(),
        "printing": np.get_printoptions(),
        "warning filters": list(warnings.filters),
        "matplotlib": dict(dict.items(matplotlib.rcParams)),
        "environment": dict(os.environ),
        "Ctrl-C": signal.getsignal(signal.SIGINT),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "recursion": sys.getrecursionlimit(),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "generators": (random.getstate(), np.random.get_state()[1].tobytes()),
    }

def check(when):
    now = settings()
    now["BLAS threads"] = {path: now["BLAS threads"][path] for path in before["BLAS threads"]}
    changed = {key: (before[key], now[key]) for key in before if now[key] != before[key]}
    assert not changed, f"after {when}: {changed}"

matplotlib.use("svg")
np.seterr(divide="raise", over="print")
threadpoolctl.threadpool_limits(3)
before = settings()
"""


@pytest.mark.parametrize("name", ["numpy", "numba"])
def test_the_process_is_left_as_it_was_found(name, tmp_path):
    uses = {
        "import": "import tinynet",
        "fit and predict": TRAIN,
        "plots": "tn.plots.history(history).savefig('curves.png')",
        "saving": "model.save('model.keras'); tn.models.load_model('model.keras')",
    }
    script = "\n".join([SETTINGS, *(f"{code}\ncheck({when!r})" for when, code in uses.items())])
    python("-c", script, cwd=tmp_path, TINYNET_BACKEND=name)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
@pytest.mark.parametrize("count", [1, 2])
def test_it_keeps_to_the_cpus_that_it_is_given(count, monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    cpus = set(sorted(os.sched_getaffinity(0))[-count:])
    script = f"""
import os
os.sched_setaffinity(0, {cpus})
{TRAIN}
from tinynet.kernels.cpu.machine.team import team
assert len(team.helpers) == {len(cpus) - 1}
assert all(os.sched_getaffinity(int(thread)) == {cpus} for thread in os.listdir("/proc/self/task"))
"""
    python("-c", script, TINYNET_BACKEND="numba")
