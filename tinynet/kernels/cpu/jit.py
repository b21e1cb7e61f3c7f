"""How kernels are compiled and cached, and for which vector registers."""

import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.codegen import get_host_cpu_features

from tinynet.interrupts import uninterrupted
from tinynet.kernels.cpu.disk import cache_for

FEATURES = (numba.config.CPU_FEATURES or get_host_cpu_features()).split(",")
# Floats in a register: 16 for AVX-512, 8 for AVX2, 4 for NEON.
NATIVE_LANES = 16 if "+avx512bw" in FEATURES else 8 if "+avx2" in FEATURES else 4
LANES = int(os.environ.get("TINYNET_LANES", NATIVE_LANES))
REGISTERS = 16 if LANES == 8 else 32
CHECK_BOUNDS = os.environ.get("TINYNET_CHECK_BOUNDS") == "1"
if LANES not in (4, 8, 16):
    raise ValueError(f"TINYNET_LANES must be 4, 8 or 16, not {LANES}.")

# Kernels allocate nothing, so they need no reference counts.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
inner = numba.njit(no_cpython_wrapper=True, **OPTIONS)  # called only by other compiled code
inline = numba.njit(no_cpython_wrapper=True, forceinline=True, **OPTIONS)


@functools.cache
def fingerprint() -> str:
    """Numba's cache notices neither globals nor edits to other files, so names carry both."""
    here = Path(__file__).parent
    sources = [
        *here.glob("*.py"),
        here.parents[1] / "ops/warp.py",
        here.parents[1] / "ops/embedding.py",
        here.parents[1] / "seeds.py",
    ]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources)))
    return f"{LANES}{'c' * CHECK_BOUNDS}_{digest.hexdigest()[:12]}"


def entry_point(function: Callable[..., Any], name: str) -> Any:
    """A function that Python calls: cached on disk, and run without the GIL."""
    function.__qualname__ = f"{name}_{fingerprint()}"
    compiled = numba.njit(nogil=True, **OPTIONS)(function)
    compiled._cache = cache_for(function)
    # A call with arguments of new types comes here, to load or compile code for them.
    compiled._compile_for_args = uninterrupted()(compiled._compile_for_args)
    return compiled
