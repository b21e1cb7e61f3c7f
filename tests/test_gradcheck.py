"""`tn.gradcheck` finds, places and names faults, and says no more than the numbers show."""

from functools import partial

import numpy as np
import pytest
from planted import PLANTED, in_a_network

import tinynet as tn
from tinynet import layers, ops

POINT = np.array([0.7, -1.3, 2.1, 0.4])


def planted(name, is_faulty, rng):
    case = PLANTED[name]
    *others, x = [rng.normal(size=shape) for shape in case.shapes]
    return partial(case.op(name, case.faulty if is_faulty else case.right), others=others), x


def op_of(value, rule):
    def mine(x):
        return value(x.data), lambda g, y: rule(g, x, y)

    return tn.op(mine)


def square(slope, dtype=float):
    return op_of(lambda x: (x * x).astype(dtype), lambda g, x, y: g * slope * x)


def normalization(epsilon_in_rule, recomputes):
    def rule(g, x, y):
        y = (x - x.mean(0)) / ops.sqrt(x.var(0) + epsilon_in_rule) if recomputes else y
        return (g - g.mean(0) - y * (g * y).mean(0)) / ops.sqrt(x.var(0) + epsilon_in_rule)

    return op_of(lambda x: (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5), rule)


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_found_and_named_and_its_right_twin_passes(name, rng):
    assert len(PLANTED) == 40
    for place in (lambda f: f, in_a_network):
        f, x = planted(name, False, rng)
        assert (result := tn.gradcheck(place(f), x)), result
        f, x = planted(name, True, rng)
        result = tn.gradcheck(place(f), x)
        assert not result
        assert (result.culprit, result.mistake) == (name, PLANTED[name].mistake), result


def test_faults_are_named_on_every_backend(backend):
    for mistake, value, rule in [
        ("factor", lambda x: x * x, lambda g, x, y: g * x),
        ("transpose", lambda x: x.T * 1, lambda g, x, y: g),
        ("broadcast", lambda x: np.stack([x, x, x]), lambda g, x, y: g[0]),
    ]:
        assert tn.gradcheck(op_of(value, rule), POINT.reshape(2, 2)).mistake == mistake


def test_the_printed_numbers_are_derivatives():
    cube = op_of(lambda x: x**3, lambda g, x, y: g * 2 * x * x)
    _, whole, *_, alone = str(tn.gradcheck(lambda x: 5 * cube(x), [1.0])).splitlines()
    assert whole.endswith("at (0,): analytic 10, numeric 15")
    assert alone.endswith("at (0,): analytic 2, numeric 3")

    result = tn.gradcheck(cube, [2.0, 1.0])
    assert str(result).count("at (0,), for result (0,): analytic 8, numeric 12") == 2
    assert result.inputs["input 0"].analytic == pytest.approx([8, 2])
    assert result.inputs["input 0"].numeric == pytest.approx([12, 3])
    assert "0.6667 times" in result.diagnosis


def test_one_number_does_not_make_a_factor_or_a_sign():
    for wrong in (lambda g, x, y: g * 2 * x, lambda g, x, y: g * -3 * x):
        result = tn.gradcheck(op_of(lambda x: x**3, wrong), [1.0])
        assert (result.culprit, result.mistake) == ("mine", None)


@pytest.mark.parametrize(
    "around",
    [lambda y: y, lambda y: (y * y).sum(), lambda y: ops.log_softmax(y * 3)[:, 0]],
    ids=["alone", "magnified", "beside a detach"],
)
@pytest.mark.parametrize("recomputes", [False, True])
def test_a_missing_epsilon(around, recomputes, rng):
    x = rng.normal(size=(8, 3))
    assert tn.gradcheck(lambda x: around(normalization(1e-5, recomputes)(x)), x)
    result = tn.gradcheck(lambda x: around(normalization(0, recomputes)(x)), x)
    assert (bool(result), result.culprit, result.mistake) == (False, "mine", None)


def test_a_tolerance_that_is_given_decides(rng):
    assert not tn.gradcheck(square(2.00002), POINT)
    assert tn.gradcheck(square(2.00002), POINT, tolerance=1e-4)
    with pytest.raises(ValueError, match="between 0 and 1"):
        tn.gradcheck(ops.sin, POINT, tolerance=-1)


def test_an_op_that_changes_its_input():
    def clip(x):
        x[x < 0] = 0
        return x + 0

    result = tn.gradcheck(lambda x: op_of(clip, lambda g, x, y: g * (x > 0))(2 * x), POINT)
    assert (result.culprit, result.mistake) == ("mine", "in place")


def test_a_cache_that_calls_share():
    cache = {}
    sine = op_of(lambda x: np.sin(cache.update(x=x) or x), lambda g, x, y: g * np.cos(cache["x"]))
    assert tn.gradcheck(sine, POINT)
    result = tn.gradcheck(lambda x: sine(sine(x)), POINT)
    assert result.culprit == "mine" and "cache" in result.diagnosis


@pytest.mark.parametrize(
    "coarse",
    [
        lambda slope: square(slope, "float32"),
        lambda slope: lambda x: square(slope, "float32")(x).sum(),
        lambda slope: lambda x: square(slope)(x.astype("float32")),
        lambda slope: op_of(
            lambda x: (x.astype("float32") ** 2).astype(float), lambda g, x, y: g * slope * x
        ),
    ],
    ids=["result", "sum", "cast", "hidden"],
)
def test_float32_is_no_fault_and_hides_none(coarse, rng):
    x = rng.normal(size=200)
    assert (result := tn.gradcheck(coarse(2), x)), result
    assert tn.gradcheck(coarse(2.02), x).culprit == "mine"


def test_a_kink_in_float32_is_no_fault(rng):
    relu = op_of(lambda x: np.maximum(x, 0).astype("float32"), lambda g, x, y: g * (x > 0))
    x = np.r_[rng.normal(size=200), 0, 1e-4, -1e-4]
    for f in (relu, lambda x: (relu(x) ** 2).mean()):
        assert (result := tn.gradcheck(f, x)), result


@pytest.mark.parametrize("size", [1e6, 1e9, 1e12, 1e18])
def test_nothing_large_hides_a_fault(size):
    for f in (
        lambda op, x: op(x) + size,
        lambda op, x: (op(x) + size) - size,
        lambda op, x: op(x) + size * x,
        lambda op, x: op(x) / size + 1,
        lambda op, x: op(x[1:]).sum() + size * x[0],
    ):
        assert tn.gradcheck(partial(f, square(3)), POINT).culprit == "mine"
        right = tn.gradcheck(partial(f, square(2)), POINT)
        assert right or (size > 1e6 and right.verdict == "cannot tell"), right


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * x.detach() + 1e18,
        lambda x: x * x + 1e18,
        op_of(lambda x: x * x + 1e18, lambda g, x, y: 3 * g * x),
        op_of(lambda x: x * x + 1e18, lambda g, x, y: 0 * g),
        ops.log,
    ],
)
def test_a_check_that_cannot_tell_says_so(f):
    result = tn.gradcheck(f, POINT)
    assert (bool(result), result.verdict, result.culprit) == (False, "cannot tell", None)
    assert str(result).startswith("CANNOT TELL")


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (ops.log, [1e-9, 1.0, 1e9]),
        (ops.sin, [1e6, -3e7]),
        (lambda x: ops.sin(1e7 * x), POINT),
        (ops.exp, [30.0, -1.0, -30.0]),
        (lambda x: x**3, [0.0]),
        (ops.relu, [1e-9, -1e-9, 1.0]),
        (lambda x: ops.softmax(x).sum(), POINT),
        (lambda x: ops.softmax(x * 2), [0.0, 1.0, -np.inf]),
        (lambda x: ops.where(x > 0, x, -np.inf), POINT),
        (lambda x: x[x > 0], [0.0, 1.0]),
        (tn.vmap(square(2)), POINT),
        (lambda x: {"a": x.sum(), "b": x * x}, POINT),
        (lambda p: ops.tanh(p["w"] * p["b"][1]), {"w": POINT, "b": [np.ones(2), 2.0]}),
    ],
)
def test_awkward_right_functions_pass(f, x):
    assert (result := tn.gradcheck(f, x)), result


def test_a_rule_may_count_on_a_symmetric_input(rng):
    def value(x):
        return np.log(np.linalg.eigvalsh(x)).sum()  # which reads one triangle

    log_det = op_of(value, lambda g, x, y: g * np.linalg.inv(x.data))
    assert tn.gradcheck(lambda a: log_det(a @ a.T + np.eye(3)), rng.normal(size=(3, 3)))


def test_a_gradient_that_is_not_finite_fails_even_at_a_kink():
    result = tn.gradcheck(lambda x: ops.sqrt((x * x).sum()), [0.0, 0.0])
    assert (bool(result), result.culprit) == (False, "sqrt")


def test_a_cut_is_placed():
    result = tn.gradcheck(lambda x: ops.sin(x) / np.exp(x.numpy()), POINT)
    assert result.culprit is None and "into the op divide" in result.diagnosis

    class Cut(layers.Dense):
        def call(self, x):
            return x @ self.kernel.numpy()

    assert "outside the graph" in str(tn.gradcheck(Cut(2), POINT[None]))


@tn.op
def picked(z, labels):
    rows = np.arange(len(z)), labels.data.astype(int)
    return z.data[rows], lambda g, y: g[:, None] * np.eye(3)[rows[1]], lambda g, y: g


@pytest.mark.parametrize(
    "f",
    [
        picked,
        lambda z, y: ops.log_softmax(z)[np.arange(4), y],
        lambda z, y: z * (y[:, None] == np.arange(3)),
        lambda z, y: z * np.eye(3)[y.numpy()],
        lambda z, y: tn.losses.sparse_categorical_crossentropy(y, z, from_logits=True),
    ],
)
def test_labels_are_not_nudged(f, rng):
    result = tn.gradcheck(f, rng.normal(size=(4, 3)), [2, 0, 1, 1])
    assert result and list(result.inputs) == ["input 0"], result
    assert "Input 1 is taken for labels" in str(result)


def test_whole_numbers_are_nudged_and_masks_are_not():
    result = tn.gradcheck(lambda a, m, b: square(3)(a) * m * b, [1, 2], [True, False], [3, 4])
    assert (list(result.inputs), result.culprit) == (["input 0", "input 2"], "mine")
    assert tn.gradcheck(square(0), [1, 2]).mistake == "zero"
