"""The folder of a training run. Its `run.json` says which command it belongs to."""

import itertools
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from tinynet.callbacks.checkpoints import BACKUP
from tinynet.files import DRAFTS, atomic, delete

SETTINGS, CHECKPOINT = "run.json", "checkpoint"
CHECKPOINT_FILE = f"{CHECKPOINT}/{BACKUP}"
MODEL, HISTORY, METRICS = RESULTS = "model.keras", "history.png", "metrics.json"
FINGERPRINTS = {"data": "other data", "from": "another model to start from"}
Settings = dict[str, object]


def write(path: Path, content: str | Mapping[str, object]) -> None:
    """Text, or a dict as JSON. The file appears whole or not at all."""
    text = content if isinstance(content, str) else json.dumps(content, indent=2) + "\n"
    with atomic(path) as draft:
        draft.write_text(text, "utf-8", "replace", newline="")


def settings_in(folder: Path) -> Settings | None:
    try:
        return dict(json.loads((folder / SETTINGS).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def is_finished(folder: Path) -> bool:
    return (folder / METRICS).exists()  # it is written last


def format_1_forms(out: Path | None, recipe: str | None) -> set[str]:
    """The forms of those runs that `--resume` could mean which are of format 1."""
    found = filter(None, map(settings_in, [out] if out else Path("runs").glob("*")))
    return {str(s.get("form")) for s in found if "format" not in s and s.get("recipe") == recipe}


def to_resume(out: Path | None, settings: Settings) -> Path | None:
    """The folder of an earlier run of this command, if there is one. The newest unfinished wins."""
    if out is None:
        folders = [f for f in Path("runs").glob("*") if settings_in(f) == settings]
        age = {folder: (folder / SETTINGS).stat().st_mtime_ns for folder in folders}
        return max(folders, key=lambda f: (not is_finished(f), age[f]), default=None)
    if (earlier := settings_in(out)) is None:
        return None
    for key, value in settings.items():
        if earlier.get(key) != value:
            difference = FINGERPRINTS.get(key, f"{key} {earlier.get(key)}, not {value}")
            raise ValueError(f"The run in {out} has {difference}. --resume needs the same command.")
    return out


def start(out: Path | None, settings: Settings, overwrite: bool) -> Path:
    """Claim a folder that holds no other run."""
    if out is None:
        Path("runs").mkdir(exist_ok=True)
        for n in itertools.count(1):
            try:
                (out := Path("runs", f"{settings['recipe']}-{n}")).mkdir()
                break
            except FileExistsError:
                continue
    assert out
    out.mkdir(parents=True, exist_ok=True)
    if found := [name for name in (*RESULTS, SETTINGS, CHECKPOINT_FILE) if (out / name).exists()]:
        if not {"recipe", "seed", "data"} <= {*(settings_in(out) or ())}:
            raise FileExistsError(
                f"{out} holds {found[0]}, which a run would replace, and no run of tinynet's. "
                "Choose another --out, or move that file."
            )
        if not overwrite:
            can_resume = settings_in(out) == settings and not is_finished(out)
            raise FileExistsError(
                f"{out} holds {found[0]} from another run. Choose another --out, or add "
                + "--resume to go on with it, or " * can_resume
                + "--overwrite to replace it."
            )
        # The earlier model stays until the new one replaces it.
        delete(out / METRICS)
        drop_checkpoint(out)
    write(out / SETTINGS, settings)
    return out


def drop_checkpoint(folder: Path) -> None:
    """Only what tinynet wrote goes, and the checkpoint's folder only if that leaves it empty."""
    for draft in (*folder.glob(DRAFTS), *folder.glob(f"{CHECKPOINT}/{DRAFTS}")):
        delete(draft)
    with suppress(OSError):
        delete(folder / CHECKPOINT_FILE)
        (folder / CHECKPOINT).rmdir()


@contextmanager
def released_if_empty(folder: Path) -> Iterator[None]:
    """A run that fails with nothing to keep leaves its folder free for the next try."""
    try:
        yield
    except Exception:
        if not any((folder / name).exists() for name in (CHECKPOINT_FILE, *RESULTS)):
            drop_checkpoint(folder)
            delete(folder / SETTINGS)
        raise
