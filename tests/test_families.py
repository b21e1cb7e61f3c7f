"""The image, noise, adapting and depthwise layers, apart from their agreement with Keras."""

import numpy as np
import pytest
from helpers import assert_agree, proving_compiled

import tinynet as tn
from tinynet import layers, ops
from tinynet.layers import adapting


def test_adapt_is_exact_far_from_zero_and_across_chunks(rng, monkeypatch):
    monkeypatch.setattr(adapting, "CHUNK", 64)
    x = rng.normal([1e6, 0], [1, 1e-3], (1000, 2)) + np.linspace(0, 1, 1000)[:, None]
    (layer := layers.Normalization()).adapt(x)
    np.testing.assert_allclose(layer.mean.numpy(), [x.mean(0)], rtol=1e-6)
    np.testing.assert_allclose(layer.variance.numpy(), [x.var(0)], rtol=1e-6)


def test_adapt_reaches_a_model_that_has_already_run(backend, rng):
    x = rng.normal(5, 3, (40, 2)).astype("float32")
    model = tn.Sequential([layer := layers.Normalization(input_shape=[2])])
    assert_agree(model.predict(x, verbose=0), x)
    for data in (x, x.tolist(), iter(x), [(x[:30], None), (x[30:], None)]):
        layer.adapt(2 * x)
        layer.adapt(data)
        assert_agree(model.predict(x, verbose=0), (x - x.mean(0)) / x.std(0))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.array([[1, np.nan]]), "NaN"),
        (np.zeros((0, 2)), "no data"),
        (iter(()), "no data"),
        (np.zeros((3, 1)), "do not fit"),
    ],
)
def test_a_failed_adapt_changes_nothing(data, message):
    (layer := layers.Normalization()).adapt(np.array([[1, 2], [3, 6]]))
    with pytest.raises(ValueError, match=message):
        layer.adapt(data)
    assert_agree(layer(np.array([[3, 2]])), [[1, -1]])


@pytest.mark.parametrize(
    ("make", "shape", "message"),
    [
        (layers.Normalization, (5,), "axis=None"),
        (lambda: layers.Normalization(mean=1), (5, 1), "both"),
        (lambda: layers.Cropping2D(2), (1, 4, 9, 1), "leave nothing"),
        (lambda: layers.Cropping1D(-1), (1, 4, 1), "cropping must"),
        (lambda: layers.Permute((0, 1)), (1, 4, 1), "each of 1 to 2"),
        (lambda: layers.PReLU(shared_axes=[0]), (1, 4, 1), "shared_axes"),
        (lambda: layers.SpatialDropout2D(0.5), (1, 4, 1), "4 axes"),
        (lambda: layers.Resizing(2, 2, "cubic"), (1, 4, 4, 1), "bicubic"),
        (lambda: layers.RandomContrast(-0.2), (1, 4, 4, 1), "factor"),
        (lambda: layers.RandomBrightness(0.2, 255), (1, 4, 4, 1), "value_range"),
        (lambda: layers.DepthwiseConv2D(5), (1, 4, 4, 1), "larger than its input"),
    ],
)
def test_mistakes_are_named(make, shape, message):
    with pytest.raises(ValueError, match=message):
        make()(np.zeros(shape))


@pytest.mark.parametrize(
    "make", [layers.PReLU, layers.Normalization, lambda: layers.DepthwiseConv1D(1)]
)
def test_one_channel_is_not_broadcast_to_the_weights(make):
    (layer := make())(np.zeros((2, 4, 3)))
    with pytest.raises(ValueError, match="not fit"):
        layer(np.zeros((2, 4, 1)))


def test_random_crop_reaches_every_place_and_shows_the_whole_afterwards():
    image, layer = np.arange(20.0).reshape(4, 5, 1), layers.RandomCrop(3, 3, seed=0)
    corners = set()
    for _ in range(150):
        top, left = divmod(int((crop := layer(image).numpy())[0, 0, 0]), 5)
        np.testing.assert_array_equal(crop, image[top : top + 3, left : left + 3])
        corners.add((top, left))
    assert corners == set(np.ndindex(2, 3))
    assert_agree(layer(image, training=False), ops.image.resize(image[:, :4], (3, 3)))


def test_resizing_keeps_a_nan_to_its_neighbours(backend):
    image = np.ones((1, 40, 40, 1), "float32")
    image[0, 0, 0] = np.nan
    assert np.isnan(ops.image.resize(image, (20, 20)).numpy()).sum() == 1


def test_compiled_steps_draw_as_plain_ones(kernel_backend, rng):
    x, losses = rng.normal(size=(32, 9, 9, 2)).astype("float32"), []

    def fit(**options):
        tn.utils.set_random_seed(0)
        model = tn.Sequential(
            [
                *(layers.RandomCrop(7, 8), layers.RandomBrightness(0.1, (-3, 3))),
                *(layers.RandomContrast(0.3, (-3, 3)), layers.GaussianNoise(0.2), layers.PReLU()),
                *(layers.SpatialDropout2D(0.3), layers.AlphaDropout(0.2)),
                *(layers.GaussianDropout(0.2), layers.Flatten(), layers.Dense(1)),
            ]
        )
        model.compile("sgd", "mse", **options)
        losses.append(model.fit(x, x[:, 4, 4, 0], 8, 3, verbose=0).history["loss"])

    fit(run_eagerly=True)
    with proving_compiled():
        fit()
    assert_agree(*losses)
