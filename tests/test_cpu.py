"""The CPU kernels in other surroundings: each vector width, forks, threads and no cache."""

import multiprocessing
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import assert_same_bits, python

import tinynet as tn
from tinynet.recipes import RECIPES


@pytest.mark.parametrize("lanes", ["16", "8", "4"], ids=["avx512", "avx2", "neon"])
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
        "from tinynet.kernels.cpu.activation import activate;"
        "x = np.zeros(40, 'float32'); activate(1, x, x, 40, 0); print('within', flush=True);"
        "activate(1, x, x, 41, 0)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "within\ntinynet: a kernel went out of bounds\n"


def test_kernels_cached_by_different_programs_stay_apart(tmp_path):
    code = """
import sys, numpy as np, tinynet as tn
for name in sys.argv[1:]:
    print(getattr(tn.ops, name)(np.full(2000, -1, "float32")).numpy()[0])
"""

    def values(*names):
        return python(
            "-c", code, *names, NUMBA_CACHE_DIR=str(tmp_path), TINYNET_BACKEND="numba"
        ).stdout

    assert values("relu6") + values("softsign") == values("relu6", "softsign") == "0.0\n-0.5\n"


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
        *("-c", "import numpy as np, tinynet as tn; print(tn.ops.relu(np.ones(5000, 'f')).sum())"),
        cwd=tmp_path,
        TINYNET_BACKEND="numba",
        **dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked)),
    )
    assert done.stdout == "Tensor(5000.)\n"
    assert done.stderr.count("compiling") == 1
