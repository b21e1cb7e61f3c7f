"""Writing on Windows: to files that another program has open, and to closed folders."""

import builtins
import io
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import assert_same_bits

import tinynet as tn
from tinynet import callbacks, files
from tinynet.utils.archives import unpack


def fit(*hooks):
    model = tn.Sequential([tn.Input((2,)), tn.layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(np.eye(2), np.ones(2), epochs=3, verbose=0, callbacks=[*hooks])
    return model


def refuse():
    raise PermissionError(13, "Access is denied")


@pytest.fixture
def scanner(monkeypatch):
    """Has each file open at the first try to rename, delete or add to it. Windows then refuses by
    itself; elsewhere that is imitated. Gives the names of the calls that were refused."""
    refused, tried, really_open = [], set(), open

    def meeting(action, is_hindered):
        def call(*arguments, **options):
            tried.symmetric_difference_update([key := (action, *arguments)])
            if key not in tried or not is_hindered(*arguments):
                return action(*arguments, **options)
            refused.append(action.__name__)
            if sys.platform != "win32" or action is really_open or os.path.isdir(arguments[0]):
                refuse()
            with ExitStack() as held:
                for path in filter(os.path.isfile, arguments):
                    held.enter_context(really_open(path))
                action(*arguments, **options)
            pytest.fail("Windows did not refuse")

        return call

    for name in ("replace", "rename", "unlink", "remove"):
        hindered = meeting(getattr(os, name), lambda path, *_: os.path.exists(path))
        monkeypatch.setattr(os, name, hindered)
    adding = meeting(open, lambda _, mode="r", *__: mode in ("a", "r+b"))
    monkeypatch.setattr(builtins, "open", adding)
    return refused


def test_fit_waits_for_a_scanner(scanner, tmp_path):
    model = fit(
        callbacks.ModelCheckpoint(tmp_path / "model.keras"),
        callbacks.BackupAndRestore(tmp_path),
        callbacks.CSVLogger(tmp_path / "log.csv"),
    )
    assert {*scanner} == {"replace", "unlink", "open"}
    assert sorted(os.listdir(tmp_path)) == ["log.csv", "model.keras"]
    assert len((tmp_path / "log.csv").read_text().splitlines()) == 4
    saved = tn.models.load_model(tmp_path / "model.keras")
    assert_same_bits(saved.get_weights(), model.get_weights())


@pytest.fixture
def archive(tmp_path):
    (tmp_path / "a.txt").write_text("text")
    return Path(shutil.make_archive(tmp_path / "data", "zip", tmp_path, "a.txt"))


def test_a_download_waits_for_a_scanner(archive, scanner, tmp_path):
    for _ in range(2):  # into a new folder, then over its files
        options = {"extract": True, "force_download": True, "cache_dir": tmp_path}
        folder = tn.utils.get_file("data.zip", archive.as_uri(), **options)
        assert Path(folder, "a.txt").read_text() == "text"
    assert scanner.count("replace") == 4
    assert sorted(os.listdir(tmp_path / "datasets")) == ["data.zip", "data_extracted"]


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows locks open files")
def test_fit_waits_for_another_process(tmp_path):
    path, holders = tmp_path / "model.keras", []
    hold = "import sys, time; file = open(sys.argv[1]); print(flush=True); time.sleep(2)"

    def start_holding(epoch, logs):
        if epoch == 2:
            holders.append(subprocess.Popen([sys.executable, "-c", hold, path], stdout=-1))
            holders[0].stdout.readline()
            with pytest.raises(PermissionError):
                path.unlink()

    holding = callbacks.LambdaCallback(on_epoch_begin=start_holding)
    model = fit(callbacks.ModelCheckpoint(path), holding)
    holders[0].communicate()
    assert_same_bits(tn.models.load_model(path).get_weights(), model.get_weights())


def test_a_file_that_stays_open_is_named_and_kept(monkeypatch, tmp_path):
    (path := tmp_path / "model.keras").write_text("earlier")
    monkeypatch.setattr(files, "PAUSES", [0, 0])
    monkeypatch.setattr(os, "replace", lambda *_: refuse())
    with pytest.raises(PermissionError, match=r"Cannot write .*model.keras: .*may have it open"):
        fit().save(path)
    assert (os.listdir(tmp_path), path.read_text()) == (["model.keras"], "earlier")


@pytest.mark.parametrize(
    "write",
    [
        lambda folder, _: fit(callbacks.ModelCheckpoint(folder / "model.keras")),
        lambda folder, _: fit().save(folder / "model.keras"),
        lambda folder, zipped: tn.utils.get_file("a", zipped.as_uri(), cache_subdir=folder),
        lambda folder, zipped: unpack(zipped, folder / "a", "zip"),
    ],
    ids=["checkpoint", "save", "download", "unpack"],
)
def test_a_closed_folder_is_tried_once(write, archive, monkeypatch, tmp_path):
    """On Windows `os.access` calls every folder writable, and `tempfile` believes it."""
    (folder := tmp_path / "closed").mkdir()
    tries = []

    def closed(create):
        def call(path, *arguments, **options):
            if isinstance(path, int) or folder not in (Path(path), Path(path).parent):
                return create(path, *arguments, **options)
            if Path(path) != folder:
                tries.append(path)
                assert len(set(tries)) == 1
            refuse()

        return call

    for module, name in [(os, "open"), (os, "mkdir"), (io, "open"), (builtins, "open")]:
        monkeypatch.setattr(module, name, closed(getattr(module, name)))
    monkeypatch.setattr(tempfile, "_os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    with pytest.raises(OSError, match="Access is denied"):
        write(folder, archive)
    assert tries
