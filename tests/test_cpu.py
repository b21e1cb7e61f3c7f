"""The CPU kernels in other surroundings: each vector width, forks, threads and debuggers."""

import multiprocessing
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import assert_same_bits, proving_kernels, python

import tinynet as tn
from tinynet.kernels import caches
from tinynet.recipes import RECIPES


@pytest.mark.slow
@pytest.mark.parametrize(
    "lanes", ["16", pytest.param("8", marks=pytest.mark.in_ci), "4"], ids=["avx512", "avx2", "neon"]
)
def test_kernels_agree_and_stay_in_bounds(lanes):
    done = python(
        *("-m", "pytest", "-q", "-x", "-s", "tests/test_kernels.py", "-k", "numba"),
        TINYNET_LANES=lanes,
        TINYNET_CHECK_BOUNDS="1",
        NUMBA_NUM_THREADS="3",
    )
    assert " passed" in done.stdout


def test_the_bounds_check_can_fail():
    code = (
        "import os; os.environ['TINYNET_CHECK_BOUNDS'] = '1'; import numpy as np;"
        "from tinynet.kernels.cpu.pool import plan_pooling, pool_all; from tinynet import ops;"
        "x, plan = np.zeros(40, 'float32'), plan_pooling((2, 4), ops.Window.of(1, 2, 2, 'valid'));"
        "y, winners = x.copy(), np.zeros(40, 'uint8');"
        "pool_all(1, y, winners, x, 5, plan, True); print('within', flush=True);"
        "pool_all(1, y, winners, x, 6, plan, True)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "within\ntinynet: a kernel went out of bounds\n"


@pytest.mark.parametrize("when", ["import", "use"])
def test_live_arrays_share_no_memory_under_a_debugger(when):
    script = f"""
import sys, numpy as np

def debugger(frame, event, arg):
    frame.f_locals  # which holds references of its own
    return debugger if frame.f_code.co_filename.endswith("memory.py") else None

sys.settrace(debugger if {when == "import"} else None)
from tinynet.kernels.cpu.machine.memory import empty
sys.settrace(debugger if {when == "use"} else None)
views = [empty(64)[1:] for _ in range(5)]
print(len({{x.ctypes.data for x in views}}), empty(64).ctypes.data == empty(64).ctypes.data)
"""
    assert python("-c", script).stdout == "5 True\n"


def test_tables_for_many_sizes_stay_within_the_limit(monkeypatch):
    monkeypatch.setattr(caches, "shared", caches.Cache(1 << 20))
    stack = [tn.layers.Conv2D(8, 3), tn.layers.MaxPooling2D(), tn.layers.AveragePooling2D()]
    model = tn.Sequential([tn.Input((None, None, 3)), *stack])
    with tn.use_backend("numba"), proving_kernels("biased_conv", "window_max", "window_mean"):
        model(np.ones((2, 50, 50, 3)))  # compiles
        tracemalloc.start()
        for i in range(40):
            model(np.ones((2, 100 + i, 100, 3)))
        held = tracemalloc.take_snapshot().statistics("filename")
        tracemalloc.stop()
    assert (
        sum(each.size for each in held if "memory.py" not in each.traceback[0].filename) < 2 << 20
    )
    assert 1 << 19 < caches.shared.held <= 1 << 20


@pytest.fixture
def trained(digits):
    with tn.use_backend("numba"):
        model, x = RECIPES["fashion-cnn"].build((28, 28, 1)), digits[0][:256]
        model.fit(x, tn.utils.to_categorical(digits[1][:256]), verbose=0)
        yield lambda _=None: model.predict(x, verbose=0)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_predict_in_a_forked_child(trained):
    context = multiprocessing.get_context("fork")
    answers = context.Queue()
    child = context.Process(target=lambda: answers.put(trained()))
    child.start()
    assert_same_bits(answers.get(timeout=60), trained())
    child.join()
    assert child.exitcode == 0


def test_predict_in_several_threads(trained):
    with ThreadPoolExecutor(3) as threads:
        assert_same_bits(threads.map(trained, range(30)), [trained()] * 30)
