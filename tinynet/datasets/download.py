"""Checked downloads of gzipped files into the user's cache."""

import gzip
import hashlib
import os
import zlib
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import pooch

from tinynet.utils.downloads import download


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
                download(mirror + path.name, path, partial(is_sound, sha256=sha256))
                break
            except OSError as error:
                failures.append(f"{mirror}: {error}")
        else:
            raise OSError(
                f"Could not download {path.name} ({'; '.join(failures)}). "
                f"Put {', '.join(f'{each}.gz' for each in sums)} in {folder}."
            )
    return folder


def is_sound(path: Path, sha256: str) -> bool:
    try:
        with gzip.open(path) as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == sha256
    except (OSError, EOFError, zlib.error):
        return False
