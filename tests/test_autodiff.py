"""The engine's promises, each a fault that other engines have had."""

import gc
import weakref

import numpy as np
import pytest
from helpers import assert_agree

import tinynet as tn
from tinynet import ops

pytestmark = pytest.mark.usefixtures("backend")


def tracked(values, dtype="float64"):
    return tn.Tensor(np.asarray(values, dtype), requires_grad=True)


def test_each_gradient_has_its_operands_shape():
    a, b = tracked(np.ones((4, 1))), tracked([[1, 2, 3, 4]])
    (a * b).sum().backward()
    assert a.grad.numpy().tolist() == [[10]] * 4
    assert b.grad.numpy().tolist() == [[4] * 4]


@pytest.mark.parametrize("index", [[0, 0], np.array([0, -3]), tn.Tensor([0, 0])])
def test_repeated_indices_add_up(index):
    x = tracked([1, 2, 3])
    x[index].sum().backward()
    assert x.grad.numpy().tolist() == [2, 0, 0]


@pytest.mark.parametrize("index", [3, [0, 3], [-4]])
def test_an_index_out_of_range_is_refused(index):
    with pytest.raises(IndexError):
        tracked([1, 2, 3])[index]


@pytest.mark.in_ci
def test_a_long_chain_works_and_is_freed():
    y = x = tracked(1)
    for _ in range(100_000):
        y = y + x
    y.backward()
    assert x.grad.item() == 100_001
    del y


def test_a_tensor_used_twice():
    a = tracked(3)
    b = a + a
    (b + b).backward()
    assert a.grad.item() == 4


def test_backward_twice_doubles_the_gradient():
    x = tracked(3)
    y = (x * x) * 2
    y.backward()
    y.backward()
    assert x.grad.item() == 24


def test_arrays_changed_after_the_forward_pass():
    values, factor, index = np.array([1.0, 2.0]), np.array([3.0, 4.0]), np.array([0, 1])
    x = tn.Tensor(values, requires_grad=True)
    y = (x * x * factor)[index].sum()
    values[:] = factor[:] = index[:] = 0
    y.backward()
    assert x.grad.numpy().tolist() == [6, 16]


def test_a_parameter_updated_after_the_forward_pass():
    w = tracked([1, 2])
    y, before, first = (w * w).sum(), w.numpy(), w[:1]
    tn.optimizers.SGD().apply([np.ones(2)], [w])
    assert (before.tolist(), first.item()) == ([1, 2], 1)
    with pytest.raises(RuntimeError, match="multiply was updated"):
        y.backward()


def test_values_cannot_be_changed_from_outside():
    x = tracked([1, 2])
    with pytest.raises(ValueError, match="read-only"):
        x.numpy()[0] = 5
    np.asarray(x)[0] = 5
    assert x.numpy().tolist() == [1, 2]


def test_max_splits_ties():
    assert_agree(tn.grad(ops.max)([1.0, 2, 2, 2]), [0, 1 / 3, 1 / 3, 1 / 3])


def test_pooling_credits_the_first_maximum():
    g = tn.grad(lambda x: ops.max_pool(x, 2).sum())(np.ones((1, 2, 2, 300), "float32"))
    assert (g.numpy().reshape(4, -1).T == [1, 0, 0, 0]).all()


def test_powers_at_zero():
    assert tn.grad(lambda x: x**0)(0.0).item() == 0
    assert tn.grad(lambda x: 0**x)(2.0).item() == 0
    assert tn.grad(tn.grad(lambda x: x**2))(0.0).item() == 2
    assert tn.grad(tn.grad(lambda x: x**1))(0.0).item() == 0


@pytest.mark.parametrize("size", [(), (2000,)])
def test_an_input_given_by_name_is_tracked(size):
    x = tracked(np.ones(size), "float32")
    (ops.sum(x=ops.tanh(x=x), axis=None) + ops.elu(x=x, alpha=2.0).sum()).backward()
    assert_agree(x.grad, np.full(size, 2 - np.tanh(1) ** 2))


def test_relu_at_zero():
    assert tn.grad(ops.relu)(0.0).item() == 0


def test_an_array_on_the_left_is_tracked():
    x = tracked([1, 2, 3])
    y = np.ones(3) + np.float64(2) * x - np.ones((3, 3)) @ x
    y.sum().backward()
    assert x.grad.numpy().tolist() == [-1, -1, -1]


def test_the_graph_is_freed_without_the_collector():
    gc.disable()
    try:
        x = tracked(np.ones((40, 40)), "float32")
        hidden = ops.softmax(ops.exp(x @ x / 40))
        loss, watched = hidden.sum(), weakref.ref(hidden)
        loss.backward()
        del hidden
        assert watched() is not None
        del loss
        assert watched() is None
    finally:
        gc.enable()


def test_no_grad_builds_no_graph():
    with tn.no_grad():
        y = tracked(1) * 2
    with pytest.raises(ValueError, match="requires_grad"):
        y.backward()


def test_backward_needs_a_scalar():
    with pytest.raises(ValueError, match=r"scalar.*\(2,\)"):
        tracked([1, 2]).backward()


def test_grad_nests_to_any_order():
    f, values = lambda x: x**4, []
    for _ in range(5):
        f = tn.grad(f)
        values.append(f(2.0).item())
    assert values == [32, 48, 48, 24, 0]


def test_nested_derivatives_are_kept_apart():
    assert tn.grad(lambda x: x * tn.grad(lambda y: x + y)(x))(3.0).item() == 1
    assert tn.grad(lambda x: tn.grad(lambda y: x * x * y)(1.0))(3.0).item() == 6


def cube_with_slope(factor):
    @tn.op
    def cube(x):
        return x.data**3, lambda g, y: g * factor * x * x

    return cube


def test_a_users_op():
    assert tn.grad(tn.grad(cube_with_slope(3)))(2.0).item() == 12


def test_a_users_op_needs_a_rule_for_each_tracked_input():
    @tn.op
    def shifted(x, shift):
        return x.data + (0 if shift is None else shift.data), lambda g, y: g

    @tn.op
    def second(unused, x):
        return x.data + 0, None, lambda g, y: g

    assert tn.grad(lambda x: shifted(x, 1.0) + second(None, x))(2.0).item() == 2
    with pytest.raises(ValueError, match="rule for input 1 of the op shifted is missing"):
        shifted(tracked(1), tracked(2)).backward()


def test_a_users_op_may_share_a_name_with_a_kernel():
    @tn.op
    def relu(x):
        return x.data * 2, lambda g, y: g * 2

    assert relu(-np.ones(5000, "float32")).numpy().max() == -2


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_gradcheck_catches_one_percent(dtype, scale, rng):
    x = (scale * rng.normal(size=6)).astype(dtype)
    assert tn.gradcheck(cube_with_slope(3), x)
    wrong = tn.gradcheck(cube_with_slope(3.03), x)
    assert not wrong
    assert "analytic" in str(wrong)


def test_gradcheck_knows_a_kink():
    result = tn.gradcheck(ops.relu, [-1.0, 0.0, 1.0])
    assert result
    assert "1 at a kink" in str(result)


def test_gradcheck_fails_a_nan():
    assert not tn.gradcheck(cube_with_slope(np.nan), [1.0])
