"""Ops on symbols, Lambda, masks and constraints. `parity/test_wiring.py` has Keras's numbers."""

import copy
import pickle

import numpy as np
import pytest
from helpers import (
    assert_agree,
    assert_same_bits,
    never_skipping,
    proving_compiled,
    proving_kernels,
    steps_in_python,
)
from PIL import Image

import tinynet as tn
from tinynet import layers, ops
from tinynet.ops.masked_recurrence import masked_recurrence
from tinynet.ops.recurrent import Cell, gru_step, lstm_step, simple_step, steps_of

IDS = np.array([[3, 1, 4, 0, 0], [0, 0, 2, 5, 1], [2, 0, 0, 6, 0], [1, 2, 3, 4, 5], [0] * 5])


def reloaded(model, tmp_path, suffix=".keras", **custom_objects):
    model.save(tmp_path / f"model{suffix}")
    return tn.models.load_model(tmp_path / f"model{suffix}", custom_objects)


# ---- Symbols


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: x[:, -1], (None, 4)),
        (lambda x: x[:, :, [0, 2]], (None, None, 2)),
        (lambda x: x[0], (None, 4)),
        (lambda x: np.arange(4) * x + tn.Tensor(1.0), (None, None, 4)),
        (lambda x: x - ops.mean(x), (None, None, 4)),
        (lambda x: x.sum(), ()),
        (lambda x: x.max((0, 1)) * 2, (4,)),
        (lambda x: ops.transpose(x), (4, None, None)),
        (lambda x: ops.reshape(x[:, 0], (ops.shape(x)[0], 2, 2)), (None, 2, 2)),
        (lambda x: ops.where((x == 0) | ~(x < 1), 1.0, x % 2), (None, None, 4)),
        (lambda x: tn.activations.mish(tn.activations.linear(x)), (None, None, 4)),
        (lambda x: ops.take(np.eye(2), x.argmax(-1) // 2, axis=0), (None, None, 2)),
    ],
)
def test_a_model_of_ops_computes_them(function, shape, rng, tmp_path):
    x, values = tn.Input((None, 4)), rng.normal(size=(5, 6, 4)).astype("float32")
    model, expected = tn.Model(x, function(x)), function(tn.Tensor(values))
    assert model.output_shape == shape
    copies = reloaded(model, tmp_path, ".h5"), tn.models.clone_model(model)
    for each in (model, *copies, pickle.loads(pickle.dumps(model))):
        assert_agree(each(values), expected)


def test_a_symbol_has_no_values():
    x = tn.Input((2,))
    for look in (bool, list, float, np.asarray, lambda x: x.numpy(), lambda x: 1 if x > 0 else 0):
        with pytest.raises(TypeError, match="no values"):
            look(x)
    with pytest.raises(TypeError, match="Layer subclass that holds it"):
        x * tn.Variable(1.0)


def test_ops_in_a_model_train_without_their_python(kernel_backend, rng):
    x = tn.Input((4,))
    y = ops.tanh(layers.Dense(4, kernel_constraint="unit_norm")(x))
    model = tn.Model(x, ops.sum(y[:, ::2] * ops.softmax(y[..., 1:3]), axis=1, keepdims=True))
    model.compile("sgd", "mse")
    with proving_kernels(), proving_compiled(), steps_in_python() as steps:
        model.fit(rng.normal(size=(40, 4)), np.ones(40), 4, verbose=0)
    assert len(steps) < 5 or kernel_backend == "cupy"
    assert_agree(np.linalg.norm(model.get_weights()[0], axis=0), np.ones(4))


def test_a_stated_batch_size(rng, tmp_path):
    def sample(mean):
        return mean + ops.reshape(ops.arange(12.0), (4, 3)) * 0

    x = tn.Input(batch_shape=(4, 2))
    model = tn.Model(x, layers.Lambda(sample, name="z")(layers.Dense(3)(x)))
    assert (model.input_shape, model.output_shape, model.output_names) == ((4, 2), (4, 3), ["z"])
    model.compile("sgd", "mse")
    model.fit(values := rng.normal(size=(8, 2)), np.ones((8, 3)), 4, verbose=0)
    assert_agree(reloaded(model, tmp_path, sample=sample)(values[:4]), model(values[:4]))
    assert tn.Sequential([x, layers.Dense(1)]).predict(values[:3], verbose=0).shape == (3, 1)


# ---- Lambda


def test_lambda_is_loaded_only_by_name(tmp_path):
    def shifted(x, by, training):
        return x + by + bool(training)

    model = tn.Sequential([tn.Input((1,)), layers.Lambda(shifted, arguments={"by": 2})])
    model.add(layers.Lambda(square := lambda x: x * x, output_shape=(1,), name="last"))
    model.add(layers.Lambda(ops.negative))
    assert model(np.ones((1, 1)), training=True).item() == -16
    for known, wanted in (({}, "shifted"), ({"shifted": shifted}, "last")):
        with pytest.raises(ValueError, match=rf"never loads code.*custom_objects={{'{wanted}'"):
            reloaded(model, tmp_path, **known)
    config, known = model.get_config(), {"shifted": shifted, "last": square}
    for each in (
        reloaded(model, tmp_path, **known),
        tn.Sequential.from_config(config, custom_objects=known),
        tn.models.clone_model(model),
    ):
        assert each(np.ones((1, 1))).item() == -9
    with pytest.raises(ValueError, match=r"output_shape is \(2,\), but it gives \(1,\)"):
        layers.Lambda(square, output_shape=(2,))(tn.Input((1,)))


# ---- Masks


@pytest.mark.parametrize("returns", ["last", "sequence", "all"])
@pytest.mark.parametrize(("step", "gates"), [(simple_step, 1), (lstm_step, 4), (gru_step, 3)])
def test_packing_is_the_masked_loop(step, gates, returns, rng):
    shapes = [(5, 5, 2), (2, 3 * gates), (3, 3 * gates), (3 * gates,), (5, 3), (5, 3)]
    x, *weights, h, c = tensors = [tn.Tensor(rng.normal(size=s), True) for s in shapes]
    keys = np.array(7, np.uint32), np.array(8, np.uint32)
    settings = weights, (h, c), Cell(step), returns, returns != "sequence", (0.3, 0.3), keys
    mask = tn.Tensor(IDS > 0)
    results = [
        [y, *tn.gradients((y * y).sum() + c.sum(), tensors)]
        for y in (masked_recurrence(x, mask, *settings), steps_of(x, *settings, mask))
    ]
    for a, b in zip(*results):
        assert_agree(a, b, 1e-10)


def tagger():
    tn.utils.set_random_seed(1)
    ids = tn.Input((None,), dtype="int32")
    x = layers.Embedding(7, 4, mask_zero=True)(ids)
    x, *state = layers.LSTM(3, return_sequences=True, return_state=True)(x)
    x = layers.LSTM(3, return_sequences=True)(x, initial_state=state)
    x = layers.Bidirectional(layers.GRU(2, return_sequences=True))(x)
    model = tn.Model(ids, layers.TimeDistributed(layers.Dense(3, "softmax"))(x))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_padding_changes_nothing(backend, rng):
    x, y = np.tile(IDS[:4], (3, 1)), rng.integers(0, 3, (12, 8))
    wider = np.insert(x, [0, 2, 5], 0, axis=1)
    labels = y[:, [1, 2, 4, 5, 6]]

    def trained(x, y):
        logs = (model := tagger()).fit(x, y, 4, 2, 0).history
        return [logs["loss"], logs["accuracy"], *model.get_weights()]

    with proving_kernels("recurrence"), proving_compiled():
        results = trained(x, labels)
        with never_skipping():
            assert_same_bits(trained(x, labels), results)
        for a, b in zip(trained(wider, y), results):
            assert_agree(a, b, 1e-3)


def test_a_mask_survives_the_skipping_of_python(kernel_backend):
    inner = tn.Sequential([layers.Embedding(7, 2, mask_zero=True), layers.Dense(2)])
    pool = tn.Sequential([layers.Dropout(0.5), layers.GlobalAveragePooling1D()])
    compiled = tn.jit(lambda ids: pool(inner(ids)))
    for ids in (IDS, IDS, IDS, IDS[::-1], IDS[:, ::-1]):
        assert_agree(compiled(tn.Tensor(ids)), pool(inner(ids)))


@pytest.mark.filterwarnings("error")
def test_masks_in_layers_of_your_own():
    class Positions(tn.Layer):
        def call(self, ids):
            return ops.ones((*ids.shape, 2))

        def compute_mask(self, inputs, mask=None):
            return ops.not_equal(inputs, 0)

    class Passes(tn.Layer):
        def __init__(self):
            super().__init__()
            self.supports_masking = True

        def call(self, x):
            return x * 2

    class Counts(tn.Layer):
        def call(self, x, mask=None):
            return ops.sum(x[..., 0] * ops.cast(mask, "float32"), axis=1)

    class Pairs(tn.Layer):
        def call(self, a, b, b_mask=None):
            return a + ops.sum(b_mask, axis=1)

    ids = tn.Input((None,))
    x = Passes()(Positions()(ids))
    assert_agree(tn.Model(ids, Pairs()(Counts()(x), x))(IDS), 3 * (IDS > 0).sum(1))
    assert Counts()(Positions()(IDS), mask=np.ones((5, 5), bool)).tolist() == [5] * 5


@pytest.mark.filterwarnings("error")
def test_a_symbols_mask_is_a_symbol(tmp_path):
    ids = tn.Input((None,))
    model = tn.Model(ids, layers.Embedding(7, 2, mask_zero=True)(ids)._keras_mask)
    assert reloaded(model, tmp_path)(IDS).tolist() == (IDS > 0).tolist()
    assert not hasattr(ids, "_keras_mask")


def test_a_mask_is_not_dropped_silently():
    x = layers.Embedding(7, 2, mask_zero=True)(IDS)
    symbol = layers.Masking()(tn.Input((5, 2)))
    table = layers.Embedding(7, 2, mask_zero=True)
    for drop in (
        lambda: layers.Conv1D(1, 1)(x),
        lambda: layers.Flatten()(symbol),
        lambda: -symbol,
        lambda: layers.Lambda(lambda ids: table(ids) + 1)(tn.Input((5,))),
    ):
        with pytest.warns(UserWarning, match="does not support masking"):
            drop()


def test_masked_steps_may_hold_anything(rng):
    x = rng.normal(size=(5, 5, 2)).astype("float32")
    model = tn.Sequential([layers.Masking(np.nan), layers.GRU(2)])
    padded = tn.Tensor(np.where(IDS[..., None] > 0, x, np.nan), True)
    assert_agree((y := model(padded))[2], model(x[2:3, [0, 3]])[0])
    assert np.isfinite(tn.gradients(y.sum(), model.weights)[0].numpy()).all()
    assert not hasattr(padded, "_keras_mask")


def test_the_two_directions_start_apart():
    layer = layers.Bidirectional(layers.LSTM(2, activation=lambda x: x / 2, name="a"))
    assert layer(np.ones((1, 3, 2))).shape == (1, 4)
    assert [x.name for x in layer.sublayers()] == ["forward_a", "backward_a"]
    assert not np.array_equal(layer.forward_layer.kernel, layer.backward_layer.kernel)


# ---- The rest


def test_a_constraint_of_your_own_runs_at_each_step(backend, rng):
    limit = [1.0]
    layer = layers.Dense(2, kernel_constraint=lambda w: ops.clip(w, -limit[0], limit[0]))
    model = tn.Sequential([tn.Input((3,)), layer])
    model.compile("adam", "mse")
    with proving_kernels():
        for limit[0] in (0.3, 0.2, 0.1, 0.05):
            model.train_on_batch(rng.normal(size=(4, 3)), np.ones((4, 2)))
            assert np.abs(layer.kernel.numpy()).max() == np.float32(limit[0])


def test_taking_the_activation_off():
    model = tn.Sequential([tn.Input((1,)), layers.Dense(2, "softmax", kernel_initializer="ones")])
    model.layers[-1].activation = None
    assert model(np.full((1, 1), 3)).tolist() == [[3, 3]]


def test_clone_function():
    x = tn.Input((2,))
    model = tn.Model(x, layers.Dropout(0.5)(layers.Dense(3)(x))[:, :2] * 2)
    clone = tn.models.clone_model(
        model, clone_function=lambda x: layers.ReLU() if isinstance(x, layers.Dropout) else x
    )
    assert_agree(clone(np.ones((1, 2))), np.maximum(model(np.ones((1, 2))).numpy(), 0))
    assert copy.deepcopy(clone).layers[1].name == model.layers[1].name


def test_summary():
    class Block(tn.Layer):
        def call(self, x, context):
            return x + context

    class Decoder(tn.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.block = layers.Dense(2, name="a"), Block(name="b")

        def call(self, x):
            return self.block(self.dense(x), x)

    (model := Decoder())(np.ones((1, 2)))
    model.summary(70, print_fn=(tables := []).append)
    model.summary(print_fn=tables.append, layer_range=["b", "b"])
    assert {len(line) for line in tables[0].splitlines()[1:7]} == {70}
    assert "a (Dense)" in tables[0]
    assert "a (Dense)" not in tables[1]


def test_plot_model(tmp_path):
    x = tn.Input((2,), name="$x$")
    model = tn.Model(x, tn.Sequential([layers.Dense(2, "relu", name="a")], name="inner")(x) + x)
    shown = {"show_shapes": True, "show_layer_names": True, "expand_nested": True}
    figure = tn.utils.plot_model(model, tmp_path / "model.png", dpi=50, **shown)
    texts = [text.get_text() for text in figure.axes[0].texts]
    assert {r"\$x\$ (InputLayer)", "inner / a (Dense)", "Input: (None, 2), (None, 2)"} <= {*texts}
    assert texts.count("") == 3  # the arrows
    height = Image.open(tmp_path / "model.png").height
    assert abs(height - figure.get_figheight() * 50) < 1  # matplotlib 3.10 rounds down
