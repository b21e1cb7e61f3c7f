"""`tinynet evaluate` and `tinynet predict`, on a model that was trained on a user's own data."""

import csv
import json
import shutil

import numpy as np
import pytest
from helpers import python
from PIL import Image
from redraw import redraw

import tinynet as tn
from tinynet import layers
from tinynet.cli import main

WORDS = {0: "zero", 1: "one", 4: "=four"}


def run(capsys, *arguments, status=0):
    assert main([*map(str, arguments)]) == status
    return capsys.readouterr()


@pytest.fixture(scope="module")
def home(tmp_path_factory, digits):
    """Three classes of digits in `pictures/`, and a run on them in `run/`."""
    home = tmp_path_factory.mktemp("home")
    for digit, word in WORDS.items():
        (home / "pictures" / word).mkdir(parents=True)
        for i, image in enumerate(digits[0][digits[1] == digit][:100, ..., 0]):
            Image.fromarray(np.uint8(image * 255)).save(home / "pictures" / word / f"{i}.png")
    options = ["--epochs", "5", "--data", str(home / "pictures"), "--out", str(home / "run")]
    assert main(["train", "mnist-mlp", *options]) == 0
    return home


def test_evaluate_finds_the_images_that_were_held_out(home, capsys, tmp_path):
    report = json.loads(run(capsys, "evaluate", home / "run", "--json", "--out", tmp_path).out)
    trained = json.loads((home / "run/metrics.json").read_text())
    assert report["accuracy"] == trained["test_accuracy"] > 0.9
    assert report["loss"] == pytest.approx(trained["test_loss"], 1e-4)
    assert [(c["name"], c["support"]) for c in report["classes"]] == [
        (name, 20) for name in sorted(WORDS.values())
    ]
    with (tmp_path / "predictions.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert np.mean([int(row["correct"]) for row in rows]) == report["accuracy"]
    assert all(row["image"].startswith(row["actual"] + "/") for row in rows)
    assert all(
        Image.open(tmp_path / f"{name}.png").size for name in ("mistakes", "confusion_matrix")
    )

    moved = shutil.copytree(home / "pictures", tmp_path / "moved")
    assert "on 60 examples" in run(capsys, "evaluate", home / "run", "--data", moved).out
    shutil.rmtree(moved / "=four")  # other data, so all of it counts
    assert "on 200 examples" in run(capsys, "evaluate", home / "run", "--data", moved).out


def test_data_that_changed_since_training_is_not_scored_as_unseen(digits, capsys, tmp_path):
    x, y, path = digits[0][:100], digits[1][:100] % 2, tmp_path / "d.npz"
    np.savez(path, x=x, y=y)
    said = run(capsys, "train", "mnist-mlp", "--epochs", 1, "--data", path, "--out", tmp_path).out
    assert "100 images were shuffled and 20 held out" in said
    np.savez(path, x=x[1:], y=y[1:])
    assert "has changed" in run(capsys, "evaluate", tmp_path, status=1).err


def test_a_few_photos_of_ones_own_are_enough(home, digits, rng, capsys, tmp_path):
    for digit, word in WORDS.items():
        (folder := tmp_path / "photos" / word).mkdir(parents=True)
        for i, image in enumerate(digits[0][digits[1] == digit][-25:, ..., 0]):
            redraw("photo, marker", np.uint8(image * 255), rng, folder / f"{i}.jpg")
    options = ["--data", tmp_path / "photos", "--form", "digit", "--epochs", 9, "--out", tmp_path]
    assert "the batch size is 4" in run(capsys, "train", "mnist-mlp", *options).out
    report = json.loads(
        run(capsys, "evaluate", tmp_path, "--data", home / "pictures", "--json").out
    )
    assert report["examples"] == 300
    assert report["accuracy"] > 0.8


def test_predict_answers_for_every_picture_that_it_can(home, digits, rng, capsys, tmp_path):
    zero, one = (np.uint8(255 * digits[0][digits[1] == k][-1, ..., 0]) for k in (0, 1))
    (tmp_path / "text.png").write_text("not a picture")
    Image.new("L", (50, 50), 255).save(tmp_path / "blank.png")
    good = [
        redraw("photo, thin pen", zero, rng, tmp_path / "zero.jpg"),
        redraw("transparent", one, rng, tmp_path / "one.png"),
    ]
    bad = [tmp_path / name for name in ("text.png", "blank.png", "absent.png")]
    options = ["--json", "--plot", tmp_path / "seen.png"]
    out, err = run(capsys, "predict", home / "run/model.keras", *bad, *good, *options, status=1)
    answers = json.loads(out)
    assert [(a["file"], a["label"]) for a in answers] == [(str(f), f.stem) for f in good]
    assert [np.argmax(a["probabilities"]) for a in answers] == [2, 1]
    assert all(file.name in line for file, line in zip(bad, err.splitlines(), strict=True))
    assert Image.open(tmp_path / "seen.png").format == "PNG"

    assert "@@" in run(capsys, "predict", home / "run", good[0], "--show").out
    assert (
        "exists" in run(capsys, "predict", home / "run", good[0], "--plot", good[1], status=1).err
    )


def test_one_picture_loads_neither_numba_nor_matplotlib(home):
    script = "import sys; from tinynet.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    said = python("-c", script, "predict", home / "run", home / "pictures/one/0.png").stdout
    assert "0.png: one (" in said
    assert not {"numba", "matplotlib"} & set(said.split())


@pytest.mark.parametrize("scaling", [[], [layers.Rescaling(1 / 255)]])
def test_a_model_from_a_script(scaling, digits, capsys, tmp_path):
    model = tn.Sequential([tn.Input((28, 28, 1)), *scaling, layers.Flatten(), layers.Dense(10)])
    model.save(tmp_path / "m.keras")
    Image.fromarray(np.uint8(255 * digits[0][0, ..., 0])).save(tmp_path / "5.png")
    out, err = run(capsys, "predict", tmp_path / "m.keras", tmp_path / "5.png", "--json")
    expected = tn.ops.softmax(model(digits[0][:1] * (255 if scaling else 1))).numpy()[0]
    (answer,) = json.loads(out)
    assert answer["probabilities"] == pytest.approx(expected, 1e-4)
    assert answer["label"] == expected.argmax()
    assert "--divide-by" in err


def test_errors_are_one_line(home, digits, capsys, tmp_path):
    np.savez(tmp_path / "small.npz", x=digits[0][:9, :8, :8], y=["one"] * 9)
    np.savez(tmp_path / "other.npz", x=digits[0][:9], y=["two"] * 9)
    tn.Sequential([tn.Input((5,)), layers.Dense(1)]).save(tmp_path / "line.keras")
    model = tn.models.load_model(home / "run/model.keras")
    model.metadata["image_shape"] = "large"
    model.save(tmp_path / "odd.keras")
    causes = {
        (tmp_path / "absent.keras",): "absent.keras",
        (tmp_path / "small.npz",): "small.npz",
        (tmp_path / "line.keras",): "does not classify images",
        (tmp_path / "odd.keras",): "damaged",
        (home / "run", "--data", tmp_path / "small.npz"): "(8, 8)",
        (home / "run", "--data", tmp_path / "other.npz"): "'two'",
    }
    for arguments, cause in causes.items():
        (line,) = run(capsys, "evaluate", *arguments, status=1).err.splitlines()
        assert cause in line
