"""Downloads that are checked before they get their name, and kept where Keras keeps them."""

import hashlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from tinynet.arguments import look_up
from tinynet.files import Where, draft_of, replace

HASH_LENGTHS = {"sha256": 64, "md5": 32}


def get_file(
    fname: Where | None = None,
    origin: str | None = None,
    untar: bool = False,
    md5_hash: str | None = None,
    file_hash: str | None = None,
    cache_subdir: Where = "datasets",
    hash_algorithm: str = "auto",
    extract: bool = False,
    archive_format: str | list[str] | None = "auto",
    cache_dir: Where | None = None,
    force_download: bool = False,
) -> str:
    """The path of a cached copy of the address `origin`; with `extract` or `untar`, that of the
    folder into which it is unpacked."""
    if not origin:
        raise ValueError("get_file needs the file's address: get_file(origin=URL).")
    name = os.fspath(fname) if fname else os.path.basename(urlsplit(origin).path)
    if name in ("", "..") or name != Path(name).name:
        raise ValueError(f"fname must be a file's name, not {name!r}. cache_dir names its folder.")
    is_sound = checker(file_hash or md5_hash, hash_algorithm if file_hash else "auto")
    home = cache_dir or os.environ.get("KERAS_HOME") or os.environ.get("TINYNET_DATA") or "~/.keras"
    folder, unpacked = os.path.join(os.path.expanduser(home), cache_subdir), None
    if extract or untar:
        stem, dot, _ = name.partition(".")
        name, unpacked = (name, f"{stem}_extracted") if fname and dot else (f"{name}_archive", name)

    path = Path(folder, name)
    if force_download or not (path.is_file() and is_sound(path)):
        print(f"Downloading data from {origin}", file=sys.stderr)
        try:
            download(origin, path, is_sound)
        except OSError as error:
            raise OSError(f"Could not download {origin} ({error}). Put it at {path}.") from None
    if unpacked:
        from tinynet.utils.archives import unpack

        unpack(path, Path(folder, unpacked), "tar" if untar else archive_format)
    return os.path.join(folder, unpacked or name)


def checker(expected: str | None, algorithm: str) -> Callable[[Path], bool]:
    """Tells whether a file has this hash. With "auto", the hash's length tells its kind."""
    if not expected:
        return lambda path: True
    length = look_up("hash_algorithm", algorithm, {"auto": len(expected)} | HASH_LENGTHS)
    kind = next((k for k, n in HASH_LENGTHS.items() if n == length == len(expected)), None)
    if kind is None:
        raise ValueError(f"{expected!r} is no {algorithm} hash: sha256 has 64 digits, and md5 32.")

    def is_sound(path: Path) -> bool:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, kind).hexdigest() == expected.lower()

    return is_sound


def download(url: str, path: Path, is_sound: Callable[[Path], bool]) -> None:
    """The file gets its name only once it is whole and checked."""
    import urllib.request

    import pooch

    from tinynet.bars import Bar

    path.parent.mkdir(parents=True, exist_ok=True)
    with draft_of(path) as arriving:
        if urlsplit(url).scheme == "file":
            urllib.request.urlretrieve(url, arriving)
        else:
            as_stored = {"Accept-Encoding": "identity"}
            with Bar(total=1, unit="B", unit_scale=True, delay=0.1) as bar:  # pooch sets the total
                pooch.HTTPDownloader(progressbar=bar, headers=as_stored)(url, str(arriving), None)
        if not is_sound(arriving):
            raise OSError("what arrived is not the expected file: its hash differs")
        replace(arriving, path)
