"""IDX, the format of MNIST: two zero bytes, a type, a rank, big-endian lengths, the values."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Callable
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from tinynet.datasets.examples import refuse_oversized

Split = tuple[np.ndarray, np.ndarray]
NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
UNSIGNED_BYTES = b"\0\0\x08"
CHUNK = 1 << 20
TRUSTED = 1 << 26  # a file that claims more bytes is counted before any memory is spent on it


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
            refuse_oversized(path, expected := math.prod(shape))
            if not expected:
                raise ValueError(f"{path} is empty: its shape is {shape}.")
            if expected > TRUSTED:
                read_values(path, file, shape, lambda chunk: None)
                file.seek(4 + 4 * rank)
            read_values(path, file, shape, (values := bytearray()).extend)
    except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
        raise ValueError(f"{path} is damaged or cut short: {error}") from None
    return np.frombuffer(values, np.uint8).reshape(shape)


def read_values(
    path: Path, file: BufferedIOBase, shape: tuple[int, ...], take: Callable[..., None]
) -> None:
    count, expected = 0, math.prod(shape)
    while count <= expected and (chunk := file.read(CHUNK)):
        take(chunk)
        count += len(chunk)
    if count != expected:
        amount = "more" if count > expected else f"only {count:,}"
        raise ValueError(f"{path} claims {expected:,} values, shape {shape}, but holds {amount}.")


def find(folder: Path, name: str) -> Path | None:
    """`name` as downloads and unpacking tools spell it."""
    spellings = [stem + end for stem in (name, name.replace("-idx", ".idx")) for end in ("", ".gz")]
    paths = [folder / inner / each for inner in ("", name) for each in spellings]
    return next((path for path in paths if path.is_file()), None)


def pairs_in(folder: Path) -> list[tuple[str, str]]:
    """The names of the images and labels of each part present, such as EMNIST's with a prefix."""
    pairs = []
    for part in ("train", "t10k|test"):
        pattern = re.compile(rf"((?:\w.*)?(?:{part}))-(?:images|labels)[-.]idx\d-ubyte(?:\.gz)?")
        stems = sorted({m[1] for path in folder.iterdir() if (m := pattern.fullmatch(path.name))})
        if len(stems) > 1:
            raise ValueError(f"{folder} holds several data sets: {', '.join(stems)}. Keep one.")
        pairs += [(f"{stem}-images-idx3-ubyte", f"{stem}-labels-idx1-ubyte") for stem in stems]
    return pairs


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
