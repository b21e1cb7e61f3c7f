"""What can be checked of the CUDA backend with no GPU, and what is particular to having one."""

import ctypes
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import cupy_double
import numpy as np
import pytest
from cases import collect
from helpers import Spy, assert_same_bits, python

import tinynet as tn
from tinynet.backend import BackendError, setting
from tinynet.kernels import caches, cuda
from tinynet.ops import stepping
from tinynet.ops.normalization import update_moving_averages


class DriverError(RuntimeError):
    def __init__(self, status):
        self.status = status


def broken_cupy(driver=None, compiler=None):
    def check(error):
        if error:
            raise error

    runtime = SimpleNamespace(getDeviceCount=lambda: check(driver), CUDARuntimeError=DriverError)
    nvrtc = SimpleNamespace(getVersion=lambda: check(compiler))
    return SimpleNamespace(cuda=SimpleNamespace(runtime=runtime, nvrtc=nvrtc))


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (None, r"needs CuPy.*pip install"),
        (broken_cupy(driver=DriverError(35)), "needs NVIDIA's driver"),
        (broken_cupy(driver=DriverError(100)), "no GPU"),
        (broken_cupy(compiler=RuntimeError("libnvrtc.so")), r"needs NVRTC.*pip install"),
    ],
)
def test_what_is_missing_is_named(module, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", module)
    monkeypatch.setattr(cuda, "load", cuda.load.__wrapped__)
    before = tn.get_backend()
    with pytest.raises(BackendError, match=message):
        tn.set_backend("cupy")
    assert tn.get_backend() == before


def test_a_backend_from_the_environment_never_falls_back():
    code = """
import pytest, tinynet as tn
with pytest.raises(tn.backend.BackendError):
    tn.Tensor([1.0]) + 1
tn.set_backend("numpy")
print((tn.Tensor([1.0]) + 1).item())
"""
    assert python("-c", code, TINYNET_BACKEND="cupy", CUDA_VISIBLE_DEVICES="").stdout == "2.0\n"


def test_the_double_is_strict():
    x = cupy_double.asarray(np.ones(3))
    for misuse in (np.asarray, np.ones(3).__add__, lambda x: np.where(np.ones(3), x, 0)):
        with pytest.raises(TypeError, match="device array"):
            misuse(x)


def fitted(digits):
    tn.utils.set_random_seed(0)
    model = tn.Sequential([tn.layers.Flatten(), tn.layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(digits[0][:300], digits[1][:300], epochs=2, verbose=0)
    return [*model.get_weights(), model.predict(digits[0][:50], verbose=0)]


def test_data_that_does_not_fit_goes_in_batches(backend, digits, monkeypatch):
    resident = fitted(digits)
    monkeypatch.setattr(tn.backend, "has_room_for", lambda size: False)
    assert_same_bits(fitted(digits), resident)


def test_running_out_of_memory_names_the_batch_size(backend):
    class Greedy(tn.layers.Layer):
        def call(self, x):
            return tn.ops.zeros(2**50) if len(x) > 1 else x

    with pytest.raises(MemoryError, match="batch size of 7"):
        tn.Sequential([Greedy()]).predict(np.ones((7, 2)), 7, verbose=0)


@pytest.fixture(scope="module")
def nvrtc():
    if not os.environ.get("CI"):
        pytest.importorskip("cuda.bindings", reason="needs cuda-bindings and nvidia-cuda-nvrtc")
    from cuda.bindings import nvrtc

    return nvrtc


@pytest.fixture
def sources(monkeypatch):
    """Runs the CUDA kernels' Python on the double, where a launch only notes its source."""
    noted = {}

    def raw_kernel(code, name, options):
        return lambda *launch, shared_mem: noted.setdefault((code, options), set()).add(name)

    def forget_kernels():
        caches.shared.clear()
        for module in [sys.modules[name] for name in sys.modules if name.startswith(cuda.__name__)]:
            for value in vars(module).values():
                getattr(value, "cache_clear", list)()

    forget_kernels()
    monkeypatch.setattr(cupy_double, "RawKernel", raw_kernel, raising=False)
    monkeypatch.setattr(cuda, "working_cupy", lambda: cupy_double)
    with tn.use_backend("cupy"), setting(watcher=Spy()), np.errstate(all="ignore"):
        yield noted
    forget_kernels()


ON_THE_HOST = """
#include <cmath>
using std::isfinite;
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
struct { unsigned x; } blockIdx, threadIdx;
float __int_as_float(int);
template <class T> T __shfl_xor_sync(unsigned, T, int);
extern "C" void become_thread(unsigned i) { blockIdx.x = i / 256, threadIdx.x = i % 256; }
"""


@pytest.mark.skipif(not (shutil.which("g++") or os.environ.get("CI")), reason="needs g++")
def test_the_check_of_the_gradients_gives_the_right_answer_on_the_host(sources, tmp_path):
    gradients = [np.ones(size, "float32") for size in (8, 3, 6, 1100)]
    zero = cupy_double.zeros((), "int64")
    stepping.halt_unless_finite([cupy_double.asarray(g) for g in gradients], zero, zero)
    ((code, _),) = sources
    (tmp_path / "kernel.cpp").write_text(ON_THE_HOST + code)
    build = ["g++", "-std=c++17", "-shared", "-fPIC", "kernel.cpp", "-o", "kernel.so"]
    subprocess.run(build, cwd=tmp_path, check=True)
    library = ctypes.CDLL(tmp_path / "kernel.so")

    def halted(before=0):
        counters = np.array([7]), np.array([before])
        for thread in range(512):  # two whole blocks, as a launch has
            library.become_thread(thread)
            library.halt_unless_finite(
                *(ctypes.c_void_p(x.ctypes.data) for x in (*counters, *gradients))
            )
        return counters[1][0]

    assert halted() == 0
    for g in gradients:
        for at, bad in zip([0, len(g) // 2, -1], [np.nan, np.inf, -np.inf]):
            g[at] = bad
            assert (halted(), halted(before=3)) == (-7, 3)
            g[at] = 1


def test_every_kernel_compiles(nvrtc, sources, rng):
    for name, cases in collect("KERNEL_CASES").items():
        for case in cases if name in tn.backend.kernels else ():
            xs = [tn.Tensor(x.astype("float32"), True) for x in case.arrays(rng)]
            tn.gradients(y := case.function(*xs), xs, tn.ops.ones_like(y))
    for optimizer in (
        tn.optimizers.SGD(0.1, 0.9, True),
        tn.optimizers.RMSprop(),
        tn.optimizers.Adam(),
    ):
        optimizer.apply([np.ones(6, "float32")], [tn.Tensor(np.ones(6, "float32"))])
    zero, floats = cupy_double.zeros((), "int64"), cupy_double.zeros(4, "float32")
    stepping.take_batch([floats, floats.astype("uint8")], [1.0, 255.0], zero[None], zero, 1)
    update_moving_averages([floats, floats], cupy_double.zeros((2, 4), "float32"), 0.9)
    stepping.tally([floats, floats], cupy_double.zeros(2), zero, zero)
    stepping.halt_unless_finite([floats, floats[:3]], zero, zero)
    assert set(tn.backend.mode.watcher.kernels) == set(tn.backend.kernels) - {"repeat"}

    for (code, options), names in sources.items():
        _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"kernel.cu", 0, [], [])
        flags = [b"-arch=sm_90", *map(str.encode, options)]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        assert status == 0, log.decode()
        assert all(f"void {name}(" in code for name in names)
