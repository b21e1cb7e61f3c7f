"""Callbacks, checkpoints, and taking up an interrupted run."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from helpers import assert_same_bits, calls_of, never_skipping, python, steps_in_python

import tinynet as tn
from tinynet import callbacks, layers
from tinynet.models import progress

SPARSE = "sparse_categorical_crossentropy"


def classifier(seed=0, units=32, rate=0.01, dropout=0.2):
    tn.utils.set_random_seed(0)
    tn.seeds.reset(seed)  # as in a script that chooses no seed
    hidden = [layers.Dense(units), layers.BatchNormalization(), layers.ReLU()]
    model = tn.Sequential(
        [layers.Flatten(), *hidden, layers.Dropout(dropout), layers.Dense(10, "softmax")]
    )
    model.compile(tn.optimizers.Adam(rate), SPARSE, metrics=["accuracy"])
    return model


@pytest.fixture
def data(digits):
    return digits[0][:200], digits[1][:200]


def test_hooks_come_in_order_and_change_nothing(backend, data):
    heard = []

    def note(hook):
        return lambda *args: heard.append((hook[3:], *args[:-1]))

    hooks = [name for name in dir(callbacks.Callback) if name.startswith(("on_t", "on_e"))]
    plain, hooked = classifier(), classifier()
    for model, listeners in [
        (plain, []),
        (hooked, [callbacks.LambdaCallback(**{h: note(h) for h in hooks})]),
    ]:
        tn.utils.set_random_seed(0)
        model.build((None, 28, 28, 1))
        model.fit(*data, 100, 1, 0, listeners, validation_data=(data[0][:9], data[1][:9]))
    assert heard == [
        ("train_begin",), ("epoch_begin", 0),
        ("train_batch_begin", 0), ("train_batch_end", 0),
        ("train_batch_begin", 1), ("train_batch_end", 1),
        ("test_begin",), ("test_batch_begin", 0), ("test_batch_end", 0), ("test_end",),
        ("epoch_end", 0), ("train_end",),
    ]  # fmt: skip
    assert_same_bits(hooked.get_weights(), plain.get_weights())


def test_a_batch_hook_can_set_the_rate_and_stop(backend, data):
    class Sweep(callbacks.Callback):
        def on_batch_end(self, batch, logs=None):
            self.model.stop_training = batch == 8
            if batch == 5:
                self.model.optimizer.learning_rate.assign(0)
                self.kernel = self.model.get_weights()[0]

    model, sweep = classifier(), Sweep()
    assert model.fit(*data, 10, 3, 0, [sweep]).epoch == [0]
    assert model.optimizer.iterations == 9
    assert_same_bits(model.get_weights()[0], sweep.kernel)


def test_without_batch_hooks_steps_go_in_runs(data, monkeypatch, tmp_path):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LOOKS", 1e9)
    with calls_of(progress.Progress, "advance") as runs:
        classifier().fit(*data, 20, 1, 0, [callbacks.ModelCheckpoint(tmp_path / "a.keras")])
    assert runs == [(1,), (8,), (1,)]


def test_schedules_and_decay_in_skipped_steps(kernel_backend, digits):
    def train():
        tn.utils.set_random_seed(0)
        model = tn.Sequential(
            [layers.Flatten(), layers.Dense(32, "relu"), layers.Dense(10, "softmax")]
        )
        rate = tn.optimizers.schedules.CosineDecay(0.0, 30, warmup_target=0.01, warmup_steps=9)
        model.compile(tn.optimizers.AdamW(rate, 0.5), SPARSE)
        model.fit(digits[0][:800], digits[1][:800], 16, verbose=0)
        return model.get_weights()

    with steps_in_python() as calls:
        skipped = train()
    assert len(calls) < 10
    with never_skipping():
        assert_same_bits(skipped, train())


def test_checkpoints_keep_the_best_or_each_epoch(data, tmp_path):
    model = classifier(rate=0.1)
    best = callbacks.ModelCheckpoint(tmp_path / "new/best.keras", save_best_only=True)
    each = callbacks.ModelCheckpoint(tmp_path / "{epoch:02d}.weights.h5", save_weights_only=True)
    often = callbacks.ModelCheckpoint(tmp_path / "{epoch}-{batch}.keras", save_freq=12)
    history = model.fit(*data, 32, 6, 0, [best, each, often], 0.2).history
    assert sorted(path.name for path in tmp_path.glob("*.keras")) == ["3-2.keras", "5-4.keras"]
    model.load_weights(tmp_path / f"{np.argmin(history['val_loss']) + 1:02d}.weights.h5")
    assert_same_bits(tn.models.load_model(best.filepath).get_weights(), model.get_weights())


@pytest.mark.parametrize("kind", [callbacks.ModelCheckpoint, callbacks.BackupAndRestore])
@pytest.mark.parametrize("name", ["file/model.keras", "folder.keras"])
def test_a_path_that_cannot_be_written_fails_before_training(kind, name, data, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "folder.keras/backup.zip").mkdir(parents=True)
    model = classifier()
    with pytest.raises(OSError, match=f"Cannot write .*{name.replace('/', '.')}"):
        model.fit(*data, callbacks=[kind(tmp_path / name)])
    assert model.optimizer.iterations == 0


def test_a_monitor_that_is_not_logged_is_named(data):
    with pytest.raises(ValueError, match=r"'val_loss'.*\['loss', 'accuracy'\]"):
        classifier().fit(*data, verbose=0, callbacks=[callbacks.EarlyStopping()])


# ---- Resuming


class Diary(callbacks.Callback):
    """A user's callback with state of its own, which draws random numbers too."""

    def __init__(self, stop_in=None):
        self.stop_in = lambda: stop_in

    def on_train_begin(self, logs=None):
        self.notes = {}

    def on_epoch_end(self, epoch, logs=None):
        self.notes[epoch] = (np.random.random(), self.model.get_weights()[-1].tolist())  # noqa: NPY002
        if epoch == self.stop_in():
            raise KeyboardInterrupt

    def on_train_end(self, logs=None):
        if self.stop_in() == "the end":
            raise KeyboardInterrupt


def run(folder, data, model=None, stop_in=None, batch_size=16, epochs=30):
    model = model or classifier()
    listeners = [
        callbacks.BackupAndRestore(folder),
        diary := Diary(stop_in),
        callbacks.EarlyStopping(patience=4, restore_best_weights=True),
        callbacks.ReduceLROnPlateau(factor=0.5, patience=1, cooldown=1, min_delta=0.05),
    ]
    history = model.fit(*data, batch_size, epochs, 0, listeners, 0.2)
    return model, [history.epoch, history.history, diary.notes, model.optimizer.iterations]


def test_a_resumed_run_ends_with_the_same_bits(backend, data, tmp_path):
    whole, expected = run(tmp_path, data)
    epochs, history, *_ = expected
    assert len(epochs) < 30 and len(set(history["learning_rate"])) > 1  # both callbacks acted
    for seed, stop_in in enumerate([2, epochs[-2], "the end"]):
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path, data, classifier(seed), stop_in)
    resumed, found = run(tmp_path, data, classifier(seed=9))
    assert found == expected
    assert_same_bits(resumed.get_weights(), whole.get_weights())
    assert list(tmp_path.iterdir()) == []


def test_the_interrupted_model_itself_resumes(data, tmp_path):
    model = classifier()
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, data, model, stop_in=6)
    assert run(tmp_path, data, model)[1] == run(tmp_path, data)[1]


def described(model, **metadata):
    model.metadata = metadata
    return model


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: {"model": classifier(units=31)}, "layers"),
        (lambda x, y: {"model": classifier(dropout=0.3)}, "layers"),
        (lambda x, y: {"model": classifier(rate=0.02)}, "optimizer"),
        (lambda x, y: {"model": described(classifier(), seed=1)}, "metadata"),
        (lambda x, y: {"data": (x, np.roll(y, 1))}, "training data"),
        (lambda x, y: {"model": [classifier(), tn.utils.set_random_seed(1)][0]}, "random seed"),
        (lambda x, y: {"batch_size": 17}, "batch size"),
        (lambda x, y: {"epochs": 1}, "epochs"),
    ],
)
def test_the_backup_of_another_run_is_refused_and_kept(change, message, data, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, data, stop_in=2)
    before = (tmp_path / "backup.zip").read_bytes()
    with pytest.raises(ValueError, match=f"another run.* its {message}"):
        run(tmp_path, **{"data": data} | change(*data))
    assert (tmp_path / "backup.zip").read_bytes() == before


def test_a_damaged_backup_is_refused(data, tmp_path):
    (tmp_path / "backup.zip").write_bytes(b"PK")
    with pytest.raises(ValueError, match=r"Cannot load .*backup\.zip"):
        run(tmp_path, data)


SCRIPT = """
import json, signal, sys, time, numpy as np, tinynet as tn
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts out deaf to it
tn.utils.set_random_seed(0)
x = np.random.normal(size=(400, 5))
model = tn.Sequential([tn.layers.Dense(9, "relu"), tn.layers.Dropout(0.2), tn.layers.Dense(1)])
model.compile("adam", "mse")

def wait(batch, logs):
    if sys.argv[1:] and model.optimizer.iterations == 60:
        print("waiting", flush=True)
        time.sleep(60)

listeners = [tn.callbacks.BackupAndRestore("."), tn.callbacks.LambdaCallback(on_batch_end=wait)]
history = model.fit(x, x.sum(1), 16, 5, 0, listeners).history
print(json.dumps([history, [w.tolist() for w in model.get_weights()]]))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_a_script_resumes_after_a_signal(name, tmp_path):
    expected = json.loads(python("-c", SCRIPT, cwd=tmp_path).stdout)
    command = [sys.executable, "-c", SCRIPT, "wait"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"waiting\n"
        process.send_signal(getattr(signal, name))
    assert (tmp_path / "backup.zip").exists()
    assert json.loads(python("-c", SCRIPT, cwd=tmp_path).stdout) == expected
