"""The ops that are made of others, against NumPy and SciPy: plainly, and as compiled loops."""

import numpy as np
import pytest
from helpers import Spy, assert_agree, calls_of
from scipy import special

import tinynet as tn
from tinynet import ops
from tinynet.compiler.recording import Trace

INF, NAN = np.inf, np.nan
RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 3, 5)).astype("float32")
HARD = np.float32([[1, NAN, 0, -INF, 1, -0.0], [INF, 2, 2, NAN, NAN, 0], [0, 3, 0, -1, 3, 3]])
INPUTS = {
    "floats": X,
    "hard": HARD,
    "integers": RNG.integers(-3, 4, (4, 3)).astype("int32"),
    "bytes": np.uint8([[200, 0, 255], [255, 3, 200]]),
    "masks": X[0] > 0,
    "empty": np.zeros((2, 0), "float32"),
}


def whole(f, *args):
    """`f` under `tn.jit`, which must compile every op, and look at no value on the way."""
    with calls_of(Trace, "at_once") as left_out, tn.backend.setting(log=(programs := [])):
        found = tn.jit(f)(*map(tn.Tensor, args))
    assert (len(programs), [call[1].name for call in left_out]) == (1, [])
    return found


def plainly(f, *args):
    return f(*map(tn.Tensor, args))


@pytest.fixture(params=["numpy", "double", "numba jit", "double jit"])
def run(request):
    name, *is_compiled = request.param.split()
    with tn.use_backend(name), np.errstate(all="ignore"):
        yield whole if is_compiled else plainly


def as_in_numpy(m, x):
    return [
        *(m.sort(x, axis) for axis in (-1, 0, None)),
        *(m.cumsum(x, axis) for axis in (-1, None)),
        *(m.prod(x, axis=axis, keepdims=axis == 0) for axis in (0, -1, (0, -1), ())),
        *(m.cumprod(x, axis) for axis in (0, -1)),
        *(m.any(x, -1), m.all(x, 0, keepdims=True), m.all(x)),
        *(m.tril(x), m.tril(x, -1), m.triu(x, 2), m.diagonal(x, -1, -1, 0), m.trace(x, 1)),
    ]


@pytest.mark.parametrize("x", INPUTS.values(), ids=INPUTS)
def test_values_are_numpys(x, run):
    found = run(lambda x: as_in_numpy(ops, x), x)
    for i, (ours, theirs) in enumerate(zip(found, as_in_numpy(np, x), strict=True)):
        assert (ours.shape, ours.dtype.kind == "f") == (theirs.shape, theirs.dtype.kind == "f"), i
        np.testing.assert_allclose(ours.numpy() * 1.0, theirs, 1e-5, 1e-6, err_msg=str(i))
    assert found[0].dtype == found[-3].dtype == x.dtype  # values that only move keep their type


def test_ties_keep_their_order(run):
    order, (values, indices) = run(lambda x: (ops.argsort(x), ops.top_k(x, 3)), HARD)
    assert order.tolist() == np.argsort(HARD, kind="stable").tolist()
    assert indices.tolist() == [[1, 0, 4], [3, 4, 0], [1, 4, 5]]
    assert order.dtype == indices.dtype == np.int32
    np.testing.assert_array_equal(values, [[NAN, 1, 1], [NAN, NAN, INF], [3, 3, 3]])
    assert ops.top_k(HARD, 0).values.shape == (3, 0)


@pytest.mark.parametrize("length", [16, 17, 5000])
def test_long_rows(length):
    x = RNG.normal(size=(length, 2)).astype("float32")
    assert_agree(whole(lambda x: ops.cumsum(x, 0), x), np.cumsum(x, 0, float))
    np.testing.assert_array_equal(tn.jit(ops.sort)(x, 0), np.sort(x, 0))


def test_a_running_sum_loses_no_small_terms(run):
    assert run(ops.cumsum, np.float32([2**24, *[1] * 100])).numpy()[-1] == 2**24 + 100


def test_the_gradient_of_a_product_at_zeros():
    slope = tn.grad(lambda x: ops.prod(x, 1).sum())([[2.0, 3, 4], [2, 0, 4], [0, 3, 0]])
    assert slope.tolist() == [[12, 8, 6], [0, 8, 0], [0, 0, 0]]
    assert tn.grad(lambda x: ops.cumprod(x).sum())([2.0, 0, 4]).tolist() == [1, 10, 0]


@pytest.mark.parametrize("k", [-4, -1, 0, 2])
def test_diag(k, backend):
    for x in (HARD, HARD[0], HARD[0] > 0, np.int8([1, 2]), HARD[0, :0]):
        np.testing.assert_array_equal(ops.diag(x, k).numpy(), np.diag(x, k), strict=True)


def test_take_along_axis(backend):
    for axis, shape in [(1, (2, 4, 5)), (-1, (2, 1, 1)), (0, (0, 3, 5)), (None, (7,))]:
        indices = RNG.integers(-2, 2, shape)
        found = ops.take_along_axis(X, indices, axis)
        np.testing.assert_array_equal(found, np.take_along_axis(X, indices, axis))
    for f in (ops.take_along_axis, tn.jit(ops.take_along_axis)):
        with pytest.raises(IndexError, match="out of bounds"):
            f(X[0], [[5]], 1)


EINSUMS = [
    ("ij,jk->ik", (3, 4), (4, 2)),
    ("btnh, bsnh -> bnts", (2, 3, 2, 4), (2, 5, 2, 4)),
    ("ij,ij->i", (3, 4), (3, 4)),
    ("i,j", (3,), (4,)),
    ("ba", (3, 4)),
    ("aB,Bc", (3, 4), (4, 2)),
    ("ii", (3, 3)),
    ("iji,j->ji", (3, 2, 3), (2,)),
    ("iii->i", (3, 3, 3)),
    ("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
    ("i...,...->...i", (3, 2), (4, 2)),
    ("ij,jk->i", (3, 1), (4, 2)),
    ("ij,jk,kl,l->i", (3, 4), (4, 5), (5, 2), (2,)),
    ("i,j,k->kji", (2,), (3,), (4,)),
    ("bi,oij,bj->bo", (2, 3), (4, 3, 5), (2, 5)),
    (",ij->", (), (2, 3)),
    ("ij,jk->ik", (3, 0), (0, 2)),
    ("ij,jk->ik", (0, 3), (3, 1)),
]


def test_einsum(run):
    operands = [[RNG.normal(size=s).astype("float32") for s in shapes] for _, *shapes in EINSUMS]
    found = run(lambda: [ops.einsum(text, *xs) for (text, *_), xs in zip(EINSUMS, operands)])
    for ours, (text, *_), xs in zip(found, EINSUMS, operands):
        np.testing.assert_allclose(
            ours, np.einsum(text, *xs), 1e-5, 1e-5, err_msg=text, strict=True
        )
    assert ops.einsum("i,i", *[np.uint8([200, 200])] * 2).item() == 80_000


def test_einsum_makes_no_outer_product():
    with tn.backend.setting(watcher=(spy := Spy())):
        ops.einsum("ij,kl,jk->il", *np.ones((3, 9, 9)))
    assert spy.readable.count("matrix_product") == 2
    assert "multiply" not in spy.readable


def test_erf(run):
    x = np.float32([*np.linspace(-5, 5, 2001), *np.logspace(-30, 30, 61), INF, -INF, NAN])
    for each, tolerance in [(x, 1e-6), (x.astype(float), 1e-14)]:
        np.testing.assert_allclose(run(ops.erf, each), special.erf(each), tolerance, strict=True)


def test_making_tensors(backend):
    for args in [(0, 1), (1, -2, 7, False), (3, 4, 1), (0, 1, 0), ([0, 1], 5, 4)]:
        expected = np.linspace(*args, dtype="float32", axis=-1)
        np.testing.assert_array_equal(ops.linspace(*args, axis=-1).numpy(), expected, strict=True)
    assert ops.linspace(-3, 4, 5, dtype="int32").tolist() == [-3, -2, 0, 2, 4]
    assert ops.linspace(0, 1, 5, retstep=True)[1].item() == 0.25
    assert tn.grad(lambda stop: ops.linspace(0, stop, 3).sum())(2.0).item() == 1.5
    given = [[1, 2.5], [[1]], True, np.zeros(2), [tn.Tensor(np.float32(1)), 2]]
    assert [ops.array(x).dtype for x in given] == ["float32", "int32", "bool", "float64", "float32"]
    assert tn.grad(lambda x: ops.array([x, x * x]).sum())(3.0).item() == 7
    np.testing.assert_array_equal(ops.outer(X[0], X[1, 0]), np.outer(X[0], X[1, 0]))


def test_masked_keys_and_classes(run):
    mask = np.array([[True, False, True], [False] * 3, [True] * 3])
    q, k, v = RNG.normal(size=(3, 1, 3, 1, 4)).astype("float32")
    k[0, 1] = 1e30  # which only the last query sees

    def attend(q, k, v, mask):
        return ops.dot_product_attention(q, k, v, mask=mask, is_causal=True)[0, :2, 0]

    assert_agree(run(attend, q, k, v, mask), [v[0, 0, 0], v[0, :, 0].mean(0)])

    def losses(labels, logits):
        return ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)

    found = run(losses, [0, 1, 3, -1], np.float32([[2, -INF, 2]] * 4))
    np.testing.assert_allclose(found, [np.log(2), INF, NAN, NAN], 1e-6)


def test_a_sure_softmax_or_sigmoid_is_scored_by_its_logits():
    z = tn.Tensor(np.float32([[200, 0]]))
    assert ops.sparse_categorical_crossentropy([1], ops.softmax(z)).tolist() == [200]
    assert ops.categorical_crossentropy([[0, 1]], ops.softmax(z)).tolist() == [200]
    assert_agree(ops.binary_crossentropy([[0, 1]], ops.sigmoid(z)), [[200, np.log(2)]])
    assert tn.grad(lambda z: ops.binary_crossentropy(1, z, True))(0.0).item() == -0.5


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: ops.einsum("ij,jk", X[0], X[0]), r"does not fit shapes \(\(3, 5\), \(3, 5\)\)"),
        (lambda: ops.einsum("ij", X), "does not fit"),
        (lambda: ops.einsum("ij->k", X[0]), "does not fit"),
        (lambda: ops.einsum("ij->ii", X[0]), "einsum"),
        (lambda: ops.einsum("ii", X[0, :1]), "einsum"),
        (lambda: ops.einsum("...i->i", X), "einsum"),
        (lambda: ops.tril(X[0, 0]), "matrix"),
        (lambda: ops.diag(X), "vector or a matrix"),
        (lambda: ops.top_k(X, 6), "k must be"),
        (lambda: ops.take_along_axis(X, [0], 1), "as many axes"),
        (lambda: ops.take_along_axis(X, X > 0, 1), "integer indices"),
        (lambda: ops.layer_normalization(X, np.ones(3)), r"shape \(5,\)"),
        (lambda: ops.dot_product_attention(X, X, X), "batch, time, heads, width"),
        (lambda: ops.dot_product_attention(*[X[None]] * 3, mask=np.ones((2, 2))), "bias=mask"),
        (lambda: ops.sparse_categorical_crossentropy(X[0], [1, 2, 3]), "labels come first"),
        (lambda: ops.binary_crossentropy(np.ones(3), np.ones((3, 1))), "has shape"),
        (lambda: ops.sort(X, dim=1), "axis="),
    ],
)
def test_a_mistake_is_named(mistake, words):
    with pytest.raises((ValueError, TypeError), match=words):
        mistake()
