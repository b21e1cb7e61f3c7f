"""Keras opens tinynet's files and tinynet opens Keras's, and both train on alike."""

import h5py
import numpy as np
import pytest
from helpers import assert_agree, proving_kernels
from zoo import KERNELS, MODELS, custom_objects

import tinynet as tn

pytestmark = pytest.mark.filterwarnings("error:.*(optimizer|Skipping)")


def flat(arrays):
    arrays = arrays.values() if isinstance(arrays, dict) else arrays
    return np.concatenate([np.ravel(array) for array in arrays])


def transfers():
    yield from ((name, "keras") for name in MODELS)
    yield from ((name, "h5") for name in ("images", "nested"))


@pytest.mark.parametrize(("name", "suffix"), list(transfers()))
@pytest.mark.parametrize("writer", ["tinynet", "keras"])
@pytest.mark.parametrize("backend", ["numpy", "numba"], indirect=True)
def test_a_model_crosses_over(name, suffix, writer, backend, keras, rng, tmp_path):
    with proving_kernels(*KERNELS[name]):
        cross_over(name, suffix, writer, keras, rng, tmp_path)


def cross_over(name, suffix, writer, keras, rng, tmp_path):
    source, target = (tn, keras) if writer == "tinynet" else (keras, tn)
    eager = {"run_eagerly": True} if source is keras else {}  # tracing is what takes Keras time
    model, x, y = MODELS[name](source, rng, **eager)
    model.train_on_batch(x, y)
    model.save(path := tmp_path / f"model.{suffix}")
    loaded = target.models.load_model(path, custom_objects(target))
    loaded.run_eagerly = target is keras
    assert_agree(flat(loaded.predict_on_batch(x)), flat(model.predict_on_batch(x)))
    if target is keras and suffix == "h5":
        return  # Keras cannot train on from an .h5 file, not even from its own
    before = flat(model.get_weights())
    scores = [each.fit(x, y, shuffle=False, verbose=0).history for each in (model, loaded)]
    assert_agree(*([history[key] for key in sorted(scores[0])] for history in scores))
    assert_agree(*(flat(each.get_weights()) - before for each in (loaded, model)), 1e-3)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("writer", ["tinynet", "keras"])
def test_weights_cross_over(name, writer, keras, rng, tmp_path):
    libraries = (tn, keras) if writer == "tinynet" else (keras, tn)
    (model, x, _), (other, _, _) = (MODELS[name](library, rng) for library in libraries)
    model(x), other(x)
    model.save_weights(tmp_path / "model.weights.h5")
    other.optimizer = None
    other.load_weights(tmp_path / "model.weights.h5")
    assert_agree(flat(other.get_weights()), flat(model.get_weights()), 0)


@pytest.mark.parametrize("has_config", [True, False])
@pytest.mark.parametrize("frozen", [(), (0,), (1, 2), (0, 1, 2, 3)])
def test_keras_h5_of_a_partly_frozen_model(frozen, has_config, keras, rng, tmp_path):
    def make(library, names):
        layers = library.layers
        stack = [layers.Dense(3, name=names[0]), layers.BatchNormalization(name=names[1])]
        stack += [layers.Dense(3, name=names[2]), layers.BatchNormalization(name=names[3])]
        return library.Sequential(
            [library.Sequential([library.Input((3,)), *stack]), layers.Dense(1)]
        )

    theirs = make(keras, "zyxw")
    theirs.set_weights([rng.random(w.shape) for w in theirs.get_weights()])
    expected = [
        np.array(w) for layer in (*theirs.layers[0].layers, theirs.layers[1]) for w in layer.weights
    ]
    for i in frozen:
        theirs.layers[0].layers[i].trainable = False
    theirs.save(path := tmp_path / "model.h5")
    if not has_config:  # as in a file of weights alone, where only the names can tell
        with h5py.File(path, "r+") as file:
            del file.attrs["model_config"]
    ours = make(tn, "abcd" if has_config else "zyxw")
    ours.layers[0].layers[2].trainable = False
    ours.load_weights(path)
    assert_agree(flat(ours.get_weights()), flat(expected), 0)


def test_keras_h5_whose_order_cannot_be_known(keras, tmp_path):
    def make(library, prefix):
        stack = [library.layers.Dense(3, name=f"{prefix}_{i}") for i in (1, 2)]
        return library.Sequential([library.Sequential([library.Input((3,)), *stack])])

    theirs, ours = make(keras, "dense"), make(tn, "other")
    theirs.layers[0].layers[0].trainable = False
    theirs.save(path := tmp_path / "model.h5")
    with h5py.File(path, "r+") as file:
        del file.attrs["model_config"]
    with pytest.raises(ValueError, match="out of order"):
        ours.load_weights(path)
    ours.layers[0].layers[0].trainable = False
    ours.load_weights(path)
    assert_agree(ours.get_weights()[0], theirs.layers[0].layers[0].kernel.numpy(), 0)


def test_variables_in_attributes_cross_over(keras, rng, tmp_path):
    def make(library):
        class Holder(library.layers.Layer):
            def __init__(self):
                super().__init__()
                self.z = library.Variable(rng.random(2, "float32"), trainable=False)
                self.y = self.add_weight(shape=(2,))
                self.x = [library.Variable(rng.random(2, "float32"))]

            def call(self, x):
                return x * self.x[0] - self.y + 3 * self.z

        return library.Sequential([library.Input((2,)), Holder()])

    ours, theirs, x = make(tn), make(keras), np.ones((1, 2), "float32")
    theirs.save_weights(tmp_path / "model.weights.h5")
    ours.load_weights(tmp_path / "model.weights.h5")
    assert_agree(ours.predict(x, verbose=0), theirs(x))


def every_layer(layers):
    """With settings that are not the defaults, by the rank of the input."""
    yield (6, 6, 2), [
        layers.Rescaling(0.5, 1),
        layers.RandomFlip("horizontal"),
        layers.RandomRotation(0.1),
        layers.RandomTranslation(0.1, 0.2),
        layers.RandomZoom(0.2),
        layers.ZeroPadding2D((1, 2)),
        layers.Conv2DTranspose(3, 3, 2, "same", activation="elu"),
        layers.AveragePooling2D(3, 2),
        layers.UpSampling2D((1, 2)),
        layers.LeakyReLU(0.1),
        layers.Reshape((7, 6, 3, 3)),
        layers.Conv3D(2, 2, kernel_initializer="he_normal"),
        layers.MaxPooling3D(padding="same"),
        layers.GlobalAveragePooling3D(keepdims=True),
        layers.ReLU(6, 0.1),
        layers.Flatten(),
        layers.Softmax(),
    ]  # fmt: skip
    yield (None,), [
        layers.Embedding(4, 5),
        layers.Conv1D(3, 2, padding="causal", dilation_rate=2),
        layers.MaxPooling1D(),
        layers.LSTM(3, return_sequences=True, dropout=0.1),
        layers.GRU(3, return_sequences=True, reset_after=False),
        layers.SimpleRNN(3, return_sequences=True, go_backwards=True),
        layers.Dropout(0.2),
        layers.GlobalMaxPooling1D(),
        layers.Activation("tanh"),
    ]  # fmt: skip


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_every_kind_of_layer_goes_there_and_back(suffix, keras, rng, tmp_path):
    for shape, stack in every_layer(tn.layers):
        model = tn.Sequential([tn.Input(shape), *stack])
        x = rng.integers(4, size=(3, *(n or 8 for n in shape))).astype("float32")
        model.save(tmp_path / f"ours.{suffix}")
        theirs = keras.models.load_model(tmp_path / f"ours.{suffix}")
        theirs.save(tmp_path / f"theirs.{suffix}")
        again = tn.models.load_model(tmp_path / f"theirs.{suffix}")
        kernels = ("embed", "recurrence") if shape == (None,) else ("transposed_conv", "upsample")
        with tn.use_backend("numba"), proving_kernels("conv_block", *kernels):
            assert_agree(theirs(x, training=False), model.predict(x, verbose=0))
            assert_agree(again.predict(x, verbose=0), model.predict(x, verbose=0), 0)
        assert again.get_config() == model.get_config()
