"""Files' names, and writing so that a kill or a full disk leaves the earlier file whole."""

import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

Where = str | os.PathLike[str]
Result = TypeVar("Result")

SUFFIXES = {False: (".keras", ".h5", ".hdf5"), True: (".weights.h5",)}  # by "weights only"
DRAFTS = ".unfinished-" + "[0-9a-f]" * 12 + "*"  # what a write that was killed leaves
PAUSES = [0.01] * 10 + [0.1] * 100  # seconds


def patiently(action: Callable[[], Result]) -> Result:
    """Windows refuses to write, rename or delete a file that another program has open, as an
    indexer or a virus scanner has for a moment after each change. So try for ten seconds."""
    for pause in PAUSES:
        with suppress(PermissionError):
            return action()
        time.sleep(pause)
    try:
        return action()
    except PermissionError as error:
        error.strerror = f"{error.strerror} (another program may have it open)"
        raise


def replace(source: Where, target: Where) -> None:
    patiently(lambda: os.replace(source, target))


def delete(path: Path) -> None:
    """A file, if it is there."""
    patiently(lambda: path.unlink(missing_ok=True))


@contextmanager
def draft_of(target: Path) -> Iterator[Path]:
    """A free name beside `target`, for a file or a folder that lasts as long as the block.
    On Windows, `tempfile` would try two billion names in a folder that cannot be written to."""
    draft = target.with_name(f".unfinished-{secrets.token_hex(6)}{target.suffix}")
    try:
        yield draft
    finally:
        if os.path.lexists(draft):
            with suppress(OSError):  # a leftover does no harm, and must not hide the block's error
                patiently(lambda: shutil.rmtree(draft) if draft.is_dir() else draft.unlink())


@contextmanager
def atomic(path: Where) -> Iterator[Path]:
    """Gives a path to write to, which takes the place of `path` if the block succeeds."""
    target = Path(path).resolve()  # through a link, as a plain write would go
    try:
        refuse_unwritable(target)
        with draft_of(target) as draft:
            yield draft
            with patiently(lambda: open(draft, "r+b")) as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            replace(draft, target)
    except OSError as error:
        raise cannot_write(path, error) from error


def prepare(path: Where) -> None:
    """Make the file's folder, and fail now if the file could not be written later."""
    target = Path(path).resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        refuse_unwritable(target)
        with draft_of(target) as draft:
            draft.touch()
    except OSError as error:
        raise cannot_write(path, error) from error


def refuse_unwritable(target: Path) -> None:
    """A rename would replace even a read-only file, or a device."""
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise PermissionError("it is read-only, or not a plain file")


def cannot_write(path: Where, error: OSError) -> OSError:
    return type(error)(f"Cannot write {path}: {error.strerror or error}.")


def refuse_suffix(filepath: Where, weights_only: bool) -> None:
    if not os.fspath(filepath).endswith(SUFFIXES[weights_only]):
        what = "weights alone" if weights_only else "a whole model"
        endings = " or ".join(SUFFIXES[weights_only])
        raise ValueError(f"The name of a file for {what} must end in {endings}: {filepath}")
