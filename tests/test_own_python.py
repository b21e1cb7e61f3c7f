"""A user's Python runs at every step, every change counts, and trial runs leave no trace."""

import functools
import sys
from unittest import mock

import numpy as np
import pytest
from helpers import assert_agree, assert_same_bits, proving_compiled, proving_kernels

import tinynet as tn
from tinynet import layers, ops

SPARSE = "sparse_categorical_crossentropy"


@pytest.fixture
def x(rng):
    return rng.normal(size=(320, 8)).astype("float32")


class Own(tn.Model):
    def __init__(self, compute):
        super().__init__()
        self.compute, self.dense = compute, layers.Dense(1)

    def call(self, x):
        return self.compute(self, x)


@pytest.mark.parametrize(
    "compute",
    [
        lambda self, x: self.dense(x * (x != -999)),
        lambda self, x: self.dense(x / 255 if ops.less(ops.min(x), -100) else x),
    ],
)
def test_predict_gives_what_a_call_gives(compute, backend, x):
    x[::3, 0], model = -999, Own(compute)
    with proving_kernels("dense_block"):
        assert_agree(model.predict(x, verbose=0), model(x).numpy())


def test_a_layer_that_is_called_for_its_loss(backend, x):
    class Penalty(layers.Layer):
        def call(self, z):
            self.add_loss(ops.mean(z * z))
            return z

    model = Own(lambda self, x: (self.penalty(x), self.dense(x))[1])
    model.penalty = Penalty()
    model.compile("sgd", "mse")
    assert_agree(model.evaluate(x, model(x).numpy(), verbose=0), np.mean(x * x))


def test_a_loss_and_a_layer_that_keep_count(backend, x):
    class Total(tn.Metric):
        def reset_state(self):
            self.seen = []

        def update_state(self, values):
            self.seen.append(len(values))

    mean, total, calls = tn.metrics.Mean(), Total(), tn.Variable(0, trainable=False)

    def loss(y_true, y_pred):
        mean.update_state(y_true)
        calls.assign_add(1)
        return tn.losses.mean_squared_error(y_true, y_pred)

    class Counting(layers.Layer):
        def build(self, shape):
            self.rows = self.add_weight((), "ones", trainable=False)
            self.rows.assign(0)

        def call(self, x):
            self.rows.data += len(x)
            total.update_state(x)
            return x

    model = tn.Sequential([tn.Input((8,)), layers.Embedding(2, 1), Counting(), layers.Flatten()])
    model.compile("sgd", loss)
    model.summary(print_fn=len)
    model.compute_output_shape((None, 8))
    model.fit(x > 0, x, epochs=2, verbose=0)
    assert (calls.item(), model.layers[1].rows.item(), total.seen) == (20, 640, [32] * 20)
    assert_agree(mean.result(), x.mean())


def test_finding_shapes_neither_draws_nor_moves_statistics(backend):
    inputs, drop, norm = tn.Input((3,)), layers.Dropout(0.5), layers.BatchNormalization()
    inner = tn.Model(inputs, drop(norm(inputs, training=True), training=True))
    tn.Sequential([tn.Input((3,)), inner]).compute_output_shape((None, 3))
    assert (drop.keys.count, norm.moving_variance.numpy().tolist()) == (0, [1, 1, 1])


def test_finding_shapes_leaves_the_added_losses(x):
    model = tn.Sequential([layers.Dense(2, activity_regularizer="l2", bias_initializer="ones")])
    model(x)
    (before,) = model.losses
    model.compute_output_shape((None, 8))
    assert [id(loss) for loss in model.losses] == [id(before)]


def network():
    tn.utils.set_random_seed(0)
    hidden = [layers.Dense(16), layers.BatchNormalization(), layers.ReLU(), layers.Dropout(0.2)]
    model = tn.Sequential([tn.Input((8,)), *hidden, layers.Dense(1)])
    model.compile(tn.optimizers.SGD(0.01, 0.9), "mse")
    return model


def noting(calls, function):
    @functools.wraps(function)
    def noted(*args, **named):
        calls.append(1)
        return 0.5 * function(*args, **named)

    return noted


def patch(owner, name, calls):
    return mock.patch.object(owner, name, noting(calls, getattr(owner, name)))


PATCHES = {
    "a layer's call": lambda model, calls: patch(model.layers[0], "call", calls),
    "a fused layer's call": lambda model, calls: patch(model.layers[2], "call", calls),
    "the model's call": lambda model, calls: patch(model, "call", calls),
    "a class's call": lambda model, calls: patch(layers.BatchNormalization, "call", calls),
    "a base class": lambda model, calls: patch(tn.Layer, "__call__", calls),
    "a method": lambda model, calls: patch(model.layers[1], "along_last_axis", calls),
    "an activation": lambda model, calls: patch(model.layers[0], "activation", calls),
    "an op": lambda model, calls: patch(ops, "affine", calls),
}


@pytest.mark.parametrize("how", PATCHES.values(), ids=PATCHES)
def test_a_patch_counts_from_the_next_call(how, kernel_backend, x):
    def use(model):
        results = [
            model.predict(x, verbose=0),
            model.predict(x[:1], verbose=0),
            model(x[:1]).numpy(),
        ]
        return [*results, model.evaluate(x, x[:, 0], verbose=0), model.train_on_batch(x, x[:, 0])]

    def outcome():
        model, calls = network(), []
        before = [use(model) for _ in range(4)]
        with how(model, calls):
            during = [use(model) for _ in range(4)]
        assert len(calls) >= 4 * 23
        return [*before[-1], *during[-1], *use(model)]

    with proving_compiled(skipped=True):
        found = outcome()
    with tn.use_backend("numpy"):
        for actual, expected in zip(found, outcome(), strict=True):
            assert_agree(actual, expected, 1e-4)


def test_a_patch_of_the_function_behind_a_loss(kernel_backend, x):
    model, calls = network(), []
    model.compile("sgd", tn.losses.BinaryCrossentropy(from_logits=True))
    with proving_compiled(skipped=True):
        for _ in range(4):
            model.train_on_batch(x, x[:, 0] > 0)
    with patch(tn.losses, "binary_crossentropy", calls):
        model.fit(x, x[:, 0] > 0, verbose=0)
    assert len(calls) == 1 + 10  # the check of the targets, then each step


def set_in_place(model, batch):
    if not batch:
        model.layers[3].rate = np.array(0.0)
    model.layers[3].rate[...] = batch / 20


@pytest.mark.parametrize(
    "change",
    [
        lambda model, batch: setattr(model.layers[3], "rate", np.float32(batch // 5 / 2)),
        lambda model, batch: setattr(model.layers[1], "trainable", batch < 6),
        lambda model, batch: setattr(model.layers[0].kernel, "trainable", batch < 6),
        lambda model, batch: setattr(model.optimizer, "momentum", np.float32(0.9 - batch // 5 / 2)),
        lambda model, batch: setattr(model.layers[2], "negative_slope", batch // 5 / 2),
        set_in_place,
    ],
)
def test_a_change_by_a_batch_callback(change, kernel_backend, x):
    def train(change):
        model = network()
        hook = tn.callbacks.LambdaCallback(on_batch_begin=lambda i, logs: change(model, i))
        model.fit(x, x[:, 0], epochs=2, verbose=0, callbacks=[hook])
        return np.concatenate([w.ravel() for w in model.get_weights()])

    with proving_compiled():
        found = train(change)
    with tn.use_backend("numpy"):
        assert_agree(found, train(change))
        assert not np.allclose(found, train(lambda *_: None), atol=1e-4)


def test_a_callback_that_compiles_again(backend, x):
    def recompile(model):
        model.compile(tn.optimizers.SGD(0.05), "mae")

    model, in_two_parts = network(), network()
    hook = tn.callbacks.LambdaCallback(on_epoch_end=lambda *_: recompile(model))
    model.fit(x, x[:, 0], epochs=2, verbose=0, callbacks=[hook])
    for _ in range(2):
        in_two_parts.fit(x, x[:, 0], verbose=0)
        recompile(in_two_parts)
    assert_same_bits(model.get_weights(), in_two_parts.get_weights())


def test_a_callback_that_takes_a_layer_out_of_a_list(backend, x):
    model = Own(lambda self, x: self.dense(x))
    model.spare = [layers.Dense(1, kernel_initializer="ones", kernel_regularizer="l2")]
    model.spare[0](x)
    model.compile(tn.optimizers.SGD(0.0), "mse")
    dropped, y = [], x[:, 0].copy()
    drop = tn.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, _: epoch == 2 and dropped.append(model.spare.pop())
    )
    with proving_compiled():
        history = model.fit(x, y, 32, 4, 0, [drop], validation_data=(x, y)).history
    for losses in history.values():
        assert losses[2] - losses[3] == pytest.approx(8 * 0.01, abs=1e-5)


def test_a_weight_stays_put_from_the_step_at_which_it_is_frozen(backend, x):
    def freeze(batch, logs):
        if batch == 5:
            model.layers[1].trainable = False
            kept.extend(model.layers[1].get_weights())

    model, kept = network(), []
    model.fit(x, x[:, 0], verbose=0, callbacks=[tn.callbacks.LambdaCallback(on_batch_end=freeze)])
    assert_same_bits(model.layers[1].get_weights(), kept)


@pytest.mark.parametrize(
    ("make", "setting", "value"),
    [
        (functools.partial(layers.Conv2D, 2, 3, kernel_initializer="ones"), "strides", 2),
        (layers.MaxPooling2D, "padding", "same"),
        (functools.partial(layers.RandomRotation, factor=0, seed=1), "factor", 0.25),
        (functools.partial(layers.RandomZoom, 0.9, seed=1), "fill_mode", "constant"),
    ],
)
def test_a_setting_counts_as_if_it_had_been_given(make, setting, value, rng):
    changed, images = make(), rng.normal(size=(4, 7, 7, 1))
    changed.compute_output_shape(images.shape)
    setattr(changed, setting, value)
    assert_same_bits([changed(images).numpy()], [make(**{setting: value})(images).numpy()])


def test_a_changed_output_shape(backend, x):
    model = Own(lambda self, x: self.dense(x) * x[:, : self.width])
    model.compile("sgd", tn.losses.SparseCategoricalCrossentropy(from_logits=True))
    for model.width in (5, 8, 2):
        assert model.predict(x, verbose=0).shape == (320, model.width)
        assert np.isfinite(model.train_on_batch(x, np.arange(320) % model.width))
    with pytest.raises(ValueError, match="label 7 is not a class"):
        model.evaluate(x, np.arange(320) % 8, verbose=0)
    model.width = 8
    model.evaluate(x, np.arange(320) % 8, verbose=0)
    model.width = 1
    assert model.predict(x, verbose=0).shape == (320, 1)
    with pytest.raises(ValueError, match="row by row"):
        Own(lambda self, x: x.mean(0, keepdims=True)).predict(x, verbose=0)


def test_a_changed_number_of_outputs():
    model = tn.Sequential([tn.Input((4, 2)), layers.GRU(3)])
    model.layers[0].return_state = True
    with pytest.raises(ValueError, match="now gives 2 outputs"):
        model.predict(np.ones((1, 4, 2)), verbose=0)


@pytest.mark.parametrize("train", ["fit", "train_on_batch"])
def test_a_skipped_update_between_the_two_passes(train, kernel_backend, x):
    model, y = network(), x[:, 0].copy()  # a step cannot fetch its own rows from a view
    with proving_compiled(skipped=True):
        for _ in range(5):
            loss = model(x).sum()
            model.fit(x, y, verbose=0) if train == "fit" else model.train_on_batch(x, y)
            with pytest.raises(RuntimeError, match="updated after the forward pass"):
                loss.backward()


def test_run_eagerly_runs_each_layers_own_call(kernel_backend, x):
    model, calls = network(), []
    model.compile("sgd", "mse", run_eagerly=True)
    model.evaluate(x, x[:, 0], verbose=0)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    try:
        model.fit(x, x[:, 0], verbose=0)
        model.predict(x, verbose=0)
        for _ in range(5):
            model(x[:1])
    finally:
        sys.setprofile(None)
    assert calls.count(layers.Dense.call.__code__) == 2 * 25
    assert calls.count(layers.Dropout.call.__code__) == 25


def test_a_layer_that_only_training_calls_is_trained_and_saved(backend, x, tmp_path):
    class WithHead(tn.Model):
        def __init__(self, **others):
            super().__init__(**others)
            self.body, self.head = layers.Dense(1), layers.Dense(1, kernel_initializer="ones")

        def call(self, x, training=False):
            if training:
                self.add_loss(ops.mean(self.head(x) ** 2))
            return self.body(x)

    model = WithHead()
    model.compile("sgd", "mse")
    model.fit(x, x[:, 0], verbose=0)
    assert (model.head.kernel.numpy() < 1).all()
    model.save(tmp_path / "model.keras")
    loaded = tn.models.load_model(tmp_path / "model.keras", {"WithHead": WithHead})
    assert_same_bits(loaded.get_weights(), model.get_weights())


# ---- Keras's methods are called or refused


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("evaluate", "fit"),
        ("make_test_function", "evaluate"),
        ("make_train_function", "train_on_batch"),
        ("make_predict_function", "predict"),
        ("make_predict_function", "predict_on_batch"),
        ("save_own_variables", "save"),
        ("build_from_config", "save"),
    ],
)
def test_a_method_of_a_model_that_would_never_run(name, use, backend, x, tmp_path):
    model, y = network(), x[:, 0]
    arguments = {"fit": (x, y, 32, 1, 0, None, 0.2), "save": (tmp_path / "model.keras",)}
    arguments = arguments.get(use, (x[:1],) if "predict" in use else (x, y))
    for _ in range(3):
        getattr(model, use)(*arguments)
    setattr(model, name, lambda *args: None)
    with pytest.raises(ValueError, match=f"never call Sequential.{name}"):
        getattr(model, use)(*arguments)


def test_other_methods_that_would_never_run(x):
    def own(base, **members):
        return type("Own", (base,), members)

    with pytest.raises(ValueError, match=r"Own\.scale_loss"):
        own(tn.optimizers.Adam, scale_loss=print)()


def test_methods_that_are_called(backend, x):
    class Doubled(tn.losses.MeanSquaredError):
        def __call__(self, *args):
            return 2 * super().__call__(*args)

    class Halving(tn.optimizers.SGD):
        def apply_gradients(self, pairs):
            super().apply_gradients((g / 2, w) for g, w in pairs)

    plain, own = network(), network()
    plain.compile("sgd", "mse")
    own.compile(Halving(), Doubled())
    losses = [each.fit(x, x[:, 0], verbose=0).history["loss"][0] for each in (plain, own)]
    assert_agree(losses[1], 2 * losses[0])
    assert_agree(own.get_weights()[0], plain.get_weights()[0])
