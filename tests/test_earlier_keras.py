"""Files that real, earlier releases of Keras wrote (see `fixtures/keras/make.py`)."""

import json
import shutil
import zipfile

import h5py
import numpy as np
import pytest
from helpers import ROOT, assert_agree

import tinynet as tn
from tinynet import layers, nests
from tinynet.models import load_model, model_from_json

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
FOLDER = ROOT / "tests/fixtures/keras"
FILES = sorted(
    f"{path.parent.name}/{path.name}"
    for path in FOLDER.glob("*/*")
    if path.suffixes in ([".h5"], [".keras"])
)
# How near the next step is, where it is not 1e-3. RMSprop had its epsilon outside the root, and
# `keras` on TensorFlow 1 may count a step before or after it finds the rate.
STEPS = {"2.0.0/branches.h5": 0.01, "2.2.4/images.h5": 0.1}
STEPS |= {"2.2.4/sequences.h5": 0.03, "2.4.0/sequences.h5": 0.01}


class Stack(tn.Model):
    def __init__(self, **others):
        super().__init__(**others)
        self.start, self.blocks = layers.Dense(3), [layers.Dense(3, "tanh"), layers.Dense(3)]

    def call(self, x):
        return self.blocks[1](self.blocks[0](self.start(x)))


@pytest.fixture(autouse=True)
def plainly():
    with tn.use_backend("numpy"):
        yield


def flat(arrays):
    return np.concatenate([np.ravel(x) for x in nests.flatten(arrays)])


def notes_on(name):
    with np.load((FOLDER / name).with_suffix(".npz")) as notes:
        x, y = ([notes[key] for key in sorted(notes) if key[0] == c] for c in "xy")
        return *(each if len(each) > 1 else each[0] for each in (x, y)), dict(notes)


def assert_predicts(model, name):
    x, _, notes = notes_on(name)
    assert_agree(flat(model.predict(x, verbose=0)), notes["outputs"])


@pytest.mark.parametrize("name", FILES)
def test_it_predicts_scores_and_trains_on_as_it_did(name, tmp_path):
    x, y, notes = notes_on(name)
    model = load_model(FOLDER / name, {"Stack": Stack})
    model.save(tmp_path / "again.keras")
    for each in (model, load_model(tmp_path / "again.keras", {"Stack": Stack})):
        assert_predicts(each, name)
        assert_agree(np.ravel(each.evaluate(x, y, verbose=0)), notes["scores"].ravel())
        before = flat([w.numpy() for w in each.trainable_weights])
        each.train_on_batch(x, y)
        step = np.sort(flat([w.numpy() for w in each.trainable_weights]) - before)
        if "augmented" not in name:  # whose draws differ
            assert_agree(step, notes["step"], STEPS.get(name, 1e-3))


def test_metrics_keep_their_names():
    x, y, _ = notes_on(name := "2.4.0/branches.h5")
    scores = load_model(FOLDER / name).evaluate(x, y, verbose=0, return_dict=True)
    assert list(scores)[-2:] == ["kind_accuracy", "size_mae"]


def test_a_setting_of_earlier_releases_is_kept_where_it_counts(tmp_path):
    model = tn.Sequential([tn.Input((2,)), layers.Dense(1)])
    model.compile("sgd", "mse", metrics=[tn.metrics.MeanMetricWrapper(tn.losses.get("mae"))])
    model.save(tmp_path / "model.keras")
    (metric,) = load_model(tmp_path / "model.keras").compiled_with["metrics"]
    assert metric.fn is tn.losses.get("mae")


def test_json_and_weights_and_the_gates_that_they_were_trained_with():
    text, weights = (FOLDER / "2.2.4/sequences.json").read_text(), "2.2.4/sequences.weights.h5"
    model = model_from_json(text)
    model.load_weights(FOLDER / weights)
    assert_predicts(model, "2.2.4/sequences.json")
    with pytest.warns(UserWarning, match="keras2_hard_sigmoid"):
        model_from_json(text.replace("hard_sigmoid", "sigmoid")).load_weights(FOLDER / weights)
    with pytest.raises(ValueError, match="model_from_json"):
        load_model(FOLDER / "2.2.4/sequences.json")


def test_the_defaults_for_training_that_keras_3_noted_do_not_count():
    with zipfile.ZipFile(FOLDER / (name := "3.3.3/augmented.keras")) as archive:
        text = archive.read("config.json").decode()
    assert '"training": true' in text and '"training": false' in text
    model = model_from_json(text)
    assert '"training"' not in model.to_json()
    model.load_weights(FOLDER / name)
    assert_predicts(model, name)


def test_paths_that_windows_wrote(tmp_path):
    with zipfile.ZipFile(FOLDER / (name := "2.13.1/branches.keras")) as archive:
        archive.extractall(tmp_path)
    with h5py.File(tmp_path / "model.weights.h5", "r+") as file:
        paths = []
        file.visit(lambda path: paths.append(path) if path.endswith("/vars") else None)
        for path in paths:
            file.move(path, path.removesuffix("/vars").replace("/", "\\") + "/vars")
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        for member in ("metadata.json", "config.json", "model.weights.h5"):
            archive.write(tmp_path / member, member)
    assert_predicts(load_model(tmp_path / "model.keras"), name)


def edited(tmp_path, name, attribute, old, new):
    with h5py.File(shutil.copy(FOLDER / name, tmp_path / "model.h5"), "r+") as file:
        text = file.attrs[attribute]
        text = text.decode() if isinstance(text, bytes) else text
        assert old in text
        file.attrs[attribute] = text.replace(old, new)
    return tmp_path / "model.h5"


def test_an_optimizer_that_tinynet_lacks_only_stops_training(tmp_path):
    x, y, notes = notes_on(name := "2.2.4/images.h5")
    model = load_model(edited(tmp_path, name, "training_config", "SGD", "Ftrl"))
    with pytest.raises(ValueError, match=r"'Ftrl'.*compile it"):
        model.fit(x, y, verbose=0)
    assert_agree(model.evaluate(x, y, verbose=0), notes["scores"])
    model.save(tmp_path / "again.keras")
    assert_predicts(load_model(tmp_path / "again.keras"), name)


def test_the_softmax_of_tf_nn(tmp_path):
    path = edited(tmp_path, name := "2.4.0/images.h5", "model_config", "softmax", "softmax_v2")
    assert_predicts(load_model(path), name)


def test_a_sequential_model_that_the_data_built(tmp_path):
    shape = '"batch_input_shape": [null, 6, 6, 2], '
    path = edited(tmp_path, name := "2.2.4/images.h5", "model_config", shape, "")
    with pytest.raises(ValueError, match="no input shape"):
        load_model(path)
    with h5py.File(path, "r+") as file:
        spec = json.loads(file.attrs["model_config"])
        spec["config"]["build_input_shape"] = [32, 6, 6, 2]
        file.attrs["model_config"] = json.dumps(spec)
    assert_predicts(load_model(path), name)


PENALTY = '"activity_regularizer": {"class_name": "L1L2", "config": {"l1": 0.1}}'
REFUSALS = [
    ("2.2.4/images.h5", "backend", "tensorflow", "theano", "Theano"),
    ("2.2.4/images.h5", "keras_version", "2.2.4", "1.2.2", "Keras 1.2.2"),
    ("2.2.4/images.h5", "model_config", "nearest", "bilinear", "corners"),
    ("2.2.4/images.h5", "model_config", '"activity_regularizer": null', PENALTY, "compile=False"),
    ("2.2.4/images.h5", "model_config", "channels_last", "channels_first", "data_format"),
    ("2.2.4/images.h5", "model_config", '"LeakyReLU"', '"Lambda"', "code"),
    ("2.2.4/images.h5", "model_config", '"units": 4', '"units": 4000000000', "more than the file"),
    ("2.2.4/images.h5", "model_config", "6, 6, 2]", "6000000, 6000000, 2]", "above the limit"),
    ("2.4.0/images.h5", "model_config", '"axis": [3]', '"axis": [2, 3]', "several axes"),
    ("2.4.0/sequences.h5", "model_config", 'major": false', 'major": true', "time_major"),
    ("2.4.0/augmented.h5", "model_config", '"math.truediv"', '"math.pow"', "math.pow"),
    ("2.4.0/augmented.h5", "model_config", '"y": 2.0', '"y": [2.0, 3.0]', "an array"),
]


@pytest.mark.parametrize(("name", "attribute", "old", "new", "cause"), REFUSALS)
def test_what_would_give_other_numbers_is_refused(name, attribute, old, new, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        load_model(edited(tmp_path, name, attribute, old, new))


def test_a_saved_model_of_tensorflow_is_named(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(ValueError, match="SavedModel"):
        load_model(tmp_path)
