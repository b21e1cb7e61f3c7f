"""The CPU kernels in other surroundings: each vector width, forks, threads and no cache."""

import multiprocessing
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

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


@pytest.mark.in_ci
def test_kernels_cached_by_different_programs_stay_apart(tmp_path):
    code = """
import sys, numpy as np, tinynet as tn
for name in sys.argv[1:]:
    print(getattr(tn.ops, name)(np.arange(2000, dtype="f").reshape(1, -1, 1), 2)[0, 0, 0].item())
"""

    def values(*names):
        return python(
            "-c", code, *names, NUMBA_CACHE_DIR=str(tmp_path), TINYNET_BACKEND="numba"
        ).stdout

    apart = values("max_pool") + values("average_pool")
    assert len(list(tmp_path.rglob("*.nbc"))) >= 2
    assert apart == values("max_pool", "average_pool") == "1.0\n0.5\n"


KERNEL = "tn.ops.max_pool(np.ones((1, 8192, 1), 'float32'), 2)"
POOL = f"import numpy as np, tinynet as tn; print({KERNEL}.sum())"


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.in_ci
def test_a_damaged_or_unwritable_cache_costs_only_a_compilation(tmp_path):
    def compiles(prelude=""):
        done = python(
            "-B", "-c", prelude + POOL, NUMBA_CACHE_DIR=str(tmp_path), TINYNET_BACKEND="numba"
        )
        assert done.stdout == "Tensor(4096.)\n"
        return "compiling" in done.stderr

    if sys.platform == "linux":
        assert compiles("import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (4096, 4096));")
        assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    assert compiles()
    for damage in (flipped, lambda content: content[: len(content) // 2]):
        for path in tmp_path.rglob("*.nbc"):
            path.write_bytes(damage(path.read_bytes()))
        assert compiles()
    assert not compiles()


@pytest.mark.parametrize(
    "moment",
    [
        "frame.f_globals.get('__name__') == 'numba.core.decorators'",
        "frame.f_code.co_name == '_raw_object_cache_notify'",
    ],
    ids=["importing", "compiling"],
)
def test_ctrl_c_at_the_first_kernel(moment, tmp_path):
    script = f"""
import signal, sys, numpy as np, tinynet as tn
signal.signal(signal.SIGINT, signal.default_int_handler)

def press(frame, event, arg):
    if event == "call" and {moment}:
        sys.setprofile(None)
        signal.raise_signal(signal.SIGINT)

sys.setprofile(press)
try:
    {KERNEL}
except KeyboardInterrupt:
    print("stopped")
{POOL}
"""
    done = python("-c", script, NUMBA_CACHE_DIR=str(tmp_path), TINYNET_BACKEND="numba")
    assert done.stdout == "stopped\nTensor(4096.)\n"


def test_a_users_jitclass_compiles_and_is_not_announced():
    script = f"""
{POOL}
import numba, sys
print("mine", file=sys.stderr)

@numba.experimental.jitclass([("n", numba.int64)])
class Counter:
    def __init__(self, n):
        self.n = n

    def doubled(self):
        return 2 * self.n

print(Counter(4).doubled(), Counter(3).n)
"""
    done = python("-c", script, TINYNET_BACKEND="numba")
    assert (done.stdout.splitlines()[-1], done.stderr.split("mine")[1]) == ("8 3", "\n")


@pytest.mark.parametrize("when", ["import", "use"])
def test_live_arrays_share_no_memory_under_a_debugger(when):
    script = f"""
import sys, numpy as np

def debugger(frame, event, arg):
    frame.f_locals  # which holds references of its own
    return debugger if frame.f_code.co_filename.endswith("memory.py") else None

sys.settrace(debugger if {when == "import"} else None)
from tinynet.kernels.cpu.memory import empty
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


def test_a_tiny_problem_never_loads_the_compiler():
    code = """
import sys, numpy as np, tinynet as tn
model = tn.Sequential([tn.layers.Dense(64, "relu"), tn.layers.Dense(2, "softmax")])
model.compile("adam", "sparse_categorical_crossentropy")
x = [[0, 0], [0, 1], [1, 0], [1, 1]]
model.fit(x, [0, 1, 1, 0], epochs=5, verbose=0)
model.predict(x, verbose=0)
tn.gradcheck(tn.ops.relu, np.ones(9))
print([name for name in ("numba", "matplotlib", "h5py", "pooch") if name in sys.modules])
"""
    assert python("-c", code, TINYNET_BACKEND="numba").stdout == "[]\n"


def test_with_nowhere_to_cache_it_compiles_and_says_so(tmp_path):
    package = tmp_path / "tinynet"
    ignored = shutil.ignore_patterns("__pycache__", "*.gz")
    shutil.copytree(Path(tn.__file__).parent, package, ignore=ignored)
    blocked = package / "kernels" / "cpu" / "__pycache__"
    blocked.touch()  # a file in the folder's place stops even root
    done = python(
        *("-c", POOL),
        cwd=tmp_path,
        TINYNET_BACKEND="numba",
        **dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked)),
    )
    assert done.stdout == "Tensor(4096.)\n"
    assert done.stderr.count("compiling") == 1
