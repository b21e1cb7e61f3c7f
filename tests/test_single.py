"""A compiled call on one batch answers, fails and differentiates as a plain one does."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import assert_agree, assert_same_bits, proving_compiled

import tinynet as tn
from tinynet import cuts, layers
from tinynet.models.graph import Graph


@pytest.fixture(autouse=True)
def on_numba():
    with tn.use_backend("numba"):
        yield


@pytest.fixture
def images(digits):
    return digits[0][:6, None]


def classifier(activation="softmax", **options):
    hidden = [layers.Dense(32, "relu", **options), layers.BatchNormalization(), layers.Dropout(0.5)]
    last = layers.Dense(10, activation)
    return tn.Sequential([tn.Input((28, 28, 1)), layers.Flatten(), *hidden, last])


def readably(function, *args):
    with tn.use_backend("numpy"):
        return function(*args)


@pytest.mark.parametrize("call", ["__call__", "predict_on_batch"])
def test_later_calls_are_skipped_even_as_the_model_trains(call, images, monkeypatch):
    model = classifier()
    model.compile("sgd", "sparse_categorical_crossentropy")
    runs, run, counts = [], Graph.run, []
    monkeypatch.setattr(Graph, "run", lambda *args: runs.append(1) or run(*args))
    answers, expected = [], []
    for x in images:
        model.train_on_batch(images[:, 0], np.arange(6))
        expected.append(readably(model, x).numpy())
        runs.clear()
        answers.append(getattr(model, call)(x))
        counts.append(len(runs))
    assert counts[0] > 0
    assert counts[2:] == [0] * 4
    assert_agree(answers, expected)


@pytest.mark.parametrize(
    ("activation", "loss"),
    [
        ("softmax", tn.losses.categorical_crossentropy),
        ("sigmoid", tn.losses.binary_crossentropy),
        (None, tn.losses.mean_squared_error),
    ],
)
def test_gradients_through_skipped_calls(activation, loss, images):
    model, target = classifier(activation), np.eye(10, dtype="float32")[3:4]
    model.layers[-1].kernel.assign(50 * model.layers[-1].kernel)  # so that the logits matter

    def total():
        outputs = [model(x) for x in images]
        return sum(loss(target, y).sum() + (y * y * outputs[0]).sum() for y in outputs)

    def results():
        slopes = tn.gradients(total(), model.trainable_weights, record=True)
        return [total(), *slopes, *tn.gradients((slopes[-1] ** 2).sum(), model.weights[-1:])]

    for actual, expected in zip(results(), readably(results), strict=True):
        assert_agree(actual, expected)
    results = [y for y in cuts.behind([total()]) if y.node]
    inputs = [(x, y) for y in results for x in y.node.inputs if x is not None and x.node]
    assert all(x.node.serial < y.node.serial for x, y in inputs)


def test_a_change_of_weights_before_the_backward_pass_is_noticed(images):
    model = classifier()
    y = model(images[0])
    before = tn.losses.sparse_categorical_crossentropy([1], y).item()
    model.set_weights([w / 2 for w in model.get_weights()])
    loss = tn.losses.sparse_categorical_crossentropy([1], y)
    assert loss.item() == before
    with pytest.raises(RuntimeError, match="updated after the forward pass"):
        loss.backward()


def test_the_backward_pass_is_that_of_the_settings_at_the_call(images):
    model = classifier()
    expected = readably(lambda: tn.gradients(model(images[0])[0, 1], model.weights[:1]))
    y = model(images[0])
    model.layers[1].activation = tn.ops.tanh
    assert_agree(tn.gradients(y[0, 1], model.weights[:1]), expected)


def test_an_input_changed_afterwards_keeps_its_gradient(images):
    model, x = classifier(None), images[0].copy()
    y = model(x)
    x[...] = 0
    expected = readably(lambda: tn.gradients(model(images[0]).sum(), model.weights[:1]))
    assert_agree(tn.gradients(y.sum(), model.weights[:1]), expected)


def test_what_is_tracked_and_what_is_added_to_the_loss(images):
    model = classifier()
    with tn.no_grad():
        assert not model(images[0]).requires_grad
    assert np.any(model(images[0], training=True).numpy() != model(images[0]).numpy())
    model.trainable = False
    assert not model(images[0]).requires_grad

    model = classifier(activity_regularizer="l2")
    for x in images:
        model(x)
        found = model.losses
        readably(model, x)
        assert_agree(found, model.losses)


def test_bad_calls_fail_after_good_ones(images):
    model = classifier()
    words = tn.Sequential([tn.Input((3,)), layers.Embedding(500, 32), layers.Flatten()])
    for x in images:
        model.predict(x, verbose=0)
        words.predict(np.array([[1, 2, 3]]), verbose=0)
    for call in (model, model.predict_on_batch):
        for _ in range(2):
            with pytest.raises(ValueError, match="shape"):
                call(images[0][:, 1:])
        with pytest.raises((TypeError, ValueError), match="real numbers"):
            call(images[0].astype(complex))
    for options in ({"batch_size": 0}, {"verbose": 7}):
        with pytest.raises(ValueError, match=next(iter(options))):
            model.predict(images[0], **options)
    for call in (words, words.predict_on_batch):
        with pytest.raises(ValueError, match="500"):
            call(np.array([[1, 2, 500]]))


@pytest.mark.parametrize("dtype", ["uint8", "bool", "float64", ">f4"])
def test_any_kind_of_array(dtype, images):
    model, clean = classifier(), (images[:, 0] > 0.5).astype("float32")
    strided = np.repeat(clean, 2, axis=-1).astype(dtype)[..., :1]
    for x in (clean.astype(dtype), strided):
        for size in (6, 6, 6, 1):
            assert_same_bits(model.predict(x, size, 0), model.predict(clean, size, 0))
        assert_same_bits(model(x[:1]), model(clean[:1]))


def test_threads_get_their_own_answers(images):
    model = classifier()
    expected = [model(x) for x in images] * 50
    with ThreadPoolExecutor(3) as threads:
        assert_same_bits(threads.map(model, [*images] * 50), expected)


@pytest.mark.parametrize("how", ["wired", "default"])
def test_a_layer_that_always_trains(how, images):
    class Always(layers.Dropout):
        def call(self, inputs, training=True):
            return super().call(inputs, training)

    inputs = tn.Input((28, 28, 1))
    x = layers.Dense(32)(layers.Flatten()(inputs))
    model = tn.Model(
        inputs, layers.Dropout(0.5)(x, training=True) if how == "wired" else Always(0.5)(x)
    )
    outputs = [model(images[0]) for _ in range(4)]
    assert len({y.numpy().tobytes() for y in outputs}) == 4
    for y in outputs:
        assert_same_bits(tn.gradients(y.sum(), model.weights[1:]), 2.0 * (y.numpy() != 0))


def test_augmentation_is_as_in_a_call_on_a_tensor(images):
    def outputs(wrapped):
        tn.utils.set_random_seed(0)
        model = tn.Sequential([tn.Input((28, 28, 1)), layers.RandomRotation(0.2), classifier(None)])
        return [model(wrapped(x)) for x in images]

    assert_agree(outputs(np.asarray), outputs(tn.Tensor))


def used(model, images):
    model.compile("sgd", "sparse_categorical_crossentropy")
    for x in images:
        model(x)
        model.train_on_batch(x, [1])
    return model


def test_programs_are_neither_copied_nor_in_a_cycle(images):
    model = used(classifier(), images)
    before = model(images[0]).numpy()
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_same_bits(other(images[0]), before)
        assert np.any(used(other, images)(images[0]).numpy() != before)
    assert_same_bits(model(images[0]), before)
    watched = weakref.ref(model)
    gc.disable()
    try:
        del model
        assert watched() is None
    finally:
        gc.enable()


def test_a_shallow_copy_runs_its_own_program(images):
    model, x = used(classifier(), images), images[0]
    expected = model.predict(x, verbose=0)
    other = copy.copy(model)
    other.call = lambda x: 2 * model(x)
    for _ in range(3):
        assert_same_bits(model.predict(x, verbose=0), expected)
        assert_agree(other.predict(x, verbose=0), 2 * expected)


def test_predictions_follow_the_backend_and_the_weights(images):
    model = classifier()
    for name in ("numba", "double", "numba", "numpy", "double", "numba"):
        model.set_weights([w * 0.9 for w in model.get_weights()])
        with tn.use_backend(name):
            found = [model.predict(x, verbose=0) for x in images]
            assert_agree([model(x).numpy() for x in images], found)
        assert_agree(found, [readably(model, x).numpy() for x in images])


def test_threads_get_their_own_predictions(images):
    model = classifier()
    expected = [model.predict_on_batch(x) for x in images] * 50
    with ThreadPoolExecutor(3) as threads:
        assert_same_bits(threads.map(model.predict_on_batch, [*images] * 50), expected)


def test_an_optimizer_used_by_hand_can_be_copied_and_is_in_no_cycle():
    def step(optimizer, w):
        optimizer.apply([w.detach()], [w])
        return w.numpy()

    pair = tn.optimizers.AdamW(), tn.Variable(np.linspace(-1, 1, 20_000, dtype="float32"))
    with proving_compiled():
        step(*pair), step(*pair)
    copies = [copy.deepcopy(pair), pickle.loads(pickle.dumps(pair))]
    assert_same_bits([step(*each) for each in copies], [step(*pair)] * 2)
    watched = weakref.ref(pair[0])
    gc.disable()
    try:
        del pair
        assert watched() is None
    finally:
        gc.enable()
