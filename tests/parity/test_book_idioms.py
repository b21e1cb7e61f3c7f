"""What chapters of textbooks reach for: each gives the results of Keras or TensorFlow."""

import functools
import io
import itertools

import numpy as np
import pytest
from helpers import assert_agree
from PIL import Image

import tinynet as tn
from tinynet import nests
from tinynet import tensorflow as ours


@pytest.fixture
def theirs(keras):
    import tensorflow

    return tensorflow


def assert_all_agree(actual, expected):
    for pair in zip(nests.flatten(actual), nests.flatten(expected), strict=True):
        assert_agree(*map(np.asarray, pair))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Adam", {"amsgrad": True, "beta_2": 0.5}),
        ("AdamW", {"amsgrad": True, "beta_2": 0.5}),
        ("RMSprop", {"centered": True}),
        ("RMSprop", {"centered": True, "momentum": 0.5}),
    ],
)
def test_variants_of_optimizers(kind, settings, keras, backend, rng, tmp_path):
    x, y = rng.normal(size=(2, 24, 3)).astype("float32")

    def trained(k):
        model = k.Sequential([k.Input((3,)), k.layers.Dense(3, kernel_initializer="ones")])
        model.compile(getattr(k.optimizers, kind)(0.05, **settings), "mse", run_eagerly=k is keras)
        model.fit(x, y, 4, verbose=0, shuffle=False)
        return model

    mine, other = trained(tn), trained(keras)
    assert_all_agree(mine.get_weights(), other.get_weights())
    mine.save(tmp_path / "model.keras")
    state = keras.models.load_model(tmp_path / "model.keras").optimizer.variables
    assert_all_agree([v.numpy() for v in state], [v.numpy() for v in other.optimizer.variables])


def test_steps_per_execution(keras, rng):
    x = rng.normal(size=(14, 3)).astype("float32")

    def heard(k):
        begins, losses, rows = [], [], []
        listener = k.callbacks.LambdaCallback(
            on_train_batch_begin=lambda batch, logs: begins.append(batch),
            on_train_batch_end=lambda batch, logs: losses.append(logs["loss"]),
            on_predict_batch_end=lambda batch, logs: rows.append(len(logs["outputs"])),
        )
        model = k.Sequential([k.Input((3,)), k.layers.Dense(3, kernel_initializer="ones")])
        model.compile("sgd", "mse", steps_per_execution=3)
        model.fit(x, x, 2, verbose=0, shuffle=False, callbacks=[listener])
        model.predict(x, 2, verbose=0, callbacks=[listener])
        return begins, rows, losses, model.get_weights()

    mine, other = heard(tn), heard(keras)
    assert mine[:2] == other[:2] == ([0, 3, 6], [6, 6, 2])
    assert_all_agree(mine[2:], other[2:])


@pytest.mark.parametrize("shape", [(None, 1, None), (40, 5, 1), (1, 6)])
def test_a_noise_shape(shape, keras):
    def pattern(k):
        y = k.layers.Dropout(0.5, shape, seed=1)(np.ones((40, 5, 6), "float32"), training=True)
        return np.unique(y).tolist(), [bool(np.ptp(np.asarray(y), i).any()) for i in range(3)]

    assert pattern(tn) == pattern(keras)


def test_a_schedules_rate_has_numpy(keras):
    for kind, args in (("CosineDecay", (0.1, 9)), ("PiecewiseConstantDecay", ([2], [1.0, 0.5]))):
        mine, other = (getattr(k.optimizers.schedules, kind)(*args)(3) for k in (tn, keras))
        assert_agree(mine.numpy(), other.numpy())
        assert (mine * np.ones(2, "float32")).dtype == "float32"
        assert (tn.ops.ones(2) * mine).dtype == mine.numpy().dtype == other.numpy().dtype


@pytest.mark.parametrize("is_compiled", [False, True])
def test_custom_gradient(is_compiled, theirs, backend):
    def slopes(tf):
        @tf.custom_gradient
        def product(x, y):
            twice = 2 * x
            return x * y, lambda g: (tf.clip_by_value(g * y, -1, 1), g * twice * x)

        x, y = tf.Variable([1.0, 2, -3]), tf.Variable([0.1, 4, 2])

        def both():
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(product(x * 2, y) ** 2 + x)
            return loss, tape.gradient(loss, [x, y])

        run = tf.function(both) if is_compiled else both
        results = [run()]
        x.assign([0.5, -1, 2])
        return [*results, run(), run()]

    assert_all_agree(slopes(ours), slopes(theirs))


def test_a_custom_gradient_in_fit(theirs, backend, rng):
    x = rng.normal(size=(32, 3)).astype("float32")

    def trained(tf):
        rounded = tf.custom_gradient(lambda x: (tf.round(x), lambda g: g))
        dense = tf.keras.layers.Dense(3, rounded, kernel_initializer="ones")
        model = tf.keras.Sequential([tf.keras.Input((3,)), dense])
        model.compile("sgd", "mse")
        model.fit(x, x, 4, verbose=0, shuffle=False)
        return model.get_weights()

    assert_all_agree(trained(ours), trained(theirs))


def test_a_custom_gradient_refuses_to_leave_a_variable_out():
    w = ours.Variable(2.0)
    with pytest.raises(TypeError, match="would get none"), ours.GradientTape():
        ours.custom_gradient(lambda x: (x * w, lambda g: g))(3.0)


@pytest.mark.slow
def test_windows(theirs):
    def found(tf):
        pairs = tf.data.Dataset.from_tensor_slices((np.arange(7), -np.arange(7)))
        for data, *settings in itertools.product(
            [pairs, pairs.map(lambda a, b: (a, b))], [1, 3], [None, 1, 6], [1, 2], [False, True]
        ):
            windows = data.window(*settings)
            yield len(windows), [[int(x) for x in b] for _, b in windows]
        flat = tf.data.Dataset.range(9).window(3, 1, drop_remainder=True)
        yield [x.numpy().tolist() for x in flat.flat_map(lambda w: w.batch(3))]
        flat = pairs.window(3).flat_map(lambda a, b: tf.data.Dataset.zip((a.batch(3), b.batch(3))))
        yield [(a.numpy().tolist(), b.numpy().tolist()) for a, b in flat]

    assert list(found(ours)) == list(found(theirs))


def test_from_generator(theirs):
    def rows(stop):
        for i in range(stop):
            yield {"x": [1.5] * i}, i

    def found(tf):
        make = functools.partial(tf.data.Dataset.from_generator, rows, args=[3])
        specs = {"x": tf.TensorSpec([None])}, tf.TensorSpec((), tf.int64)
        types = {"x": tf.float64}, tf.int32
        for data in (make(output_signature=specs), make(types), make(types, ({"x": [None]}, ()))):
            for x in nests.flatten(list(data.repeat(2).as_numpy_iterator())):
                yield x.dtype, x.tolist()

    assert list(found(ours)) == list(found(theirs))
    wrong = {"x": ours.TensorSpec([2])}, ours.TensorSpec(())
    with pytest.raises(TypeError, match="in place of"):
        list(ours.data.Dataset.from_generator(rows, args=[3], output_signature=wrong))


def test_summaries_as_tensorflow_reads_them(theirs, tmp_path):
    pictures = np.linspace(0, 1, 24, dtype="float32").reshape(4, 2, 3, 1)
    assert not ours.summary.scalar("unheard", 1.0, 0)
    writer = ours.summary.create_file_writer(tmp_path / "logs")
    with writer.as_default(step=7):
        assert ours.summary.scalar("my loss", ours.constant(0.5), step=3)
        ours.summary.histogram("spread", [0.0, 1, 1, 4], buckets=2)
        ours.summary.image("pictures", pictures)
        ours.summary.audio("tone", np.array([[[0.5], [-1.0]]]), 8000)
        ours.summary.text("words", ["é", "b"])
    [path] = (tmp_path / "logs").iterdir()
    _, *events = theirs.compat.v1.train.summary_iterator(str(path))
    values = [event.summary.value[0] for event in events]
    assert [event.step for event in events] == [3, 7, 7, 7, 7]
    assert [x.tag for x in values] == ["my loss", "spread", "pictures", "tone", "words"]
    plugins = [x.metadata.plugin_data.plugin_name for x in values]
    assert plugins == ["scalars", "histograms", "images", "audio", "text"]
    loss, spread, pngs, sounds, words = (theirs.make_ndarray(x.tensor) for x in values)
    assert (loss, spread.tolist()) == (0.5, [[0, 2, 3], [2, 4, 1]])
    assert pngs[:2].tolist() == [b"3", b"2"]
    expected = theirs.image.convert_image_dtype(pictures, theirs.uint8, saturate=True)
    shown = [np.asarray(Image.open(io.BytesIO(png))) for png in pngs[2:]]
    np.testing.assert_array_equal(shown, expected[:3, ..., 0])
    tone, rate = theirs.audio.decode_wav(sounds[0, 0])
    assert (tone.numpy().tolist(), int(rate)) == ([[0.5], [-1.0]], 8000)
    assert words.tolist() == ["é".encode(), b"b"]


def normalized_cell(k):
    class Normalized(k.layers.Layer):
        state_size = output_size = 3

        def __init__(self, **others):
            super().__init__(**others)
            self.inner = k.layers.SimpleRNNCell(3, activation=None)
            self.norm = k.layers.LayerNormalization()

        def call(self, inputs, states):
            y = k.ops.tanh(self.norm(self.inner(inputs, states)[0]))
            return y, [y]

    return Normalized()


@pytest.mark.filterwarnings("ignore::UserWarning:keras")
@pytest.mark.parametrize(
    ("cell", "settings"),
    [
        (lambda k: k.layers.SimpleRNNCell(3), {"go_backwards": True, "return_sequences": True}),
        (lambda k: k.layers.LSTMCell(3), {"return_state": True}),
        (lambda k: k.layers.GRUCell(3), {"return_sequences": True, "zero_output_for_mask": True}),
        (lambda k: k.layers.GRUCell(3, reset_after=False), {}),
        (normalized_cell, {"return_sequences": True}),
    ],
)
def test_cells(cell, settings, keras, rng, tmp_path):
    x = rng.normal(size=(3, 4, 2)).astype("float32")
    x[0, 0] = x[1, 2:] = 0

    def made(k):
        inputs = k.Input((None, 2))
        return k.Model(inputs, k.layers.RNN(cell(k), **settings)(k.layers.Masking()(inputs)))

    mine, other = made(tn), made(keras)
    other(x)  # which builds the layers inside a user's cell
    other.set_weights([rng.normal(size=w.shape) for w in other.get_weights()])
    mine.set_weights(other.get_weights())
    assert_all_agree(mine.predict(x, verbose=0), expected := other(x))
    if cell is not normalized_cell:
        for writer, reader in ((mine, keras), (other, tn)):
            writer.save(tmp_path / "model.keras")
            assert_all_agree(reader.models.load_model(tmp_path / "model.keras")(x), expected)
