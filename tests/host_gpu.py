"""Runs the CUDA backend's Python with no GPU, and what it writes through NVRTC and g++."""

import ctypes
import io
import os
import re
import shutil
import struct
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from pathlib import Path
from unittest import mock

import cupy_double
import double_target
import numpy as np
import pytest

import tinynet as tn
from tinynet.compiler import cuda as target
from tinynet.compiler import function
from tinynet.kernels import caches, cuda
from tinynet.kernels.cuda.schedule import is_written, span_of

needs_gpp = pytest.mark.skipif(
    not (shutil.which("g++") or os.environ.get("CI")), reason="needs g++"
)


def has_sanitizers():
    command = ["g++", "-print-file-name=libasan.so"]  # which gives a bare name if there is none
    return shutil.which("g++") and subprocess.check_output(command).startswith(b"/")


needs_sanitizers = pytest.mark.skipif(
    not (os.environ.get("CI") or has_sanitizers()),
    reason="needs g++ with libasan",
)

ARCHITECTURES = (61, 75, 86, 120)  # GTX 10, T4, RTX 30 and RTX 50

ENTRY = r"(?:KERNEL|__launch_bounds__\(.*\))\s+void (\w+)\("
SANITIZERS = "-fsanitize=address,alignment,bounds -fno-sanitize-recover --param=asan-stack=0"
ENVIRONMENT = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}

# The oldest GPU, so that the host runs our stand-ins for what that lacks.
INTRINSICS = """
#define __CUDA_ARCH__ 500
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
struct { unsigned x; } blockIdx, threadIdx;
#define __int_as_float(x) __builtin_bit_cast(float, x)
#define __double_as_longlong(x) __builtin_bit_cast(long long, x)
#define __longlong_as_double(x) __builtin_bit_cast(double, x)
template <class T> T __shfl_xor_sync(unsigned, T, int);
#define atomicCAS __sync_val_compare_and_swap
"""

# Threads run one after another, so a warp's lanes leave their values for its last.
PRELUDE = """
#include <cmath>
using namespace std;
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
    code = INTRINSICS + PRELUDE + source.replace("T over_warp(", "T unused(")
    (folder / "kernels.cpp").write_text(code)
    command = "g++ -std=c++17 -w -fwrapv -shared -fPIC kernels.cpp -o kernels.so"
    subprocess.run(command.split(), cwd=folder, check=True)
    library = ctypes.CDLL(folder / "kernels.so")

    def launch(name, threads, *args):
        words = [x.ctypes.data if isinstance(x, np.ndarray) else x for x in args]
        library.launch(library[name], -(-threads // 256), (ctypes.c_longlong * 48)(*words))

    return launch


class Sanitized:
    """A `RawKernel` that runs in a process of its own, with barriers: see `host_gpu.cpp`."""

    def __init__(self, folder, code, name, options):
        self.code, self.name, self.path = code, name, folder / sha256(code.encode()).hexdigest()
        self.max_dynamic_shared_size_bytes = 48 << 10

    def build(self):
        code = self.code.replace("extern __shared__ __align__(16) float shared[];", "")
        names = ", ".join(f"KERNEL_NAMED({x})" for x in re.findall(ENTRY, code))
        runner = Path(__file__).with_suffix(".cpp").read_text()
        source = INTRINSICS + runner.replace("THE_KERNELS", code).replace("THE_NAMES", names)
        command = f"g++ -std=c++17 -w -fwrapv -no-pie {SANITIZERS} -xc++ - -o".split()
        subprocess.run([*command, self.path], input=source, text=True, check=True)

    def __call__(self, grid, block, args, shared_mem):
        assert block == (256,)
        assert shared_mem <= self.max_dynamic_shared_size_bytes
        if not self.path.exists():
            self.build()
        message, written = b"", []
        for x, writes in zip(args, is_written(self), strict=True):
            if tn.backend.on_device(x):
                start, end = span_of(x)
                content = ctypes.string_at(start, end - start)
                written += [(start, end - start)] * writes
            else:
                start, content = 0, b"" if type(x) is np.uintp else x.tobytes()  # null, or a number
            message += struct.pack("qq", len(content), start % 16) + content
        command = [self.path, self.name, str(*grid), str(shared_mem)]
        done = subprocess.run(command, input=message, capture_output=True, env=ENVIRONMENT)
        assert done.returncode == 0, done.stderr.decode()
        answer = io.BytesIO(done.stdout)
        for start, size in written:
            ctypes.memmove(start, answer.read(size), size)


def share_of(architecture, kinds):
    """Compiling is slow, so each architecture takes one thing of each kind, and they divide the
    rest. `kinds` gives each thing's kind."""
    own = list(kinds)[ARCHITECTURES.index(architecture) :: len(ARCHITECTURES)]
    return list(dict.fromkeys([*{kind: thing for thing, kind in kinds.items()}.values(), *own]))


def assert_compiles(architecture, source, *options):
    """Returns the assembler's report."""
    if not os.environ.get("CI"):
        pytest.importorskip("cuda.bindings", reason="needs cuda-bindings and NVRTC")
    from cuda.bindings import nvrtc

    if architecture not in nvrtc.nvrtcGetSupportedArchs()[1] and not os.environ.get("CI"):
        pytest.skip(f"needs an NVRTC that knows sm_{architecture}, such as 12.9")
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    flags = [x.encode() for x in (f"-arch=sm_{architecture}", "--ptxas-options=-v", *options)]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == 0, log.decode()
    return log.decode()


def forget_kernels():
    caches.shared.clear()
    for module in [sys.modules[name] for name in sys.modules if name.startswith(cuda.__name__)]:
        for value in vars(module).values():
            getattr(value, "cache_clear", list)()


@contextmanager
def fresh_kernels():
    """Nothing that was compiled or planned for one GPU is used for another."""
    forget_kernels()
    try:
        with mock.patch.object(function, "trees", {}):
            yield
    finally:
        forget_kernels()


@contextmanager
def on_the_double(raw_kernel, architecture):
    """The cupy backend on the double, with this in place of `RawKernel`."""
    with (
        fresh_kernels(),
        mock.patch.object(cupy_double, "RawKernel", raw_kernel, create=True),
        mock.patch.object(cupy_double, "architecture", architecture),
        mock.patch.object(cuda, "load", cuda.load.__wrapped__),
        mock.patch.object(cuda, "working_cupy", lambda: cupy_double),
        mock.patch.multiple(target, Tape=double_target.Tape, blank=cupy_double.empty),
        tn.use_backend("cupy"),
        np.errstate(all="ignore"),
    ):
        yield


@contextmanager
def noting_launches(architecture=90):
    """A launch only notes its (name, source, options)."""
    noted = []

    def raw_kernel(code, name, options):
        return lambda *launch, shared_mem: noted.append((name, code, options))

    with on_the_double(raw_kernel, architecture):
        yield noted


def running_on_the_host(folder, architecture=75):
    """A launch runs the kernel's own code. That must not be for tensor cores."""
    return on_the_double(partial(Sanitized, folder), architecture)
