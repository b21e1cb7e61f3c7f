"""Integers, precision, accuracy and seeds: each gives the right number or an error."""

import inspect
import multiprocessing

import numpy as np
import pytest
from cases import collect, flatten
from helpers import assert_agree, python

import tinynet as tn
from tinynet import layers, ops
from tinynet.models import load_model

CASES = flatten(collect("GRADIENT_CASES"))
NEEDS_MORE = "arange eye full ones zeros Window linear convert_to_numpy shape dtype logical_not"


def required(function):
    found = inspect.signature(function).parameters.values()
    return [p.name for p in found if p.default is p.empty and p.kind != p.VAR_KEYWORD]


SIMPLE = {
    name: f
    for name, f in vars(ops).items()
    if callable(f) and name not in NEEDS_MORE.split() and required(f) in (["x"], ["x1", "x2"])
}


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int32", "uint32", "uint64"])
def test_an_op_gives_the_same_on_integers_as_on_floats(dtype, backend):
    top = min(np.iinfo(dtype).max, 60_000)
    a, b = (
        np.array([[0, 3, top], [top, 20, 1], [7, 0, 100]]),
        np.array([[2, 0, 1], [3, 1, 2]] * 2)[:3],
    )
    assert len(SIMPLE) > 50
    for name, f in SIMPLE.items():
        divisor = np.maximum(a.T, 1)  # no integer can stand for the NaN that 0 would give
        second = {"power": b, "floor_divide": divisor, "mod": divisor}.get(name, a.T)
        arrays = (a, second)[: len(required(f))]
        with np.errstate(all="ignore"):
            found, expected = (
                np.asarray(f(*(x.astype(t) for x in arrays))) for t in (dtype, float)
            )
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-30, err_msg=name)


@pytest.mark.parametrize(("name", "case"), CASES.values(), ids=CASES)
def test_each_case_on_unsigned_integers(name, case, rng):
    arrays = [rng.integers(1, 12, x.shape) for x in case.arrays(rng)]
    with np.errstate(all="ignore"):
        found, expected = (
            case.function(*(tn.Tensor(x.astype(t)) for x in arrays)) for t in ("uint8", float)
        )
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_what_only_moves_integers_keeps_them():
    x = tn.Tensor(np.array([[2**64 - 1, 2**63 + 1]], "uint64"))
    assert ops.min(ops.stack([x.T, x.T]).reshape(-1)[1:]).item() == 2**63 + 1
    assert ops.pad(x[0], [(1, 0)], constant_values=-0.5)[0].item() == -0.5


class Lookup(layers.Layer):
    def call(self, ids):
        return ops.take(ops.arange(4.0), ids - ids.min()) * 2


class Subclass(tn.Model):
    def call(self, ids):
        return Lookup()(ids * (ids > 0) + 2**24 * (ids == 0))


class Shift(layers.Layer):
    def call(self, ids):
        return ops.maximum(ids, 2**24)


@pytest.mark.parametrize(
    "make",
    [
        Subclass,
        lambda: tn.Sequential([Shift(), Lookup()]),
        lambda: tn.Sequential([tn.Input((2,), dtype="int64"), layers.Flatten(), Shift(), Lookup()]),
    ],
)
def test_integers_stay_integers_inside_a_model(make, backend, tmp_path):
    ids, model = 2**24 + np.array([[0, 1], [3, 2]] * 20), make()
    expected = 2 * (ids - 2**24)
    assert (model.predict(ids, verbose=0) == expected).all()
    assert (model(ids).numpy() == expected).all()
    model.compile("sgd", "mse")
    assert model.evaluate(ids, expected, verbose=0) == 0
    model.save(tmp_path / "model.keras")
    own = {kind.__name__: kind for kind in (Subclass, Shift, Lookup)}
    assert (load_model(tmp_path / "model.keras", own).predict(ids, verbose=0) == expected).all()


class Noting(layers.Layer):
    def __init__(self, compute):
        super().__init__()
        self.compute, self.types = compute, set()

    def call(self, x):
        y = self.compute(x)
        self.types.add((x.dtype.name, y.dtype.name))
        return y


def test_pixels_do_not_wrap_and_a_float_input_makes_floats(backend):
    pixels = np.array([[0, 200]], "uint8")
    for first, seen in (([], "uint8"), ([tn.Input((2,))], "float32")):
        layer = Noting(lambda x: (x * x - x - 128) / 2)
        assert tn.Sequential([*first, layer]).predict(pixels, verbose=0).tolist() == [[-64, 19836]]
        assert layer.types == {(seen, "float32")}
    assert tn.Sequential([Noting(lambda x: ops.argmax(x, 1))]).predict(pixels, 1, 0).dtype == int


@pytest.mark.parametrize(
    ("constant", "inside"),
    [
        (lambda: np.ones(3), "float32"),
        (lambda: np.arange(3), "float32"),
        (lambda: [1.0, 2.0, 3.0], "float32"),
        (lambda: ops.arange(3) / 2, "float32"),
        (lambda: ops.sqrt(3), "float32"),
        (lambda: tn.Tensor(np.ones(3)), "float64"),
    ],
)
def test_a_constant_leaves_the_model_in_float32(constant, inside, backend):
    first, second = Noting(lambda x: x * constant()), Noting(ops.tanh)
    model, x = tn.Sequential([first, layers.Dense(3), second]), np.ones((4, 3))
    model.compile("sgd", "mse")
    model.fit(x, x, verbose=0)
    assert model(x).dtype == model.predict(x, verbose=0).dtype == "float32"
    assert (first.types, second.types) == ({("float32", inside)}, {("float32", "float32")})
    assert model(tn.Tensor(x)).dtype == "float64"


def identity(loss, units, activation=None):
    model = tn.Sequential([layers.Dense(units, activation, kernel_initializer="identity")])
    model.compile("sgd", loss, metrics=["accuracy", "binary_accuracy"])
    return model


@pytest.mark.parametrize("units", [1, 3])
@pytest.mark.parametrize(
    ("loss", "activation"),
    [
        (tn.losses.BinaryCrossentropy(from_logits=True), None),
        (tn.losses.BinaryCrossentropy(from_logits=True), "sigmoid"),
        (lambda t, p: tn.losses.binary_crossentropy(t, p, from_logits=True), None),
        ("binary_crossentropy", "sigmoid"),
    ],
)
def test_accuracy_under_binary_crossentropy(units, loss, activation, backend, rng):
    logits, y = rng.normal(0, 0.5, (320, units)), rng.integers(2, size=(320, units))
    scores = identity(loss, units, activation).evaluate(logits, y, verbose=0)
    assert_agree(scores[1:], [np.mean((logits > 0) == y)] * 2)


def test_a_metric_does_not_decide_the_kind_of_accuracy(rng):
    logits, y = rng.normal(size=(32, 3)), rng.integers(3, size=32)
    model = identity("mse", 3, "softmax")
    model.compile("sgd", "categorical_crossentropy", metrics=["binary_crossentropy", "accuracy"])
    assert model.evaluate(logits, np.eye(3)[y], verbose=0)[2] == np.mean(logits.argmax(1) == y)


@pytest.mark.parametrize(
    "last",
    [
        lambda: [layers.Dense(1, "softmax")],
        lambda: [layers.Dense(1, "log_softmax")],
        lambda: [layers.Dense(1), layers.Softmax()],
        lambda: [layers.Dense(1), layers.Activation("softmax"), layers.Dense(2)],
        lambda: [layers.Conv1D(1, 1, activation="softmax")],
        lambda: [layers.Dense(1), Noting(ops.softmax)],
    ],
)
def test_a_softmax_over_one_unit(last):
    with pytest.raises(ValueError, match=r"one unit.*sigmoid"):
        model = tn.Sequential([tn.Input((3, 2)), *last()])
        model.compile("sgd", "mse")
        model.fit(np.ones((4, 3, 2)), np.ones((4, 3, 1)), verbose=0)


def test_attention_over_one_token_is_no_error():
    assert layers.Softmax()(np.zeros((2, 4, 1, 1))).numpy().min() == 1


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="forks")
@pytest.mark.parametrize(("seeding", "different"), [("", 3), ("tn.utils.set_random_seed(1)", 1)])
def test_forked_workers(seeding, different):
    script = f"""
import multiprocessing, tinynet as tn
{seeding}
def first_weight(_):
    return tn.Sequential([tn.Input((4,)), tn.layers.Dense(4)]).get_weights()[0][0, 0]
with multiprocessing.get_context("fork").Pool(3, maxtasksperchild=1) as pool:
    print(len(set(pool.map(first_weight, range(3), chunksize=1))))
"""
    assert int(python("-c", script).stdout) == different


@pytest.mark.parametrize(
    "convert",
    [ops.cast, ops.convert_to_tensor, lambda x, dtype: tn.Variable(x, None, dtype, False)],
)
@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_a_type_that_is_asked_for_inside_a_model_is_not_reached_through_float32(convert, dtype):
    values = []
    Noting(lambda x: values.append(convert(np.array([2.0**24 + 1]), dtype).item()) or x)([[1.0]])
    assert values == [2**24 + 1]
