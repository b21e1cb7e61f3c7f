"""Ops on symbols, masks, wrappers and constraints: Keras's numbers, and its files both ways."""

import numpy as np
import pytest
from helpers import assert_agree

import tinynet as tn
from tinynet import nests

# Padding behind, in front, in between, nowhere and everywhere
IDS = np.array([[3, 1, 4, 0, 0], [0, 0, 2, 5, 1], [2, 0, 0, 6, 0], [1, 2, 3, 4, 5], [0] * 5])
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def masks_pass_recurrence(keras, monkeypatch):
    """Keras 3.16 drops a mask at these layers, and warns. This turns their `compute_mask` on."""
    for kind in (keras.layers.RNN, keras.layers.Bidirectional, keras.layers.TimeDistributed):
        always = property(lambda layer: not getattr(layer, "return_state", 0), lambda *_: None)
        monkeypatch.setattr(kind, "supports_masking", always)


def doubled(x, by=2):
    return x * by


def operators(k, x):
    y = 2 - x[:, 1:] * x[:, :1] / 3 + (-x[:, ::-1][:, 1:]) ** 2 + abs(x[..., :1, :])
    return [y * np.arange(3.0, dtype="float32"), x[:, -1, None], x @ np.ones((3, 2), "float32")]


def functions(k, x):
    ops = k.ops
    a, b = ops.split(ops.concatenate([ops.exp(x), ops.square(x)], axis=1), 2, axis=1)
    y = ops.where(x > 0, a, 1.0) + ops.maximum(b, 0.5) - ops.mean(x, axis=1, keepdims=True)
    y = ops.transpose(ops.reshape(y, (-1, 3, 5)), (0, 2, 1)) * ops.cast(x < 1, "float32")
    return [
        ops.softmax(ops.clip(y, -1, 3)),
        ops.sum(ops.stack([y, x], 1), axis=(1, 2)) / ops.max(x),
    ]


def activations(k, x):
    names = "relu sigmoid tanh elu gelu selu silu softplus softmax leaky_relu"
    return [getattr(k.activations, name)(x) for name in names.split()]


def further_functions(k, x):
    ops = k.ops
    return [
        ops.einsum("btf,bsf->bts", x, x),
        ops.squeeze(ops.expand_dims(x, 1), 1),
        ops.one_hot(ops.argmax(x, axis=-1), 3),
        ops.pad(x, ((0, 0), (1, 2), (0, 0))),
        ops.tile(ops.repeat(x, 2, axis=1), (1, 1, 2)),
        ops.take(ops.cumsum(ops.flip(x, 1), axis=1), np.array([0, 2]), axis=2),
        ops.logsumexp(x, axis=1) + ops.std(x, axis=1) + ops.norm(x, axis=1),
        ops.top_k(x, 2)[0],
        ops.stop_gradient(ops.normalize(x)),
        ops.cast((x > 0) & ~(x > 1), "float32"),
        ops.max_pool(x, 2),
        ops.unstack(x, axis=2)[1],
        ops.image.resize(x[..., None], (4, 4)),
    ]


def lambdas(k, x):
    return k.layers.Lambda(doubled, arguments={"by": 3})(k.layers.Lambda(doubled)(x))


def recurrent(kind, **settings):
    return lambda k, x: getattr(k.layers, kind)(3, **settings)(x)


def both_ways(kind, merge_mode="concat", **settings):
    return lambda k, x: k.layers.Bidirectional(getattr(k.layers, kind)(3, **settings), merge_mode)(
        x
    )


def stacked(k, x):
    layers = k.layers
    x = layers.Bidirectional(layers.LSTM(2, return_sequences=True))(layers.Dense(3)(x))
    x = layers.LayerNormalization()(layers.Dropout(0.1)(layers.Add()([x, layers.Dense(4)(x)])))
    last = layers.GRU(2)(layers.Concatenate()([x, layers.Activation("tanh")(x)]))
    return layers.TimeDistributed(layers.Dense(2, "softmax"))(layers.RepeatVector(3)(last))


def attention(k, x):
    return k.layers.LSTM(2)(k.layers.MultiHeadAttention(2, 3)(x, x))


def masking(k, x):
    x = k.layers.Masking(0.0)(k.layers.Lambda(doubled, arguments={"by": 1})(x))
    return k.layers.SimpleRNN(2, return_sequences=True)(x)


EVERY = {"return_sequences": True, "return_state": True}
ON_FLOATS = [
    operators,
    functions,
    *(pytest.param(f, marks=slow) for f in (activations, further_functions, lambdas, masking)),
]
ON_IDS = {
    "stacked": stacked,
    "LSTM": recurrent("LSTM", **EVERY),
    "attention": attention,
    "GRU": recurrent("GRU", **EVERY),
    "old GRU": recurrent("GRU", reset_after=False),
    "relu": recurrent("SimpleRNN", activation="relu", **EVERY),
    "backwards": recurrent("LSTM", go_backwards=True, **EVERY),
    "zeros": recurrent("GRU", zero_output_for_mask=True, **EVERY),
    "last zeros": recurrent("LSTM", zero_output_for_mask=True),
    **{f"both {mode}": both_ways("GRU", mode) for mode in ("sum", "mul", "ave", None)},
    "both sequences": both_ways("SimpleRNN", "sum", return_sequences=True),
    "both states": both_ways("LSTM", return_state=True),
}


def compare(keras, build, x, tmp_path, suffix=".keras"):
    """One model from each library's file, and one built here with the same weights."""
    theirs, ours, known = build(keras), build(tn), {"doubled": doubled}
    rng = np.random.default_rng(0)
    theirs.set_weights([rng.normal(0, 0.5, w.shape) for w in theirs.get_weights()])
    ours.set_weights(theirs.get_weights())
    theirs.save(tmp_path / f"theirs{suffix}")
    ours.save(tmp_path / f"ours{suffix}")
    others = [
        ours,
        tn.models.load_model(tmp_path / f"theirs{suffix}", known),
        tn.models.load_model(tmp_path / f"ours{suffix}", known),
        keras.models.load_model(tmp_path / f"ours{suffix}", known),
    ]
    assert [y.shape for y in ours.outputs] == [y.shape for y in theirs.outputs]
    for model in others:
        for a, b in zip(nests.flatten(model(x)), nests.flatten(theirs(x)), strict=True):
            assert_agree(a, b)


@pytest.mark.parametrize("body", ON_FLOATS)
def test_ops_on_symbols(body, keras, rng, tmp_path):
    def build(k):
        x = k.Input((5, 3))
        return k.Model(x, body(k, x))

    # No -0.0, which Keras's argmax takes for less than 0.0.
    x = np.where(IDS[..., None] > 0, rng.normal(size=(5, 5, 3)), 0)
    compare(keras, build, x.astype("float32"), tmp_path)


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        ("stacked", ".keras"),
        pytest.param("stacked", ".h5", marks=slow),
        *(pytest.param(name, ".keras", marks=slow) for name in [*ON_IDS][1:]),
    ],
)
def test_masked_models(name, suffix, keras, tmp_path):
    def build(k):
        ids = k.Input((None,), dtype="int32")
        return k.Model(ids, ON_IDS[name](k, k.layers.Embedding(7, 4, mask_zero=True)(ids)))

    compare(keras, build, IDS, tmp_path, suffix)


def tagger(k):
    layers, limits = k.layers, k.constraints
    return k.Sequential(
        [
            k.Input((5,), dtype="int32"),
            layers.Embedding(7, 4, mask_zero=True, embeddings_constraint=limits.UnitNorm(axis=1)),
            layers.LSTM(3, return_sequences=True, recurrent_constraint=limits.MaxNorm(0.4)),
            layers.BatchNormalization(),
            layers.Dense(4, kernel_constraint=limits.MinMaxNorm(1.5, 2, 0.5)),
            layers.Dense(3, "softmax", bias_constraint="non_neg"),
        ]
    )


def classifier(k):
    layers = k.layers
    return k.Sequential(
        [
            k.Input((5,), dtype="int32"),
            layers.Embedding(7, 4, mask_zero=True),
            layers.Bidirectional(layers.GRU(3, return_sequences=True)),
            layers.GlobalAveragePooling1D(),
            layers.Dense(3, "softmax"),
        ]
    )


@pytest.mark.parametrize(
    ("build", "is_weighted"),
    [(tagger, False), *(pytest.param(f, True, marks=slow) for f in (tagger, classifier))],
)
def test_training_under_a_mask(build, is_weighted, keras, rng):
    theirs, ours = build(keras), build(tn)
    ours.set_weights(theirs.get_weights())
    x = np.concatenate([IDS[:4], IDS[1:3]])
    y = rng.integers(0, 3, (6, *ours.output_shape[1:-1]))
    weights = rng.random(y.shape).astype("float32") if is_weighted else None
    results = []
    for k, model in ((keras, theirs), (tn, ours)):
        loss = "sparse_categorical_crossentropy"
        model.compile(
            k.optimizers.SGD(0.1), loss, metrics=["accuracy", loss], run_eagerly=k is keras
        )
        logs = model.fit(x, y, 4, 2, 0, shuffle=False, sample_weight=weights).history
        results.append([logs["loss"], logs["accuracy"], logs[loss], *model.get_weights()])
    for a, b in zip(*results, strict=True):
        assert_agree(b, a, 1e-4)
