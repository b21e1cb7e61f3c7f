"""Unpacking tar and zip files. Only folders and plain files are made, so none can lead outside."""

import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from tinynet.arguments import look_up
from tinynet.files import draft_of, replace

Member = tuple[str, int, Callable[[], IO[bytes]] | None]  # name, size, and how to open a file
DAMAGE = (OSError, EOFError, RuntimeError, ValueError, zlib.error, lzma.LZMAError)


def unpack(path: Path, folder: Path, archive_format: str | list[str] | None) -> None:
    """`folder` changes only once the whole archive has been read. Its other files stay."""
    known = {"auto": {"tar", "zip"}, "tar": {"tar"}, "zip": {"zip"}}
    asked = archive_format if isinstance(archive_format, list) else [archive_format]
    kinds = {kind for each in asked for kind in look_up("archive_format", each, known)}
    with draft_of(folder) as draft:
        draft.mkdir()
        try:
            if "tar" in kinds and tarfile.is_tarfile(path):
                with tarfile.open(path) as tar:
                    write([tar_member(tar, each) for each in tar.getmembers()], draft)
            elif "zip" in kinds and zipfile.is_zipfile(path):
                with zipfile.ZipFile(path) as zipped:
                    write([zip_member(zipped, each) for each in zipped.infolist()], draft)
            else:
                raise ValueError(f"it is not a {' or '.join(sorted(kinds))} file")
        except (*DAMAGE, tarfile.TarError, zipfile.BadZipFile) as error:
            advice = "If it is damaged, force_download=True fetches it again."
            raise ValueError(f"Cannot unpack {path}: {error}. {advice}") from None
        if folder.exists():
            shutil.copytree(draft, folder, copy_function=replace, dirs_exist_ok=True)
        else:
            replace(draft, folder)


def tar_member(tar: tarfile.TarFile, member: tarfile.TarInfo) -> Member:
    """A link to one of the archive's files becomes a copy of it."""
    if member.isdir():
        return member.name, 0, None

    def opened() -> IO[bytes]:
        try:
            file = tar.extractfile(member)
        except KeyError:
            file = None
        if file is None:
            raise ValueError(f"{member.name!r} is neither a file nor a link to one of its files")
        return file

    return member.name, member.size if member.isfile() else opened().seek(0, os.SEEK_END), opened


def zip_member(zipped: zipfile.ZipFile, member: zipfile.ZipInfo) -> Member:
    opened = None if member.is_dir() else partial(zipped.open, member)
    return member.filename, member.file_size, opened


def write(members: list[Member], folder: Path) -> None:
    if (size := sum(size for _, size, _ in members)) > shutil.disk_usage(folder).free:
        raise ValueError(f"its {size:,} bytes do not fit on the disk")
    for name, _, opened in members:
        if any(p.anchor or ".." in p.parts for p in (PurePosixPath(name), PureWindowsPath(name))):
            raise ValueError(f"{name!r} would lie outside its folder")
        target = folder / name
        (target.parent if opened else target).mkdir(parents=True, exist_ok=True)
        if opened:
            with opened() as source, open(target, "wb") as file:
                shutil.copyfileobj(source, file)
