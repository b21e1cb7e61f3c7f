"""Resizing, noise and adapted statistics are Keras's, and their layers cross over in files."""

import numpy as np
import pytest
from helpers import assert_agree

import tinynet as tn


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("method", tn.ops.resampling.INTERPOLATIONS)
def test_resize(method, antialias, keras, rng):
    x = rng.normal(size=(2, 14, 22, 3)).astype("float32")
    for size in [(5, 41), (28, 11), (1, 22), (13, 6)]:
        assert_agree(*(k.ops.image.resize(x, size, method, antialias) for k in (tn, keras)))


def test_resize_rounds_and_clips_bytes(keras):
    x = np.array([[0, 0, 255, 255, 31]], "uint8")[..., None]
    ours, theirs = (np.asarray(k.ops.image.resize(x, (1, 11), "bicubic")) for k in (tn, keras))
    np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("keeping", ["crop_to_aspect_ratio", "pad_to_aspect_ratio"])
def test_resize_keeps_proportions(keeping, keras, rng):
    x, options = rng.normal(size=(9, 14, 2)).astype("float32"), {keeping: True, "fill_value": 2}
    for size in [(7, 5), (4, 17)]:
        assert_agree(*(k.ops.image.resize(x, size, **options) for k in (tn, keras)))


def test_patches_and_grey(keras, rng):
    x = rng.uniform(0, 255, (2, 9, 8, 3)).astype("float32")
    for images, *settings in [(x, 4), (x[0], (2, 3), 1, 2), (x, 3, (2, 1), 1, "same")]:
        assert_agree(*(k.ops.image.extract_patches(images, *settings) for k in (tn, keras)))
    assert_agree(*(k.ops.image.rgb_to_grayscale(x) for k in (tn, keras)))


@pytest.mark.parametrize("axis", [-1, None, (2, 1)])
def test_adapt(axis, keras, rng):
    x = rng.normal(50, 20, (70, 4, 3)).astype("float32")
    ours, theirs = (k.layers.Normalization(axis) for k in (tn, keras))
    theirs.adapt(x)
    for data in (x, [x[:9], x[9:]], ((x[i : i + 32], None) for i in (0, 32, 64))):
        ours.adapt(data)
        for name in ("mean", "variance"):
            assert_agree(getattr(ours, name), getattr(theirs, name))
        assert_agree(ours(x), theirs(x))


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        *((name, 0.3) for name in ("GaussianNoise", "GaussianDropout", "AlphaDropout")),
        *((name, 0.3) for name in ("SpatialDropout2D", "RandomBrightness", "RandomContrast")),
        ("RandomContrast", (0.6, 0.2)),
    ],
)
def test_noise_has_the_same_distribution(name, setting, keras):
    from scipy.stats import ks_2samp

    x = np.tile(np.array([100, 150], "float32").reshape(2, 1, 1), (4000, 1, 1, 1))
    x = x if name.startswith("Random") else x / 100
    found = []
    for library in (tn, keras):
        layer = getattr(library.layers, name)(setting, seed=0)
        assert_agree(layer(x, training=False), x)
        y = np.asarray(layer(x, training=True), float).reshape(-1, 2)
        found.append(np.round([*y.T, y[:, 1] - y[:, 0]], 3))
    for pair in zip(*found):
        assert ks_2samp(*pair, method="asymp").pvalue > 1e-6


def test_activity_regularization(keras, rng):
    x, found = rng.normal(size=(5, 4)).astype("float32"), []
    for library in (tn, keras):
        layer = library.layers.ActivityRegularization(0.1, 0.3)
        assert_agree(layer(x), x)
        found.append(float(sum(layer.losses)))
    assert_agree(*found)


def settled(k):
    """Every new layer, with settings that are not its defaults, between fitting shapes."""
    layers, limit = k.layers, {"depthwise_constraint": k.constraints.MaxNorm(3)}
    return [
        *(k.Input((9, 8, 3)), layers.Normalization(None, 1.0, 4.0, True)),
        *(layers.RandomBrightness(0.1, (-9, 9), 1), layers.RandomContrast((0.1, 0.3), (-9, 9), 2)),
        layers.Resizing(8, 11, "bicubic", pad_to_aspect_ratio=True, fill_value=1, antialias=True),
        *(layers.RandomCrop(8, 11, 3), layers.SpatialDropout2D(0.2, seed=4)),
        *(layers.Reshape((8, 11, 1, 3)), layers.ZeroPadding3D((0, 1, 2)), layers.Cropping3D(2)),
        *(layers.SpatialDropout3D(0.1), layers.Reshape((36, 3)), layers.SpatialDropout1D(0.3)),
        *(layers.ZeroPadding1D((2, 0)), layers.Cropping1D((1, 3)), layers.GaussianNoise(0.5, 5)),
        *(
            layers.GaussianDropout(0.4),
            layers.AlphaDropout(0.2, (None, 1, 3)),
            layers.PReLU("ones"),
        ),
        layers.DepthwiseConv1D(3, dilation_rate=2, activation="elu", **limit),
        layers.SeparableConv1D(4, 2, 2, "same", depth_multiplier=2, **limit),
    ]


@pytest.mark.parametrize(  # Keras cannot write all of these layers to a .h5 file
    ("writer", "suffix"), [("tinynet", "keras"), ("tinynet", "h5"), ("keras", "keras")]
)
def test_settings_cross_over(writer, suffix, keras, rng, tmp_path):
    source, target = (tn, keras) if writer == "tinynet" else (keras, tn)
    model, x = source.Sequential(settled(source)), rng.normal(size=(2, 9, 8, 3)).astype("float32")
    model.save(path := tmp_path / f"model.{suffix}")
    loaded = target.models.load_model(path)
    assert_agree(loaded(x, training=False), model(x, training=False))
    for pair in zip(loaded.layers, model.layers, strict=True):
        for name in ("rate", "stddev", "factor", "value_range", "noise_shape", "seed"):
            if name in pair[1].get_config():
                np.testing.assert_equal(*(np.array(getattr(each, name)) for each in pair))
