"""From equal weights, each layer gives Keras's outputs and gradients."""

import numpy as np
import pytest
from helpers import assert_agree

import tinynet as tn
from tinynet.backend import setting

LINE, IMAGE, VOLUME = (4, 11, 3), (4, 9, 8, 3), (2, 5, 6, 4, 3)
BY_RANK = {1: LINE, 2: IMAGE, 3: VOLUME}


def case(name, inputs, *args, **named):
    label = ",".join([*map(str, args), *(f"{key}={value}" for key, value in named.items())])
    return pytest.param(name, inputs, args, named, id=f"{name}({label})")


CASES = [
    case("Conv1D", LINE, 5, 3, padding="causal", dilation_rate=2, activation="relu"),
    case("Convolution1D", LINE, 5, 4, 2, "same"),
    case("Conv3D", VOLUME, 4, (2, 3, 2), (1, 2, 1), "same", activation="tanh"),
    *(
        case("Conv2DTranspose", IMAGE, 4, size, strides, padding)
        for size, strides in [(3, 1), (3, 2), ((4, 1), (2, 3)), ((2, 5), 3)]
        for padding in ("valid", "same")
    ),
    case("Conv2DTranspose", IMAGE, 4, (3, 4), 2, "same", 1, activation="relu"),
    case("Conv2DTranspose", IMAGE, 4, (3, 4), 3, "valid", (1, 2), use_bias=False),
    case("Conv1DTranspose", LINE, 4, 3, 2, "same"),
    case("Conv3DTranspose", VOLUME, 2, 2, 2),
    *(
        case(f"{kind}{rank}D", shape, *window)
        for rank, shape in BY_RANK.items()
        for kind in ("MaxPool", "AvgPool")
        for window in [(2,), (3, 2, "same")]
    ),
    *(
        case(f"Global{kind}Pool{rank}D", shape, keepdims=rank == 2)
        for rank, shape in BY_RANK.items()
        for kind in ("Max", "Avg")
    ),
    case("UpSampling1D", LINE, 3),
    case("UpSampling2D", IMAGE),
    case("UpSampling2D", IMAGE, (3, 2), interpolation="bilinear"),
    *(case("ZeroPadding2D", IMAGE, padding) for padding in [2, (0, 1), ((1, 0), (2, 3))]),
    case("ZeroPadding1D", LINE, (1, 2)),
    case("ZeroPadding3D", VOLUME, (1, 0, 2)),
    case("Cropping1D", LINE, (0, 2)),
    *(case("Cropping2D", IMAGE, cropping) for cropping in [2, (0, 1), ((1, 0), (2, 3))]),
    case("Cropping3D", VOLUME),
    case("Permute", IMAGE, (2, 3, 1)),
    case("Dot", [(4, 5), (4, 5)], 1, normalize=True),
    case("Dot", [LINE, (4, 3)], -1),
    case("Dot", [(4, 11), LINE], 1),
    case("Dot", [IMAGE, (4, 2, 5, 8)], (2, 3), normalize=True),
    case("PReLU", LINE),
    case("PReLU", IMAGE, shared_axes=[1, 2]),
    case("Identity", LINE),
    case("UnitNormalization", IMAGE, [1, 3]),
    case("ELU", LINE, 0.5),
    case("Normalization", LINE, mean=[1, 2, 3], variance=[4, 0, 0.5]),
    case("Normalization", IMAGE, None, 3.0, 2.0, invert=True),
    case("Resizing", IMAGE, 13, 5),
    case("Resizing", IMAGE, 4, 7, "nearest", crop_to_aspect_ratio=True),
    case("CenterCrop", IMAGE, 4, 5),
    case("CenterCrop", IMAGE, 12, 5),
    case("RandomBrightness", IMAGE, (0.1, 0.1), (-3, 3)),
    case("RandomContrast", IMAGE, 0.0, (-1, 3)),
    case("DepthwiseConv2D", IMAGE, 3, padding="same", activation="relu"),
    case("DepthwiseConv2D", IMAGE, (2, 3), 2, "same", 2, use_bias=False),
    case("DepthwiseConv1D", LINE, 3, dilation_rate=2, depth_multiplier=3),
    case("SeparableConv2D", IMAGE, 5, 3, 2, "same", depth_multiplier=2, activation="tanh"),
    case("SeparableConv1D", LINE, 5, 4, use_bias=False),
    case("Reshape", IMAGE, (-1, 6)),
    case("Rescaling", IMAGE, 1 / 127.5, -1),
    case("Rescaling", IMAGE, [1, 2, 3], 0.5),
    case("Softmax", LINE),
    case("Softmax", LINE, 1),
    case("ReLU", LINE),
    case("ReLU", LINE, 1.5, 0.1, 0.5),
    case("LeakyReLU", LINE),
    *(case("Activation", (40, 9), name) for name in tn.activations.BY_NAME),
    *(case(name, [IMAGE] * 3) for name in ("Add", "Multiply", "Average", "Concatenate")),
    case("Add", [LINE, (4, 3)]),
    *(case(name, [LINE] * 3) for name in ("Maximum", "Minimum")),
    case("Subtract", [LINE, LINE]),
    case("Concatenate", [LINE, (4, 2, 3)], 1),
    case("BatchNormalization", IMAGE),
    case("BatchNormalization", IMAGE, 1, 0.7, 0.1, center=False),
    case("BatchNormalization", (30, 5), scale=False),
    case("BatchNormalization", LINE, trainable=False),
    case("LayerNormalization", LINE),
    case("LayerNormalization", (30, 5), -1, 0.1, False),
    case("LayerNormalization", IMAGE, [3, 1], scale=False),
    case("LayerNormalization", IMAGE, 2),
    case("GroupNormalization", (3, 4, 5, 64)),
    case("GroupNormalization", IMAGE, -1, center=False),
    case("GroupNormalization", IMAGE, 3, 1, 0.1),
    case("GroupNormalization", (5, 12), 3, scale=False),
    case("Embedding", (4, 9), 7, 5),
    *(
        case(name, LINE, 6, **options)
        for name in ("SimpleRNN", "LSTM", "GRU")
        for options in [
            {},
            {"return_sequences": True, "go_backwards": True, "use_bias": False},
            {"return_sequences": True, "return_state": True, "activation": "relu"},
        ]
    ),
    case("GRU", LINE, 6, reset_after=False, return_state=True),
    case("LSTM", LINE, 6, recurrent_activation="hard_sigmoid"),
    # A range of one value makes the movement certain.
    *(
        case(name, IMAGE, *ranges, *sampling)
        for name, *ranges in [
            ("RandomTranslation", (0.3, 0.3), (-0.2, -0.2)),
            ("RandomRotation", (0.11, 0.11)),
            ("RandomZoom", (0.7, 0.7), None),
            ("RandomZoom", (-0.3, -0.3), (0.45, 0.45)),
        ]
        for sampling in [(), ("constant", "bilinear", None, 2.0), ("nearest", "nearest")]
    ),
]


def as_list(values):
    return list(values) if isinstance(values, list | tuple) else [values]


def compare(keras, ours, theirs, arrays, call, rng, differentiate_inputs=True):
    """Outputs, gradients and then weights, in training and after it."""
    import tensorflow as tf

    xs, their_xs = [tn.Tensor(x, True) for x in arrays], [tf.constant(x) for x in arrays]
    call(ours, xs, False)
    call(theirs, their_xs, False)
    assert [w.name for w in ours.weights] == [w.name for w in theirs.weights]
    weights = [
        rng.uniform(0.2, 1, w.shape) if "variance" in w.name else rng.normal(0, 0.4, w.shape)
        for w in theirs.weights
    ]
    for layer in (ours, theirs):
        layer.set_weights(weights)
    for training in (True, False):
        with tf.GradientTape() as tape, setting(stepping=True):
            tape.watch(their_xs)
            ys, their_ys = (
                as_list(call(ours, xs, training)),
                as_list(call(theirs, their_xs, training)),
            )
            seeds = [rng.normal(size=y.shape).astype("float32") for y in ys]
            total = sum((y * seed).sum() for y, seed in zip(ys, seeds))
            their_total = sum(tf.reduce_sum(y * seed) for y, seed in zip(their_ys, seeds))
            count = len(xs) * differentiate_inputs
            slopes = tn.gradients(total, [*xs[:count], *ours.trainable_weights])
        wanted = [*their_xs[:count], *theirs.trainable_weights]
        their_slopes = [tf.convert_to_tensor(g) for g in tape.gradient(their_total, wanted)]
        for i in (i for i, w in enumerate(wanted) if getattr(w, "path", "").endswith("/key/bias")):
            # It adds the same to all of a query's scores, so its slope is 0 but for rounding.
            for each in (slopes, their_slopes):
                each[i] = np.append(each[i], each[i - 1])
        expected = [*their_ys, *their_slopes, *theirs.get_weights()]
        for pair in zip([*ys, *slopes, *ours.get_weights()], expected, strict=True):
            assert_agree(*pair)


@pytest.mark.parametrize(("name", "inputs", "args", "named"), CASES)
def test_layer(name, inputs, args, named, keras, backend, rng):
    def call(layer, xs, training):
        return layer(xs if isinstance(inputs, list) else xs[0], training=training)

    shapes = inputs if isinstance(inputs, list) else [inputs]
    arrays = [rng.normal(0, 2, shape).astype("float32") for shape in shapes]
    if name == "Embedding":
        arrays = [rng.integers(0, args[0], inputs).astype("float32")]
    twins = [getattr(library.layers, name)(*args, **named) for library in (tn, keras)]
    # TensorFlow's gradient for a moved image is an approximation: it moves the gradient back.
    compare(keras, *twins, arrays, call, rng, not name.startswith(("Random", "Embedding")))


@pytest.mark.parametrize(("name", "states"), [("SimpleRNN", 1), ("LSTM", 2), ("GRU", 1)])
def test_initial_state(name, states, keras, backend, rng):
    def call(layer, xs, training):
        return layer(xs[0], initial_state=xs[1:], training=training)

    arrays = [rng.normal(size=shape).astype("float32") for shape in [LINE, *[(4, 6)] * states]]
    twins = [getattr(library.layers, name)(6, return_state=True) for library in (tn, keras)]
    compare(keras, *twins, arrays, call, rng)


def mask(*shape):
    """Its first row hides everything."""
    found = np.random.default_rng(1).random(shape) < 0.6
    found[(0,) * (len(shape) - 1)] = False
    return found


SELF, CROSS, GRID = [(2, 4, 6)], [(2, 4, 6), (2, 5, 3), (2, 5, 7)], [(2, 3, 4, 5)]
SCORES, CAUSAL = {"return_attention_scores": True}, {"use_causal_mask": True}
ATTENTION = {
    "self": (SELF, {}, {}),
    "causal": (SELF, {"use_bias": False}, CAUSAL),
    "cross": (CROSS, {"value_dim": 4, "output_shape": (2, 3)}, SCORES | CAUSAL),
    "mask": (CROSS[:2], {"output_shape": 5}, {"attention_mask": mask(2, 4, 5)}),
    "mask and scores": (SELF, {}, {"attention_mask": mask(4, 4) * 1.0, **SCORES, **CAUSAL}),
    "mask for each head": (SELF, {}, {"attention_mask": mask(2, 3, 4, 4)}),
    "padding": (CROSS, {}, {"value_mask": mask(2, 5), "key_mask": mask(1, 2, 5)[0][::-1]}),
    "dropout that drops nothing": (SELF, {"dropout": 1e-9}, {"attention_mask": mask(2, 4, 4)}),
    "window and gate": (SELF, {"sliding_window": 2, "use_gate": True}, {}),
    "image": (GRID, {}, {"attention_mask": mask(2, 3, 4, 3, 4), **SCORES}),
    "columns": (GRID, {"attention_axes": 1}, SCORES),
    "axes out of order": ([(2, 3, 2, 4, 5)], {"attention_axes": (-2, 1)}, SCORES),
}


@pytest.mark.parametrize(("shapes", "settings", "options"), ATTENTION.values(), ids=ATTENTION)
@pytest.mark.parametrize("backend", ["numba"], indirect=True)  # test_attention.py has the others
def test_attention(shapes, settings, options, keras, backend, rng):
    def call(layer, xs, training):
        return layer(*(xs * 2 if len(xs) == 1 else xs), **options, training=training)

    arrays = [rng.normal(size=shape).astype("float32") for shape in shapes]
    twins = [library.layers.MultiHeadAttention(3, 2, **settings) for library in (tn, keras)]
    compare(keras, *twins, arrays, call, rng)


@pytest.mark.parametrize("initializer", ["glorot_uniform", "he_normal", "orthogonal"])
def test_attention_starts_with_the_same_spreads(initializer, keras):
    spreads = []
    for library in (tn, keras):
        layer = library.layers.MultiHeadAttention(4, 64, 32, kernel_initializer=initializer)
        layer.build((None, 3, 96), (None, 5, 200))
        spreads.append([w.std() for w in layer.get_weights()])
    np.testing.assert_allclose(*spreads, rtol=0.04)  # six standard errors of the smallest kernel


def test_attentions_penalties(keras, rng):
    x, found = rng.normal(size=LINE).astype("float32"), []
    for library in (tn, keras):
        options = {f"{part}_regularizer": "l2" for part in ("kernel", "bias", "activity")}
        options |= {"kernel_initializer": "ones", "bias_initializer": "ones"}
        layer = library.layers.MultiHeadAttention(2, 3, **options)
        layer(x / 9, x / 9, return_attention_scores=True)
        found.append(sorted(map(float, layer.losses)))
    assert_agree(*found)


@pytest.mark.parametrize(
    ("name", "args", "regularized"),
    [
        ("Dense", [4], ["kernel", "bias"]),
        ("Conv1D", [4, 2], ["kernel", "bias"]),
        ("Conv1DTranspose", [4, 2], ["kernel", "bias"]),
        ("DepthwiseConv1D", [2], ["depthwise", "bias"]),
        ("SeparableConv1D", [4, 2], ["depthwise", "pointwise", "bias"]),
        ("PReLU", [], ["alpha"]),
        ("LSTM", [4], ["kernel", "recurrent", "bias"]),
        ("BatchNormalization", [], ["gamma", "beta"]),
        ("LayerNormalization", [], ["gamma", "beta"]),
        ("GroupNormalization", [3], ["gamma", "beta"]),
        ("Embedding", [4, 2], ["embeddings"]),
    ],
)
def test_first_values_and_penalties(name, args, regularized, keras):
    found = []
    for library in (tn, keras):
        options = {}
        for i, part in enumerate(regularized, start=1):
            options[f"{part}_regularizer"] = library.regularizers.L2(i)
            options[f"{part}_initializer"] = library.initializers.Constant(i / 7)
        layer = getattr(library.layers, name)(*args, **options)
        layer(np.zeros(LINE, "float32"))
        found.append([*layer.get_weights(), float(sum(layer.losses))])
    for pair in zip(*found, strict=True):
        assert_agree(*pair)


@pytest.mark.parametrize("suffix", ["keras", "h5"])
@pytest.mark.parametrize("writer", ["tinynet", "keras"])
def test_attention_crosses_over_inside_a_users_layer(writer, suffix, keras, rng, tmp_path):
    def block(library):
        class Block(library.layers.Layer):
            def __init__(self, **others):
                super().__init__(**others)
                self.attend = library.layers.MultiHeadAttention(2, 3, dropout=0.1)
                self.norm = library.layers.LayerNormalization((1, 2))

            def call(self, x):
                return self.norm(x + self.attend(x, x, use_causal_mask=True))

        return Block

    source, target = (tn, keras) if writer == "tinynet" else (keras, tn)
    y = block(source)()(inputs := source.Input((4, 6)))
    model = source.Model(inputs, source.layers.MultiHeadAttention(3, 2)(y, inputs))
    model.set_weights([rng.normal(0, 0.5, w.shape) for w in model.weights])
    model.save(path := tmp_path / f"model.{suffix}")
    loaded = target.models.load_model(path, {"Block": block(target)})
    x = rng.normal(size=(3, 4, 6)).astype("float32")
    assert_agree(loaded(x), model(x))


OPS = {
    "split": lambda ops, x: [*ops.split(x, 2, -1), *ops.split(x, [1], 1)],
    "unstack": lambda ops, x: ops.unstack(x, axis=1),
    "take": lambda ops, x: [ops.take(x, [2, 0], 1), ops.take(x, [[5]])],
    "flip": lambda ops, x: [ops.flip(x, 1), ops.flip(x)],
    "moveaxis": lambda ops, x: ops.moveaxis(x, 0, -1),
    "repeat": lambda ops, x: [ops.repeat(x, 2, 1), ops.repeat(x, 3)],
    "tile": lambda ops, x: ops.tile(x, (1, 2, 3)),
    "moments": lambda ops, x: [ops.var(x, 1), ops.std(x, (0, 1), True)],
    "norms": lambda ops, x: [ops.norm(x, axis=-1), ops.normalize(x), ops.rsqrt(x * x)],
    "logs": lambda ops, x: [ops.logsumexp(x * 99, -1), ops.log1p(x * x), ops.expm1(x)],
    "steps": lambda ops, x: [f(x) for f in (ops.floor, ops.ceil, ops.round, ops.sign)],
    "masks": lambda ops, x: ops.logical_or(ops.less(x, -1.0), ops.greater_equal(x, 0.5)),
    "making": lambda ops, x: [ops.arange(5), ops.arange(1, 2, 0.25), ops.eye(2), ops.full((2,), 3)],
    "dot": lambda ops, x: ops.dot(x, ops.ones((4, 2))),
    "gelu": lambda ops, x: ops.gelu(x),
    "windows": lambda ops, x: [
        ops.average_pool(x, 2, padding="same"),
        ops.conv_transpose(x, ops.ones((3, 2, 4)), 2),
    ],
}


@pytest.mark.parametrize("compute", OPS.values(), ids=OPS)
def test_ops(compute, keras, backend, rng):
    x = rng.normal(0, 2, (2, 3, 4)).astype("float32")
    for pair in zip(*(as_list(compute(lib.ops, x)) for lib in (tn, keras)), strict=True):
        assert_agree(*pair)
