"""Functional models, subclasses, freezing, and what a model leaves behind."""

import copy
import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from helpers import (
    assert_agree,
    assert_same_bits,
    proving_compiled,
    proving_kernels,
    python,
    steps_in_python,
)
from zoo import KERNELS, MODELS

import tinynet as tn
from tinynet import layers, nests
from tinynet.models.training import Loop

SPARSE = "sparse_categorical_crossentropy"


def stack():
    tn.utils.set_random_seed(0)
    head = [layers.Dense(64), layers.ReLU(), layers.Dropout(0.3), layers.Dense(10, "softmax")]
    return [
        layers.Conv2D(4, 5, 2, activation="relu"),
        layers.MaxPooling2D(),
        layers.Flatten(),
        *head,
    ]


def functional(parts, shape=(28, 28, 1)):
    x = inputs = tn.Input(shape)
    for layer in parts:
        x = layer(x)
    return tn.Model(inputs, x)


class Chain(tn.Model):
    def __init__(self, parts):
        super().__init__()
        self.parts = parts

    def call(self, x):
        for layer in self.parts:
            x = layer(x)
        return x


class WithOps(Chain):
    def call(self, x, training=False):
        conv, pool, _, hidden, _, dropout, scores = self.parts
        x = tn.ops.reshape(pool(conv(x)), (-1, 144))
        return scores(dropout(tn.activations.relu(hidden(x)), training=training))


def trained(model, digits, **options):
    model.shuffle_seed = 0
    model.compile("adam", SPARSE)
    model.fit(digits[0][:640], digits[1][:640], 16, 2, verbose=0, **options)
    return model.get_weights()


def test_a_functional_chain_is_fused_and_skipped(kernel_backend, digits):
    expected = trained(tn.Sequential(stack()), digits)
    with proving_kernels("conv_block", "dense_block"), steps_in_python() as calls:
        assert_same_bits(trained(functional(stack()), digits), expected)
    assert len(calls) < 10


@pytest.mark.parametrize("make", [Chain, WithOps])
def test_a_subclass_trains_alike_and_runs_at_every_step(make, kernel_backend, digits):
    expected = trained(tn.Sequential(stack()), digits)
    with (
        proving_kernels("conv_block", "dense_block"),
        proving_compiled(),
        steps_in_python() as calls,
    ):
        found = trained(make(stack()), digits)
    for actual, wanted in zip(found, expected, strict=True):
        assert_agree(actual, wanted)
    assert len(calls) == 80


def test_a_subclass_follows_a_change_of_its_settings(digits):
    class Switch(Chain):
        def call(self, x):
            for i, layer in enumerate(self.parts):
                x = x * self.gain if i == 3 else x
                x = layer(x)
            return x

    model, gains = Switch(stack()), []
    model.gain, x = 1.0, digits[0][:320]

    def change(batch, logs):
        model.gain = float(batch % 3)
        gains.append(-np.log(model(x[batch * 16 :][:16]).numpy()[:, 0]).mean())

    model.compile("sgd", SPARSE)
    callback = tn.callbacks.LambdaCallback(on_test_batch_begin=change)
    loss = model.evaluate(x, np.zeros(320), 16, 0, callbacks=[callback])
    assert len(gains) == 20
    assert_agree(loss, np.mean(gains))


@pytest.mark.parametrize("name", MODELS)
def test_every_structure_trains_alike_on_every_backend(name, kernel_backend):
    def train():
        tn.utils.set_random_seed(0)
        model, x, y = MODELS[name](tn, np.random.default_rng(0))
        history = model.fit(x, y, 4, 3, verbose=0, sample_weight=np.arange(12) / 6).history
        return [*history.values(), *nests.flatten(model.predict(x, 5, verbose=0))]

    with proving_kernels(*KERNELS[name]), proving_compiled():
        found = train()
    with tn.use_backend("numpy"):
        for actual, expected in zip(found, train(), strict=True):
            assert_agree(actual, expected)


def test_an_output_inside_a_chain_is_not_fused_away(backend, rng):
    model = tn.Sequential([tn.Input((3,)), layers.Dense(4, name="raw"), layers.ReLU()])
    probe = tn.Model(model.inputs, [model.get_layer("raw").output, model.layers[1].output])
    raw, rectified = probe.predict(rng.normal(size=(9, 3)), verbose=0)
    assert raw.min() < 0
    assert_same_bits(rectified, np.maximum(raw, 0))


def test_a_model_cut_from_the_middle_of_another(rng, tmp_path):
    whole = functional([layers.Dense(4), layers.Dense(5, name="cut"), layers.Dense(2)], (3,))
    front = tn.Model(whole.input, whole.layers[1].output)
    tn.Model(whole.get_layer("cut").input, whole.output).save(tmp_path / "back.keras")
    back, x = tn.models.load_model(tmp_path / "back.keras"), rng.normal(size=(6, 3))
    assert_same_bits(back(front(x)), whole(x))


def test_unknown_lengths(backend):
    model = functional([layers.Conv2D(2, 40), layers.MaxPooling2D()], (None, 41, 1))
    assert model.output_shape == (None, None, 1, 2)
    assert [model.predict(np.ones((2, n, 41)), verbose=0).shape[1] for n in (43, 51)] == [2, 6]
    with pytest.raises(ValueError, match="unknown length"):
        functional([layers.Flatten(), layers.Dense(1)], (None, 3))


def test_training_reaches_nested_layers_unless_a_call_says_otherwise():
    x = np.ones((2, 50))
    assert (Chain([Chain([layers.Dropout(0.5)])])(x, training=True).numpy() == 0).any()
    assert (Chain([Chain([layers.Dropout(0.5)])])(x).numpy() == 1).all()
    inputs = tn.Input((50,))
    always, never = (layers.Dropout(0.5)(inputs, training=flag) for flag in (True, False))
    model = tn.Model(inputs, [always, never])
    for training in (True, False):
        assert [y.numpy().min() for y in model(x, training=training)] == [0, 1]


def test_freezing_reaches_nested_layers(backend, rng):
    model, x, y = MODELS["nested"](tn, rng)
    base = model.layers[1]
    before = base.get_weights()
    model.fit(x, y, verbose=0)
    assert_same_bits(base.get_weights(), before)
    base.trainable = True
    assert [w.name for w in base.non_trainable_weights] == ["moving_mean", "moving_variance"]
    model.fit(x, y, verbose=0)
    assert not any(map(np.array_equal, base.get_weights()[2:], before[2:]))
    model.trainable = False
    with pytest.raises(ValueError, match="no trainable weights"):
        model.fit(x, y)


def test_building_by_hand_makes_the_weights_once():
    dense, model = layers.Dense(2), Chain([layers.Dense(3)])
    for each in (dense, model):
        each.build((None, 4))
        assert len(each.weights) == 2
        each(np.ones((1, 4)))
        assert len(each.weights) == 2


def test_pop_and_add_rewire_a_sequential():
    model = tn.Sequential([layers.Dense(4, input_dim=3), layers.Dense(2)])
    model.pop()
    model.add(layers.Dense(7))
    assert model.predict(np.ones((1, 3)), verbose=0).shape == (1, 7)
    assert model.count_params() == 16 + 35


def test_a_list_of_rows_is_one_input(rng):
    x = rng.normal(size=(4, 3))
    for given in (list(x), [x], x.tolist()):
        model = tn.Sequential([layers.Dense(1, kernel_initializer="ones")])
        for _ in ("unbuilt", "built"):
            assert_agree(model.predict(given, verbose=0), x.sum(1, keepdims=True))


def test_faults_in_the_wiring_are_named():
    a, b = tn.Input((2,), name="a"), tn.Input((2,), name="b")
    with pytest.raises(ValueError, match="need 'b', which is not among the inputs"):
        tn.Model(a, a + b)
    with pytest.raises(ValueError, match="Two layers are named 'twin'"):
        tn.Model(a, layers.Dense(1, name="twin")(layers.Dense(1, name="twin")(a)))
    with pytest.raises(TypeError, match="Layer subclass"):
        np.asarray(a)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: ({"word": x["words"]}, y), r"'word'.*\['facts', 'words'\]"),
        (lambda x, y: (x["words"], y), r"one entry for each of \['facts', 'words'\]"),
        (lambda x, y: (x | {"facts": x["facts"][:5]}, y), r"unequal.*\(5, 3\).*\(12, 5\)"),
        (lambda x, y: (x | {"facts": x["words"]}, y), r"'facts' must have shape \(None, 3\)"),
        (lambda x, y: (x | {"words": x["words"] + 1}, y), "id 60"),
        (lambda x, y: (x, y[::-1]), r"\(12, 2\).*'kind'.*\(12, 1\)"),
        (lambda x, y: (x, {"kind": y[0]}), "target .* is missing"),
    ],
)
def test_faults_in_several_inputs_and_targets_are_named(change, message, rng):
    model, x, y = MODELS["branches"](tn, rng)
    with pytest.raises(ValueError, match=message):
        model.fit(*change(x, y))
    assert model.optimizer.iterations == 0


@pytest.mark.parametrize("name", MODELS)
def test_a_copy_is_independent(name, rng):
    model, x, y = MODELS[name](tn, rng)
    model.fit(x, y, verbose=0)
    twin, before = copy.deepcopy(model), model.get_weights()
    twin.fit(x, y, verbose=0)
    assert_same_bits(model.get_weights(), before)
    model.fit(x, y, verbose=0)
    assert_same_bits(twin.get_weights(), model.get_weights())


def test_keras_import_spellings():
    python(
        "-c",
        """
import sys
import tinynet as keras
from tinynet import Input, Model, Sequential, layers, regularizers
from tinynet.callbacks import Callback, EarlyStopping, ModelCheckpoint
from tinynet.layers import InputLayer, Layer
from tinynet.models import Model, Sequential, clone_model, load_model
from tinynet.optimizers import AdamW
from tinynet.optimizers.schedules import CosineDecay, ExponentialDecay
from tinynet.preprocessing.sequence import pad_sequences
from tinynet.regularizers import l1, l1_l2, l2
from tinynet.saving import load_model, register_keras_serializable
from tinynet.utils import pad_sequences, register_keras_serializable, to_categorical
keras.optimizers.schedules.LearningRateSchedule, keras.Layer, keras.utils.clear_session()
assert not {"h5py", "numba"} & set(sys.modules)
""",
    )


# ---- Memory


@pytest.fixture
def no_cycle_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("make", [tn.Sequential, functional, Chain])
def test_a_dropped_model_is_freed_at_once(
    make, backend, digits, no_cycle_collector, monkeypatch, tmp_path
):
    watched, run = [], Loop.run
    monkeypatch.setattr(
        Loop, "run", lambda *args: watched.append(weakref.ref(args[0])) or run(*args)
    )
    model = make(stack())
    callbacks = [tn.callbacks.EarlyStopping(), tn.callbacks.BackupAndRestore(tmp_path)]
    trained(model, digits, validation_split=0.3, callbacks=callbacks)
    model.save(tmp_path / "model.keras")
    loaded = tn.models.load_model(tmp_path / "model.keras", {"Chain": Chain})
    for each in (model, loaded):
        watched += map(weakref.ref, [*each.walk(), *each.weights, each.optimizer])
    del model, loaded, each, callbacks
    assert [ref() for ref in watched if ref() is not None] == []


@pytest.fixture
def traced():
    tracemalloc.start()
    yield
    tracemalloc.stop()


def wide(inputs=784):
    model = tn.Sequential(
        [tn.Input((inputs,)), layers.Dense(32, "relu"), layers.Dense(10, "softmax")]
    )
    model.compile("adam", SPARSE, metrics=["accuracy"])
    return model


def test_memory_is_flat_over_epochs_and_models(digits, request, no_cycle_collector):
    x, y = digits[0][:128].reshape(128, -1), digits[1][:128]
    wide().fit(x, y, epochs=2, verbose=0, validation_split=0.25)  # compiles the kernels
    request.getfixturevalue("traced")
    used = []
    note = tn.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: used.append(tracemalloc.get_traced_memory()[0])
    )
    wide().fit(x, y, 32, 50, 0, [note], 0.25)
    assert used[-1] - used[5] < 100_000  # one copy of the weights
    for _ in range(200):
        wide().fit(x[:96], y[:96], 32, 1, 0, [note])
    assert used[-1] - used[55] < 1_000_000  # where a model that stayed would take 500 kB


@pytest.mark.parametrize("loss", [SPARSE, "mse"])
def test_fit_makes_no_copy_of_a_memory_map(loss, request, tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.uint8, (40_000, 784))
    y = x if loss == "mse" else np.arange(len(x)) % 784
    model = tn.Sequential([layers.Dense(8), layers.Dense(784)])
    model.compile("sgd", tn.losses.SparseCategoricalCrossentropy(True) if loss == SPARSE else loss)
    options = {"verbose": 0, "validation_split": 0.5}
    model.fit(x[:1600], y[:1600], 200, **options)  # compiles the kernels
    request.getfixturevalue("traced")
    model.fit(x, y, 200, callbacks=[tn.callbacks.BackupAndRestore(tmp_path)], **options)
    assert tracemalloc.get_traced_memory()[1] < x.nbytes / 2
