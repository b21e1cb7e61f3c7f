import json
import statistics

import numpy as np
import pytest
from helpers import idx_bytes
from PIL import Image

from tinynet.cli import main
from tinynet.datasets import idx


@pytest.fixture
def data(tmp_path, digits):
    images, labels = np.uint8(digits[0][..., 0] * 255), digits[1]
    for name, array in zip(idx.NAMES, (images[:2000], labels[:2000], images[2000:], labels[2000:])):
        (tmp_path / name).write_bytes(idx_bytes(array))
    return tmp_path


def train(*arguments):
    return main(["train", *map(str, arguments)])


def test_train_writes_its_results(data, tmp_path, capsys, backend):
    out = tmp_path / "out"
    assert (
        train("mnist-mlp", "--epochs", 3, "--data", data, "--out", out, "--backend", backend) == 0
    )
    results = json.loads((out / "metrics.json").read_text())
    assert results["test_accuracy"] > 0.75
    assert 0 < results["test_loss"] < 1
    assert results["fit_seconds"] > 0
    assert len(results["history"]["val_accuracy"]) == 3
    assert Image.open(out / "history.png").format == "PNG"
    assert "242,762" in capsys.readouterr().out


def test_results_are_never_overwritten(data, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        assert train("fashion-cnn", "--epochs", 1, "--data", data) == 0
    assert len(list(tmp_path.glob("runs/*/metrics.json"))) == 2
    assert train("fashion-cnn", "--data", data, "--out", "runs/fashion-cnn-1") == 1
    assert "another run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--data", "nowhere"], "nowhere"), (["--epochs", 0], "--epochs"), (["--seed", -1], "seed")],
)
def test_an_error_is_one_line(arguments, cause, capsys):
    assert train("mnist-mlp", *arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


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
