"""Own steps, metrics and optimizers, tapes and streams of batches give Keras's numbers."""

import numpy as np
import pytest
from helpers import assert_agree
from own_logic import MODELS, data, stack, trained

import tinynet as tn

QUICK = ("own_step", "gan", "own_metric_and_optimizer")


@pytest.fixture
def tf(keras):
    import tensorflow

    return tensorflow


def assert_same_outcome(ours, theirs):
    assert ours[0].keys() == theirs[0].keys()
    for name in ours[0]:
        assert_agree(ours[0][name], np.array(theirs[0][name]))
    assert_agree(ours[1], theirs[1])


@pytest.mark.parametrize(
    "name", [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in MODELS]
)
def test_own_logic(name, keras, tf):
    ours, arguments = MODELS[name](tn, tn.GradientTape)
    theirs, _ = MODELS[name](keras, tf.GradientTape)
    theirs.set_weights(ours.get_weights())
    theirs.run_eagerly = True  # which is quicker than tracing, for so few steps
    assert_same_outcome(trained(ours, arguments), trained(theirs, arguments))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["generator", "PyDataset", "arrays"])
def test_streams(kind, keras):
    x, y, _ = data()

    def outcome(k):
        class Rows(k.utils.PyDataset):
            def __len__(self):
                return 3

            def __getitem__(self, i):
                return x[16 * i : 16 * i + 16], y[16 * i : 16 * i + 16]

        def source():
            return Rows() if kind == "PyDataset" else (Rows()[i % 3] for i in range(99))

        model = stack(k, 4, 1, last="sigmoid")
        model.set_weights([np.full((4, 1), 0.1), np.zeros(1)])
        model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
        given = {"x": x[:32], "y": y[:32], "batch_size": 8} if kind == "arrays" else {"x": source()}
        history = model.fit(
            **given,
            epochs=3,
            shuffle=False,
            steps_per_epoch=None if kind == "PyDataset" else 2,
            class_weight=None if kind == "generator" else {0: 2.0, 1: 0.5},
            validation_data=Rows(),
            validation_steps=2,
            verbose=0,
        ).history
        return history, model.predict(source(), steps=3, verbose=0)

    assert_same_outcome(outcome(tn), outcome(keras))


def test_tapes(keras, tf):
    def outcome(k, tape_of):
        w, unused = k.Variable(np.float32([[1, 2], [3, -1]])), k.Variable(np.float32([1]))
        x = k.ops.convert_to_tensor(np.float32([[0.5, 1], [2, -1], [0, 1]]))
        before = k.ops.sin(k.ops.matmul(x, w))
        with tape_of(persistent=True) as tape:
            tape.watch(x)
            y = k.ops.tanh(k.ops.matmul(x, w)) * before
            with tape.stop_recording():
                paused = y * y
            z = y * paused
        after = z * 2
        found = tape.gradient([y, z], {"x": x, "w": w, "y": y}, [before, paused])
        assert tape.gradient(z, [unused, before, paused])[:2] == [None, None]
        assert tape.gradient(after, w) is None
        zero = tape.gradient(z, before, unconnected_gradients="zero")
        return [*map(found.get, "xwy"), zero, tape.jacobian(z, x), tape.batch_jacobian(z, x)]

    for ours, theirs in zip(outcome(tn, tn.GradientTape), outcome(keras, tf.GradientTape)):
        assert_agree(ours.numpy(), theirs)


@pytest.mark.parametrize("shape", [(), (3,), (3, 1), (3, 2)])
def test_running_means_and_sums(shape, keras, rng):
    values, weights = rng.random((3, 2), "float32"), rng.random(shape, "float32")
    for name in ("Mean", "Sum"):
        results = []
        for metric in (getattr(k.metrics, name)() for k in (tn, keras)):
            metric.update_state(values, weights)
            metric.update_state(values[:2, 0])
            results.append(metric(2.5))
        assert_agree(*results)
