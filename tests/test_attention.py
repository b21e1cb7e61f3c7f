"""Attention and the layers of a transformer: what they promise beyond Keras's numbers."""

import numpy as np
import pytest
from helpers import (
    assert_agree,
    assert_same_bits,
    never_skipping,
    proving_compiled,
    steps_in_python,
)

import tinynet as tn
from tinynet import layers
from tinynet.layers import MultiHeadAttention

X = np.random.default_rng(1).normal(size=(3, 5, 4)).astype("float32")
ADDITIVE = np.where(np.tri(5), 0, -np.inf)


class Block(layers.Layer):
    def __init__(self, **others):
        super().__init__(**others)
        self.norm, self.attend = layers.LayerNormalization(), MultiHeadAttention(2, 3, dropout=0.2)

    def call(self, x, context=None):
        context = x if context is None else context
        return x + self.attend(query=self.norm(x), value=context, use_causal_mask=True)


class Decoder(tn.Model):
    def __init__(self, **others):
        super().__init__(**others)
        self.attend, self.block = MultiHeadAttention(1, 2), Block()

    def call(self, x):
        return self.block(x=self.attend(x, x, attention_mask=np.tri(5)), context=x[:, :2, :3])


class Rotary(MultiHeadAttention):
    def _compute_attention(self, *args): ...


def functional():
    x = tn.Input((None, 4))
    y = MultiHeadAttention(2, 3, dropout=0.2, sliding_window=2)(x, x, use_causal_mask=True)
    return tn.Model(x, layers.GroupNormalization(2)(layers.LayerNormalization()(y)))


KINDS = {"functional": functional, "stack": lambda: tn.Sequential([Block()]), "subclass": Decoder}


def trained(kind):
    tn.utils.set_random_seed(0)
    model = KINDS[kind]()
    model.compile("sgd", "mse")
    model.fit(np.tile(X, (4, 1, 1)), np.tile(X[::-1], (4, 1, 1)), 2, verbose=0)
    return model


@pytest.mark.parametrize("kind", KINDS)
def test_fit_agrees_on_every_backend_and_the_model_is_saved(kind, kernel_backend, tmp_path):
    with proving_compiled():
        model = trained(kind)
    with tn.use_backend("numpy"):
        expected = trained(kind)(X)
        for suffix in ("keras", "h5"):
            model.save(path := tmp_path / f"model.{suffix}")
            again = tn.models.load_model(path, {"Block": Block, "Decoder": Decoder})
            assert_same_bits(again(X, training=False), model(X, training=False))
        assert_agree(model(X), expected)


def test_a_step_with_attention_is_skipped(kernel_backend):
    with steps_in_python() as steps:
        skipped = trained("functional")
    assert len(steps) < 4
    with never_skipping():
        assert_same_bits(trained("functional").get_weights(), skipped.get_weights())


def test_a_compiled_call_follows_its_mask(kernel_backend, rng):
    layer = MultiHeadAttention(2, 3)
    attend = tn.jit(lambda x, mask: layer(x, x, None, None, None, None, mask))
    for convert in (np.asarray, tn.Tensor, tn.Tensor):
        mask = rng.integers(2, size=(3, 5, 5))
        with proving_compiled():
            found = attend(tn.Tensor(X), convert(mask))
        assert_agree(found, layer(X, X, attention_mask=mask == 1))
    assert np.isnan(attend(tn.Tensor(X), tn.Tensor(ADDITIVE)).numpy()).all()


@pytest.mark.parametrize(
    "options",
    [
        {"use_causal_mask": True},
        {"value_mask": [[1, 1, 1, 0, 0]] * 3},
        {"key_mask": np.arange(5) < 3},
        {"attention_mask": np.tri(5)},
    ],
)
def test_what_is_hidden_has_no_effect(options):
    layer, other = MultiHeadAttention(2, 3), np.concatenate([X[:, :3], 9 * X[:, 3:]], 1)
    assert_same_bits(layer(X, X, **options)[:, :3], layer(X, other, **options)[:, :3])
    assert not np.allclose(layer(X, X)[:, :3], layer(X, other)[:, :3])


def test_a_masked_query_has_no_scores():
    is_real = np.arange(5) < np.array([[5], [3], [1]])
    _, scores = MultiHeadAttention(1, 3)(X, X, query_mask=is_real, return_attention_scores=True)
    assert_agree(scores.sum(-1)[:, 0], is_real)


def test_dropout_acts_on_the_scores_while_training():
    layer = MultiHeadAttention(1, 1, dropout=0.25, use_bias=False, kernel_initializer="ones")
    x = np.ones((4000, 1, 1))
    assert_same_bits(layer(x, x), x)
    first, scores = layer(x, x, training=True, return_attention_scores=True)
    assert_agree(np.unique(first.numpy()), [0, 4 / 3])
    assert abs(first.mean().item() - 1) < 0.05 and (scores.numpy() == 1).all()
    assert not np.array_equal(first, layer(x, x, training=True))


def test_projections_start_apart_and_freeze_together():
    layer = MultiHeadAttention(2, 3, trainable=False, name="attend")
    layer(X, X)
    assert not np.allclose(layer.query_dense.kernel, layer.key_dense.kernel)
    assert layer.weights[2].path == "attend/key/kernel" and not layer.trainable_weights
    layer.trainable = True
    assert len(layer.trainable_weights) == 8


def test_a_layer_that_is_built_by_hand():
    layer = MultiHeadAttention(2, 3, output_shape=7)
    layer.build(query_shape=(None, 5, 4), value_shape=(None, 2, 3), key_shape=(None, 2, 1))
    weights = layer.weights
    assert [w.shape for w in weights[::2]] == [(4, 2, 3), (1, 2, 3), (3, 2, 3), (2, 3, 7)]
    y = layer(X, X[:, :2, :3], X[:, :2, :1])
    assert y.shape == layer.compute_output_shape(X.shape, (3, 2, 3)) == (3, 5, 7)
    assert [*map(id, layer.weights)] == [*map(id, weights)]


def test_a_short_table_of_positions_takes_sequences_of_unknown_length():
    class Positions(layers.Layer):
        def __init__(self):
            super().__init__()
            self.table = layers.Embedding(20, 4)

        def call(self, x):
            return x + self.table(tn.ops.arange(x.shape[1]))

    model = tn.Sequential([tn.Input((None, 4)), Positions()])
    assert model.output_shape == (None, None, 4)
    assert_agree(model(X), X + model.get_weights()[0][:5])


def test_an_empty_batch_makes_no_mask():
    x = np.zeros((0, 10**7, 4), "float32")
    assert MultiHeadAttention(2, 3)(x, x, use_causal_mask=True).shape == x.shape


def test_each_example_may_have_its_own_mask_under_vmap(rng):
    layer, masks = MultiHeadAttention(2, 3), rng.integers(2, size=(3, 5, 5))
    expected = layer(X, X, attention_mask=masks)
    one = tn.vmap(lambda x, mask: layer(x[None], x[None], attention_mask=mask)[0])
    assert_agree(one(X, masks), expected)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda layer: layer(X), r"layer\(x, x\)"),
        (lambda layer: layer(value=X), "without its query"),
        (lambda layer: layer(X[0], X[0]), r"needs \(batch, positions, features\)"),
        (lambda layer: layer(X, X[:1]), "Only the query's positions"),
        (lambda layer: layer(X, X, X[:, :4]), "Only the query's positions"),
        (lambda layer: layer(X, X) + layer(X, X[..., :1]), "/key' .* built for 4 features"),
        (lambda layer: layer(X, X, attention_mask=np.ones((3, 5))), "as value_mask"),
        (lambda layer: layer(X[:1], X[:1], attention_mask=np.ones((3, 5, 5))), "does not fit"),
        (lambda layer: layer(X, X, attention_mask=ADDITIVE), "mask == 0"),
        (lambda layer: layer(X, X, attention_mask=tn.Tensor(ADDITIVE)), "mask == 0"),
        (lambda layer: layer(X[None], X[None], use_causal_mask=True), "one axis"),
        (lambda _: MultiHeadAttention(2, 3, attention_axes=2)(X, X), "attention_axes"),
        (lambda _: MultiHeadAttention(2, 3, flash_attention=True), "flash_attention"),
        (lambda _: Rotary(2, 3), "never call Rotary._compute_attention"),
        (lambda _: MultiHeadAttention(2, 1.5), "key_dim"),
        (lambda _: layers.LayerNormalization((1, -2))(X), "twice"),
        (lambda _: layers.LayerNormalization(0)(X), "example's axes"),
        (lambda _: layers.LayerNormalization(rms_scaling=True), "rms_scaling"),
        (lambda _: layers.GroupNormalization()(X), "4 channels do not divide into groups=32"),
        (lambda _: (norm := layers.GroupNormalization(-1))(X) + norm(X[..., :1]), "built for"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake(MultiHeadAttention(2, 3))
