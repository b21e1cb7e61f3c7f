"""Every example runs, on less data and for fewer epochs."""

import hashlib
import re
import runpy
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT
from sklearn.linear_model import LogisticRegression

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
WITH_OWN_TESTS = [
    "diffusion",
    "fgsm",
    "gan",
    "gpt",
    "grid_search",  # in test_wrappers.py
    "judging",
    "newton",
    "vae",
    "vision_transformer",
]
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


@pytest.fixture
def example(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    return import_module


def test_every_example_is_tested_and_listed():
    names = {path.stem for path in ROOT.glob("examples/*.py")}
    assert names == {*ENDINGS, *WITH_OWN_TESTS}
    assert names == set(
        re.findall(r"\.\./examples/(\w+)", (ROOT / "docs/examples.md").read_text("utf-8"))
    )


@pytest.mark.parametrize("name", ENDINGS)
@pytest.mark.in_ci
def test_example(name, short_form, capsys):
    if name == "text_classifier" and not FORTUNES.exists():
        pytest.skip("needs Debian's quotations: apt install fortunes")
    runpy.run_path(str(ROOT / f"examples/{name}.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert re.search(ENDINGS[name], output), output[-1000:]


def test_the_gpt_learns_a_text_by_heart(example, tmp_path, capsys):
    (path := tmp_path / "text").write_text(
        200 * "to be or not to bé\n", "utf-8-sig", newline="\r\n"
    )
    assert example("gpt").main(str(path), steps=30, length=70) < 0.1
    assert "\nto be or not to bé\n" in capsys.readouterr().out


def test_the_gpt_sees_the_past_and_not_the_future(example, rng):
    model = example("gpt").GPT(5)
    with tn.no_grad():
        for w in [model.head, *(block.out for block in model.blocks)]:  # they start at zero
            w += tn.random.normal(w.shape, stddev=0.1)
    tokens = rng.integers(4, size=(1, 64)).repeat(2, 0)
    tokens[1, 40] = 4
    change = np.ptp(model(tokens).numpy(), axis=0).max(1)
    assert change[:40].max() < 1e-5 < change[40:50].min()


def test_the_gpt_is_scored_once_on_each_character(example):
    class Meter:
        def loss(self, windows):
            return windows[:, 1:].mean()

    tokens = np.arange(37 * 64 + 1)  # the last batch is short
    assert example("gpt").evaluate(Meter(), tokens) == pytest.approx(tokens[1:].mean())


def test_the_gpts_download_is_checked(example, monkeypatch, tmp_path):
    gpt, text = example("gpt"), 500 * b"ab"
    (tmp_path / "text").write_bytes(text)
    monkeypatch.setattr(gpt, "CACHE", tmp_path)
    monkeypatch.setattr(gpt, "URL", (tmp_path / "text").as_uri())
    with pytest.raises(OSError, match="its hash differs"):
        gpt.read(None)
    monkeypatch.setattr(gpt, "SHA256", hashlib.sha256(text).hexdigest())
    assert [len(part) for part in gpt.read(None)] == [2, 900, 100]


@pytest.mark.parametrize(("name", "steps"), [("vae", 80), ("gan", 400), ("diffusion", 60)])
@pytest.mark.in_ci
def test_a_generator_soon_beats_chance(name, steps, example, short_form):
    recognised, _ = example(name).main(steps)
    assert recognised > 0.3
    assert Path(f"{name}.png").exists()


def test_the_judge_is_fooled_by_neither_wrong_digits_nor_one_picture(example, short_form):
    (x, y), _ = tn.datasets.mnist.load_data()
    means = tn.Tensor(np.stack([x[y == (i + 1) % 10].mean(0).ravel() / 255 for i in range(10)]))
    recognised, variety = example("judging").judge(lambda labels: labels @ means, "means.png")
    assert recognised <= 0.1 and variety < 0.01


def test_the_vision_transformer_soon_beats_chance(example, short_form):
    assert example("vision_transformer").main(epochs=2) > 0.3


def test_fgsm_does_more_harm_than_noise(example, short_form):
    clean, noisy, attacked = example("fgsm").main(steps=40)["Plain"]
    assert min(clean, noisy) > 0.8 and attacked < 0.5


def test_newtons_method_converges_to_rounding(example, short_form):
    newton = example("newton")
    length, accuracy = newton.main(descent_steps=5)
    (x, signs), test = (newton.fours_and_nines(*each) for each in tn.datasets.mnist.load_data())
    oracle = LogisticRegression(C=1 / (newton.PENALTY * len(x)), fit_intercept=False)
    oracle.set_params(solver="newton-cholesky", tol=1e-10).fit(x, signs)
    assert length < 1e-10 and accuracy == oracle.score(*test)


@pytest.mark.slow
def test_the_gpt_reaches_nanogpts_loss(example):
    gpt = example("gpt")
    if not (gpt.CACHE / "shakespeare.txt").exists():
        pytest.skip("needs the text, which examples/gpt.py downloads")
    assert gpt.main() < 1.88


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vae", "gan", "diffusion"])
def test_a_generator_draws_varied_digits_that_can_be_read(name, example):
    recognised, variety = example(name).main()
    assert recognised > 0.9 and 0.7 < variety < 1.1


@pytest.mark.slow
def test_the_vision_transformer_reads_98_percent_of_the_digits(example):
    assert example("vision_transformer").main() > 0.98


@pytest.mark.slow
def test_training_under_attack_defends_against_fgsm(example):
    accuracies = example("fgsm").main()
    clean, noisy, attacked = accuracies["Plain"]
    assert clean > 0.97 and noisy > 0.9 and attacked < 0.3
    assert accuracies["Defended"][2] > 0.75


@pytest.mark.slow
def test_the_lstm_reads_98_percent_of_the_digits():
    assert runpy.run_path(str(ROOT / "examples/lstm_digits.py"))["accuracy"] >= 0.98
