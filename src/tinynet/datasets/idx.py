"""IDX, the format of MNIST: two zero bytes, a type, a rank, big-endian lengths, the values."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

Split = tuple[np.ndarray, np.ndarray]
NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
UNSIGNED_BYTES = b"\0\0\x08"
CHUNK = 1 << 20


def read(path: Path) -> np.ndarray:
    """One file of unsigned bytes, gzipped or not whatever its name says."""
    with path.open("rb") as file:
        is_gzipped = file.read(2) == b"\x1f\x8b"
    try:
        with gzip.open(path) if is_gzipped else path.open("rb") as file:
            kind, rank = struct.unpack("3sB", file.read(4))
            if kind != UNSIGNED_BYTES or not 1 <= rank <= 4:
                raise ValueError(f"{path} is not an IDX file of bytes: it starts with {kind!r}.")
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            # Memory grows with what the file holds, never with what its header claims.
            values, expected = bytearray(), math.prod(shape)
            while len(values) <= expected and (chunk := file.read(CHUNK)):
                values += chunk
    except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
        raise ValueError(f"{path} is damaged or cut short: {error}") from None
    if len(values) != expected:
        amount = "more" if len(values) > expected else f"only {len(values):,}"
        raise ValueError(f"{path} claims {expected:,} values, shape {shape}, but holds {amount}.")
    return np.frombuffer(values, np.uint8).reshape(shape)


def find(folder: Path, name: str) -> Path | None:
    """`name` as downloads and unpacking tools spell it."""
    spellings = [stem + end for stem in (name, name.replace("-idx", ".idx")) for end in ("", ".gz")]
    paths = [folder / inner / each for inner in ("", name) for each in spellings]
    return next((path for path in paths if path.is_file()), None)


def load_folder(folder: str | Path) -> tuple[Split, Split]:
    """The four files of an MNIST-like data set."""
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder.")
    return load_split(folder, *NAMES[:2]), load_split(folder, *NAMES[2:])


def load_split(folder: Path, *names: str) -> Split:
    paths = []
    for name in names:
        if not (path := find(folder, name)):
            raise FileNotFoundError(f"{folder} has no {name} or {name}.gz.")
        paths.append(path)
    images, labels = map(read, paths)
    if images.ndim < 3 or labels.shape != images.shape[:1]:
        raise ValueError(
            f"{paths[0]} has shape {images.shape} and {paths[1]} has shape {labels.shape}, "
            "which is not one label for each image."
        )
    return images, labels
