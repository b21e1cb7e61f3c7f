"""The rarer optimizers, losses, metrics and callbacks. parity/test_parts.py has Keras's numbers."""

import csv

import numpy as np
import pytest
from helpers import assert_agree, assert_same_bits, proving_compiled, steps_in_python
from sklearn import metrics as exact

import tinynet as tn
from tinynet import layers
from tinynet.callbacks import BackupAndRestore, CSVLogger, LambdaCallback, TensorBoard
from tinynet.losses import further
from tinynet.ops.masking import with_mask

OPTIMIZERS = ["adadelta", "adagrad", "adamax", "nadam", "lion"]
X = np.random.default_rng(0).normal(size=(64, 3)).astype("float32")
Y = (X[:, :1] + X[:, 1:2] ** 2 > 1).astype("float32")


def small(optimizer="sgd", loss="mse", activation="sigmoid", **options):
    tn.utils.set_random_seed(0)
    model = tn.Sequential([tn.Input((3,)), layers.Dense(1, activation)])
    model.compile(optimizer, loss, **options)
    return model


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_compiled_optimizer_agrees_and_needs_no_python(name, kernel_backend):
    plain, model = small(name, run_eagerly=True), small(name)
    start = model.get_weights()[0]
    plain.fit(X, Y, 4, 2, 0)
    with steps_in_python() as steps, proving_compiled():
        model.fit(X, Y, 4, 2, 0)
    assert len(steps) < 8
    for w, other in zip(model.weights, plain.weights):
        for pair in zip(model.optimizer.state[w], plain.optimizer.state[other], strict=True):
            assert_agree(*pair)
    assert_agree(model.get_weights()[0], plain.get_weights()[0])
    assert (model.get_weights()[0] != start).all()


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("epochs_before", [0, 1])
def test_training_goes_on_from_a_file_with_the_same_bits(name, epochs_before, tmp_path):
    model = small(name)
    model.fit(X, Y, epochs=epochs_before, verbose=0)
    model.save(tmp_path / "model.keras")
    again = tn.models.load_model(tmp_path / "model.keras")
    for each in (model, again):
        each.fit(X, Y, verbose=0)
    assert_same_bits(model.get_weights(), again.get_weights())


@pytest.mark.parametrize("loss", further.FUNCTIONS)
def test_the_gradient_of_a_loss(loss, rng):
    y, scores = np.eye(3)[[0, 2, 1, 1]], rng.uniform(0.05, 0.95, (4, 3))
    scale = 1 if loss is further.kl_divergence else 3
    assert tn.gradcheck(lambda s: loss(y, s * scale), scores)


def test_short_names():
    for name in ("mse", "MAE", "mape", "MSLE", "kld"):
        function = getattr(tn.losses, name)
        assert function is tn.losses.get(name) is tn.metrics.get(name) is getattr(tn.metrics, name)
    assert tn.losses.kld(0.1, [0.1, 0.2]).item() == pytest.approx(0.1 * np.log(0.5))
    assert tn.metrics.get("cosine_similarity")([[1, 0]], [[2, 0]]) == 1


def test_counting_metrics_in_fit(backend):
    names = ["precision", "recall", "false_negatives", "auc", tn.metrics.F1Score("macro")]
    model = small(tn.optimizers.Nadam(0.1), "binary_crossentropy", metrics=names)
    with steps_in_python() as steps, proving_compiled():
        logs = model.fit(X, Y, 4, 2, 0, validation_data=(X, Y)).history
    assert len(steps) < 16 or backend in ("numpy", "double")
    scores = model.predict(X, verbose=0)
    assert_agree(logs["val_precision"][-1], exact.precision_score(Y, scores > 0.5))
    assert_agree(logs["val_recall"][-1], exact.recall_score(Y, scores > 0.5))
    assert_agree(logs["val_f1_score"][-1], exact.f1_score(Y, scores > 0.5))
    assert logs["val_false_negatives"][-1] == ((scores > 0.5) < Y).sum()
    assert_agree(logs["val_auc"][-1], exact.roc_auc_score(Y, np.ceil(scores * 199)))


def test_a_batch_that_is_counted_in_parts(rng):
    y = rng.random(50_000) < 0.3
    scores = (rng.random(50_000) + y) / 2.1 + rng.random(50_000) / 30
    expected = exact.roc_auc_score(y, np.ceil(scores * 199))
    assert_agree(tn.metrics.AUC()(y, scores), expected)


def test_auc_follows_a_loss_from_logits():
    loss = tn.losses.BinaryCrossentropy(from_logits=True)
    logits, plain = small("sgd", loss, None, metrics=["auc"]), small(metrics=["auc"])
    assert_agree(*(model.evaluate(X, Y, verbose=0)[1] for model in (logits, plain)))


def test_padding_is_not_counted():
    scores = with_mask(tn.Tensor(np.float32([[[0.9], [0.2], [0.0]]])), [[1, 1, 0]])
    assert tn.metrics.TrueNegatives()(np.zeros((1, 3, 1)), scores) == 1
    assert tn.losses.Huber()(np.float32([[[0.9], [0.2], [5.0]]]), scores) == 0


def test_top_k_counts_no_nan_as_a_hit():
    scores = [[0.1, 0.5, 0.4], [0.1, 0.5, 0.4], [np.nan] * 3, [-np.inf, 1, 0]]
    hits = tn.metrics.sparse_top_k_categorical_accuracy([2, 0, 1, 2], scores, k=2)
    assert hits.numpy().tolist() == [1, 0, 0, 1]


def test_monitors_know_which_way_is_better():
    model = small(metrics=[tn.metrics.AUC(name="area"), "recall", "hinge"])
    for name, is_up in [("val_area", True), ("recall", True), ("hinge", False)]:
        (stopper := tn.callbacks.EarlyStopping(name)).set_model(model)
        assert stopper.improves(0.9, 0.1) == is_up


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: tn.metrics.AUC()([0, 1], [-2.0, 3.0]), "from_logits"),
        (lambda: tn.metrics.AUC(multi_label=True), "multi_label"),
        (lambda: tn.metrics.Recall()([-1, 1], [0.2, 0.8]), "0 and 1, not -1"),
        (lambda: small(metrics=["recall"]).fit(X, Y * 2), "0 and 1, not 2"),
        (lambda: tn.metrics.Recall()([0, 2], np.eye(3)[:2]), "shape"),
        (lambda: tn.metrics.Precision(class_id=2)(np.eye(2), np.eye(2)), "no class 2"),
        (lambda: tn.metrics.Precision(50), "from 0 to 1"),
        (lambda: tn.losses.huber([1.0], [2.0], 0), "delta"),
        (lambda: tn.optimizers.schedules.PiecewiseConstantDecay([1], [0.1]), "one more"),
        (lambda: tn.optimizers.schedules.PiecewiseConstantDecay([2, 1], [1, 2, 3]), "rising"),
        (lambda: TensorBoard(embeddings_freq=1), "embeddings_freq"),
        (lambda: TensorBoard(update_freq="step"), "update_freq"),
        (lambda: TensorBoard(profile_batch="5,2"), "profile_batch"),
        (lambda: tn.config.set_floatx("float16"), "always 'float32'"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_a_csv_file_is_added_to_by_its_own_columns(tmp_path):
    path, model = tmp_path / "new" / "log.csv", small()
    model.fit(X, Y, epochs=2, verbose=0, callbacks=[CSVLogger(path)])
    logger = CSVLogger(path, append=True)
    logs = model.fit(X, Y, 8, 3, 0, [logger], validation_split=0.25, initial_epoch=2).history
    assert [row["val_loss"] for row in rows_of(path)] == ["NA", "NA", str(logs["val_loss"][0])]
    path.write_text("\ufeff" + path.read_text().rstrip(), "utf-8")  # as an editor may save it
    small(metrics=["mae"]).fit(X, Y, verbose=0, callbacks=[logger])
    assert [row["mae"] == "NA" for row in rows_of(path)] == [True, True, True, False]
    with pytest.raises(ValueError, match="no log of epochs"):
        model.fit(X, Y, verbose=0, callbacks=[CSVLogger(path, ";", append=True)])
    assert len(rows_of(path)) == 4
    model.fit(X, Y, verbose=0, callbacks=[CSVLogger(path)])
    assert len(rows_of(path)) == 1


def test_a_resumed_run_keeps_its_rows(tmp_path):
    def run(last_epoch):
        stop = LambdaCallback(on_epoch_begin=lambda epoch, logs: 1 / (epoch <= last_epoch))
        callbacks = [stop, CSVLogger(tmp_path / "log.csv"), BackupAndRestore(tmp_path)]
        return small("nadam").fit(X, Y, epochs=4, verbose=0, callbacks=callbacks).history

    with pytest.raises(ZeroDivisionError):
        run(1)
    run(3)
    whole = small("nadam").fit(X, Y, epochs=4, verbose=0).history
    assert [float(row["loss"]) for row in rows_of(tmp_path / "log.csv")] == whole["loss"]


def test_tensorboard_leaves_the_steps_compiled(kernel_backend, tmp_path):
    with steps_in_python() as steps, proving_compiled():
        small().fit(X, Y, 2, 1, 0, [TensorBoard(tmp_path, histogram_freq=1)])
    assert len(steps) < 8
    assert b"epoch_loss" in next((tmp_path / "train").iterdir()).read_bytes()


def test_values_through_the_backend():
    optimizer, w = tn.optimizers.Lion(), tn.Variable([1.0])
    tn.backend.set_value(optimizer.learning_rate, 0.5)
    tn.backend.set_value(w, [2.0])
    assert [*map(tn.backend.get_value, (optimizer.learning_rate, w, 3))] == [0.5, [2.0], 3]


def test_terminate_on_nan_returns_the_epochs_so_far(capsys):
    def run(callback):
        model = small(tn.optimizers.SGD(100), activation=None)
        return model, model.fit(X, Y, epochs=50, verbose=0, callbacks=[callback])

    model, history = run(tn.callbacks.TerminateOnNaN())
    assert 0 < len(history.epoch) < 50
    assert np.isfinite(model.get_weights()[0]).all()
    assert "Training has ended" in capsys.readouterr().out
    with pytest.raises(FloatingPointError):
        run(tn.callbacks.TerminateOnNaN(raise_error=True))
