"""The tools for seeing inside."""

import inspect
import itertools
import linecache
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_agree, assert_same_bits

import tinynet as tn
from tinynet import layers, ops
from tinynet.cli import main
from tinynet.study import cases

LAYER_CASES = cases.collect("LAYER_CASES")


@tn.op
def faulty_cube(x):
    return x.data**3, lambda g, y: g * 3.03 * x * x


@tn.op
def forgets_g(x):
    return x.data.sum() * 2, lambda g, y: ops.ones_like(x) * 2


def classifier(activation="relu", optimizer="sgd"):
    stack = [layers.Dense(256, activation, name="hidden"), layers.Dropout(0.5)]
    model = tn.Sequential([tn.Input((64,)), *stack, layers.Dense(10, "softmax", name="last")])
    model.compile(optimizer, "sparse_categorical_crossentropy")
    return model


@pytest.fixture
def batch(rng):
    return rng.normal(size=(32, 64)).astype("float32"), rng.integers(10, size=32)


# ---- explain


def test_explain_describes_the_step_that_fit_takes(batch, backend):
    model = classifier()
    before = model.get_weights()
    events = tn.explain(model, *batch).events
    assert_same_bits(model.get_weights(), before)
    assert [phase for phase, _ in itertools.groupby(e.phase for e in events)] == [
        "forward",
        "backward",
        "update",
    ]
    assert any(e.is_kernel for e in events) or backend in ("numpy", "double")
    assert all(e.seconds > 0 for e in events[1:])

    # Three products for the last layer, and two for the first, whose input needs no gradient.
    products = 2 * 32 * (2 * 64 * 256 + 3 * 256 * 10)
    assert products < sum(e.arithmetic for e in events[:-1]) < 1.05 * products
    assert events[-1].arithmetic == 2 * model.count_params()

    model.fit(*batch, shuffle=False, verbose=0)
    norms = {(e.layer, name): norm for e in events for name, norm in e.gradients}
    assert_agree(
        norms["hidden", "kernel"], np.linalg.norm(model.get_weights()[0] - before[0]) / 0.01, 1e-3
    )

    for event in events:
        file, line = event.source.split(":")
        path = str(Path(tn.__file__).parent / file)
        assert f"def {event.name}(" in "".join(linecache.getlines(path)[int(line) - 1 :][:2])


def test_explain_finds_a_users_op(batch):
    assert f"test_study.py:{faulty_cube.function.__code__.co_firstlineno}" in str(
        tn.explain(classifier(faulty_cube), *batch)
    )


def test_the_explain_command(capsys):
    assert main(["explain", "mnist-mlp"]) == 0
    assert "(128,784) (784,256) (256) -> (128,256)" in capsys.readouterr().out


# ---- gradcheck


def test_every_layer_has_a_case():
    exported = {kind.__name__ for _, kind in inspect.getmembers(layers, inspect.isclass)}
    assert set(LAYER_CASES) == exported - {"Layer", "Input", "InputLayer"}


@pytest.mark.parametrize("name", LAYER_CASES)
def test_a_layers_gradient(name, backend, rng):
    for case in LAYER_CASES[name]:
        result = tn.gradcheck(case.function, *case.arrays(rng), tolerance=1e-6)
        assert result, result
        assert all(check.analytic.any() for check in result.inputs.values())


def test_the_gradcheck_command_lists_everything(capsys):
    assert main(["gradcheck"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.endswith(" ok")]
    assert sorted(row[1] for row in rows) == sorted([*tn.autodiff.OPS, *LAYER_CASES])


def test_the_gradcheck_command_can_fail(capsys, monkeypatch):
    monkeypatch.setattr(ops.tanh, "function", lambda x: (np.tanh(x.data), lambda g, y: g * (1 - y)))
    assert main(["gradcheck", "dense", "exp"]) == 1
    out = capsys.readouterr().out
    assert "The gradient of tanh" in out
    assert "1 of 2 agree" in out


def test_the_wrong_op_in_a_model_is_named(batch, backend):
    model = tn.Sequential([layers.Dense(4), layers.Dense(3, faulty_cube), layers.Dense(2, "tanh")])
    result = tn.gradcheck(model, batch[0][:2, :5] / 2)
    assert not result
    assert result.culprit == "faulty_cube"
    *_, analytic, _, numeric = str(result).replace(",", "").split()
    assert float(analytic) / float(numeric) == pytest.approx(1.01, 1e-4)


def test_a_rule_that_forgets_g_is_named():
    assert tn.gradcheck(lambda x: forgets_g(x) * 5, [1.0, 2.0]).culprit == "forgets_g"


def test_a_weight_that_leaves_the_graph_is_noticed():
    w = tn.Tensor([1.0, 2.0], requires_grad=True)
    result = tn.gradcheck(lambda x: x * w * w.numpy(), [3.0, 4.0])
    assert (bool(result), result.culprit) == (False, None)
    assert "outside the graph" in str(result)


def test_a_right_model_passes_on_a_real_digit_and_is_left_alone(digits):
    stack = [layers.Conv2D(3, 3, activation="relu"), layers.Conv2D(3, 3, activation="relu")]
    stack += [layers.MaxPooling2D(), layers.BatchNormalization(), layers.Dropout(0.3)]
    stack += [layers.Flatten(), layers.Dense(2)]
    model = tn.Sequential([tn.Input((12, 12, 1)), *stack])
    before = model.get_weights()
    result = tn.gradcheck(lambda x: model(x, training=True), digits[0][:1, :12, :12])
    assert result, result
    assert len(result.inputs) == 9
    assert_same_bits(model.get_weights(), before)
    assert all(w.dtype == "float32" for w in model.weights)


def test_ids_are_not_nudged():
    result = tn.gradcheck(layers.Embedding(4, 2), [[0, 3, 3]])
    assert result, result
    assert list(result.inputs) == ["embeddings #0"]


def test_a_random_function_is_refused(rng):
    with pytest.raises(ValueError, match="another result at each call"):
        tn.gradcheck(lambda x: x * rng.random(), [1.0])


# ---- detect_anomaly


def test_the_first_nan_is_traced_to_its_op_and_line(backend):
    x = tn.Tensor([1.0, -2.0], requires_grad=True)
    with pytest.raises(FloatingPointError) as caught, tn.detect_anomaly():
        y = ops.log(x)
        y.sum()
    first, code, inputs = str(caught.value).splitlines()
    assert first.startswith(f"log produced NaN in the forward pass, at {__file__}:")
    assert (code.strip(), inputs.strip()) == ("y = ops.log(x)", "input 0: shape (2,), from -2 to 1")


def test_a_bad_gradient_is_traced_to_the_forward_line(backend):
    x = tn.Tensor([0.0, 4.0], requires_grad=True)
    pattern = r"gradient of sqrt produced infinity in the backward.*\n +root = ops.sqrt"
    with pytest.raises(FloatingPointError, match=pattern), tn.detect_anomaly():
        root = ops.sqrt(x)
        root.sum().backward()


@pytest.mark.parametrize(
    ("scale", "rate", "cause"),
    [(np.nan, 0.01, "matrix_product was given NaN"), (1e4, 1e38, "optimizer's update produced")],
)
def test_anomalies_in_fit(scale, rate, cause, batch, backend):
    model = classifier(optimizer=tn.optimizers.SGD(rate))
    with pytest.raises(FloatingPointError, match=rf"{cause}.*\n +model.fit"), tn.detect_anomaly():
        model.fit(batch[0] * scale, batch[1], verbose=0)


def test_the_blank_example_that_finds_shapes_is_no_anomaly(batch):
    with tn.detect_anomaly():
        history = classifier(lambda x: x / ops.sqrt((x * x).sum())).fit(*batch, verbose=0)
    assert np.isfinite(history.history["loss"]).all()


def test_infinities_that_are_meant_pass(backend):
    x = tn.Tensor(np.arange(3.0).reshape(1, 3, 1), requires_grad=True)
    with tn.detect_anomaly():
        masked = ops.softmax(ops.where(x > 0, x, -np.inf) * 2, axis=1)
        (ops.max_pool(x, 2, padding="same").sum() + masked.sum()).backward()
    assert_agree(x.grad.numpy().ravel(), [0, 1, 1])


# ---- draw_graph


def test_the_graph_shows_shapes_values_and_gradients(backend):
    w = tn.Tensor([1.0, -2.0], requires_grad=True)
    loss = (w * w * 3).sum()
    loss.backward()
    figure = tn.draw_graph(loss, {"w": w, r"$\bad{$": loss})
    texts = [text.get_text() for text in figure.axes[0].texts]
    at = texts.index("w (2,)")
    assert texts[at + 1 : at + 3] == ["value [1, -2]", "grad [6, -12]"]
    assert texts.count("") == 4  # the arrows
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_large_graph_is_cut_and_no_boxes_overlap():
    chain = [tn.Tensor(1.0, requires_grad=True)] * 3
    for _ in range(2000):
        chain.append(chain[-1] * 0.5 + chain[-3] * 0.5)
    figure = tn.draw_graph(chain[-1])
    boxes = [patch.get_bbox() for patch in figure.axes[0].patches]
    assert f"last {len(boxes)} tensors" in figure.get_suptitle()
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
