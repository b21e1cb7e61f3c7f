"""How kernels are compiled and cached, and for which vector registers."""

import contextlib
import functools
import hashlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.codegen import get_host_cpu_features

_features = (numba.config.CPU_FEATURES or get_host_cpu_features()).split(",")
# Floats in a register: 16 for AVX-512, 8 for AVX2, 4 for NEON.
NATIVE_LANES = 16 if "+avx512bw" in _features else 8 if "+avx2" in _features else 4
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
    sources = [*here.glob("*.py"), *here.parents[1].glob("ops/*.py"), here.parents[1] / "seeds.py"]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources)))
    return f"{LANES}{'c' * CHECK_BOUNDS}_{digest.hexdigest()[:12]}"


def entry_point(function: Callable[..., Any], name: str) -> Any:
    """A function that Python calls: cached on disk, and run without the GIL."""
    function.__qualname__ = f"{name}_{fingerprint()}"
    compiled = numba.njit(nogil=True, **OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # nowhere to write: compile in every process
        compiled.enable_caching()
    return compiled


class Announcer(numba.core.event.Listener):
    """Says, once, why the program has paused."""

    has_spoken = False

    def on_start(self, event: Any) -> None:
        if not self.has_spoken and event.data["dispatcher"].__module__.startswith(__package__):
            self.has_spoken = True
            print(
                "\rtinynet: compiling kernels for this CPU; later runs reuse them", file=sys.stderr
            )

    def on_end(self, event: Any) -> None: ...


numba.core.event.register("numba:compile", Announcer())
