"""`tinynet predict` on pages, folders, wildcards and tables."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from writing import page_of, small_reader

import tinynet as tn
from tinynet.cli import main


@pytest.fixture
def predict(capsys, monkeypatch, tmp_path):
    """Runs the command in an empty folder."""
    small_reader().save(tmp_path / "m.keras")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")

    def run(*arguments, status=0):
        assert main(["predict", str(tmp_path / "m.keras"), *arguments]) == status
        return capsys.readouterr()

    return run


def test_a_page_is_read_in_rows(predict):
    page_of(["701", "17"]).save("page.png")
    page_of(["70"]).save("row.png")
    page_of(["7"]).save("one.png")
    page, one = json.loads(predict("page.png", "one.png", "--json").out)
    assert list(one) == ["file", "label", "probabilities"]
    assert list(page) == ["file", "text", "digits"]
    assert page["text"] == "701\n17"
    assert [list(digit) for digit in page["digits"]] == [["label", "probabilities", "box"]] * 5
    assert [digit["label"] for digit in page["digits"]] == [7, 0, 1, 1, 7]
    assert [np.argmax(digit["probabilities"]) for digit in page["digits"]] == [7, 0, 1, 1, 7]
    centres = np.reshape([digit["box"] for digit in page["digits"]], (5, 2, 2)).mean(1)
    expected = [(120, 120), (200, 120), (280, 120), (120, 280), (200, 280)]
    np.testing.assert_allclose(centres, expected, atol=5)

    least = min(max(digit["probabilities"]) for digit in page["digits"])
    lines = predict("page.png", "row.png", "one.png").out.splitlines()
    assert lines[:3] == [f"page.png: 5 digits, the least sure {least:.1%}", "  701", "  17"]
    assert lines[3].startswith("row.png: 70 (2 digits, the least sure ")
    assert lines[4:] == [f"one.png: 7 ({max(one['probabilities']):.1%})"]
    assert predict("page.png", "--show").out.count("+\n|") == 5


@pytest.mark.parametrize("others", [[], ["one.png", "page.jpg"]])
def test_the_plot_has_a_labelled_box_on_each_digit(others, predict, monkeypatch):
    page_of(["70"], size=800).save("page.jpg")  # which is shrunk when it is read
    page_of(["1"]).save("one.png")
    monkeypatch.setattr("tinynet.cli.predict.save", lambda figure, _: figures.append(figure))
    figures = []
    page = json.loads(predict("page.jpg", *others, "--json", "--plot", "boxes.png").out)[0]
    axes = figures[0].axes[-1]
    assert len(figures[0].axes) == (4 if others else 1)
    assert axes.images[0].get_extent() == [0, 3200, 2400, 0]
    assert [list(x.get_bbox().extents) for x in axes.patches] == [d["box"] for d in page["digits"]]
    assert [text.get_text() for text in axes.texts] == ["7", "0"]


def test_folders_and_wildcards(predict):
    for name, digit in {"a/2.png": "7", "a/b/1.JPG": "0", "c [1]/3.png": "1"}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        page_of([digit]).save(name)
    for litter in ("a/.DS_Store", "a/Thumbs.db", "a/notes.txt"):
        Path(litter).write_text("x")
    Path("empty").mkdir()

    def labels(*given):
        found = json.loads(predict(*given, "--json").out)
        return [(Path(each["file"]).as_posix(), each["label"]) for each in found]

    assert labels("a") == [("a/2.png", 7), ("a/b/1.JPG", 0)]
    assert labels("*/?.png") == labels("**/*.png") == [("a/2.png", 7), ("c [1]/3.png", 1)]
    assert labels("c [1]/*.png") == labels("c [1]/3.png") == labels("c*") == [("c [1]/3.png", 1)]
    out, err = predict("empty", "*.gif", "a/2.png", status=1)
    assert "2.png: 7" in out
    assert err == "tinynet: empty has no pictures.\ntinynet: No file matches *.gif.\n"


def test_kaggles_table_gets_a_submission(predict):
    images = tn.datasets.mnist.load_data()[1][0][:40]
    heading = ",".join(f"pixel{i}" for i in range(784))
    np.savetxt("test.csv", images.reshape(40, -1), "%d", ",", header=heading, comments="")
    labels = small_reader()(images / 255).numpy().argmax(1).tolist()
    expected = "ImageId,Label\n" + "".join(f"{i},{k}\n" for i, k in enumerate(labels, 1))

    assert "40 rows are in submission.csv" in predict("test.csv").out
    assert Path("submission.csv").read_bytes() == expected.encode()
    Path("submission.csv").write_text("mine")
    rows = json.loads(predict("test.csv", "--json").out)
    assert [(row["row"], row["label"]) for row in rows] == list(enumerate(labels, 1))
    predict("test.csv", "--out", "new/s.csv")
    assert Path("submission-2.csv").read_text() == Path("new/s.csv").read_text() == expected

    Image.fromarray(images[0]).save("7.png")
    causes = {
        ("test.csv", "--out", "submission.csv"): "exists",
        ("test.csv", "7.png"): "alone",
        ("test.csv", "--show"): "for pictures",
        ("7.png", "--out", "x.csv"): "--json",
        ("absent.csv",): "absent.csv",
    }
    for arguments, cause in causes.items():
        assert cause in predict(*arguments, status=1).err
    assert Path("submission.csv").read_text() == "mine"
    assert len(list(Path().glob("*.csv"))) == 3
