"""A model's own steps, a user's metrics and optimizers, and the tape."""

import gc
import weakref
from unittest import mock

import numpy as np
import pytest
from helpers import assert_agree, assert_same_bits, calls_of, proving_compiled, steps_in_python
from own_logic import MODELS, data, signed, stack, trained, wired

import tinynet as tn
from tinynet import layers, ops, seeds
from tinynet.compiler.function import Jitted
from tinynet.models.progress import Progress


def made(name):
    tn.utils.set_random_seed(0)
    return MODELS[name](tn, tn.GradientTape)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("backend", ["numba", "cupy", "double"], indirect=True)
@pytest.mark.slow
def test_every_backend_trains_alike(name, backend):
    history, weights = trained(*made(name))
    with tn.use_backend("numpy"):
        expected = trained(*made(name))
    assert_agree(list(history.values()), list(expected[0].values()))
    assert_agree(weights, expected[1])


@pytest.mark.parametrize("name", ["own_step", pytest.param("autoencoder", marks=pytest.mark.slow)])
def test_a_step_is_one_program(name, kernel_backend):
    model, arguments = made(name)
    arguments = {key: x[:32] for key, x in arguments.items() if key != "validation_split"}
    with tn.backend.setting(log=(programs := [])):
        history, weights = trained(model, arguments)
    assert len(programs) == 4 and len({program for program, _ in programs}) == 1
    with tn.use_backend("numpy"):
        expected = trained(made(name)[0], arguments)
    assert_agree(list(history.values()), list(expected[0].values()))
    assert_agree(weights, expected[1])


def test_the_inherited_step_is_the_plain_one():
    class Same(tn.Model):
        def train_step(self, data):
            return super().train_step(data)

    x, y, weights = data()
    outcomes = []
    for kind in (tn.Model, Same):
        tn.utils.set_random_seed(0)
        model = wired(tn, kind, "sigmoid")
        model.compile("adam", "bce", metrics=["accuracy"], weighted_metrics=["accuracy"])
        history, _ = trained(model, {"x": x, "y": y[:, 0], "class_weight": {0: 3.0}})
        assert list(history) == ["loss", "accuracy", "weighted_accuracy"] == model.metrics_names
        assert_agree(list(model.get_metrics_result().values()), [v[-1] for v in history.values()])
        scores = [model.train_on_batch(x, y, weights) for _ in range(2)]
        outcomes.append([*scores, model.evaluate(x, y, verbose=0), model.test_on_batch(x, y)])
    assert_agree(*outcomes)


def test_a_step_gets_the_data_as_it_was_given():
    seen = []

    class Looking(tn.Model):
        def train_step(self, data):
            seen.append(data)
            return {"rows": 1, "pair": ops.ones(2)}

    x, model = np.arange(6), Looking()
    model.compile()
    history = model.fit([x, {"a": x / 2}], sample_weight=x > 2, batch_size=6, epochs=2).history
    (whole, rest), y, weights = seen[0]
    assert (whole.dtype, rest["a"].dtype, y, weights.dtype) == (x.dtype, "float32", None, bool)
    assert_same_bits([rest["a"].numpy() * 2], [whole.numpy()])
    assert whole.numpy().tolist() != seen[1][0][0].numpy().tolist()  # shuffled anew
    assert history["rows"] == [1, 1] and history["pair"][0].tolist() == [1, 1]
    with pytest.raises(ValueError, match="equal numbers of rows"):
        model.fit(x, x[1:])


def test_a_gradient_that_is_not_finite_stops_its_update_and_those_after_it(backend):
    class Three(tn.Model):
        def train_step(self, x):
            for w, optimizer, slope in zip(self.parts_, self.optimizers, (1.0, x[0, 0], 1.0)):
                optimizer.apply([slope * ops.ones(())], [w])
            return {}

    model = Three()
    model.parts_ = [tn.Variable(np.float32(0), name=name) for name in "abc"]
    model.optimizers = [tn.optimizers.SGD(1.0) for _ in "abc"]
    model.compile()
    with pytest.raises(FloatingPointError, match="gradient for b"):
        model.fit(np.array([[1], [np.nan], [1]]), batch_size=1, shuffle=False, verbose=0)
    assert [w.item() for w in model.parts_] == [-2, -1, -1]
    assert [optimizer.iterations for optimizer in model.optimizers] == [2, 1, 1]


@pytest.mark.parametrize("wrong", [0, 39])
def test_a_label_that_is_no_class_is_named(wrong):
    (model, _), (x, y, weights) = made("own_step"), data()
    y[wrong] = -1
    with pytest.raises(ValueError, match="label -1"):
        trained(model, {"x": x, "y": y, "sample_weight": weights})
    assert model.optimizer.iterations <= 1


def test_mistakes_are_named():
    x, y, _ = data()
    model = tn.Sequential([layers.Dense(1, kernel_regularizer="l2")])
    model.compile("sgd")
    with pytest.raises(ValueError, match="no loss"):
        model.fit(x, y)
    model.train_step = lambda data: None
    with pytest.raises(TypeError, match="must return a dict"):
        model.fit(x, y)
    model, _ = made("own_metric_and_optimizer")
    found = model.compiled_with["metrics"][0]
    model.compile("sgd", "mse", metrics=[found], weighted_metrics=[found])
    with pytest.raises(ValueError, match="one of its own"):
        model.fit(x, y)


def test_a_model_without_weights_is_only_scored():
    model, (x, _, _) = tn.Sequential([tn.Input((4,)), layers.ReLU()]), data()
    model.compile("sgd", "mae")
    with pytest.warns(UserWarning, match="no weights"):
        assert_agree(model.fit(x, 0 * x, verbose=0).history["loss"], [np.maximum(x, 0).mean()])


def test_a_dropped_model_is_freed_at_once():
    gc.disable()
    try:
        model, arguments = made("own_step")
        trained(model, arguments)
        model.train_on_batch(*data())
        model = weakref.ref(model)
        assert model() is None
    finally:
        gc.enable()


def test_an_own_predict_step_and_callbacks(backend):
    class Both(tn.Model):
        def predict_step(self, x):
            return {"y": super().predict_step(x), "size": ops.sum(x)}

    x, model, heard = data()[0], wired(tn, Both), []

    class Listener(tn.callbacks.Callback):
        def on_predict_batch_end(self, batch, logs):
            heard.append((batch, logs["outputs"]["y"].shape))

        def on_predict_end(self, logs):
            heard.append("end")

    with proving_compiled():
        outputs = model.predict(x, 20, callbacks=[Listener()])
    assert_agree(outputs["y"], model(x).numpy())
    assert_agree(outputs["size"], [x[:20].sum(), x[20:].sum()])
    assert heard == [(0, (20, 1)), (1, (20, 1)), "end"]


# ---- Metrics and optimizers


def test_metrics_read_no_values_under_jit(kernel_backend):
    mean, accuracy = tn.metrics.Mean(), tn.metrics.SparseCategoricalAccuracy()

    @tn.jit
    def step(labels, scores):
        mean.update_state(scores)
        return accuracy(labels, scores)

    scores = np.eye(3, dtype="float32")
    with tn.backend.setting(log=(programs := [])):
        results = [step(np.array(labels), scores) for labels in ([0, 1, 2], [0, 0, 0], [1, 0, 0])]
    assert len(programs) == 3
    assert_agree([*results, mean.result()], [1, 4 / 6, 4 / 9, 1 / 3])
    accuracy.reset_state()
    assert accuracy.result().item() == 0


def test_a_metric_that_is_both_compiled_and_held():
    model, (x, y, _) = stack(tn, 4, 1), data()
    model.error = tn.metrics.MeanSquaredError()
    model.compile("sgd", "mse", metrics=[model.error])
    loss, error = model.evaluate(x, y, verbose=0)
    assert_agree([error, model.error.result()], [loss, loss])


def test_weighted_metrics_leave_the_step_free_of_python(kernel_backend):
    x, y, weights = data()
    model = stack(tn, 4, 1)
    model.compile("sgd", "mse", weighted_metrics=["mae"])
    with steps_in_python() as steps:
        error = model.evaluate(x, y, 2, 0, weights)[1]
    assert len(steps) <= 2
    assert_agree(error, np.average(abs(model.predict(x, verbose=0) - y)[:, 0], weights=weights))


def test_update_step_is_refused_a_nan_and_unknown_weights(backend):
    w, optimizer = tn.Variable(np.float32([1, 2])), signed(tn)(1.0)
    optimizer.apply([np.float32([9, -9])], [w])
    with pytest.raises(FloatingPointError):
        optimizer.apply([np.float32([np.nan, 1])], [w])
    assert_agree(w.numpy(), [0, 3])
    assert [x.shape for x in optimizer.variables] == [
        (),
        (),
        (2,),
    ] and optimizer.iterations.numpy() == 1
    with pytest.raises(ValueError, match="built without"):
        optimizer.apply([np.ones(2)], [tn.Variable([1.0, 2.0])])


def test_the_state_of_own_parts_is_saved_and_backed_up(tmp_path):
    def fresh():
        tn.utils.set_random_seed(0)
        model = stack(tn, 4, 3, 1)
        model.compile(kind(beta=0.5), "mse", weighted_metrics=[tn.metrics.MeanAbsoluteError()])
        return model

    def fit(model, epochs, *callbacks):
        return model.fit(x, y, 8, epochs, 0, callbacks, sample_weight=weights).history

    kind, (x, y, weights) = signed(tn), data()
    last = fit(whole := fresh(), 2)["mean_absolute_error"][1]
    fit(half := fresh(), 1, tn.callbacks.BackupAndRestore(tmp_path, delete_checkpoint=False))
    half.save(tmp_path / "half.keras")
    loaded = tn.models.load_model(tmp_path / "half.keras", {"Signed": kind})
    assert fit(loaded, 1)["mean_absolute_error"] == [last]
    fit(resumed := fresh(), 2, tn.callbacks.BackupAndRestore(tmp_path))
    for model in (loaded, resumed):
        assert_same_bits(model.get_weights(), whole.get_weights())
    gan, arguments = made("gan")
    with pytest.raises(ValueError, match="alone"):
        gan.fit(**arguments, callbacks=[tn.callbacks.BackupAndRestore(tmp_path)])


def test_weights_and_metrics_are_found_after_any_change():
    model, other = tn.Model(), stack(tn, 2, 1)
    model.blocks = [[stack(tn, 3, 1)]]
    assert [w.shape for w in model.trainable_weights] == [(3, 1), (1,)] and not model.metrics
    model.blocks[0][0] = other
    assert [w.shape for w in model.trainable_weights] == [(2, 1), (1,)]
    other.layers[0].bias.trainable = False
    assert len(model.trainable_weights) == 1
    other.layers[0].mean = tn.metrics.Mean()
    assert model.metrics == [other.layers[0].mean]


def test_explain_shows_an_own_step(kernel_backend):
    model, arguments = made("own_trackers")
    assert len(tn.explain(model, arguments["x"], arguments["y"]).programs) == 1


# ---- Steps that run on past a failure


class Sometimes(layers.Layer):
    def __init__(self):
        super().__init__()
        self.drop, self.steps = layers.Dropout(0.5), tn.Variable(0, trainable=False)

    def call(self, x, training=False):
        self.steps.assign_add(int(training or 0))
        return self.drop(x) + tn.random.normal(()) if self.steps.item() % 3 == 1 else x


@pytest.mark.parametrize("first", [Sometimes, layers.BatchNormalization])
def test_a_failure_leaves_the_draws_and_statistics_of_its_step(first, kernel_backend):
    def outcome():
        tn.utils.set_random_seed(0)
        model = tn.Sequential([tn.Input((4,)), first(), layers.Dropout(0.1), layers.Dense(1)])
        model.compile("sgd", "mse")
        x, y, _ = data()
        y[14] = np.inf
        with pytest.raises(FloatingPointError, match="step 8"):
            model.fit(x, y, batch_size=2, shuffle=False, verbose=0)
        counts = [stream.count for stream in (seeds.stream, *model.key_streams())]
        return counts, np.concatenate([w.ravel() for w in model.get_weights()])

    with (
        calls_of(Jitted, "replay") as replays,
        mock.patch.object(Progress, "stride", lambda *_: 20),
    ):
        counts, weights = outcome()
    with tn.use_backend("numpy"):
        expected = outcome()
    assert counts == expected[0] and (replays or first is Sometimes)
    assert_agree(weights, expected[1])


# ---- The tape


@pytest.mark.parametrize("compiled", [lambda f: f, tn.jit])
def test_a_tape_sees_only_its_own_block(compiled, backend):
    w = tn.Variable(np.float32([1, 2]))

    @compiled
    def slopes(x):
        y = w * x
        with tn.GradientTape(persistent=True) as tape:
            y = y * w
            with tape.stop_recording():
                twice = 2 * y
            twice = twice + y
        return tape.gradient(twice, w), tape.gradient(3 * y, w)

    for _ in range(2):
        inside, after = slopes(np.float32([3, 5]))
        assert (inside.numpy().tolist(), after) == ([3, 10], None)


@pytest.mark.parametrize("compiled", [lambda f: f, tn.jit])
def test_tapes_nest_and_watch_for_a_while(compiled, backend):
    @compiled
    def derivatives(x):
        shift = 2 * x
        with tn.GradientTape() as outer:
            with tn.GradientTape() as inner:
                inner.watch(x)
                outer.watch(x)
                y = x**3 + shift
            first = inner.gradient(y, x)
        return first, outer.gradient(first, x)

    x = tn.Tensor(np.float32([1, 2]))
    for _ in range(2):
        assert_agree([y.numpy() for y in derivatives(x)], [[3, 12], [6, 12]])
        assert not x.requires_grad


def test_what_a_tape_refuses_and_ignores():
    w, v = tn.Variable([1.0]), tn.Variable([2.0])
    with tn.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(v)
        y = w * v
        with pytest.raises(TypeError, match="convert_to_tensor"):
            tape.watch(np.ones(1))
    found = tape.gradient(y, {"w": w, "v": v})
    assert found["w"] is None and found["v"].item() == 1
    with pytest.raises(RuntimeError, match="persistent"):
        tape.gradient(y, v)


def test_a_tape_inside_grad(rng):
    def slope(x):
        with tn.GradientTape() as tape:
            tape.watch(x)
            y = ops.sin(x) * x
        return tape.gradient(y, x)

    x = rng.normal(size=3)
    assert_agree(slope(tn.Tensor(x)).numpy(), np.sin(x) + x * np.cos(x))
    assert tn.gradcheck(tn.grad(lambda x: slope(x).sum()), x)
    with pytest.raises(ValueError, match="cut by a GradientTape"):
        tn.gradients((slope(w := tn.Variable(x)) * w).sum(), [w])
