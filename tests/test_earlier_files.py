"""Whatever was saved opens, whole: by this version, and by 0.1.0."""

import shutil

import earlier
import numpy as np
import pytest
from helpers import ROOT, assert_agree, assert_same_bits, rewritten

import tinynet as tn
from tinynet import layers
from tinynet.models import load_model
from tinynet.saving import backup

FOLDER = ROOT / "tests/fixtures/0.1.0"
OWN = {"Audio": earlier.Audio, "Scale": earlier.Scale}


@pytest.mark.parametrize("make", earlier.MODELS[:-1])
def test_a_file_of_the_first_version(make, tmp_path):
    model = load_model(*FOLDER.glob(f"{make.__name__}.*"), OWN)
    assert [w.tolist() for w in model.get_weights()] == model.metadata["weights"]
    for suffix in ("keras", "h5"):
        model.save(path := tmp_path / f"again.{suffix}")
        assert_same_bits(load_model(path, OWN).get_weights(), model.get_weights())


def test_variables_that_the_first_version_left_out():
    with pytest.warns(UserWarning, match="no values for 1 variables") as warned:
        model = load_model(FOLDER / "loose.keras", OWN)
    assert [w.tolist() for w in model.get_weights()] == [[1], *model.metadata["weights"]]
    assert (len(warned), model.optimizer.iterations, len(model.optimizer.state)) == (1, 1, 3)


@pytest.mark.parametrize("has_loose", [False, True])
def test_a_backup_of_the_first_version(has_loose, tmp_path):
    shutil.copy(FOLDER / f"backup{'_loose' * has_loose}/backup.zip", tmp_path)
    resumed = earlier.backed_up_run(tmp_path, has_loose, stop_at=1)  # which is behind it
    whole = earlier.backed_up_run(tmp_path, has_loose)
    assert_agree(resumed["loss"], whole["loss"], 1e-2 if has_loose else 1e-5)


@pytest.mark.parametrize("frozen_now", [(), (0,), (1,), (0, 1, 2)])
def test_weights_go_to_their_own_layers_whatever_is_frozen(frozen_now, tmp_path):
    model = earlier.nested(frozen_now)
    model.load_weights(FOLDER / "nested.h5")
    expected = load_model(FOLDER / "nested.h5").metadata["weights"]
    assert [w.tolist() for w in model.get_weights()] == expected

    saved = earlier.nested((1,))
    saved.layers[0].layers[0].kernel.trainable = False
    for saved.layers[0]._trainable in (True, False):
        saved.save(tmp_path / "model.h5")
        for loaded in (load_model(tmp_path / "model.h5"), model):
            loaded.load_weights(tmp_path / "model.h5")
            assert_same_bits(loaded.get_weights(), saved.get_weights())


def test_a_model_whose_call_takes_more_than_a_file_knows(tmp_path):
    class Pair(tn.Model):
        def __init__(self, **others):
            super().__init__(**others)
            self.left, self.right = layers.Dense(2), tn.Sequential([layers.Dense(2)])

        def call(self, a, b):
            return self.left(a) * self.right(b)

    model, inputs = Pair(), (np.ones((1, 3)), np.ones((1, 5)))
    expected = model(*inputs).numpy()
    model.save(tmp_path / "model.keras")
    assert_same_bits(
        load_model(tmp_path / "model.keras", {"Pair": Pair})(*inputs).numpy(), expected
    )


def test_shapes_cost_the_same_at_any_length(tmp_path):
    inner = tn.Sequential([layers.GRU(1, return_sequences=True), layers.UpSampling1D()])
    stack = [inner, layers.AveragePooling1D(77), layers.MaxPooling1D(77, padding="same")]
    tn.Sequential([tn.Input((77, 1)), *stack]).save(tmp_path / "short.keras")
    longer = {
        "config": lambda text: text.replace(b" 77,", b" 1000000000,").replace(
            b"[77]", b"[1000000000]"
        )
    }
    rewritten(tmp_path / "long.keras", tmp_path / "short.keras", **longer)
    assert load_model(tmp_path / "long.keras").layers[0].output_shape == (None, 2 * 10**9, 1)


@pytest.mark.parametrize("changed", ["pixels", "labels"])
@pytest.mark.parametrize("source", ["pictures", "digits.npz"])
def test_a_first_version_run_on_pictures_that_are_now_prepared_otherwise(source, changed, tmp_path):
    (tmp_path / "pictures").mkdir()
    model = tn.Sequential([tn.Input((2,)), layers.Dense(2)])
    model.compile("sgd", "mse")
    model.metadata |= {"form": "digit", "data": str(tmp_path / source)}

    def identity(pixels=0, labels=0):
        data = [tn.utils.Scaled(np.full((4, 2), n, "uint8"), 1) for n in (pixels, labels)]
        return backup.identity(model, 0, (data, None, 4, True), [])

    saved = {"version": None, "identity": identity()}
    is_taken_up = (source, changed) == ("pictures", "pixels")
    found = backup.differences(saved, identity(**{changed: 1}), model)
    assert ("training data" not in found) == is_taken_up
