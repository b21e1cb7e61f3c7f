"""Plain Keras opens what `tinynet train` writes, and the commands take what Keras saves."""

import json

import numpy as np
import pytest

from tinynet.cli import main


def test_a_trained_model_goes_to_keras_and_back(keras, digits, tmp_path, capsys):
    x, y, data = digits[0][:600], digits[1][:600], str(tmp_path / "d.npz")
    np.savez(data, x_train=x[:400], y_train=y[:400], x_test=x[400:], y_test=y[400:])
    assert (
        main(["train", "mnist-cnn", "--epochs", "1", "--data", data, "--out", str(tmp_path)]) == 0
    )
    ours = json.loads((tmp_path / "metrics.json").read_text())
    model = keras.models.load_model(tmp_path / "model.keras")
    scores = model.evaluate(x[400:], np.eye(10)[y[400:]], verbose=0)
    assert scores == pytest.approx([ours["test_loss"], ours["test_accuracy"]], 1e-4)

    model.save(tmp_path / "theirs.keras")
    capsys.readouterr()
    assert main(["evaluate", str(tmp_path / "theirs.keras"), "--data", data, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == ours["test_accuracy"]
