"""The further losses, weights on examples and optimizer options: extremes, and clear errors."""

import numpy as np
import pytest
from helpers import assert_agree, assert_same_bits

import tinynet as tn
from tinynet import layers, losses

BINARY = "binary_crossentropy"


def single(loss, activation=None, optimizer="sgd", metrics=None):
    model = tn.Sequential([tn.Input((1,)), layers.Dense(1, activation, kernel_initializer="ones")])
    model.compile(optimizer, loss, metrics=metrics)
    return model


@pytest.mark.parametrize(
    "loss",
    [
        losses.BinaryCrossentropy(True, 0.1),
        lambda t, p: losses.binary_crossentropy(t, tn.ops.sigmoid(p)),
        lambda t, p: losses.binary_crossentropy(t, tn.ops.sigmoid(p) * 1),
        losses.CategoricalCrossentropy(True, 0.1),
        lambda t, p: losses.MeanSquaredError()(t, p, np.arange(4.0)),
        losses.MeanAbsoluteError(),
    ],
)
def test_gradients(loss, backend, rng):
    result = tn.gradcheck(loss, rng.random((4, 3)), rng.normal(size=(4, 3)))
    assert result, result


@pytest.mark.parametrize("loss", ["mse", "mae", losses.MeanSquaredError()])
def test_a_column_of_outputs_meets_a_vector_of_targets(loss, backend):
    model = single(loss, metrics=["mae"])
    assert model.evaluate([1, 2, 3], [1, 2, 3], verbose=0, sample_weight=[1, 2, 3]) == [0, 0]


@pytest.mark.parametrize(
    "loss", [BINARY, losses.BinaryCrossentropy(True), lambda t, p: losses.binary_crossentropy(t, p)]
)
def test_a_sure_and_wrong_sigmoid(loss, backend):
    model = single(loss, "sigmoid", tn.optimizers.SGD(1e-4))
    x, y = np.tile([1000, -1000], 1500), np.tile([0, 1], 1500)
    assert model.fit(x, y, 3000, verbose=0).history["loss"] == [1000]
    assert_agree(model.get_weights()[0], [[0.9]])


@pytest.mark.parametrize("label", [2, -1, 255, np.nan])
def test_a_binary_label_that_is_no_class(label, backend):
    model, y = single(BINARY, "sigmoid"), np.arange(50.0) % 2
    y[31] = label
    with pytest.raises(ValueError, match=f"label {label} is not a class"):
        model.fit(np.ones(50), y)
    with pytest.raises(ValueError, match=f"label {label} is not a class"):
        model.fit(np.ones(2), [0, 1], validation_data=(np.ones(50), y))
    assert model.optimizer.iterations == 0


def test_a_bad_label_is_found_in_any_piece_of_a_large_set(monkeypatch):
    monkeypatch.setattr(tn.models.checks, "PIECE", 8)
    model = tn.Sequential([layers.Dense(5, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    for label in (5, -1, 2.5, np.nan):
        y = np.arange(50.0) % 5
        y[27] = label
        with pytest.raises(ValueError, match=f"label {label} is not"):
            model.fit(np.ones((50, 1)), y)


def test_one_output_for_classes_names_the_binary_loss():
    for loss in ("categorical_crossentropy", "sparse_categorical_crossentropy"):
        with pytest.raises(ValueError, match=BINARY):
            single(loss, "softmax").fit([1, 2], [0, 1])


def test_sorted_binary_labels_hide_a_class():
    with pytest.raises(ValueError, match=r"Class 1 .*Shuffle"):
        single(BINARY, "sigmoid").fit(np.ones(20), np.arange(20) > 16, validation_split=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": [1, 1]}, r"\(2,\).* 3 rows"),
        ({"sample_weight": [1, np.nan, 1]}, "NaN"),
        ({"sample_weight": np.ones((3, 2))}, r"sample_weight has shape \(2,\)"),
        ({"class_weight": {2: 1.0}}, "names 2; the classes are 0 to 1"),
        ({"class_weight": {"cat": 1.0}}, "names 'cat'"),
        ({"class_weight": [1.0, 2.0]}, "is a dict"),
        ({"class_weight": {0: 1.0}, "sample_weight": [1, 1, 1]}, "no sample_weight"),
        ({"validation_data": np.ones((2, 3))}, r"must be \(x, y\)"),
    ],
)
def test_bad_weights_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        single(BINARY, "sigmoid").fit([1, 2, 3], [0, 1, 1], **options)


def test_weighted_batches_of_unequal_size(backend):
    model = single("mae", optimizer=tn.optimizers.SGD(0.0))
    history = model.fit([5, 10, 3], [0, 0, 0], 2, shuffle=False, verbose=0, sample_weight=[2, 1, 3])
    assert history.history["loss"] == [pytest.approx(29 / 3)]


@pytest.mark.parametrize("option", ["weight_decay", "clipnorm", "global_clipnorm", "clipvalue"])
def test_no_option_lets_a_nan_reach_the_weights(option, backend):
    model = single("mse", optimizer=tn.optimizers.Adam(**{option: 0.5}))
    before = model.get_weights()
    with pytest.raises(FloatingPointError, match="step 1 of epoch 1"):
        model.fit([np.nan] * 3000, np.ones(3000), 1000, verbose=0)
    with pytest.raises(FloatingPointError, match="NaN"):
        model.train_on_batch([1], [np.nan])
    assert_same_bits(model.get_weights(), before)


def test_a_users_schedule(backend):
    class Halving(tn.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.5**step

    model = single("mae", optimizer=tn.optimizers.SGD(Halving()))
    model.fit(np.zeros(3000), np.full(3000, 9), 500, verbose=0)
    assert_agree(model.get_weights()[1], [2 - 2**-5])
    with pytest.raises(TypeError, match="follows a schedule"):
        model.optimizer.learning_rate = 0.1
