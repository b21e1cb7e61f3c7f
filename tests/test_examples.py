"""Every example runs, on less data and for fewer epochs."""

import re
import runpy

import pytest
from helpers import ROOT

import tinynet as tn

# What each example's output must match.
ENDINGS = {
    "autodiff_by_hand": r"engine (\S+), by hand \1\n.*engine (\S+), by hand \2\nXOR: \[0 1 1 0\]",
    "conv_as_im2col": r"Equals conv: True\nGradient equals col2im: True",
    "fashion_cnn": r"Test accuracy: \d\d.*\n.*\nPredicted: \['.*'\]\n$",
    "gradient_check": r"gradients agree.*\n.*\ngradients DISAGREE",
    "mnist_cnn": r"Test accuracy: [789]\d.*\n.*\nPredicted: \[7 \d 1 0 .*\]\n$",
    "mnist_mlp": r"Test accuracy: [6789]\d.*\n.*\nPredicted: \[7 \d 1 0 .*\]\n$",
}


@pytest.fixture
def short_form(monkeypatch, tmp_path):
    small = tuple((x[:3000], y[:3000]) for x, y in tn.datasets.mnist.load_data())
    for dataset in (tn.datasets.mnist, tn.datasets.fashion_mnist):  # digits need no download
        monkeypatch.setattr(dataset, "load_data", lambda: small)
    fit = tn.Model.fit

    def fit_briefly(*args, epochs=1, **named):
        return fit(*args, epochs=min(epochs, 2), **named)

    monkeypatch.setattr(tn.Model, "fit", fit_briefly)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(path, short_form, capsys):
    runpy.run_path(str(path), run_name="__main__")
    output = capsys.readouterr().out
    assert re.search(ENDINGS[path.stem], output), output[-1000:]
