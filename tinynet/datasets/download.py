"""Checked downloads of gzipped files into the user's cache."""

import gzip
import hashlib
import os
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import pooch


def cache_of(dataset: str) -> Path:
    return Path(os.environ.get("TINYNET_DATA") or pooch.os_cache("tinynet")) / dataset


def cached_folder(dataset: str, sums: Mapping[str, str], mirrors: Sequence[str]) -> Path:
    """A folder that holds a sound `NAME.gz` for each name in `sums`."""
    folder = cache_of(dataset)
    for name, sha256 in sums.items():
        path = folder / f"{name}.gz"
        if is_sound(path, sha256):
            continue
        failures = [f"{path} is damaged"] if path.exists() else []
        for mirror in mirrors:
            try:
                download(mirror + path.name, path, sha256)
                break
            except OSError as error:
                failures.append(f"{mirror}: {error}")
        else:
            raise OSError(
                f"Could not download {path.name} ({'; '.join(failures)}). "
                f"Put {', '.join(f'{each}.gz' for each in sums)} in {folder}."
            )
    return folder


def download(url: str, path: Path, sha256: str) -> None:
    """The file gets its name only once it is whole and checked."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        arriving = Path(scratch, path.name)
        pooch.HTTPDownloader(progressbar=True)(url, str(arriving), None)
        if not is_sound(arriving, sha256):
            raise OSError("what arrived is not the expected file")
        arriving.replace(path)


def is_sound(path: Path, sha256: str) -> bool:
    try:
        with gzip.open(path) as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == sha256
    except (OSError, EOFError, zlib.error):
        return False
