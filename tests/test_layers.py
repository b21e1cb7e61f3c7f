"""What the further layers do beyond their arithmetic: state, randomness, errors and skipping."""

import numpy as np
import pytest
from helpers import assert_agree, assert_same_bits, never_skipping, steps_in_python

import tinynet as tn
from tinynet import layers
from tinynet.backend import setting, to_backend, to_host
from tinynet.ops.normalization import update_moving_averages


def compiled(shape, *stack):
    model = tn.Sequential([tn.Input(shape), *stack, layers.Flatten(), layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def branching():
    inputs = tn.Input((28, 28, 1))
    x = layers.Conv2D(6, 4, 4)(inputs)
    y = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(6, 3, padding="same")(x)))
    joined = layers.Concatenate()([layers.Add()([x, y]), x])
    pooled = [layers.GlobalAveragePooling2D()(joined), layers.GlobalMaxPooling2D()(joined)]
    return [tn.Model(inputs, layers.concatenate(pooled))]


# Each takes digits, and has more weights than a toy problem, which would run without kernels.
FAMILIES = {
    "branching": lambda: [*branching(), layers.Dense(400, "relu")],
    "recurrent": lambda: [
        layers.Reshape((7, -1)),
        layers.LSTM(24, return_sequences=True, dropout=0.2, recurrent_dropout=0.1),
        layers.GRU(9, return_sequences=True, go_backwards=True),
        layers.SimpleRNN(8),
    ],
    "embedding": lambda: [layers.Flatten(), layers.Embedding(2, 3), layers.MaxPool1D(3, 2, "same")],
    "resizing": lambda: [
        layers.AveragePooling2D(4),
        layers.Conv2DTranspose(3, 3, 2, activation="relu"),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.ZeroPadding2D(),
        layers.LeakyReLU(),
    ],
    "augmenting": lambda: [
        layers.RandomFlip(),
        layers.RandomRotation(0.1),
        layers.RandomZoom(0.1),
        layers.RandomTranslation(0.1, 0.1),
        layers.Rescaling(2, -1),
        layers.Conv2D(2, 1),
    ],
}


def train(family, digits):
    tn.utils.set_random_seed(0)
    model = compiled((28, 28, 1), *FAMILIES[family]())
    model.compile("sgd", model.loss)
    history = model.fit(digits[0][:96].round(), digits[1][:96], 8, 2, 0, validation_split=0.25)
    return [np.concatenate([w.ravel() for w in model.get_weights()]), *history.history.values()]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_backend_trains_alike(family, backend, digits):
    with tn.use_backend("numpy"):
        expected = train(family, digits)
    for pair in zip(train(family, digits), expected, strict=True):
        assert_agree(*pair)


@pytest.mark.parametrize("family", FAMILIES)
def test_whole_steps_are_skipped(family, kernel_backend, digits):
    with never_skipping():
        ordinary = train(family, digits)
    with steps_in_python() as calls:
        assert_same_bits(train(family, digits), ordinary)
    assert len(calls) <= 8  # of 24


@pytest.mark.parametrize("family", FAMILIES)
def test_a_batch_may_be_empty(family, backend):
    model = tn.Sequential(FAMILIES[family]())
    shapes = [model(np.zeros((rows, 28, 28, 1)), training=False).shape for rows in (0, 2)]
    assert shapes[0] == (0, *shapes[1][1:])


@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.parametrize("around", [lambda f: f, tn.jit], ids=["plain", "jit"])
def test_statistics_that_move_before_the_backward_pass(around, rows, backend, rng):
    model, x = compiled((4,), layers.BatchNormalization(momentum=0.5)), rng.normal(3, 2, (8, 4))

    def slopes(between):
        loss = model(x[:rows])[:, 0].sum()
        between()
        return tn.gradients(loss, model.trainable_weights)

    for _ in range(3):
        expected = slopes(list)
        for pair in zip(around(slopes)(lambda: model(x, training=True)), expected, strict=True):
            assert_agree(*pair)


def test_a_frozen_model_freezes_its_batch_normalization(backend, rng):
    x, y = rng.normal(5, 3, (64, 4)), rng.integers(10, size=64)
    base = tn.Sequential([tn.Input((4,)), layers.BatchNormalization(momentum=0)])
    model, before = compiled((4,), base), base.get_weights()
    base.trainable = False
    model.fit(x, y, 64, verbose=0)
    assert_same_bits(base.get_weights(), before)
    assert_agree(base(x, training=True), x / np.sqrt(1.001))
    base.trainable = True
    model.fit(x, y, 64, verbose=0)
    assert_agree(base.get_weights()[2:], [x.mean(0), x.var(0)])


def test_batch_normalization_follows_a_change_of_backend(backend, rng):
    x = rng.normal(5, 3, (64, 4))
    with tn.use_backend("numpy"):
        model = compiled((4,), layers.BatchNormalization(momentum=0))
    model.fit(x, np.zeros(64), 64, epochs=4, verbose=0)
    assert_agree(model.get_weights()[2], x.mean(0))


def test_a_nan_does_not_reach_the_moving_averages(backend, rng):
    x, model = rng.normal(size=(8, 1200)), compiled((1200,), layers.BatchNormalization())
    x[3, 5] = np.nan
    with pytest.raises(FloatingPointError):
        model.fit(x, np.zeros(8), verbose=0)
    assert all(np.isfinite(w).all() for w in model.get_weights())


def test_moving_averages(backend, rng):
    old, new = rng.random((2, 2, 37), "float32")
    new[1, 4] = np.inf
    averages = [to_backend(row.copy()) for row in old]
    moments = to_backend(new)
    with setting(stepping=True):
        update_moving_averages(averages, moments, 0.9)
    expected = np.where(np.isinf(new), old, 0.9 * old + 0.1 * new)
    assert_agree([to_host(row) for row in averages], expected, 1e-6)


@pytest.mark.parametrize("bad", [5000, -1, 2.5, np.nan])
def test_an_id_out_of_range_is_named_before_any_update(bad, backend, rng):
    model, x = compiled((6,), layers.Embedding(5000, 4)), rng.integers(5000, size=(300, 6)) * 1.0
    x[271, 3], before = bad, model.get_weights()
    for use in (model, model.predict, lambda x: model.fit(x, np.zeros(300), shuffle=False)):
        with pytest.raises(ValueError, match=f"embedding.*the id {bad}, .* 0 to 4999"):
            use(x)
    assert_same_bits(model.get_weights(), before)

    ids = tn.Tensor(x[271].astype("float32"))
    assert ids.data.size  # moves it to the backend, which a step may not do
    with setting(stepping=True), np.errstate(invalid="ignore"):
        vectors = model.layers[0](ids)
    assert np.isnan(vectors.numpy()).all(axis=1).tolist() == [0, 0, 0, 1, 0, 0]


def test_an_embedding_starts_from_given_vectors(backend, rng):
    vectors = rng.random((5, 3), "float32")
    layer = layers.Embedding(5, 3, weights=[vectors], input_length=2, trainable=False)
    assert_same_bits(layer(np.array([[4, 0]]))[0], vectors[[4, 0]])
    assert (len(layer.weights), layer.trainable_weights) == (1, [])


@pytest.mark.parametrize("option", ["dropout", "recurrent_dropout"])
def test_a_recurrent_mask_stays_the_same_through_time(option, backend):
    identities = {"kernel_initializer": "identity", "recurrent_initializer": "identity"}
    layer = layers.SimpleRNN(40, "relu", return_sequences=True, **identities, **{option: 0.5})
    x = np.ones((50, 3, 40))
    kept, dropped = ([2, 4, 6], [0, 0, 0]) if option == "dropout" else ([1, 3, 7], [1, 1, 1])
    histories = np.moveaxis(layer(x, training=True).numpy(), 1, 2).reshape(-1, 3)
    found, counts = np.unique(histories, axis=0, return_counts=True)
    assert found.tolist() == [dropped, kept]
    assert 900 < counts[0] < 1100
    assert (layer(x).numpy() == [[1], [2], [3]]).all()


@pytest.mark.parametrize(
    ("mode", "axes"),
    [("horizontal", [1]), ("vertical", [0]), ("horizontal_and_vertical", [0, 1, (0, 1)])],
)
def test_flips_are_exact_and_equally_likely(mode, axes, backend, rng):
    image = rng.random((4, 5, 2), "float32")
    flipped = layers.RandomFlip(mode)(np.stack([image] * 2000)).numpy()
    shares = [(flipped == np.flip(image, axis)).all((1, 2, 3)).mean() for axis in [(), *axes]]
    assert sum(shares) == pytest.approx(1)
    assert shares == pytest.approx([1 / len(shares)] * len(shares), abs=0.04)


def test_translations_are_uniform_independent_and_new_each_time(backend):
    places = np.stack(
        [np.moveaxis(np.indices((20, 10)), 0, -1)] * 2000
    )  # pixels hold (row, column)
    layer = layers.RandomTranslation(0.25, (0.1, 0.3))
    shifts = np.hstack([(10, 5) - layer(places).numpy()[:, 10, 5] for _ in range(2)])
    expected = np.linspace([-5, 1] * 2, [5, 3] * 2, 5)
    np.testing.assert_allclose(np.quantile(shifts, np.linspace(0, 1, 5), 0), expected, atol=0.35)
    assert np.abs(np.corrcoef(shifts.T) - np.eye(4)).max() < 0.08
    assert_same_bits(layer(places[:2], training=False), places[:2])


def test_wrapping_rolls_a_single_image(backend, rng):
    image = rng.random((8, 4, 3), "float32")
    moved = layers.RandomTranslation((0.25, 0.25), (-0.75, -0.75), "wrap")(image)
    assert_agree(moved, np.roll(image, (2, -3), (0, 1)))


@pytest.mark.parametrize(
    ("make", "shape", "message"),
    [
        (lambda: layers.Conv1D(2, 3), (8, 8, 1), "needs 3 axes"),
        (lambda: layers.Conv2D(2, 3, padding="causal"), (8, 8, 1), "padding must be"),
        (lambda: layers.Conv2DTranspose(2, 3, 2, output_padding=2), (8, 8, 1), "output_padding"),
        (lambda: layers.AveragePooling1D(9), (8, 1), "larger than its input"),
        (lambda: layers.GlobalMaxPooling2D(), (8, 8), "needs 4 axes"),
        (lambda: layers.Reshape((-1, 5)), (8, 8), "64 values do not fill"),
        (lambda: layers.ZeroPadding2D(-1), (8, 8, 1), "padding must be"),
        (lambda: layers.UpSampling2D(interpolation="bicubic"), (8, 8, 1), "bicubic"),
        (lambda: layers.BatchNormalization(axis=2), (8,), "axis=2"),
        (lambda: layers.LSTM(4), (8,), "return_sequences=True"),
        (lambda: layers.GRU(4, stateful=True), (8, 8), "stateful"),
        (lambda: layers.Embedding(4, 2, lora_rank=2), (8,), "lora_rank"),
        (lambda: layers.Add(), (8,), "list of tensors"),
        (lambda: layers.RandomZoom(1.5), (8, 8, 1), "height_factor"),
        (lambda: layers.RandomRotation(0.1), (8, 8), "needs 4 axes"),  # not one image of a batch
    ],
)
def test_a_mistake_is_named(make, shape, message):
    with pytest.raises(ValueError, match=message):
        compiled(shape, make()).fit(np.zeros((4, *shape)), np.zeros(4), verbose=0)


def test_an_activation_is_serialized_by_name():
    for function in tn.activations.BY_NAME.values():
        assert tn.activations.get(tn.activations.serialize(function)) is function
    assert tn.activations.serialize(layers.Dense(1).activation) == "linear"
    assert tn.activations.serialize(compiled) == "compiled"
