"""The further ops give Keras's values, types and gradients."""

import numpy as np
import pytest
from helpers import assert_agree

import tinynet as tn

LABELS = np.array([[0, 3, 1], [2, 2, 0]])
ONE_HOT = np.eye(4, dtype="float32")[LABELS]
MASK = np.array([[True, False, True], [False] * 3, [True] * 3])  # one query sees no key


def attention(ops, x, **named):
    q = ops.reshape(x, (2, 3, 2, 2))
    k, v = ops.sin(3 * q), ops.cos(2 * q)
    return ops.dot_product_attention(q, k, v, **named)


def grouped(ops, x):
    kv = ops.reshape(ops.cos(2 * x), (2, 3, 2, 2))
    return ops.dot_product_attention(ops.reshape(x[:, :2], (2, 1, 4, 2)), kv, kv * kv)


def probabilities(ops, x):
    return ops.where(x > 1, 0.0, ops.exp(-x * x))  # from no softmax or sigmoid, and some are 0


OPS = {
    "einsum": lambda ops, x: [ops.einsum("bij,bkj->kib", x, x), ops.einsum("...i,...i->...", x, x)],
    "triangles": lambda ops, x: [ops.tril(x), ops.triu(x, -1)],
    "diagonals": lambda ops, x: [ops.diag(x[0], 1), ops.diag(x[0, 0], -2), ops.trace(x, 1, 1, 2)],
    "top_k": lambda ops, x: [*ops.top_k(x, 2), ops.top_k(ops.floor(x), 3)[1]],
    "sort": lambda ops, x: [ops.sort(x, 1), ops.argsort(x), ops.sort(x, None)],
    "take_along_axis": lambda ops, x: [ops.take_along_axis(x, LABELS[..., None] - 1, -1)],
    "totals": lambda ops, x: [ops.cumsum(x), ops.cumprod(x, 1), ops.prod(x, (0, 2), True)],
    "zeros in a product": lambda ops, x: [ops.prod(ops.relu(x + 1), -1)],
    "any and all": lambda ops, x: [x, ops.any(x > 1, 1), ops.all(x > -1, (0, 2), True)],
    "outer": lambda ops, x: [ops.outer(x[0], x[1, 0])],
    "erf": lambda ops, x: [ops.erf(x)],
    "division": lambda ops, x: [ops.mod(x, -0.7), ops.floor_divide(ops.stop_gradient(x), 0.3)],
    "making": lambda ops, x: [x, ops.linspace(1, 2, 4, False), ops.array([1, 2]), ops.array(0.1)],
    "layer_normalization": lambda ops, x: [
        ops.layer_normalization(x),
        ops.layer_normalization(x, x[0, :, 0], x[1, :, 1], axis=1, epsilon=0.1),
        ops.layer_normalization(x, x[:, 0], axis=[0, 2]),
    ],
    "attention": lambda ops, x: [
        attention(ops, x),
        grouped(ops, x),
        attention(ops, x, is_causal=True, scale=2.0),
        attention(ops, x, mask=MASK, bias=x[0, :, :3]),
    ],
    "from logits": lambda ops, x: [
        ops.sparse_categorical_crossentropy(LABELS, 50 * x, True),
        ops.categorical_crossentropy(ONE_HOT[:, :, ::-1], x, True),
        ops.categorical_crossentropy(np.full((2, 3, 4), 1 / 3, "float32"), x, True, axis=1),
        ops.binary_crossentropy(ONE_HOT, 50 * x, True),
    ],
    "from probabilities": lambda ops, x: [
        ops.sparse_categorical_crossentropy(LABELS[..., None], probabilities(ops, x)),
        ops.categorical_crossentropy(ONE_HOT, probabilities(ops, x)),
        ops.binary_crossentropy(ONE_HOT, probabilities(ops, x) * 0.9),
    ],
}


def score(ops, ys):
    return sum(ops.sum(ops.sin(y)) for y in ys if "float" in str(y.dtype))


@pytest.mark.parametrize("compute", OPS.values(), ids=OPS)
def test_values_types_and_gradients(compute, keras, rng):
    import tensorflow as tf

    array = rng.normal(size=(2, 3, 4)).astype("float32")
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(array))
        total = score(keras.ops, expected := compute(keras.ops, x))
    found = compute(tn.ops, ours := tn.Tensor(array, requires_grad=True))
    for a, b in zip(found, expected, strict=True):
        assert a.dtype == b.numpy().dtype
        assert_agree(a, b)
    assert_agree(tn.gradients(score(tn.ops, found), [ours])[0], tape.gradient(total, x))


def test_random_has_all_of_kerass_names(keras):
    assert set(tn.random.__all__) == {name for name in dir(keras.random) if name[0] != "_"}
