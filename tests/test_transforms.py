"""The derivative transforms' signatures and results. `test_nested_transforms.py` nests them."""

from collections import namedtuple

import numpy as np
import pytest
from helpers import Spy, assert_agree, calls_of, proving_kernels

import tinynet as tn
from tinynet import layers, nests, ops
from tinynet.backend import setting
from tinynet.batching.vmap import Vmap

Line = namedtuple("Line", "slope offset")


def listed(nest):
    return nests.apply(lambda x: x.numpy().tolist() if isinstance(x, tn.Tensor) else x, nest)


def test_a_gradient_is_nested_like_its_argument(backend):
    def f(p, x):
        line, (v, _unused) = p["line"], p["list"]
        return (line.slope * x + line.offset) * (v @ v)

    p = {"line": Line(2, 1.0), "list": [np.array([1.0, 2.0]), [5.0, 6.0, 7.0]], "none": None}
    for_x, for_p = listed(tn.grad(f, (-1, 0))(p, 3.0))
    assert (for_x, for_p) == (10, {"line": (15, 5), "list": [[14, 28], [0, 0, 0]], "none": None})
    assert type(for_p["line"]) is Line


def test_plain_numbers_are_one_tensor():
    for x in ([1.0, 2.0], (1, 2), [[1.0, 2.0]], [np.float64(1), 2]):
        slope = tn.grad(lambda x: (x * x).sum())(x)
        assert slope.numpy().tolist() == (2.0 * np.array(x)).tolist()
    assert listed(tn.grad(lambda p: p[0].sum() * p[1])([[1.0, 2.0], 3.0])) == [[3, 3], 3]


def test_aux_and_keywords():
    def f(x, scale):
        return scale * x**2, {"double": 2 * x, "note": "text"}

    aux = {"double": 6, "note": "text"}
    assert listed(tn.grad(f, has_aux=True)(3.0, scale=2)) == (12, aux)
    assert listed(tn.value_and_grad(f, has_aux=True)(3.0, 2)) == ((18, aux), 12)
    assert listed(tn.jacobian(f, has_aux=True)(3.0, 2)) == (12, aux)
    assert listed(tn.hessian(f, has_aux=True)(3.0, 2)) == (4, aux)
    assert listed(tn.jvp(f, (3.0, 2.0), (1.0, 1.0), has_aux=True)) == (18, 21, aux)
    y, pull, given = tn.vjp(f, 3.0, 2.0, has_aux=True)
    assert listed((y, pull(1.0), pull(2.0), given)) == (18, (12, 9), (24, 18), aux)


def test_vectors_are_matched_by_key():
    def f(p):
        return {"sum": p["a"] + p["b"], "both": [p["a"] * p["b"], 7]}

    p = {"a": 2.0, "b": 3.0}
    assert listed(tn.vjp(f, p)[1]({"both": [10.0, 1], "sum": 1.0})) == ({"a": 31, "b": 21},)
    assert listed(tn.jvp(f, [p], [{"b": 1.0, "a": 0.0}])[1]) == {"sum": 1, "both": [2, 0]}


def test_a_jacobian_has_the_results_nest_and_then_the_arguments(backend, rng):
    w, x = rng.normal(size=(2, 3)), rng.normal(size=3)
    for_y, for_same = tn.jacobian(lambda w, x: [y := ops.matmul(w, x), y], (0, 1))(w, x)
    for for_w, for_x in (for_y, for_same):
        assert_agree(for_w.numpy(), np.eye(2)[:, :, None] * x)
        assert_agree(for_x.numpy(), w)
    h = tn.hessian(lambda p: p["a"] ** 2 * p["b"].sum())({"a": 3.0, "b": [1.0, 1.0]})
    assert listed(h) == {"a": {"a": 4, "b": [6, 6]}, "b": {"a": [6, 6], "b": [[0, 0], [0, 0]]}}


def test_a_tall_jacobian_is_found_by_columns(backend):
    t, p = np.linspace(0, 1, 300), {"scale": 2.0, "rates": [[0.5, -1.0]]}

    def f(p):
        return [p["scale"] * ops.exp(t[:, None] * p["rates"]), None, p["scale"] ** 2]

    with calls_of(Vmap, "enter") as given:
        curves, nothing, square = tn.jacobian(f)(p)
    assert [x.shape for x, _ in given] == [(2, 1, 2)]
    values = np.exp(t[:, None] * p["rates"])
    assert_agree(curves["scale"].numpy(), values)
    assert_agree(
        curves["rates"].numpy(), (2 * t[:, None] * values)[..., None, None] * np.eye(2)[:, None]
    )
    assert listed([nothing, square]) == [None, {"scale": 4, "rates": [[0, 0]]}]
    doubled = tn.op(lambda x: (2 * x.data, lambda g, y: 2 * g.data))
    assert_agree(tn.jacobian(lambda a: doubled(a * t))(1.0).numpy(), 2 * t)


def test_repeats_in_any_kind_of_index_add_up(backend):
    slope = tn.grad(lambda x: x[:, (0, 0)].sum() + x[range(1), (1, 1, 1)].sum())(np.ones((1, 2)))
    assert listed(slope) == [[2, 3]]


def test_float32_stays_float32():
    x = np.ones(2, "float32")
    results = [tn.jvp(ops.sin, (x,), ([1.0, 0.0],)), tn.hessian(ops.sin)(x)]
    assert {y.dtype.name for y in nests.flatten(results)} == {"float32"}


def test_results_keep_a_graph_only_for_what_is_around_them():
    w = tn.Tensor(3.0, requires_grad=True)

    def results(scale):
        def f(x):
            return scale * x * tn.grad(lambda y: x * y)(1.0)

        return [*tn.value_and_grad(f)(2.0), *tn.jvp(f, (2.0,), (1.0,)), tn.hessian(f)(2.0)]

    assert not any(y.requires_grad for y in results(3.0))
    assert [tn.gradients(y, [w])[0].item() for y in results(w)] == [4, 4, 4, 4, 2]
    with tn.no_grad():
        assert listed(constants := results(w)) == [12, 12, 12, 12, 6]
    assert not any(y.requires_grad for y in constants)


def test_a_value_still_shows_a_cut_behind_it():
    w = tn.Tensor(3.0, requires_grad=True)
    (slope,) = tn.gradients(w * w, [w])
    value, _ = tn.value_and_grad(lambda x: x * slope)(1.0)
    with pytest.raises(ValueError, match="without record=True"):
        tn.gradients(value * w, [w])


@pytest.mark.parametrize("transform", [tn.jacobian, lambda f: lambda x: tn.jvp(f, [x], [x])])
@pytest.mark.parametrize("f", [np.asarray, tn.no_grad()(lambda x: x * x), tn.Tensor])
def test_a_cut_graph_is_an_error(transform, f):
    with pytest.raises(ValueError, match="is lost"):
        transform(f)(np.ones(2))


def test_jvp_of_a_rule_that_uses_the_inputs_array():
    sine = tn.op(lambda x: (np.sin(x.data), lambda g, y: g * np.cos(x.data)))
    assert_agree(tn.jvp(sine, ([1.0, 2.0],), ([1.0, 3.0],))[1].numpy(), np.cos([1, 2]) * [1, 3])
    with pytest.raises(ValueError, match="write the rule with tensors"):
        tn.hessian(sine)([1.0, 2.0])
    doubled = tn.op(lambda x: (2 * x.data, lambda g, y: 2 * g.data))
    with pytest.raises(ValueError, match="write the rule with tensors"):
        tn.jvp(doubled, (1.0,), (1.0,))


@pytest.mark.parametrize("compiled", [lambda f: f, tn.jit])
def test_a_jacobian_through_kernels(compiled, kernel_backend, rng):
    model = tn.Sequential([tn.Input((40,)), layers.Dense(40, "tanh"), layers.Dense(3)])
    x, (first, _, second, _) = rng.normal(size=(1, 40)).astype("float32"), model.get_weights()
    expected = second.T * (1 - np.tanh(x @ first) ** 2) @ first.T
    with proving_kernels():
        for f in (compiled(tn.jacobian(model)), tn.jacobian(compiled(model))):
            assert_agree(f(x).numpy()[0, :, 0], expected)
        assert_agree(tn.jvp(compiled(model), (x,), (x,))[1].numpy(), x @ expected.T)


def test_no_gradient_is_computed_that_nobody_asked_for():
    w = tn.Tensor(2.0, requires_grad=True)
    with setting(watcher=(spy := Spy())):
        tn.grad(lambda x: x * ops.sin(w))(1.0)
    assert "cos" not in spy.readable


@pytest.mark.parametrize("compiled", [lambda f: f, tn.jit])
def test_a_change_is_noticed_in_a_branch_that_needs_no_gradient(compiled):
    w = tn.Tensor([2.0], requires_grad=True)

    def f(x):
        y = x * w.T
        w.assign([3.0])
        return y

    with pytest.raises(RuntimeError, match="updated after the forward pass"):
        tn.grad(compiled(f))(1.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tn.grad(ops.sin)([1.0, 2.0]), r"from a scalar, not shape \(2,\)"),
        (lambda: tn.grad(lambda x: (x, x))(1.0), "has_aux=True"),
        (lambda: tn.grad(lambda x: None)(1.0), "from a scalar"),
        (lambda: tn.grad(ops.sin, has_aux=True)([1.0, 2.0]), "must return a pair"),
        (lambda: tn.grad(ops.sin, 1)(1.0), "argnums is 1"),
        (lambda: tn.jvp(ops.sin, np.ones(1), np.ones(1)), "takes tuples"),
        (lambda: tn.jvp(ops.add, (1.0, 2.0), (1.0,)), "nested alike"),
        (lambda: tn.jvp(ops.sin, ([1.0, 2.0],), (1.0,)), r"shape \(\) was given for one of \(2,\)"),
        (lambda: tn.vjp(ops.sin, 1.0)[1]([1.0, 2.0]), r"shape \(2,\) was given"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
