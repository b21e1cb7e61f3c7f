"""The tools for seeing inside."""

import inspect
import itertools
import linecache
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_agree, assert_same_bits

import tinynet as tn
from tinynet import layers, ops
from tinynet.backend import setting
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


def test_explain_groups_a_deep_model_by_layer(rng):
    class Twice(layers.Dense):
        def call(self, x):
            return super().call(super().call(x))

    blocks = [tn.Sequential([Twice(4, "tanh", name="twice")], name=f"b{i}") for i in range(13)]
    model, (x, y) = tn.Sequential(blocks), rng.normal(size=(2, 8, 4)).astype("float32")
    model.compile("sgd", "mse")
    slope = tn.gradients(((model(x) - y) ** 2).mean(), [blocks[3].weights[0]])[0].numpy()
    with tn.use_backend("numpy"):
        explained = tn.explain(model, x, y)
    forward, backward = (line for line in str(explained).splitlines() if "b3/twice" in line)
    assert "(8,4) -> (8,4)" in forward and " 640 " in forward  # 2 * (2 * 8 * 4 * 4 + 32 + 32)
    assert f"kernel {np.linalg.norm(slope):.2g}" in backward
    assert explained.text(by="op").count("b3/twice") == 12


def test_explain_finds_a_users_op(batch):
    assert f"test_study.py:{faulty_cube.function.__code__.co_firstlineno}" in str(
        tn.explain(classifier(faulty_cube), *batch)
    )


def test_the_explain_command(capsys):
    assert main(["explain", "mnist-mlp"]) == 0
    out = capsys.readouterr().out
    assert "(128,784) (784,256) (256) -> (128,256)" in out
    assert "fused affine + relu + dropout into dense_block, 3 times" in out


def test_explain_shows_the_program_that_fit_runs(batch):
    model = classifier(optimizer="adam")
    (shown,) = tn.explain(model=model, x=batch[0], y=batch[1]).programs
    with setting(log=(log := [])):
        model.fit(*batch, verbose=0)
    assert len(shown.launches) == len(log[0][0].launches)
    assert (shown.fused, shown.split_at) == (["affine + relu + dropout into dense_block"], None)


def test_explain_says_what_is_not_compiled(batch):
    toy = tn.Sequential([layers.Dense(10, "softmax")])
    toy.compile("sgd", "sparse_categorical_crossentropy")
    explained = tn.explain(toy, *batch)
    assert "over 2,000 examples" in explained.note and len(explained.programs) == 1
    assert not toy.built
    with tn.use_backend("numpy"):
        assert str(tn.explain(toy, *batch)).endswith("The numpy backend compiles nothing.")
    toy.compile("sgd", "sparse_categorical_crossentropy", run_eagerly=True)
    assert str(tn.explain(toy, *batch)).endswith("run_eagerly=True.")


def test_explain_names_the_line_that_splits_a_step(batch):
    def peeking(x):
        y = ops.tanh(x)
        return y if y.max() > 2 else 2 * y

    first, last = tn.explain(classifier(peeking), *batch).programs
    assert (first.split_at, last.split_at) == (
        (__file__, peeking.__code__.co_firstlineno + 2),
        None,
    )
    assert "return y if y.max() > 2" in str(first)


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        (
            lambda x: (x - (x + x.T)) * -x,
            "t1[i,j] = (x1[i,j] - (x1[i,j] + x1[i + 3*j])) * (-x1[i,j])",
        ),
        (lambda x: ops.exp(x).sum(1), "t1[i] = sum over j of exp(x1[i,j])"),
        (lambda x: (x**2)[1, ::-1], "t1[i] = x1[-1*i + 5] * x1[-1*i + 5]"),
    ],
)
def test_explain_gives_a_loops_formula(function, formula):
    (program,) = tn.explain(function, tn.Tensor(np.ones((3, 3), "float32"))).programs
    assert [launch[1:] for launch in program.launches] == [[formula]]


def test_explain_calls_a_function_twice():
    w, optimizer = tn.Variable([1.0, 2.0]), tn.optimizers.SGD(0.25)

    @tn.jit
    def step(scale):
        optimizer.apply(tn.gradients((w * w).sum() * scale, [w]), [w])

    explained = tn.explain(step, scale=1.0)
    assert w.numpy().tolist() == [0.25, 0.5]
    phases = [phase for phase, _ in itertools.groupby(e.phase for e in explained.events)]
    assert phases == ["forward", "backward", "update"]
    assert "update" in explained.programs[-1].ops


@pytest.mark.parametrize("loss", [None, "sparse_categorical_crossentropy", "mse"])
def test_the_explain_command_takes_a_saved_model(loss, tmp_path, capsys):
    model = tn.Sequential([tn.Input((None,)), layers.Embedding(9, 4), layers.Dense(3, "softmax")])
    if loss:
        model.compile("sgd", loss)
    model.save(tmp_path / "model.keras")
    assert main(["explain", str(tmp_path / "model.keras")]) == 0
    out, err = capsys.readouterr()
    assert "made up" in err and "PROGRAM 1" in out
    assert ("BACKWARD" in out) == bool(loss) == ("forward pass" not in err)


def test_the_explain_command_takes_a_function(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (file := tmp_path / "mine.py").write_text(
        "import tinynet as tn\n"
        "def f(x): return tn.ops.sin(x) * x\n"
        "def g(): return f(tn.Tensor([1.0, 2.0]))\n"
        "if __name__ == '__main__': raise SystemExit\n"
    )
    assert main(["explain", f"{file}:g"]) == 0
    assert "t1[i] = sin(x1[i]) * x1[i]" in capsys.readouterr().out
    for end, message in [(":f", "needs arguments"), (":h", "no function 'h'"), ("", "py:FUNCTION")]:
        assert main(["explain", f"{file}{end}"]) == 1
        assert message in capsys.readouterr().err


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
    with_inputs = [name for name, op in tn.autodiff.OPS.items() if op.arity]
    assert sorted(row[1] for row in rows) == sorted([*with_inputs, *LAYER_CASES])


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


def test_the_wrong_op_is_named_inside_and_around_jit():
    def f(x):
        return ops.sin(faulty_cube(x * 2)) + x

    assert tn.gradcheck(tn.jit(f), [0.5]).culprit == "faulty_cube"
    assert tn.jit(lambda x: tn.gradcheck(f, x / 2))(tn.Tensor([1.0])).culprit == "faulty_cube"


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
    before, arrays = model.get_weights(), [w.read() for w in model.weights]
    result = tn.gradcheck(lambda x: model(x, training=True), digits[0][:1, :12, :12])
    assert result, result
    assert len(result.inputs) == 9
    assert_same_bits(model.get_weights(), before)
    assert all(w.read() is array for w, array in zip(model.weights, arrays))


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


@pytest.mark.parametrize("outer", [tn.jit, lambda f: f], ids=["inside", "around"])
def test_an_anomaly_among_compiled_ops_is_traced_to_one(outer):
    loss = tn.jit(lambda w: (ops.sqrt(w * 2) + 1).sum())

    def check():
        y = loss(tn.Tensor([0.0, 4.0], requires_grad=True))
        with tn.detect_anomaly():
            with pytest.raises(FloatingPointError, match=r"^sqrt produced NaN.*\n +loss = "):
                loss(tn.Tensor([-1.0, 4.0]))
            with pytest.raises(FloatingPointError, match="gradient of sqrt produced infinity"):
                y.backward()

    with setting(log=(log := [])):
        outer(check)()
    assert log


@pytest.mark.parametrize(
    ("scale", "rate", "cause"),
    [
        (np.nan, 0.01, "matrix_product was given NaN"),
        (1e4, 1e38, "update produced.* 'hidden/kernel'"),
    ],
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


class Root(layers.Layer):
    def call(self, x):
        return ops.sqrt(x)


@pytest.mark.parametrize(("scale", "what"), [(-1, "^sqrt produced NaN"), (0, "gradient of sqrt")])
def test_an_anomaly_names_its_layer(scale, what, backend):
    inner = tn.Sequential(
        [layers.Dense(2, kernel_initializer="ones"), Root(name="root")], name="block"
    )
    model = tn.Sequential([inner, layers.Dense(1)])
    model.compile("sgd", "mse")
    with (
        pytest.raises(FloatingPointError, match=f"{what}.* layer 'block/root'"),
        tn.detect_anomaly(),
    ):
        model.fit(np.full((4, 3), scale, "float32"), np.ones(4), verbose=0)


ABOVE = np.triu(np.ones((3, 3), bool), 1)


@pytest.mark.parametrize(
    "mask",
    [
        lambda: np.where(ABOVE, -np.inf, 0),
        lambda: tn.Variable(np.where(ABOVE, -np.inf, 0), trainable=False)[None, :3, :3],
        lambda: ops.triu(ops.full((3, 3), -np.inf), 1),
        lambda: ops.triu(ops.ones((3, 3)) * -np.inf, 1),
        lambda: ops.where(ABOVE, -np.inf, 0.0),
    ],
)
def test_an_additive_mask_passes_and_excuses_nothing_else(mask, backend):
    scores = tn.Tensor(np.zeros((3, 3)), requires_grad=True)
    with tn.detect_anomaly():
        weights = ops.softmax((scores + mask()) / 2).reshape(3, 3)
        (weights[1, 0] + ops.log_softmax(scores + mask())[..., 0].sum()).backward()
        with pytest.raises(FloatingPointError, match="exp produced infinity"):
            ops.exp(scores + mask() + 1e3)
        with pytest.raises(FloatingPointError, match="produced NaN"):
            ops.softmax((scores + mask())[..., 1:])  # the first row has nothing left
    assert_agree(weights.numpy()[1], [0.5, 0.5, 0])


@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_an_infinity_in_the_data_is_no_mask(value, batch):
    model, x = classifier(), batch[0]
    x[0, 0] = value
    pattern = "matrix_product was given infinity.* layer 'hidden'"
    with pytest.raises(FloatingPointError, match=pattern), tn.detect_anomaly():
        model(x)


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


def boxes(output):
    return [text.get_text() for text in tn.draw_graph(output).axes[0].texts if text.get_text()]


def neuron(w):
    y = ops.tanh(w * np.array([1.0, 4.0]) + 1)
    return (y * y).sum()


def test_compiled_ops_are_drawn_one_by_one(batch):
    def drawn(function):
        (loss := function(tn.Tensor(0.5, requires_grad=True))).backward()
        return boxes(loss)

    model = classifier()
    for compiled, plain in [
        (lambda: drawn(tn.jit(neuron)), lambda: drawn(neuron)),
        (lambda: tn.jit(drawn)(neuron), lambda: drawn(neuron)),
        (lambda: boxes(model(batch[0][:1])), lambda: boxes(model(tn.Tensor(batch[0][:1])))),
    ]:
        with setting(log=(log := [])):
            assert compiled() == plain()
        assert log


def test_compiled_ops_share_a_box_once_their_weight_has_changed():
    loss = tn.jit(neuron)(w := tn.Tensor(0.5, requires_grad=True))
    w.assign(3.0)
    assert boxes(loss) == ["5 compiled ops", f"value {loss.item():.4g}", "parameter", "value 3"]


def test_a_large_graph_is_cut_and_no_boxes_overlap():
    chain = [tn.Tensor(1.0, requires_grad=True)] * 3
    for _ in range(2000):
        chain.append(chain[-1] * 0.5 + chain[-3] * 0.5)
    figure = tn.draw_graph(chain[-1])
    boxes = [patch.get_bbox() for patch in figure.axes[0].patches]
    assert f"last {len(boxes)} tensors" in figure.get_suptitle()
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
