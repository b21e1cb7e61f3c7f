"""Files' names, and writing so that a kill or a full disk leaves the earlier file whole."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

Where = str | os.PathLike[str]

SUFFIXES = {False: (".keras", ".h5", ".hdf5"), True: (".weights.h5",)}  # by "weights only"
DRAFTS = ".unfinished-" + "[0-9a-f]" * 12 + "*"  # what a write that was killed leaves


@contextmanager
def atomic(path: Where) -> Iterator[Path]:
    """Gives a path to write to, which takes the place of `path` if the block succeeds."""
    target = Path(path).resolve()  # through a link, as a plain write would go
    draft = target.with_name(f".unfinished-{secrets.token_hex(6)}{target.suffix}")
    try:
        refuse_unwritable(target)
        yield draft
        with open(draft, "r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def prepare(path: Where) -> None:
    """Make the file's folder, and fail now if the file could not be written later."""
    target = Path(path).resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        refuse_unwritable(target)
        tempfile.TemporaryFile(dir=target.parent).close()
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
