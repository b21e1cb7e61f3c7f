"""A step whose Python is skipped does exactly what that Python would have done."""

import copy
import functools

import numpy as np
import pytest
from helpers import (
    assert_agree,
    assert_same_bits,
    never_skipping,
    proving_compiled,
    steps_in_python,
)

import tinynet as tn
from tinynet import layers, losses

pytestmark = pytest.mark.usefixtures("kernel_backend")
SPARSE = "sparse_categorical_crossentropy"


def wrapper(y_true, y_pred):
    return losses.sparse_categorical_crossentropy(y_true, y_pred)


def compare_with_ordinary_steps(digits, loss=lambda: SPARSE, extra=list, change=None):
    """Returns the share of the steps whose Python ran."""

    class Change(tn.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            if change and epoch == 3:
                change(self.model)

    def train():
        tn.utils.set_random_seed(0)
        convolution = [layers.Conv2D(6, 5, 2, activation="relu"), layers.MaxPooling2D()]
        head = [layers.Dense(64, "relu"), layers.Dropout(0.3), layers.Dense(10, "softmax")]
        model = tn.Sequential(
            [tn.Input((28, 28, 1)), *convolution, *extra(), layers.Flatten(), *head]
        )
        model.compile("adam", loss(), metrics=["accuracy"])
        x, y = digits[0][:1001], digits[1][:1001]
        history = model.fit(x, y, 16, 8, 0, [Change()], validation_split=0.1)
        return [*model.get_weights(), *history.history.values(), model.optimizer.iterations]

    with never_skipping(), steps_in_python() as steps, proving_compiled():
        ordinary = train()
    with steps_in_python() as calls, proving_compiled():
        assert_same_bits(train(), ordinary)
    return len(calls) / len(steps)


@pytest.mark.parametrize("loss", [SPARSE, losses.SparseCategoricalCrossentropy()])
def test_skipping_keeps_dropout_and_the_short_batch(loss, digits):
    assert compare_with_ordinary_steps(digits, lambda: loss) < 0.15


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model.optimizer, "learning_rate", 0.01),
        lambda model: setattr(model.optimizer, "beta_1", 0.5),
        lambda model: setattr(model.layers[-2], "rate", 0.6),
        lambda model: setattr(model.layers[-2], "rate", np.float32(0.6)),
        lambda model: setattr(model.layers[0], "trainable", False),
        lambda model: setattr(model.layers[0].kernel, "trainable", False),
        lambda model: setattr(model.layers[0].kernel, "regularizer", tn.regularizers.L2(0.1)),
        lambda model: model.set_weights([w / 2 for w in model.get_weights()]),
    ],
)
def test_skipping_follows_a_change(change, digits):
    assert compare_with_ordinary_steps(digits, change=change) < 0.25


def test_skipping_follows_a_change_between_batches(digits):
    class Change(tn.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if batch == 40:
                self.model.optimizer.momentum = 0.5

    def train():
        tn.utils.set_random_seed(0)
        model = tn.Sequential([layers.Flatten(), layers.Dense(10, "softmax")])
        model.compile(tn.optimizers.SGD(momentum=0.9), SPARSE)
        model.fit(*digits, verbose=0, callbacks=[Change()])
        return model.get_weights()

    with never_skipping():
        ordinary = train()
    with proving_compiled(skipped=True):
        assert_same_bits(train(), ordinary)


def test_train_on_batch_is_skipped_and_follows_its_arguments(digits):
    x, y = digits[0][:480].reshape(30, 16, 784).copy(), digits[1][:480].reshape(30, 16)

    def train():
        tn.utils.set_random_seed(0)
        model = tn.Sequential(
            [layers.Dense(32, "elu"), layers.Dropout(0.3), layers.Dense(10, "softmax")]
        )
        model.compile(tn.optimizers.Adam(global_clipnorm=0.5), SPARSE, metrics=["accuracy"])
        scores = []
        for i in range(30):
            if i == 12:
                model.compile(model.optimizer, SPARSE, loss_weights=[0.3], metrics=["accuracy"])
            scores.append(model.train_on_batch(x[i], y[i], np.arange(16) / i if i > 20 else None))
        return model, [*model.get_weights(), scores]

    with never_skipping():
        ordinary = train()[1]
    with steps_in_python() as calls:
        model, skipped = train()
    assert_same_bits(skipped, ordinary)
    assert len(calls) < 15
    assert_same_bits([x.ravel()], [digits[0][:480].ravel()])
    model.trainable = False
    with pytest.raises(ValueError, match="no trainable weights"):
        model.train_on_batch(x[0], y[0], np.ones(16))


def test_an_error_in_a_schedule_keeps_the_steps_before_it(digits):
    def train():
        tn.utils.set_random_seed(0)
        model = tn.Sequential([layers.Flatten(), layers.Dense(10, "softmax")])
        # It is below zero from step 50.
        rate = tn.optimizers.schedules.ExponentialDecay(0.1, 50, -1.0, staircase=True)
        model.compile(tn.optimizers.SGD(rate), SPARSE)
        with pytest.raises(ValueError, match="scheduled learning rate"):
            model.fit(*digits, verbose=0)
        return model.get_weights()

    with never_skipping():
        ordinary = train()
    with proving_compiled(skipped=True):
        assert_same_bits(train(), ordinary)


def test_a_users_layer_runs_at_every_step(digits):
    class Alternating(layers.Layer):
        calls = 0

        def call(self, x):
            self.calls += 1
            return tn.ops.tanh(x) if self.calls % 5 == 0 else x

    assert compare_with_ordinary_steps(digits, extra=lambda: [Alternating()]) == 1


@pytest.mark.parametrize("disguise", [lambda f: f, functools.wraps(losses.get(SPARSE))])
def test_a_users_loss_runs_at_every_step(disguise, digits):
    loss = disguise(lambda y_true, y_pred: wrapper(y_true, y_pred))
    assert compare_with_ordinary_steps(digits, lambda: loss) == 1


def test_a_loss_with_state_runs_at_every_step(digits):
    def make_loss():
        rng = np.random.default_rng(0)
        return lambda y_true, y_pred: wrapper(y_true, y_pred) * rng.random()

    assert compare_with_ordinary_steps(digits, make_loss) == 1


def test_a_loss_that_reads_the_step_count_runs_at_every_step(digits):
    optimizer = tn.optimizers.SGD(0.0)

    def annealed(y_true, y_pred):
        smoothing = optimizer.iterations / 100
        return losses.categorical_crossentropy(y_true, y_pred, label_smoothing=smoothing)

    def train():
        tn.utils.set_random_seed(0)
        optimizer.iterations = 0
        model = tn.Sequential([layers.Flatten(), layers.Dense(10, "softmax")])
        model.compile(optimizer, annealed)
        return model.fit(digits[0], tn.utils.to_categorical(digits[1]), verbose=0).history

    with tn.use_backend("numpy"):
        ordinary = train()
    with proving_compiled():
        assert_agree(train()["loss"], ordinary["loss"])


def test_a_loss_with_ops_on_its_targets(digits):
    def scaled(y_true, y_pred):
        return wrapper(y_true, y_pred) * tn.ops.exp(-y_true / 9)

    assert compare_with_ordinary_steps(digits, lambda: scaled) == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.set_weights([w / 2 for w in model.get_weights()]),
        lambda model: setattr(model.layers[1], "activation", tn.ops.tanh),
        lambda model: setattr(model.layers[1], "activation", lambda x: x * 2),
        lambda model: model.add(layers.Dense(3)),
        lambda model: model.add(layers.Activation("exponential")),
    ],
)
def test_repeated_predictions_follow_their_input_and_any_change(change, digits):
    stack = [layers.Flatten(), layers.Dense(32, "relu"), layers.Dense(10, "softmax")]
    model, x = (
        tn.Sequential([tn.Input((28, 28, 1)), *stack]),
        digits[0][:30].reshape(6, 5, 28, 28, 1),
    )
    for _ in range(2):
        answers = [model.predict(batch, verbose=0) for batch in x]
        with never_skipping():
            assert_same_bits(answers, [copy.deepcopy(model).predict_on_batch(batch) for batch in x])
        with tn.use_backend("numpy"):
            assert_agree(answers, [model(batch).numpy() for batch in x])
        change(model)
