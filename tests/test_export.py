"""onnxruntime gives what tinynet gives, or the export is refused by name."""

import copy
import json
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from cases import collect, flatten
from helpers import assert_agree
from zoo import MODELS

import tinynet as tn
from tinynet import cli, layers, nests, ops

OP_CASES, LAYER_CASES = flatten(collect("GRADIENT_CASES")), flatten(collect("LAYER_CASES"))
# Only a backward pass calls these. Every other op must export.
NOT_FOR_PREDICTION = {"scatter_add", "col2im", "guarded"}


@pytest.fixture(autouse=True)
def plainly():
    with tn.use_backend("numpy"):
        yield


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def runtime(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options)
    names = [x.name for x in session.get_inputs()]
    return lambda x: session.run(
        None, x if isinstance(x, dict) else dict(zip(names, nests.flatten(x)))
    )


def check(model, path, batches, **options):
    model.export(path, format="onnx", **options)
    run = runtime(path)
    for x in batches:
        with tn.no_grad():
            expected = [y.numpy() for y in nests.flatten(model(x, training=False))]
        found = run(x)
        assert [(y.shape, y.dtype) for y in found] == [(y.shape, y.dtype) for y in expected]
        for pair in zip(found, expected):
            assert_agree(*pair)


def floats(rng, *shape):
    return rng.normal(size=shape).astype("float32")


class Own(layers.Layer):
    def __init__(self, function):
        super().__init__(name="mine")
        self.function = function

    def call(self, x):
        return self.function(x)


def around(function, *shape):
    return tn.Sequential([tn.Input(shape), layers.Dense(shape[-1]), Own(function)])


# ---- The registries


@pytest.mark.parametrize(("name", "case"), OP_CASES.values(), ids=OP_CASES)
def test_every_op(name, case, rng, path):
    arrays = [x.astype("float32")[None] for x in case.arrays(rng)]
    inputs = [tn.Input(x.shape[1:]) for x in arrays]

    class Calls(tn.Model):
        def call(self, xs):
            return case.function(*(x[-1] for x in nests.flatten(xs)))

    (model := Calls())(arrays)
    if name in NOT_FOR_PREDICTION:
        with pytest.raises(ValueError, match="Cannot export"):
            model.export(path, input_signature=inputs)
    else:
        longer = [np.concatenate([np.ones_like(x), x]) for x in arrays]
        check(model, path, [arrays, longer], input_signature=inputs)


@pytest.mark.parametrize(("name", "case"), LAYER_CASES.values(), ids=LAYER_CASES)
def test_every_layer(name, case, rng, path, monkeypatch):
    calls, original = [], layers.Layer.__call__

    def spy(layer, *args, **named):
        calls.extend([(layer, args, named)] * (named.get("training") is True))
        return original(layer, *args, **named)

    with monkeypatch.context() as patch:
        patch.setattr(layers.Layer, "__call__", spy)
        case.function(*(tn.Tensor(x.astype("float32")) for x in case.arrays(rng)))
    (layer, args, named), *_ = calls
    assert type(layer).__name__ == name
    arrays = [x.numpy().astype("float32") for x in nests.flatten(args)]
    inputs = [tn.Input(x.shape[1:]) for x in arrays]
    del named["training"]
    if "mask" in named:
        arrays.append(named["mask"])
        named["mask"] = tn.Input(arrays[-1].shape[1:], dtype="bool")
    starts = [*inputs, named["mask"]] if "mask" in named else inputs
    model = tn.Model(starts, layer(*nests.pack(inputs, args), **named))
    rows = [rng.integers(len(arrays[0]), size=n) for n in (1, 2, 7)]
    check(model, path, [[x[each] for x in arrays] for each in rows])


@pytest.mark.parametrize("name", MODELS)
def test_every_structure_after_training(name, rng, path):
    model, x, y = MODELS[name](tn, rng)
    model.train_on_batch(x, y)
    x = nests.apply(lambda a: a.astype("int32") if a.dtype.kind == "i" else a, x)
    check(model, path, [nests.apply(lambda a, n=n: a[:n], x) for n in (1, 5, 12)])


# ---- Settings that the registries' cases lack

hard, old = "hard_sigmoid", tn.saving.keras2_hard_sigmoid
STACKS = {
    "windows": lambda: [
        layers.Conv2D(3, (3, 2), dilation_rate=2, padding="same"),
        layers.ZeroPadding2D(((2, 1), (0, 1))),
        layers.MaxPooling2D(2, 1),  # for which the padding is zeros, and can win
        layers.Conv2D(2, 1, strides=2, padding="same", use_bias=False),
        layers.AveragePooling2D(3, 2, "same"),
        layers.MaxPooling2D(3, 2, "same"),
        layers.UpSampling2D((3, 2), interpolation="bilinear"),
        layers.BatchNormalization(),
        layers.UpSampling2D((3, 1)),
    ],
    "transposed": lambda: [
        layers.Conv2DTranspose(2, (2, 3), strides=3),
        layers.Conv2DTranspose(2, (3, 1), strides=2, padding="same", output_padding=(1, 0)),
        layers.Conv2DTranspose(2, 3, dilation_rate=2, padding="same"),
        layers.GlobalMaxPooling2D(keepdims=True),
    ],
    "recurrent": lambda: [
        layers.Reshape((-1, 2)),
        layers.Conv1D(3, 3, padding="causal", dilation_rate=2),
        layers.LSTM(3, "relu", old, return_sequences=True, go_backwards=True),
        layers.GRU(3, hard, old, return_sequences=True, reset_after=False),
        layers.GRU(3, return_sequences=True, use_bias=False),
        layers.SimpleRNN(3, "sigmoid"),
    ],
    "flat": lambda: [layers.GroupNormalization(1), layers.Flatten(), layers.Softmax()],
}


@pytest.mark.parametrize("pool", [layers.MaxPooling2D, layers.AveragePooling2D])
@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize("zeros", [1, 3])
def test_a_pool_counts_the_zeros_around_its_input(pool, padding, zeros, rng, path):
    """Older runtimes lose them unless the file prevents it, so `.ci/run` tries one."""
    stack = [layers.Conv2D(2, 1), layers.ZeroPadding2D(zeros), pool(3, 2, padding)]
    check(tn.Sequential([tn.Input((6, 6, 2)), *stack]), path, [floats(rng, 8, 6, 6, 2)])


@pytest.mark.parametrize("name", STACKS)
def test_lengths_that_are_not_fixed_stay_free(name, rng, path):
    model = tn.Sequential([tn.Input((None, None, 2)), *STACKS[name]()])
    model.set_weights([w + rng.uniform(0, 0.3, w.shape) for w in model.get_weights()])
    check(model, path, [floats(rng, *shape, 2) for shape in ((1, 5, 8), (3, 10, 7), (2, 6, 6))])


def test_a_length_that_only_long_inputs_change(rng, path):
    pool = layers.MaxPooling1D(500, padding="same")
    model = tn.Sequential([tn.Input((None, 2)), pool, layers.Flatten()])
    check(model, path, [floats(rng, 2, n, 2) for n in (7, 1200)])


@pytest.mark.parametrize("causal", [False, True])
def test_attention(causal, rng, path):
    x = tokens = tn.Input((None,), dtype="int32")
    x = layers.Embedding(9, 4)(x)
    x = x + layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=causal)
    model = tn.Model(tokens, layers.LSTM(2, return_state=True)(layers.LayerNormalization()(x)))
    check(model, path, [rng.integers(9, size=(n, n + 2), dtype="int32") for n in (1, 6)])
    for wrong in (-1, 9):
        with pytest.raises(Exception, match="out of data bounds"):
            runtime(path)(np.full((1, 5), wrong, "int32"))


def test_a_recurrence_that_onnx_lacks_needs_a_length(rng, path):
    model = tn.Sequential([tn.Input((None, 2)), layers.GRU(2, "softsign", name="steps")])
    with pytest.raises(ValueError, match=r"'steps' .*input_signature"):
        model.export(path)
    check(model, path, [floats(rng, n, 4, 2) for n in (1, 3)], input_signature=[tn.Input((4, 2))])


# ---- A user's code

token, rows = tn.Tensor(np.float32([[[1, 2, 3, 4]]])), np.array([2, 0])
RIGHT = {
    "len": lambda x: x.reshape(len(x), -1) / len(x),
    "size": lambda x: x.reshape(x.size // 2, 2).reshape(x.shape) - x.sum() / x.size,
    "batch statistics": lambda x: (x - x.mean(0)) * x.max(0) + ops.var(x, (0, 1)),
    "pairs": lambda x: (x[:, None] * x[None]).reshape(len(x) ** 2, 12)[::-1],
    "token": lambda x: ops.concatenate([ops.broadcast_to(token, (len(x), 1, 4)), x], 1),
    "zeros": lambda x: ops.concatenate([ops.zeros((x.shape[0], 3, 1)), x, ops.ones_like(x)], -1),
    "own row": lambda x: x[ops.arange(len(x)), ops.argmax(x.sum(-1), 1)],
    "shifted": lambda x: ops.concatenate([x[1:], x[0][None]]) + x[len(x) - 1],
    "slices": lambda x: x[..., None, 3:0:-2][:, ::-1, :, -9:9],
    "indices": lambda x: x[:, rows, 1] + x[:, [[0], [1]], rows][:, 1] + x[:, 0, rows],
    "indices apart": lambda x: x[:, :, None][:, rows, :, rows],
    "constant mask": lambda x: x[:, 1, [True, False] * 2],
    "numpy": lambda x: np.where(x > 0, np.sqrt(np.abs(x)), np.float32([1, 2, 3, 4]) * np.tanh(x)),
    "masks": lambda x: (~(x > 0) | (x > 1) ^ ops.isnan(x)) + ops.logical_and(x, x != 0),
    "integers": lambda x: ops.relu(ops.cast(x * 9, "int32") // -4) % 3 + ops.argmin(x),
    "apart by nothing": lambda x: x[:, 1, ..., rows].T,
    "steps": lambda x: x // 0.3 + x % -0.7 + ops.round(x, 1) + ops.ceil(x) * ops.sign(x),
    "small": lambda x: (ops.log1p(x * 1e-6) + ops.expm1(x * 1e-6)) * 1e6,
    "sorted": lambda x: ops.top_k(ops.floor(x), 3).indices * ops.sort(x)[..., :3],
    "one hot": lambda x: ops.one_hot(ops.argmax(x, -1), 4) * ops.softmax(x, (1, 2)),
    "einsum": lambda x: ops.einsum("b...i,bji->b...j", x, ops.tril(x)),
    "tile": lambda x: ops.tile(x, (1, 2, 1)) + ops.tile(token, (len(x), 1, 1)),
    "values of a weight": lambda x: x * token.numpy().max(),
    "jit": tn.jit(lambda x: x * x),
    "vmap": tn.vmap(lambda x: x @ x.T),
}  # fmt: skip


@pytest.mark.parametrize("name", RIGHT)
def test_a_users_layer(name, rng, path):
    check(around(RIGHT[name], 3, 4), path, [floats(rng, n, 3, 4) for n in (1, 2, 7, 40)])


@tn.op
def in_numpy(x):
    return np.sinc(x.data), None


def hiding_errors(x):
    try:
        return x * float(x.max())
    except Exception:
        return x


def is_special(n):
    return n == settings.sizes.special


settings = SimpleNamespace(sizes=SimpleNamespace(special=4242))
count = tn.Variable(np.zeros(()), trainable=False)
WRONG = {
    "if": (lambda x: x if x.max() > 9 else -x, "reads a tensor's values at .*test_export.py"),
    "item": (lambda x: x / (x.max().item() + 1), "reads"),
    "array": (lambda x: np.asarray(x) * 2, "reads"),
    "copy": (lambda x: tn.Tensor(x.detach()), "reads"),
    "caught": (hiding_errors, "reads"),
    "op": (in_numpy, "your op 'in_numpy'"),
    "one": (lambda x: x if len(x) == 1 else x * 2, "other ops"),
    "large": (lambda x: x * 2 if x.shape[0] > 50_000 else x, "other ops"),
    "just one size": (lambda x: x * (2 if len(x) == 777 else 1), "changes with the input's size"),
    "in a helper": (lambda x: -x if is_special(len(x)) else x, "other ops"),
    "deep copy": (copy.deepcopy, "reads"),
    "multiple": (lambda x: -x if len(x) % 47 == 0 else x, "other ops"),
    "capped": (lambda x: x / min(len(x), 300), "changes with the input's size"),
    "root": (lambda x: x / len(x) ** 0.5, "changes with the input's size"),
    "loop": (lambda x: ops.stack([row * 2 for row in x]), "other ops"),
    "first rows": (lambda x: x - x[:64].mean(0), "whose length varies"),
    "mask": (lambda x: x + x[x > 0].sum(), "mask"),
    "noise": (lambda x: x + tn.random.normal(x.shape), "random"),
    "numpy's noise": (lambda x: x + np.random.default_rng().normal(size=4), "from call to call"),
    "counter": (lambda x: count.assign(count + 1) or x * count, "changes a variable"),
    "gradient": (lambda x: tn.grad(lambda x: (x * x).sum())(x), "gradient"),
}


@pytest.mark.parametrize("name", WRONG)
def test_what_no_file_can_do_is_refused_by_name(name, path):
    function, cause = WRONG[name]
    path.write_text("earlier")
    with pytest.raises(ValueError, match=f"Layer 'mine' .*{cause}"):
        around(function, 3, 4).export(path)
    assert path.read_text() == "earlier"


def test_a_model_that_indexes_with_its_input_takes_integers(rng, path):
    class Table(tn.Model):
        def call(self, ids):
            return {"rows": token[0, 0][ids]}

    (model := Table())(ids := rng.integers(4, size=(3, 2), dtype="int32"))
    check(model, path, [ids, ids[:1]])
    assert [y.name for y in onnx.load(path).graph.output] == ["rows"]


def test_a_branch_on_a_free_length_is_refused(rng, path):
    model = around(lambda x: x * 2 if x.shape[1] > 5000 else x, None, 4)
    with pytest.raises(ValueError, match=r"'mine' looks at a shape.*input_signature"):
        model.export(path)
    check(model, path, [floats(rng, 3, 6, 4)], input_signature=floats(rng, 9, 6, 4))


def test_dropout_that_stays_on_is_refused(path):
    x = tn.Input((4,))
    with pytest.raises(ValueError, match="'always' draws random numbers"):
        tn.Model(x, layers.Dropout(0.5, name="always")(x, training=True)).export(path)


def test_exporting_changes_nothing_on_any_backend(backend, rng, path):
    model, x, y = MODELS["images"](tn, rng, run_eagerly=True)
    model.train_on_batch(x, y)
    before = model.predict(x, verbose=0)
    check(model, path, [x])
    assert model.run_eagerly and np.array_equal(model.predict(x, verbose=0), before)


def test_other_formats_and_names_are_refused(tmp_path):
    model = tn.Sequential([tn.Input((2,)), layers.Dense(1)])
    for name, format in (("a", None), ("a.onnx", "tf_saved_model"), ("a.keras", "onnx")):
        with pytest.raises(ValueError, match="onnx"):
            model.export(tmp_path / name, format)
    with pytest.raises(ValueError, match="no weights yet"):
        tn.Sequential([layers.Dense(1)]).export(tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


def test_the_command(rng, path, capsys):
    model = tn.Sequential([tn.Input((None, 2), name="steps"), layers.LSTM(3, name="last")])
    model.metadata |= {"class_names": ["a", "b", "ç"], "divisor": 255.0}
    model.save(source := str(path.with_suffix(".keras")))
    assert cli.main(["export", source]) == 0
    assert "pixels from 0 to 1" in capsys.readouterr().out
    x = floats(rng, 3, 5, 2)
    assert_agree(runtime(path)(x)[0], model.predict(x, verbose=0))
    assert cli.main(["export", source, "--out", str(path)]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert cli.main(["export", source, str(path), "--overwrite", "--length", "5"]) == 0
    content = onnx.load(path)
    assert json.loads(content.metadata_props[0].value) == model.metadata
    ends = (*content.graph.input, *content.graph.output)
    shapes = {
        x.name: [n.dim_param or n.dim_value for n in x.type.tensor_type.shape.dim] for x in ends
    }
    assert shapes == {"steps": ["batch", 5, 2], "last": ["batch", 3]}
