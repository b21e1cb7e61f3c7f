"""What this CPU has: its vector registers, its cores, and LLVM's description of it."""

import os

import llvmlite.binding as llvm
import loky
import numba
from numba.core.codegen import get_host_cpu_features
from numba.core.registry import cpu_target

NAME = numba.config.CPU_NAME or llvm.get_host_cpu_name()
FEATURES = (numba.config.CPU_FEATURES or get_host_cpu_features()).split(",")
# Floats in a register: 16 for AVX-512, 8 for AVX2, 4 for NEON.
NATIVE_LANES = 16 if "+avx512bw" in FEATURES else 8 if "+avx2" in FEATURES else 4
LANES = int(os.environ.get("TINYNET_LANES", NATIVE_LANES))
REGISTERS = 16 if LANES == 8 else 32
CHECK_BOUNDS = os.environ.get("TINYNET_CHECK_BOUNDS") == "1"
if LANES not in (4, 8, 16):
    raise ValueError(f"TINYNET_LANES must be 4, 8 or 16, not {LANES}.")

# Numba's own count ignores a container's quota.
THREADS = numba.config.NUMBA_NUM_THREADS if "NUMBA_NUM_THREADS" in os.environ else loky.cpu_count()


def target_machine() -> llvm.TargetMachine:
    cpu_target.target_context.codegen()  # Numba starts LLVM, and gives it the C library
    target = llvm.Target.from_default_triple()
    return target.create_target_machine(NAME, ",".join(FEATURES), opt=2, jit=True)
