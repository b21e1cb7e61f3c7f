import json
import sys

import pytest
from helpers import ROOT, python


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="knows only POSIX's virtual environments")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains(source, tmp_path):
    python("-m", "venv", tmp_path / "venv")
    pip = ("-m", "pip", "--python", tmp_path / "venv/bin/python", "install", "-q")
    if source == "wheel":
        python("-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT)
    python(*pip, *(tmp_path.glob("*.whl") if source == "wheel" else [f"git+{ROOT.as_uri()}"]))
    run = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"
    command = ("venv/bin/tinynet", "train", "mnist-cnn", "--epochs", 1, "--out", "out")
    python("-c", run, *command, cwd=tmp_path)
    assert json.loads((tmp_path / "out/metrics.json").read_text())["test_accuracy"] > 0.97
