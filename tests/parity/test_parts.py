"""The rarer optimizers, schedules, losses and metrics, and the loggers, give Keras's numbers."""

import csv

import numpy as np
import pytest
from helpers import assert_agree

import tinynet as tn

pytestmark = pytest.mark.filterwarnings("error:.*(optimizer|Skipping)")
OPTIMIZERS = {
    "Adadelta": {"learning_rate": 20.0, "rho": 0.8, "epsilon": 1e-4},
    "Adagrad": {"learning_rate": 0.1, "initial_accumulator_value": 0.5},
    "Adamax": {"learning_rate": 0.05, "beta_2": 0.9, "clipnorm": 1.0},
    "Nadam": {"learning_rate": 0.05, "beta_2": 0.9, "epsilon": 0.01},
    "Lion": {"learning_rate": 0.02, "weight_decay": 0.5},
}
LOSSES = """Huber LogCosh MeanAbsolutePercentageError MeanSquaredLogarithmicError Poisson
KLDivergence CosineSimilarity Hinge SquaredHinge CategoricalHinge""".split()  # noqa: SIM905


def small(library, units=2, activation=None):
    start = library.initializers.Constant(np.linspace(-1, 1, 4 * units).reshape(4, units))
    layer = library.layers.Dense(units, activation, kernel_initializer=start)
    return library.Sequential([library.Input((4,)), layer])


def flat(model):
    return np.concatenate([w.ravel() for w in model.get_weights()])


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers_agree_and_their_state_crosses_both_ways(name, keras, rng, tmp_path):
    x, y = rng.normal(size=(12, 4)).astype("float32"), rng.normal(size=(12, 2)).astype("float32")

    def train(model, library):
        model.run_eagerly = library is keras  # tracing is what takes Keras time
        for i in range(0, 12, 4):
            model.train_on_batch(x[i : i + 4], y[i : i + 4])
        return model

    ends = []
    for first, second in [(tn, tn), (tn, keras), (keras, tn)]:
        model = small(first)
        model.compile(getattr(first.optimizers, name)(**OPTIMIZERS[name]), "mse")
        train(model, first).save(tmp_path / "model.keras")
        ends.append(flat(train(second.models.load_model(tmp_path / "model.keras"), second)))
    for end in ends:
        assert_agree(end, flat(train(model, keras)) if end is ends[0] else flat(model))


@pytest.mark.parametrize(
    "make",
    [
        lambda s: s.PiecewiseConstantDecay([3, 10], [0.1, 0.05, 0.01]),
        lambda s: s.PolynomialDecay(0.1, 7, 0.01, 0.5),
        lambda s: s.PolynomialDecay(0.1, 7, power=2, cycle=True),
        lambda s: s.CosineDecayRestarts(0.1, 2.5, 1.7, 0.8, 0.1),
        lambda s: s.CosineDecayRestarts(0.1, 4, 1.0, 0.5),
    ],
)
def test_schedules(make, keras):
    ours, theirs = make(tn.optimizers.schedules), make(keras.optimizers.schedules)
    theirs = type(theirs).from_config(ours.get_config() | theirs.get_config())
    assert_agree([ours(step) for step in range(18)], [theirs(step) for step in range(18)])
    assert ours.get_config().keys() == theirs.get_config().keys()


@pytest.mark.parametrize("name", LOSSES)
def test_losses_with_their_gradients_and_metrics(name, keras, rng):
    import tensorflow as tf

    y, weights = np.eye(3, dtype="float32")[np.arange(8) % 3], rng.random(8).astype("float32")
    for scores in (rng.uniform(0.01, 3, (8, 3)), y * 2 + 1, y + 0.0):  # the last are at the kinks
        scores = scores.astype("float32")
        with tf.GradientTape() as tape:
            tape.watch(given := tf.constant(scores))
            expected = getattr(keras.losses, name)()(y, given, weights)
        loss = getattr(tn.losses, name)()
        value, slope = tn.value_and_grad(lambda s: loss(y, s, weights))(scores)  # noqa: B023
        np.testing.assert_allclose(value, expected, 1e-5, 1e-7)
        if name != "KLDivergence" or scores.min() > 0:
            np.testing.assert_allclose(slope, tape.gradient(expected, given), 1e-5, 1e-7)
    if metric := {"Huber": None, "LogCosh": "LogCoshError"}.get(name, name):
        scores = rng.random((8, 3)).astype("float32")
        assert_agree(*(getattr(k.metrics, metric)()(y, scores, weights) for k in (tn, keras)))


@pytest.mark.parametrize(
    "make",
    [
        lambda m: m.Precision(),
        lambda m: m.Precision([0.7, 0.2], class_id=1),
        lambda m: m.Precision(top_k=2),
        lambda m: m.Recall(0.3, top_k=1, class_id=2),
        lambda m: m.TruePositives(0.3),
        lambda m: m.TrueNegatives(),
        lambda m: m.FalsePositives([0.1, 0.5]),
        lambda m: m.FalseNegatives(),
        lambda m: m.AUC(),
        lambda m: m.AUC(curve="PR"),
        lambda m: m.AUC(7, "PR", "minoring"),
        lambda m: m.AUC(thresholds=[0.6, 0.3], summation_method="majoring"),
        lambda m: m.AUC(from_logits=True),
        lambda m: m.TopKCategoricalAccuracy(2),
        lambda m: m.Accuracy(),
        lambda m: m.F1Score(),
        lambda m: m.F1Score("micro", 0.5),
        lambda m: m.F1Score("macro"),
        lambda m: m.FBetaScore("weighted", 2.0),
    ],
)
def test_metrics_over_batches_and_from_each_others_config(make, keras, rng):
    ours, theirs = make(tn.metrics), make(keras.metrics)
    spec = keras.saving.serialize_keras_object(theirs)
    metrics = [ours, tn.saving.objects.decode(spec), type(theirs).from_config(ours.get_config())]
    for weights in (None, rng.random((20, 1)).astype("float32")):
        y = np.eye(4, dtype="float32")[rng.integers(0, 4, 20)]
        scores = (rng.random((20, 4)) + y * 0.4).clip(0, 1).round(1).astype("float32")  # with ties
        expected = theirs(y, scores, weights)
        for metric in metrics:
            assert_agree(metric(y, scores, weights), expected)


def test_fit_logs_as_keras_does(keras, rng, tmp_path):
    x = rng.normal(size=(24, 4)).astype("float32")
    y, tables = (x[:, :1] + x[:, 3:] > 0).astype("float32"), []
    for library in (tn, keras):
        model = small(library, 1, "sigmoid")
        metrics = ["AUC", "Precision", library.metrics.Recall(name="found"), "msle", "poisson"]
        model.compile("nadam", "huber", metrics=metrics, run_eagerly=library is keras)
        logger = library.callbacks.CSVLogger(path := tmp_path / "log.csv", ";")
        model.fit(x, y, 12, 2, 0, [logger], shuffle=False)
        with open(path) as file:
            tables.append(list(csv.reader(file, delimiter=";")))
    assert tables[0][0] == tables[1][0]
    numbers = [[float(x) for row in table[1:] for x in row if x != "NA"] for table in tables]
    assert_agree(*numbers)


@pytest.mark.parametrize("writer", ["tinynet", "keras"])
def test_losses_metrics_and_schedules_cross_in_a_file(writer, keras, rng, tmp_path):
    source, target = (tn, keras) if writer == "tinynet" else (keras, tn)
    x, y = rng.normal(size=(9, 4)).astype("float32"), np.eye(3, dtype="float32")[[0, 1, 2] * 3]
    m, model = source.metrics, small(source, 3, "softmax")
    metrics = [m.AUC(9, "PR"), m.Recall(0.2), m.F1Score("macro"), "cosine_similarity", "hinge"]
    rate = source.optimizers.schedules.PiecewiseConstantDecay([3], [0.1, 0.01])
    optimizer = source.optimizers.Adagrad(rate)
    model.compile(optimizer, source.losses.cosine_similarity, metrics=metrics, run_eagerly=True)
    model.train_on_batch(x, y)
    model.save(tmp_path / "model.keras")
    both = model, target.models.load_model(tmp_path / "model.keras")
    scores = [each.evaluate(x, y, verbose=0, return_dict=True) for each in both]
    assert_agree(*([each[name] for name in scores[0]] for each in scores))


def test_tensorflow_reads_the_event_files(keras, rng, tmp_path):
    import tensorflow as tf

    def events(run):
        found = {}
        for path in (tmp_path / run).iterdir():
            for event in tf.compat.v1.train.summary_iterator(str(path)):
                for value in event.summary.value:
                    found.setdefault(value.tag, {})[event.step] = value
        return found

    x, model = rng.normal(size=(40, 4)), small(tn)
    model.compile("sgd", "mse")
    board = tn.callbacks.TensorBoard(tmp_path, 2, True, True, True, 5, profile_batch=(3, 4))
    history = model.fit(x, x[:, :2], 8, 3, 0, [board], validation_split=0.2).history
    train, validation, path = events("train"), events("validation"), model.weights[0].path
    for found, name in [(train, "loss"), (validation, "val_loss")]:
        assert_agree([found["epoch_loss"][i].simple_value for i in range(3)], history[name])
    assert [*validation["evaluation_loss_vs_iterations"]] == [4, 8, 12]
    assert [*train["batch_loss"]] == [*train["batch_steps_per_second"]] == [5, 10]
    assert [*train["profile/step_seconds"]] == [3, 4]
    assert train["epoch_learning_rate"][2].simple_value == np.float32(0.01)
    histograms = train[f"{path}/histogram"]
    assert ([*histograms], histograms[2].histo.max) == ([0, 2], model.get_weights()[0].max())
    assert tf.io.decode_png(train[f"{path}/image"][2].image.encoded_image_string).shape[0] == 4
    drawn = keras.models.model_from_json(train["keras"][0].tensor.string_val[0].decode())
    assert drawn.output_shape == (None, 2)
