"""What the commands work out for themselves, and fine-tuning."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from redraw import redraw

import tinynet as tn
from tinynet import layers
from tinynet.cli import main, make_parser
from tinynet.cli.plans import plan_for
from tinynet.datasets import fashion_mnist, mnist
from tinynet.datasets.examples import Examples


@pytest.fixture(scope="module")
def parts(digits):
    x, y = np.rint(digits[0][..., 0] * 255).astype(np.uint8), digits[1]
    return (x[:2000], y[:2000]), (x[2000:], y[2000:])


@pytest.fixture(autouse=True)
def small_data_sets(parts, tmp_path, monkeypatch):
    """The stand-in for Fashion-MNIST is digits under other numbers."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(mnist, "load_data", lambda: parts)
    monkeypatch.setattr(fashion_mnist, "load_data", lambda: [(x, (y + 1) % 10) for x, y in parts])
    monkeypatch.setattr(fashion_mnist, "is_at_hand", lambda: True)


def run(capsys, command, status=0):
    assert main(command.split()) == status
    return capsys.readouterr()


def accuracy(capsys, arguments):
    return json.loads(run(capsys, f"evaluate {arguments} --json").out)["accuracy"]


def plan(arguments):
    return plan_for(make_parser().parse_args(["train", *arguments.split()]))


def script(data, scaled, activation=None, hidden="tanh"):
    """Saves a model as a course would train it, and returns its own test accuracy."""
    tn.utils.set_random_seed(0)
    (x, y), (x_test, y_test) = data
    stack = [layers.Flatten(), layers.Dense(32, hidden), layers.Dense(10, activation)]
    model = tn.Sequential([tn.Input(x.shape[1:]), *stack])
    loss = tn.losses.SparseCategoricalCrossentropy(from_logits=not activation)
    model.compile(tn.optimizers.Adam(0.003), loss, metrics=["accuracy"])
    model.fit(scaled(x.astype("f")), y, batch_size=50, epochs=3, verbose=0)
    model.save("m.keras")
    return pytest.approx(model.evaluate(scaled(x_test.astype("f")), y_test, verbose=0)[1])


def unit_columns(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True).clip(1e-9)


@pytest.mark.parametrize(
    ("scaled", "said"),
    [
        (lambda x: x / 255, "--divide-by 255 "),
        (lambda x: x / 127.5 - 1, "(pixels - 127.5) / 127.5"),
        (lambda x: x.swapaxes(1, 2) / 255, "transposed images"),
        (unit_columns, "normalize"),
    ],
)
def test_a_scripts_scaling_is_found(scaled, said, parts, capsys):
    right = script(parts, scaled)
    out, err = run(capsys, "evaluate m.keras --json")
    assert json.loads(out)["accuracy"] == right
    assert said in err
    assert "of mnist's training images" in err


def test_a_model_of_raw_clothes_is_scored_on_those(capsys, monkeypatch):
    right = script(fashion_mnist.load_data(), lambda x: x, hidden="relu")
    out, err = run(capsys, "evaluate m.keras --json")
    assert json.loads(out)["accuracy"] == right
    assert "--divide-by 1 and --form cutout" in err
    monkeypatch.setattr(fashion_mnist, "is_at_hand", lambda: False)
    assert "Give --data" in run(capsys, "evaluate m.keras", status=1).err
    assert accuracy(capsys, "m.keras --data fashion-mnist") == right


@pytest.mark.parametrize(("divisor", "option"), [(1, ""), (16, ""), (16, "--divide-by 16")])
def test_a_model_is_tried_on_the_data_given(divisor, option, parts, capsys):
    dim = [(np.rint(x / 255 * 16), (y + 5) % 10) for x, y in parts]
    np.savez("d.npz", x_train=dim[0][0], y_train=dim[0][1], x_test=dim[1][0], y_test=dim[1][1])
    right = script(dim, lambda x: x / divisor, hidden="relu")
    out, err = run(capsys, f"evaluate m.keras --data d.npz --json {option}")
    assert json.loads(out)["accuracy"] == pytest.approx(right.expected, abs=2 / 560)  # as bytes
    assert "mnist" not in err


def test_sigmoids_are_not_taken_for_logits(parts):
    script(parts, lambda x: x / 255, "sigmoid")
    model, x = tn.models.load_model("m.keras"), parts[1][0][:9] / 255
    outputs = model.predict(x, verbose=0)
    found = tn.study.reports.class_probabilities(model, x)
    np.testing.assert_allclose(found, outputs / outputs.sum(1, keepdims=True), 1e-6)


def test_built_in_classes_are_matched_by_name(capsys):
    (x, y), (x_test, y_test) = fashion_mnist.load_data()
    names = np.array(fashion_mnist.CLASS_NAMES)
    np.savez("d.npz", x_train=x, y_train=names[y], x_test=x_test, y_test=names[y_test])
    run(capsys, "train mnist-mlp --data d.npz --epochs 2 --out run")
    assert accuracy(capsys, "run --data fashion-mnist") == accuracy(capsys, "run --out .") > 0.5
    assert "the model knows Ankle boot" in run(capsys, "evaluate run --data mnist", status=1).err
    with open("predictions.csv", encoding="utf-8") as file:
        assert next(csv.DictReader(file))["image"] == "0"


def test_a_few_scans_get_their_form_and_enough_steps(parts, rng):
    for i, (image, label) in enumerate(zip(*(array[:20] for array in parts[0]))):
        Path("scans", str(label % 2)).mkdir(parents=True, exist_ok=True)
        redraw("photo, thin pen", image, rng, Path("scans", str(label % 2), f"{i}.jpg"))
    chosen = plan("mnist-fast --data scans")
    assert (chosen.facts.form, chosen.batch_size, chosen.epochs) == ("digit", 4, 60)
    given = plan("mnist-fast --data scans --form plain --batch-size 7 --epochs 2")
    assert (given.facts.form, given.batch_size, given.epochs) == ("plain", 7, 2)


@pytest.mark.parametrize("recipe", ["mnist-fast", "mnist-best", "handwriting"])
def test_a_recipe_takes_images_of_8x8(recipe, parts):
    np.savez("d.npz", x=parts[0][0][:50, 2:26:3, 2:26:3], y=parts[0][1][:50] % 2)
    model = plan(f"{recipe} --data d.npz").model
    assert (model.input_shape, model.output_shape) == ((None, 8, 8, 1), (None, 2))


@pytest.mark.parametrize("recipe", ["mnist-mlp", "mnist-fast", "mnist-best"])
def test_the_learning_rate_is_the_peak_and_nothing_else_changes(recipe):
    usual, ours = (plan(recipe + more).model.optimizer for more in ("", " --learning-rate 0.02"))
    rates = np.array([[each.rate_at(step) for step in range(400)] for each in (usual, ours)])
    np.testing.assert_allclose(rates[1], rates[0] * 0.02 / rates[0].max(), 1e-6)
    assert (type(ours), ours.beta_2, ours.weight_decay) == (
        type(usual),
        usual.beta_2,
        usual.weight_decay,
    )


def test_fine_tuning_learns_the_new_and_keeps_the_old(parts, capsys):
    right = script(parts, lambda x: x / 127.5 - 1).expected
    x, y = parts[1]
    np.savez("d.npz", x=np.roll(x[y < 2], 2, 2), y=y[y < 2])
    before, command = Path("m.keras").read_bytes(), "train --from m.keras --data d.npz --epochs 1"
    said = run(capsys, command).out
    assert "mixed in" in said
    assert Path("m.keras").read_bytes() == before
    assert (
        accuracy(capsys, "runs/fine-tuned-1 --data d.npz")
        > float(re.search(r"gets (.*)%", said)[1]) / 100
    )
    assert accuracy(capsys, "runs/fine-tuned-1 --data mnist") > right - 0.05
    assert "already finished" in run(capsys, f"{command} --resume").out
    other = f"{command} --resume --out runs/fine-tuned-1 --learning-rate 0.1"
    assert "learning_rate None, not 0.1" in run(capsys, other, status=1).err


def test_other_classes_get_a_new_output_on_the_old_layers(parts):
    script(parts, lambda x: x / 255)
    np.savez("d.npz", x=parts[1][0], y=np.where(parts[1][1] % 2, "odd", "even"))
    tuned = plan("--from m.keras --data d.npz").model
    assert (tuned.output_shape, tuned.metadata["class_names"]) == ((None, 2), ["even", "odd"])
    kernel = tn.models.load_model("m.keras").get_weights()[0]
    np.testing.assert_array_equal(tuned.get_weights()[0], kernel)


def test_a_run_of_format_1_goes_on_with_its_data_as_it_was_read(parts, capsys):
    x, y = parts[0][0].swapaxes(1, 2)[:100] // 16, parts[0][1][:100]
    np.savez("d.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    then = Examples(x.copy(), y.astype("U1"), np.arange(100))
    prints = [part.fingerprint() for part in tn.datasets.Dataset(then, then).split()]
    settings = {"recipe": "mnist-fast", "epochs": 1, "seed": 0, "backend": tn.backend.name}
    Path("runs/old").mkdir(parents=True)
    Path("runs/old/run.json").write_text(json.dumps(settings | {"form": "plain", "data": prints}))
    assert "Resuming" in run(capsys, "train mnist-fast --data d.npz --resume").out
    metadata = tn.models.load_model("runs/old/model.keras").metadata  # which a backup compares
    assert [*metadata] == ["class_names", "image_shape", "divisor", "form", "data", "held_out_from"]
    trained = json.loads(Path("runs/old/metrics.json").read_text())
    report = json.loads(run(capsys, "evaluate runs/old --json").out)
    assert report["loss"] == pytest.approx(trained["test_loss"], 1e-5)


@pytest.mark.parametrize("option", ["--batch-size 0", "--learning-rate 0", "--learning-rate nan"])
def test_a_bad_setting_is_named(option, capsys):
    assert option.split()[0] in run(capsys, f"train mnist-mlp {option}", status=1).err
