"""Runs the CUDA backend's Python with no GPU, and what it writes through NVRTC and g++."""

import ctypes
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from unittest import mock

import cupy_double
import double_target
import numpy as np
import pytest

import tinynet as tn
from tinynet.compiler import cuda as target
from tinynet.kernels import caches, cuda

needs_gpp = pytest.mark.skipif(
    not (shutil.which("g++") or os.environ.get("CI")), reason="needs g++"
)

# Threads run one after another, so a warp's lanes leave their values for its last.
PRELUDE = """
#include <cmath>
using namespace std;
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
struct { unsigned x; } blockIdx, threadIdx;
float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
template <class T> T __shfl_xor_sync(unsigned, T, int);
template <class T> void atomicAdd(T* total, T x) { *total += x; }
template <class T, class F> T over_warp(T x, F combine) {
    static T so_far;
    return so_far = threadIdx.x % 32 ? combine(so_far, x) : x;
}
typedef long long Word;
#define EIGHT(a) (a)[0], (a)[1], (a)[2], (a)[3], (a)[4], (a)[5], (a)[6], (a)[7]
#define MANY(a) EIGHT(a), EIGHT(a + 8), EIGHT(a + 16), EIGHT(a + 24), EIGHT(a + 32), EIGHT(a + 40)
template <class... T> void call(void* kernel, T... words) { ((void (*)(T...))kernel)(words...); }
extern "C" void launch(void* kernel, unsigned blocks, Word* words) {
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < 256; threadIdx.x++) call(kernel, MANY(words));
}
"""


def built(source, folder):
    """A function that launches a kernel of `source`, whose parameters all take 8 bytes."""
    (folder / "kernels.cpp").write_text(PRELUDE + source.replace("T over_warp(", "T unused("))
    command = "g++ -std=c++17 -w -fwrapv -shared -fPIC kernels.cpp -o kernels.so"
    subprocess.run(command.split(), cwd=folder, check=True)
    library = ctypes.CDLL(folder / "kernels.so")

    def launch(name, threads, *args):
        words = [x.ctypes.data if isinstance(x, np.ndarray) else x for x in args]
        library.launch(library[name], -(-threads // 256), (ctypes.c_longlong * 48)(*words))

    return launch


def assert_compiles(source, *options):
    if not os.environ.get("CI"):
        pytest.importorskip("cuda.bindings", reason="needs cuda-bindings and nvidia-cuda-nvrtc")
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    flags = [b"-arch=sm_90", *map(str.encode, options)]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == 0, log.decode()


def forget_kernels():
    caches.shared.clear()
    for module in [sys.modules[name] for name in sys.modules if name.startswith(cuda.__name__)]:
        for value in vars(module).values():
            getattr(value, "cache_clear", list)()


@contextmanager
def noting_launches():
    """The cupy backend on the double, where a launch only notes its (name, source, options)."""
    noted = []

    def raw_kernel(code, name, options):
        return lambda *launch, shared_mem: noted.append((name, code, options))

    forget_kernels()
    try:
        with (
            mock.patch.object(cupy_double, "RawKernel", raw_kernel, create=True),
            mock.patch.object(cuda, "working_cupy", lambda: cupy_double),
            mock.patch.multiple(target, Tape=double_target.Tape, blank=cupy_double.empty),
            tn.use_backend("cupy"),
            np.errstate(all="ignore"),
        ):
            yield noted
    finally:
        forget_kernels()
