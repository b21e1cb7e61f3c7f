"""Object files on disk. One that is stale, damaged or unwritable costs only a compilation."""

import contextlib
import hashlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core.extending import _Intrinsic

from tinynet.files import atomic
from tinynet.kernels.cpu.machine.hardware import CHECK_BOUNDS, FEATURES, LANES, NAME
from tinynet.kernels.cpu.machine.units import SHARED, Unit

HERE = Path(__file__).parent
FOLDERS = [HERE / "__pycache__", platformdirs.user_cache_path("tinynet", appauthor=False)]
FOLDERS = [Path(numba.config.CACHE_DIR, "tinynet")] if numba.config.CACHE_DIR else FOLDERS
DIGEST = hashlib.sha256().digest_size


def digest(*parts: Any) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()


VERSIONS = (sys.version, sys.platform, numba.__version__, llvmlite.__version__)
SETTING = digest(HERE, VERSIONS, NAME, FEATURES, LANES, CHECK_BOUNDS).hex()[:8]
# These define what operators mean and how code is made, which no kernel names.
LANGUAGE = ("hardware", "jit", "pointers", "units", "vectors", "words")
LANGUAGE_DIGEST = digest([(HERE / f"{name}.py").read_bytes() for name in LANGUAGE])


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


class Source:
    """All that a unit's code is made from: the functions and constants that it names, and theirs.
    Comments, line numbers and the rest of their files are no part of it."""

    def __init__(self, unit: Unit) -> None:
        self.seen: set[Any] = set()
        self.size = 0  # a rough measure of the time to compile it
        self.callees: list[Unit] = []  # the shared ones
        self.packages = {"tinynet", unit.function.__module__.partition(".")[0]}
        self.digest = digest(LANGUAGE_DIGEST, self.body(unit.function), self.outline(unit.kinds))
        self.name = f"{unit.symbol}.{SETTING}.o"
        # Two functions may have one name, as when a notebook's cell is edited and run again.
        self.symbol = unit.symbol + ("" if unit.function in SHARED else self.digest.hex()[:12])

    def outline(self, x: Any) -> Any:
        x = x._defn if isinstance(x, _Intrinsic) else x
        if isinstance(x, FunctionType) and x in SHARED:
            self.callees.append(SHARED[x])
            return SHARED[x].symbol, self.outline(SHARED[x].kinds)
        if isinstance(x, FunctionType):
            is_ours = x.__module__.partition(".")[0] in self.packages
            return x.__qualname__, is_ours and x not in self.seen and self.body(x)
        if isinstance(x, tuple | list):
            return [self.outline(member) for member in x]
        if isinstance(x, frozenset):
            return sorted(map(repr, x))
        if isinstance(x, np.ndarray):
            return x.tolist()
        is_plain = isinstance(x, int | float | str | slice | range | np.generic | np.dtype)
        return x if is_plain else getattr(x, "_fields", getattr(x, "__name__", None))

    def body(self, function: Any) -> Any:
        self.seen.add(function)
        codes, known = list(codes_in(function.__code__)), function.__globals__
        names = [name for code in codes for name in code.co_names]
        self.size += sum(len(code.co_code) for code in codes)
        named = [known[name] for name in names if name in known]
        for module in [x for x in named if isinstance(x, ModuleType)]:
            if module.__name__.partition(".")[0] in self.packages:
                named += [vars(module)[name] for name in names if name in vars(module)]
        constants = [x for code in codes for x in code.co_consts]
        constants = [None if x is function.__doc__ else x for x in constants]
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        values = [constants, named, enclosed, function.__defaults__]
        return [code.co_code for code in codes], names, self.outline(values)

    def seal(self, code: bytes) -> bytes:
        return hashlib.sha256(self.digest + code).digest()

    def load(self) -> bytes | None:
        for folder in FOLDERS:
            with contextlib.suppress(OSError):
                content = (folder / self.name).read_bytes()
                if self.seal(content[DIGEST:]) == content[:DIGEST]:
                    return content[DIGEST:]
        return None

    def save(self, code: bytes) -> None:
        for folder in FOLDERS:
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                with atomic(folder / self.name) as draft:
                    draft.write_bytes(self.seal(code) + code)
                return
