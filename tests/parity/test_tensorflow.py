"""`tinynet.tensorflow` gives TensorFlow's values, types and gradients."""

import numpy as np
import pytest
from helpers import assert_agree

import tinynet as tn
from tinynet import tensorflow as ours

LABELS = np.array([[0, 3, 1], [2, 2, 0]])
KERNEL = np.linspace(-1, 1, 12, dtype="float32").reshape(2, 2, 1, 3)
PIXELS = np.arange(0, 240, 10, dtype="uint8").reshape(2, 3, 4, 1)
UNARY = "abs negative exp expm1 square sin cos tan tanh erf sigmoid log_sigmoid softplus reciprocal"
STEPS = "sign floor ceil round is_nan is_inf is_finite"
BINARY = """add subtract multiply divide truediv mod maximum minimum squared_difference
divide_no_nan equal not_equal less less_equal greater greater_equal floordiv"""
REDUCTIONS = "sum prod max min mean std variance logsumexp"
ACTIVATIONS = "relu relu6 elu selu sigmoid tanh softsign silu softplus leaky_relu gelu softmax"


def each(module, names, *args):
    return [getattr(module, name)(*args) for name in names.split()]


def assigned(tf, x):
    v, count = tf.Variable([[1.0, 2], [3, 4]], name="v"), tf.Variable(0)
    before = v.read_value(), tf.convert_to_tensor(v), tf.identity(v), tf.constant(2**40)
    v.assign(2 * v).assign_add([[1, 1], [0, 0]]).assign_sub(tf.ones((2, 2)) / 2)
    v[0, 1].assign(42)
    v[:, 0].assign([7.0, 8.0])
    v.scatter_nd_update(indices=[[1, 1]], updates=[9.0])
    return [*before, v, count.assign_add(1), x]


def compiled(tf, x):
    @tf.function(input_signature=[tf.TensorSpec([None, 3, 4], tf.float32), tf.TensorSpec([])])
    def scaled(x, by):
        return tf.cond(tf.reduce_sum(x) > 0, lambda: x * by, lambda: -x * by)

    cube = tf.function(lambda x: x**3, jit_compile=False)
    rows = tf.map_fn(lambda row: tf.reduce_max(row, 0), x)
    return [scaled(x, 3), scaled(-x[:1], by=2), cube(x), cube(KERNEL), rows]


def further(tf, x):
    ops, K = tf.keras.ops, tf.keras.backend
    holes = ops.convert_to_tensor(np.array([np.nan, np.inf, -np.inf, 1], "float32"))
    return [
        *each(ops, "tan sinh cosh log_sigmoid reciprocal ravel amax amin count_nonzero", x),
        *each(ops, "log2 log10", x * x),
        *each(K, "abs exp max min mean sum prod std var round softmax square transpose", x),
        *[
            K.cast(x, "int32"),
            K.clip(x, 0, 1),
            K.sum(x, axis=-1, keepdims=True),
            K.squeeze(x[:1], 0),
        ],
        *[ops.pad(x, [(0, 0), (1, 2), (2, 0)], mode) for mode in ["constant", "reflect"]],
        *[ops.norm(x, 1, -1), ops.linalg.norm(x[0], "fro"), ops.nn.relu(x), ops.copy(x)],
        *[ops.average(x, 1), ops.average(x[0], 1, x[1, 0] ** 2), ops.average(x, weights=x * x)],
        *ops.moments(x, [0, 2], keepdims=True),
        *ops.meshgrid(x[0, 0], x[0, :, 0], x[:, 0, 0]),
        *ops.meshgrid(x[0, 0], x[0, :, 0], indexing="ij"),
        *[ops.hstack([x, x]), ops.hstack([x[0, 0]] * 2), ops.vstack([x[0], x[1]])],
        *[ops.roll(x, 5), ops.roll(x, (1, -1), (1, 2)), ops.diff(x, 2, 1), ops.full_like(x, 2)],
        *[ops.nan_to_num(holes, 5, 6, 7), ops.isinf(holes), ops.isfinite(holes)],
    ]


CASES = {
    "constants": lambda tf, x: [
        *map(tf.constant, [1, 1.5, True, [1, 2], [[1, 2.5]], np.ones(2), PIXELS, np.float64(2)]),
        *[tf.constant(3, tf.float64, (2, 2)), tf.constant([1, 2, 3, 4], shape=[2, 2], name="c")],
        *[
            tf.zeros([2, tf.shape(x)[1]]),
            tf.ones(3, tf.int32),
            tf.fill(tf.shape(x), 2),
            tf.eye(2, 3),
        ],
        *[tf.zeros_like([1, 2]), tf.ones_like(x), tf.convert_to_tensor([x, x]), tf.identity(x)],
        *[tf.range(4), tf.range(1, tf.constant(9), 3), tf.range(0.5, 3), tf.linspace(0.0, 1, 4)],
        *[tf.cast(3 * x, tf.int32), tf.cast(PIXELS, "float32"), tf.stop_gradient(x)],
        *[tf.shape(x), tf.size(x), tf.rank(x)],
    ],
    "variables": assigned,
    "functions": compiled,
    "elementwise": lambda tf, x: [
        *each(tf.math, f"{UNARY} {STEPS}", x),
        *each(tf.math, "log log1p sqrt rsqrt", x * x),
        *each(tf.math, BINARY, x, 0.75),
        *each(tf.math, "logical_and logical_or logical_xor", x > 0, x < 1),
        *[tf.pow(x, 3), tf.add(x, np.ones(4)), tf.math.log(2 * np.pi), tf.add_n([x, x * x])],
        *[tf.math.divide_no_nan(x, tf.nn.relu(x)), tf.clip_by_value(x, -0.5, 1)],
    ],
    "reductions": lambda tf, x: [
        *[getattr(tf.math, f"reduce_{name}")(x, axis=[0, 2]) for name in REDUCTIONS.split()],
        *[tf.reduce_mean(x), tf.reduce_sum(x, 1, True), tf.reduce_mean([-1, -2])],
        *[tf.reduce_any(x > 1, -1), tf.reduce_all(x > -1, 0), tf.math.count_nonzero(x > 0, 1)],
        *[tf.argmax(x), tf.argmin(x, axis=-1), tf.argmax(x, 1, output_type=tf.int32)],
        *[tf.cumsum(x), tf.math.cumprod(x, 2), tf.math.l2_normalize(x, 1), *tf.nn.moments(x, [0])],
        *[tf.clip_by_norm(x, 1.5, [2]), *tf.clip_by_global_norm([x, x[0]], 2.0)[0]],
        tf.math.confusion_matrix(LABELS[0], LABELS[1]),
        tf.math.confusion_matrix(LABELS[1], LABELS[1], 4, weights=[1, 2, 3]),
    ],
    "shapes": lambda tf, x: [
        *[tf.reshape(x, [tf.shape(x)[0], -1]), tf.transpose(x), tf.transpose(x, perm=[0, 2, 1])],
        *[tf.expand_dims(x, -1), tf.squeeze(x[:1, :1], [0]), x[..., tf.newaxis]],
        *[tf.concat([x, np.ones((2, 3, 1))], -1), tf.stack([x, x], 1), *tf.unstack(x, axis=1)],
        *[*tf.split(x, num_or_size_splits=2, axis=2), *tf.split(x, [1, -1, 1], 2)],
        *[tf.tile(x, [1, 2, 1]), tf.repeat(x, 2), tf.repeat(x, [1, 0, 2], 1), tf.reverse(x, [1])],
        *[
            tf.pad(x, [[0, 0], [1, 2], [2, 0]], mode)
            for mode in ["CONSTANT", "REFLECT", "SYMMETRIC"]
        ],
        *[tf.broadcast_to(x[0], [2, 3, 4]), tf.roll(x, 1, 2)],
    ],
    "picking": lambda tf, x: [
        *[
            tf.gather(x, [1, 0, 1]),
            tf.gather(x, LABELS, axis=2),
            tf.gather(x, LABELS, batch_dims=2),
        ],
        *[tf.gather(x, LABELS % 3, batch_dims=1), tf.gather_nd(x, [[0, 1], [1, 2]])],
        *[tf.boolean_mask(x, x > 0), tf.where(x > 0), tf.where(x > 0, x, 0), tf.where(x > 0, 1, 0)],
        *[tf.one_hot(LABELS, depth=4), tf.one_hot(LABELS, 3, 5, -1, axis=0)],
        *[tf.sort(x, 1), tf.argsort(x, direction="DESCENDING"), *tf.math.top_k(x, k=2)],
        *[tf.nn.in_top_k(LABELS[0], x[0], 2), tf.nn.embedding_lookup(x[0], LABELS % 3)],
    ],
    "matrices": lambda tf, x: [
        *[tf.matmul(x, x, transpose_b=True), tf.matmul(x, x, True), tf.einsum("bij,bik->jk", x, x)],
        *[tf.tensordot(x, tf.transpose(x), 1), tf.tensordot(x, x, [[2, 0], [2, 0]])],
        *[tf.norm(x), tf.norm(x, 1, 1), tf.norm(x, np.inf, -1, True), tf.norm(x, axis=[1, 2])],
        *[tf.linalg.band_part(x, -1, 0), tf.linalg.band_part(x, 1, 2), tf.linalg.diag(x)],
        *[tf.linalg.diag_part(x), tf.linalg.trace(x)],
    ],
    "nn": lambda tf, x: [
        *each(tf.nn, f"{ACTIVATIONS} log_softmax l2_loss", x),
        tf.nn.sparse_softmax_cross_entropy_with_logits(labels=LABELS, logits=x),
        tf.nn.softmax_cross_entropy_with_logits(tf.one_hot(LABELS, 4), x),
        tf.nn.sigmoid_cross_entropy_with_logits(logits=x, labels=tf.one_hot(LABELS, 4)),
        tf.nn.batch_normalization(x, *tf.nn.moments(x, [0, 1]), None, x[0, 0], 1e-3),
        tf.nn.bias_add(x, x[0, 0]),
        tf.nn.conv2d(x[..., None], KERNEL, strides=[1, 2, 1, 1], padding="SAME"),
        tf.nn.conv2d(x[..., None], KERNEL, 1, "VALID", dilations=2),
        tf.nn.max_pool(x[..., None], [1, 2, 2, 1], [1, 2, 2, 1], "SAME"),
        tf.nn.avg_pool2d(x[..., None], 2, 1, "SAME"),
    ],
    "images": lambda tf, x: [
        *each(tf.image, "flip_left_right flip_up_down grayscale_to_rgb", x[..., None]),
        *[tf.image.resize(x, [5, 2]), tf.image.resize(PIXELS, (7, 5))],
        tf.image.resize(PIXELS, (7, 5), method="nearest"),
        tf.image.extract_patches(x[..., None], [1, 2, 2, 1], [1, 1, 2, 1], [1, 1, 1, 1], "VALID"),
        *[tf.image.rot90(x), tf.image.rot90(x, k=-1), tf.image.per_image_standardization(x)],
        *[tf.image.rgb_to_grayscale(x[..., :3]), tf.image.rgb_to_grayscale(PIXELS[:, :, :3, 0])],
        *[tf.image.resize_with_crop_or_pad(x, 5, 2), tf.image.resize_with_crop_or_pad(x, 1, 6)],
        tf.image.convert_image_dtype(PIXELS, tf.float32),
        tf.image.convert_image_dtype(tf.sigmoid(x), tf.uint8),
    ],
    "keras.ops": further,
}


@pytest.fixture(scope="module")
def theirs(keras):
    import tensorflow

    return tensorflow


def results(tf, compute, array):
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(array))
        ys = compute(tf, x)
        total = tf.add_n([tf.reduce_sum(tf.sin(y)) for y in ys if y.numpy().dtype == "float32"])
    return [y.numpy() for y in [*ys, tape.gradient(total, x)]]


@pytest.mark.parametrize("compute", CASES.values(), ids=CASES)
def test_values_types_and_gradients(compute, theirs, rng):
    array = rng.normal(size=(2, 3, 4)).astype("float32")
    pairs = zip(results(ours, compute, array), results(theirs, compute, array), strict=True)
    for i, (a, b) in enumerate(pairs):
        assert (i, a.dtype, a.shape) == (i, b.dtype, b.shape)
        assert_agree(a.astype(float), b.astype(float))


X, Y = np.arange(20.0).reshape(10, 2), list(range(10))
PIPELINES = [
    lambda D, rows: rows,
    lambda D, rows: rows.batch(4),
    lambda D, rows: rows.repeat(2).skip(1).batch(3, drop_remainder=True).take(5).prefetch(-1),
    lambda D, rows: rows.batch(3).repeat().take(6),
    lambda D, rows: rows.batch(2).batch(2),
    lambda D, rows: rows.map(lambda x, y: {"x": x * 2, "y": (y, 0.5)}).cache().repeat(2).batch(6),
    lambda D, rows: rows.batch(4).map(lambda x, y: [x[:, 0], y], num_parallel_calls=-1).cache(),
    lambda D, rows: rows.batch(4).unbatch().filter(lambda x, y: y % 3 == 0).batch(2),
    lambda D, rows: rows.take(0).repeat(),
    lambda D, rows: rows.take(-1).skip(20).batch(2),
    lambda D, rows: rows.take(2).concatenate(rows.skip(9)).enumerate(1),
    lambda D, rows: D.zip((rows, D.range(3, 9, 2))).batch(2),
    lambda D, rows: D.from_tensor_slices({"a": [[1.5], [2]], "b": (PIXELS, [True, False])}),
    lambda D, rows: D.from_tensors([1, 2]).repeat(3),
]


@pytest.mark.parametrize("make", PIPELINES)
def test_data_sets(make, theirs):
    a, b = (
        make(tf.data.Dataset, tf.data.Dataset.from_tensor_slices((X, Y))) for tf in (ours, theirs)
    )
    assert int(b.cardinality()) in (int(a.cardinality()), ours.data.UNKNOWN_CARDINALITY)
    expected = list(b.as_numpy_iterator())
    for found in [list(a.as_numpy_iterator()), tn.nests.apply(lambda x: x.numpy(), list(a))]:
        theirs.nest.assert_same_structure(found, expected)
        for x, y in zip(theirs.nest.flatten(found), theirs.nest.flatten(expected)):
            np.testing.assert_array_equal(x, y, strict=True)
