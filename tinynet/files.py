"""Writing a file so that a kill or a full disk leaves the earlier one whole."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DRAFTS = ".unfinished-" + "[0-9a-f]" * 12 + "*"  # what a write that was killed leaves


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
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


def prepare(path: str | os.PathLike[str]) -> None:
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


def cannot_write(path: str | os.PathLike[str], error: OSError) -> OSError:
    return type(error)(f"Cannot write {path}: {error.strerror or error}.")
