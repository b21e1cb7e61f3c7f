"""Machine code on disk. A file that is damaged or cannot be written costs only a compilation."""

import contextlib
import hashlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

from tinynet.files import atomic

DIGEST = hashlib.sha256().digest_size


class CheckedFiles:
    """In place of Numba's index and numbered files, which an interrupted write can set at odds and
    which carry no checksum. Each signature has one file, named after it."""

    def __init__(self, folder: str, name: str) -> None:
        self.folder, self.name = Path(folder), name

    def path_of(self, key: Any) -> Path:
        digest = hashlib.sha256(repr((key, numba.__version__)).encode()).hexdigest()
        return self.folder / f"{self.name}.{digest[:16]}.nbc"

    def load(self, key: Any) -> Any:
        with contextlib.suppress(OSError):
            content = self.path_of(key).read_bytes()
            if hashlib.sha256(content[DIGEST:]).digest() == content[:DIGEST]:
                known, code = pickle.loads(content[DIGEST:])
                return code if known == key else None
        return None

    def save(self, key: Any, code: Any) -> None:
        content = serialize.dumps((key, code))
        with atomic(self.path_of(key)) as draft:
            draft.write_bytes(hashlib.sha256(content).digest() + content)


class Announcer(caching.NullCache):
    """Says, once, why the program has paused. By itself, it is the cache that has no folder."""

    has_spoken = False

    def load_overload(self, *call: Any) -> Any:
        if not Announcer.has_spoken:
            Announcer.has_spoken = True
            print(
                "\rtinynet: compiling kernels for this CPU; later runs reuse them", file=sys.stderr
            )


class ForgivingCache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = CheckedFiles(self.cache_path, self._impl.filename_base)

    def load_overload(self, *call: Any) -> Any:
        return super().load_overload(*call) or Announcer().load_overload(*call)

    def save_overload(self, *call: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(*call)


def cache_for(function: Callable[..., Any]) -> Any:
    try:
        return ForgivingCache(function)
    except RuntimeError:  # nowhere to write: compile in every process
        return Announcer()
