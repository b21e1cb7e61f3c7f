"""Every example runs, on less data and for fewer epochs."""

import re
import runpy
from pathlib import Path

import pytest
from helpers import ROOT

import tinynet as tn

# What each example's output must match.
ENDINGS = {
    "autodiff_by_hand": r"engine (\S+), by hand \1\n.*engine (\S+), by hand \2\nXOR: \[0 1 1 0\]",
    "autoencoder": r"Squared error: 0\.0[0-5]\d+; of the average digit: 0\.06",
    "conv_as_im2col": r"Equals conv: True\nGradient equals col2im: True",
    "fashion_cnn": r"Test accuracy: \d\d.*\n.*\nPredicted: \['.*'\]\n$",
    "gradient_check": r"gradients agree.*\n.*\ngradients DISAGREE",
    "learning_rate_search": r"Best rate: [13]e-0[23], with a test accuracy of [89]\d",
    "lstm_digits": r"Test accuracy: [5-9]\d",
    "mnist_cnn": r"Test accuracy: [789]\d.*\n.*\nPredicted: \[7 \d 1 0 .*\]\n$",
    "mnist_mlp": r"Test accuracy: [6789]\d.*\n.*\nPredicted: \[7 \d 1 0 .*\]\n$",
    "regression": r"least squares 0\.1\d+\n3 against 5: [89]\d",
    "text_classifier": r"Test accuracy: [5-9]\d.*commonest topic: [23]\d",
    "transfer_learning": r"all examples: 9\d.*\n.*frozen features: [4-9]\d.*\n.*from scratch",
    "vanishing_gradients": r"last: \de-0[5-9].*\n.*accuracy 1?\d\..*\nrelu.*last: \de-0[12]",
}
FORTUNES = Path("/usr/share/games/fortunes/politics")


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
    if path.stem == "text_classifier" and not FORTUNES.exists():
        pytest.skip("needs Debian's quotations: apt install fortunes")
    runpy.run_path(str(path), run_name="__main__")
    output = capsys.readouterr().out
    assert re.search(ENDINGS[path.stem], output), output[-1000:]


@pytest.mark.slow
def test_the_lstm_reads_98_percent_of_the_digits():
    assert runpy.run_path(str(ROOT / "examples/lstm_digits.py"))["accuracy"] >= 0.98
