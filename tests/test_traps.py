"""Faults that other engines have had, tried on every op, kernel or layer of their kind."""

import gc
import weakref

import numpy as np
import pytest
from cases import collect, flatten
from helpers import assert_agree, assert_same_bits

import tinynet as tn
from tinynet import layers, ops
from tinynet.backend import setting

KERNEL_CASES = flatten(collect("KERNEL_CASES"))
each_kernel = pytest.mark.parametrize(
    "case", [case for _, case in KERNEL_CASES.values()], ids=KERNEL_CASES
)
SPARSE = "sparse_categorical_crossentropy"


@pytest.fixture(params=["numpy", "numba"], autouse=True)
def cpu_backend(request):
    with tn.use_backend(request.param):
        yield


def forward(case, arrays):
    xs = [tn.Tensor(x, requires_grad=True) for x in arrays]
    with setting(stepping=True):  # kernels take even the smallest inputs
        return xs, case.function(*xs)


@each_kernel
def test_a_second_backward_pass_gives_the_same_gradients(case, rng):
    arrays = [np.array(x, "float32") for x in case.arrays(rng)]
    xs, y = forward(case, arrays)
    g, before = tn.Tensor(rng.normal(size=y.shape).astype("float32")), [*map(np.array, [*xs, y])]
    first = [*map(np.array, tn.gradients(y, xs, g))]
    for x in arrays:
        x[...] = 1
    # Another pass would take over any buffer that was given back too soon.
    tn.gradients(*forward(case, arrays)[::-1], g)
    assert_same_bits(tn.gradients(y, xs, g), first)
    assert_same_bits([*xs, y], before)


@each_kernel
@pytest.mark.in_ci
def test_no_graph_needs_the_collector(case, rng):
    gc.disable()
    try:
        xs, y = forward(case, [np.array(x, "float32") for x in case.arrays(rng)])
        tn.gradients(y.sum(), xs)
        watched = [*map(weakref.ref, [*xs, y])]
        del xs, y
        assert not any(ref() is not None for ref in watched)
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "name", ["add", "subtract", "multiply", "divide", "power", "maximum", "minimum"]
)
@pytest.mark.parametrize("shapes", [((40, 1), (1, 40)), ((), (40, 40)), ((2, 1, 1100), (3, 1))])
def test_broadcast_gradients_are_sums(name, shapes, rng):
    def slopes(arrays):
        xs = [tn.Tensor(x, requires_grad=True) for x in arrays]
        return [g.numpy() for g in tn.gradients(getattr(ops, name)(*xs).sum(), xs)]

    arrays = [np.asarray(rng.uniform(1, 2, shape), "float32") for shape in shapes]
    for x, g, spread in zip(arrays, slopes(arrays), slopes(np.broadcast_arrays(*arrays))):
        sources = np.broadcast_to(np.arange(x.size).reshape(x.shape), spread.shape)
        assert_agree(g, np.bincount(sources.ravel(), spread.ravel()).reshape(x.shape))


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("kind", ["MaxPooling", "GlobalMaxPooling"])
def test_the_gradients_of_equal_values_sum_to_one(kind, rank):
    pool, x = getattr(layers, f"{kind}{rank}D")(), np.ones((3, *[2] * rank, 300), "float32")
    g = tn.grad(lambda x: pool(x).sum())(x).numpy()
    assert (g.reshape(3, -1, 300).sum(1) == 1).all()


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("kind", ["Conv", "MaxPooling", "AveragePooling"])
def test_a_window_larger_than_its_input(kind, rank):
    layer = getattr(layers, f"{kind}{rank}D")(*[2] * (kind == "Conv"), 5, name="wide")
    with pytest.raises(ValueError, match=r"'wide'.*\(5,.*\(4,"):
        layer(np.ones((300, *[4] * rank, 1), "float32"))


def classifier(*stack, loss=SPARSE):
    """Too large to count as a toy, which would run without kernels."""
    head = [layers.Flatten(), layers.Dense(400, "relu"), layers.Dense(10, "softmax", name="scores")]
    model = tn.Sequential([tn.Input((6, 6, 1)), *stack, *head], name="net")
    model.compile("sgd", loss)
    return model


def test_no_random_layer_is_random_in_predict(rng):
    model = classifier(
        *(layers.RandomFlip(), layers.RandomRotation(0.3), layers.RandomZoom(0.3)),
        *(layers.RandomTranslation(0.3, 0.3), layers.Conv2D(4, 1), layers.Dropout(0.5)),
        *(layers.BatchNormalization(), layers.Reshape((6, -1))),
        layers.LSTM(20, dropout=0.5, recurrent_dropout=0.5),
    )
    x = rng.random((9, 6, 6, 1))
    assert_same_bits(model.predict(x, verbose=0), model.predict(x, verbose=0))
    assert not np.array_equal(model(x, training=True), model(x, training=True))


@pytest.mark.parametrize("use", ["fit", "evaluate", "train_on_batch", "validation"])
@pytest.mark.parametrize(
    ("loss", "x", "y", "message"),
    [
        (SPARSE, (0, 6, 6, 1), [], r"net.* no examples.*\(0, 6, 6, 1\)"),
        (SPARSE, (3, 6, 6, 1), [0, 1], r"net.*\(3, 6, 6, 1\).*\(2,\)"),
        (SPARSE, (2, 6, 5, 1), [0, 1], r"net.*6, 5, 1\).*\(None, 6, 6, 1\)"),
        (SPARSE, (2, 6, 6, 1), [0, 10], "label 10 is not a class"),
        ("categorical_crossentropy", (2, 6, 6, 1), [0, 1], SPARSE),
        ("mse", (2, 6, 6, 1), np.ones((2, 3)), r"\(2, 3\).*'scores'.*\(2, 10\)"),
    ],
)
def test_bad_data_is_named_wherever_it_goes_in(use, loss, x, y, message):
    model, bad = classifier(loss=loss), (np.ones(x), np.array(y))
    good, before = (
        (np.ones((2, 6, 6, 1)), np.eye(2, 10) if loss != SPARSE else [0, 1]),
        model.get_weights(),
    )
    with pytest.raises(ValueError, match=message):
        model.fit(*good, validation_data=bad) if use == "validation" else getattr(model, use)(*bad)
    assert_same_bits(model.get_weights(), before)


def test_a_split_that_hides_a_class():
    with pytest.raises(ValueError, match=r"Class 9 .*Shuffle"):
        classifier().fit(np.ones((100, 6, 6, 1)), np.arange(100) // 10, validation_split=0.15)


def test_a_softmax_is_applied_once(rng):
    x, y = rng.normal(size=(64, 6, 6, 1)), rng.integers(10, size=64)
    for loss, targets in [
        (tn.losses.SparseCategoricalCrossentropy(from_logits=True), y),
        (tn.losses.CategoricalCrossentropy(from_logits=True), np.eye(10)[y]),
    ]:
        model = classifier(loss=loss)
        expected = -np.log(model.predict(x, verbose=0)[np.arange(64), y]).mean()
        assert_agree(model.evaluate(x, targets, verbose=0), expected)
