"""`tinynet train`: its results, and that they are never lost."""

import json
import os
import signal
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same_bits, idx_bytes
from PIL import Image

import tinynet as tn
from tinynet.cli import main
from tinynet.datasets import idx


@pytest.fixture
def data(tmp_path, digits, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images, labels = np.uint8(digits[0][..., 0] * 255), digits[1]
    for name, array in zip(idx.NAMES, (images[:2000], labels[:2000], images[2000:], labels[2000:])):
        (tmp_path / name).write_bytes(idx_bytes(array))
    return tmp_path


def train(*arguments):
    return main(["train", *map(str, arguments)])


def test_train_writes_its_results(data, capsys, backend):
    out = data / "out"
    assert (
        train("mnist-mlp", "--epochs", 3, "--data", data, "--out", out, "--backend", backend) == 0
    )
    results = json.loads((out / "metrics.json").read_text())
    assert results["test_accuracy"] > 0.75
    assert 0 < results["test_loss"] < 1
    assert results["fit_seconds"] > 0
    assert (results["compile_seconds"] > 0) == (backend != "numpy")
    assert len(results["history"]["val_accuracy"]) == 3
    assert Image.open(out / "history.png").format == "PNG"
    assert "242,762" in capsys.readouterr().out
    assert sorted(os.listdir(out)) == ["history.png", "metrics.json", "model.keras", "run.json"]

    x, y = idx.load_folder(data)[1]
    scores = tn.models.load_model(out / "model.keras").evaluate(
        x.reshape(-1, 784) / 255, np.eye(10)[y]
    )
    assert scores == pytest.approx([results["test_loss"], results["test_accuracy"]], 1e-5)


def test_results_are_overwritten_only_when_asked(data, capsys):
    command = ["mnist-mlp", "--epochs", 1, "--data", data]
    assert train(*command) == train(*command) == 0
    assert len(list(data.glob("runs/*/metrics.json"))) == 2
    model = data / "runs/mnist-mlp-1/model.keras"
    command, before = [*command, "--out", model.parent], model.read_bytes()
    assert train(*command) == 1
    assert "another run" in capsys.readouterr().err
    assert train(*command, "--seed", 1, "--resume") == 1
    assert "seed 0, not 1" in capsys.readouterr().err
    assert train(*command, "--resume") == 0
    assert model.read_bytes() == before
    assert train(*command, "--seed", 1, "--overwrite") == 0
    assert model.read_bytes() != before


def test_overwrite_touches_only_what_a_run_wrote(data):
    mine = [
        Path("out/checkpoint/best.keras"),
        Path("out/.unfinished-thesis"),
        Path("out/notes.txt"),
    ]
    mine[0].parent.mkdir(parents=True)
    for path in mine:
        path.write_text("mine")
    for seed in (0, 1):
        command = ("--data", data, "--out", "out", "--epochs", 1, "--seed", seed, "--overwrite")
        assert train("mnist-mlp", *command) == 0
        assert [path.read_text() for path in mine] == ["mine"] * 3
    assert os.listdir("out/checkpoint") == ["best.keras"]


@pytest.mark.parametrize(
    "name", ["model.keras", "metrics.json", "run.json", "checkpoint/backup.zip"]
)
def test_overwrite_refuses_a_folder_that_never_held_a_run(name, data, capsys):
    Path("out", name).parent.mkdir(parents=True)
    Path("out", name).write_text('{"mine": 1}')
    assert train("mnist-mlp", "--data", data, "--out", "out", "--overwrite") == 1
    assert name in capsys.readouterr().err
    assert Path("out", name).read_text() == '{"mine": 1}'


def test_a_run_that_failed_at_once_does_not_hold_its_folder(data, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tn.Model, "fit", lambda *args, **named: 1 / 0)
        assert train("mnist-mlp", "--data", data, "--out", "out") == 1
    assert os.listdir("out") == []


def state_of(folder):
    model = tn.models.load_model(folder / "model.keras")
    slots = [slot for w in model.weights for slot in model.optimizer.state[w]]
    history = json.loads((folder / "metrics.json").read_text())["history"]
    return [*model.get_weights(), *slots, *history.values()]


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize(
    ("how", "out"), [("SIGINT", []), ("SIGKILL", ["--out", "runs/mnist-mlp-1"])]
)
def test_a_resumed_run_ends_with_the_same_bits(how, out, data, capsys):
    command = ["mnist-mlp", "--epochs", "25", "--data", str(data)]
    assert train(*command, "--out", "whole") == 0
    arguments = [sys.executable, "-m", "tinynet", "train", *command, *out]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(arguments, **pipes) as process:
        next(line for line in process.stdout if "Epoch 3/25 -" in line)
        process.send_signal(getattr(signal, how))
        _, errors = process.communicate()
    if how == "SIGINT":
        assert process.returncode == 130
        assert "--resume" in errors
        assert "Traceback" not in errors
    assert not (data / "runs/mnist-mlp-1/metrics.json").exists()

    capsys.readouterr()
    assert train(*command, *out, "--resume") == 0
    assert f"Epoch {3 if how == 'SIGINT' else 2}/25 -" not in capsys.readouterr().out
    assert_same_bits(state_of(data / "runs/mnist-mlp-1"), state_of(data / "whole"))


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
def test_ctrl_c_does_not_wait_for_native_code():
    script = """
import hashlib, os, signal, threading
from tinynet.cli.interrupts import prompt_interrupts
with prompt_interrupts("Stopped."):
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**30)  # minutes without a line of Python
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr.strip()) == (130, b"tinynet: Stopped.")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--data", "nowhere"], "nowhere"),
        (["--data", idx.NAMES[0]], "give the folder"),
        (["--data", ".", "--out", idx.NAMES[0]], idx.NAMES[0]),
        (["--epochs", 0], "--epochs"),
        (["--seed", -1], "seed"),
    ],
)
def test_an_error_is_one_line(arguments, cause, data, capsys):
    assert train("mnist-mlp", *arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_a_bad_backend_in_the_environment_is_one_line():
    command = [sys.executable, "-m", "tinynet", "gradcheck", "exp"]
    done = subprocess.run(command, env=os.environ | {"TINYNET_BACKEND": "gpu"}, capture_output=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert b"'gpu'" in line


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "seeds", "target"),
    [("mnist-mlp", 3, 0.98), ("mnist-cnn", 3, 0.99), ("fashion-cnn", 5, 0.795)],
)
def test_recipes_reach_their_accuracies(recipe, seeds, target, kernel_backend, tmp_path):
    for seed in range(seeds):
        assert train(recipe, "--seed", seed, "--out", tmp_path / str(seed)) == 0
    results = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("*/metrics.json"))]
    accuracies = [result["test_accuracy"] for result in results]
    print("RESULT", recipe, kernel_backend, accuracies, [r["fit_seconds"] for r in results])
    assert statistics.mean(accuracies) >= target
