"""Losses, metrics, weights on examples, optimizer options and callbacks give Keras's numbers."""

import numpy as np
import pytest
from helpers import assert_agree

import tinynet as tn

CLASSES, BITS, VALUES = "one-hot", "bits", "values"
LOSSES = {  # the loss, the last activation, and the kind of target
    "mse": (lambda k: "mse", None, VALUES),
    "mae": (lambda k: k.losses.MeanAbsoluteError(), None, VALUES),
    "binary": (lambda k: k.losses.binary_crossentropy, "sigmoid", BITS),
    "binary, logits": (lambda k: k.losses.BinaryCrossentropy(True, 0.2), None, BITS),
    "binary, bare": (lambda k: "binary_crossentropy", "hard_sigmoid", BITS),
    "binary, softmax": (lambda k: "binary_crossentropy", "softmax", CLASSES),
    "smoothed": (lambda k: k.losses.CategoricalCrossentropy(False, 0.2), "softmax", CLASSES),
    "logits": (lambda k: k.losses.CategoricalCrossentropy(True), None, CLASSES),
    "sigmoid classes": (lambda k: "categorical_crossentropy", "sigmoid", CLASSES),
    "own": (lambda k: lambda t, p: k.ops.mean(k.ops.exp(p) - t * p, axis=-1), None, BITS),
}
OPTIMIZERS = {
    "adamw": lambda o: o.AdamW(0.01, 0.5),
    "decay": lambda o: o.SGD(0.1, 0.9, weight_decay=0.3),
    "rmsprop momentum": lambda o: o.RMSprop(momentum=0.8),
    "clipnorm": lambda o: o.SGD(clipnorm=10),
    "global_clipnorm": lambda o: o.SGD(global_clipnorm=10),
    "clipvalue": lambda o: o.Adam(clipvalue=0.3),
    "exponential": lambda o: o.AdamW(o.schedules.ExponentialDecay(0.1, 3, 0.5), 0.5),
    "stairs": lambda o: o.SGD(o.schedules.ExponentialDecay(0.1, 3, 0.5, staircase=True)),
    "cosine": lambda o: o.SGD(o.schedules.CosineDecay(0.1, 5, 0.1)),
    "warm-up": lambda o: o.SGD(o.schedules.CosineDecay(0.0, 4, warmup_target=0.1, warmup_steps=3)),
}


def outcomes(keras, units, activation, train, shape=(5,)):
    """What `train` returns for each library, after the weights that it ends with."""
    start = None
    for library in (tn, keras):
        model = library.Sequential([library.Input(shape), library.layers.Dense(units, activation)])
        model.set_weights(start := start or model.get_weights())
        result = train(library, model)
        yield [np.concatenate([w.ravel() for w in model.get_weights()]), *result]


def assert_same_training(*arguments):
    for actual, expected in zip(*outcomes(*arguments), strict=True):
        assert_agree(actual, expected)


def fit(model, *data, **options):
    model.run_eagerly = True  # tracing is what takes Keras time
    history = model.fit(*data, shuffle=False, verbose=0, **options).history
    return [history[key] for key in sorted(history)]


@pytest.mark.parametrize(("loss", "activation", "kind"), LOSSES.values(), ids=LOSSES)
def test_losses_with_sample_weights(loss, activation, kind, keras, rng):
    x, weights = rng.normal(size=(20, 5)).astype("float32"), rng.random(20).astype("float32")
    y = {CLASSES: np.eye(3)[np.arange(20) % 3], BITS: x[:, :3] > 0, VALUES: x[:, :3]}[kind]
    y = y.astype("float32")

    def train(library, model):
        metrics = ["accuracy", "binary_accuracy", library.metrics.RootMeanSquaredError()]
        if (
            library is keras and "binary" in str(loss(tn)).lower()
        ):  # tinynet reads this off the loss
            are_logits = getattr(loss(tn), "from_logits", False) and not activation
            threshold = 0.0 if are_logits else 0.5
            metrics[:2] = [
                keras.metrics.BinaryAccuracy(x, threshold=threshold) for x in metrics[:2]
            ]
        model.compile(library.optimizers.SGD(0.3), loss(library), metrics=metrics)
        scores = fit(model, x, y, 8, sample_weight=weights, validation_split=0.3)
        return [*scores, model.evaluate(x, y, 20, 0, weights), model.train_on_batch(x, y, weights)]

    assert_same_training(keras, 3, activation, train)


@pytest.mark.parametrize("units", [1, 3])
def test_class_weights_and_the_kind_of_accuracy(units, keras, rng):
    x, y = rng.normal(size=(20, 5)).astype("float32"), np.arange(20) % max(units, 2)

    def train(library, model):
        loss = "binary_crossentropy" if units == 1 else "sparse_categorical_crossentropy"
        model.compile("sgd", loss, metrics=["acc"])
        return fit(model, x, y, 8, class_weight={0: 0.2, 1: 3.0}, validation_split=0.3)

    assert_same_training(keras, units, "sigmoid" if units == 1 else "softmax", train)


def test_losses_that_layers_add(keras, rng):
    x, found = rng.normal(size=(20, 5)).astype("float32"), []
    for library in (tn, keras):

        class Small(library.layers.Layer):
            def call(self, x):
                self.add_loss(0.1 * x * x)
                return x

        options = {"kernel_initializer": "identity", "activity_regularizer": "l1"}
        model = library.Sequential(
            [library.layers.Dense(3, **options), library.layers.ReLU(), Small()]
        )
        model.compile("sgd", "mse")
        scores = fit(model, x, x[:, :3], 8, validation_split=0.3, validation_batch_size=4)
        model(x)
        found.append(
            [*scores, *model.get_weights(), sum(np.sum(loss.numpy()) for loss in model.losses)]
        )
    for actual, expected in zip(*found, strict=True):
        assert_agree(actual, expected)


def test_a_weight_for_each_step_of_a_sequence(keras, rng):
    x, y = rng.normal(size=(6, 4, 5)).astype("float32"), rng.integers(3, size=(6, 4))
    weights = rng.random((6, 4)).astype("float32")

    def train(library, model):
        model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
        return fit(model, x, y, 3, sample_weight=weights, validation_data=(x, y, 1 - weights))

    assert_same_training(keras, 3, "softmax", train, (4, 5))


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_optimizer_options_on_identical_gradients(make, keras, backend, rng):
    starts = [rng.normal(size=size).astype("float32") / 100 for size in (2000, 30)]
    ours, theirs = [tn.Tensor(w, True) for w in starts], [keras.Variable(w) for w in starts]
    pairs = [(make(tn.optimizers), ours), (make(keras.optimizers), theirs)]
    for _ in range(8):
        gradients = [rng.normal(size=w.shape).astype("float32") for w in starts]
        for optimizer, weights in pairs:
            optimizer.apply(gradients, weights)
    for actual, expected in zip(ours, theirs):
        assert_agree(actual, expected.numpy())


SCORES = [5, 4, 4.2, 3.95, 4.1, 3, 3.2, 3.1, 2.95, 3.3, 3.4, 3.5, 1, 1]
CALLBACKS = {
    "stop": lambda c: c.EarlyStopping("score", 0.1, 3, mode="min", restore_best_weights=True),
    "baseline": lambda c: c.EarlyStopping("score", 0, 3, 0, "min", 3.5, start_from_epoch=1),
    "plateau": lambda c: c.ReduceLROnPlateau("score", 0.5, 1, 0, "min", 0.1, 2, min_lr=0.002),
    "scheduler": lambda c: c.LearningRateScheduler(lambda epoch, rate: rate * (1 + epoch % 2)),
}


@pytest.mark.parametrize("make", CALLBACKS.values(), ids=CALLBACKS)
def test_callbacks_act_in_the_same_epochs(make, keras, rng):
    x = rng.normal(size=(4, 5)).astype("float32") / 9

    def train(library, model):
        def score(epoch, logs):
            logs["score"] = SCORES[epoch]

        model.compile("sgd", "mse")
        listeners = [library.callbacks.LambdaCallback(on_epoch_end=score), make(library.callbacks)]
        return fit(model, x, x[:, 0] + 1, epochs=len(SCORES), initial_epoch=1, callbacks=listeners)

    assert_same_training(keras, 1, None, train)


@pytest.mark.parametrize("padding", ["pre", "post"])
@pytest.mark.parametrize("truncating", ["pre", "post"])
@pytest.mark.parametrize("maxlen", [None, 2])
def test_pad_sequences(padding, truncating, maxlen, keras):
    arguments = ([[1, 2, 3], [], [4]], maxlen, "int32", padding, truncating, -1)
    ours, theirs = (library.utils.pad_sequences(*arguments) for library in (tn, keras))
    np.testing.assert_array_equal(ours, theirs, strict=True)


def test_metrics_and_losses_outside_fit(keras, rng):
    y, p, weights = (rng.random(shape).astype("float32") for shape in [(6, 3), (6, 3), 6])
    found = []
    for library in (tn, keras):
        metric = library.metrics.MeanAbsoluteError()
        metric.update_state(y, p, weights)
        loss = library.losses.BinaryCrossentropy()(y, p, weights)
        found.append([float(metric(y[:2], p[:2] * 3)), float(loss)])
    assert_agree(*found)
