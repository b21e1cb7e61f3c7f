"""A mistake in a user's op or optimizer, and a gradient that is not finite, are named in time."""

import numpy as np
import pytest
from helpers import assert_agree, assert_same_bits, proving_compiled, proving_kernels

import tinynet as tn
from tinynet import layers, ops


def doubled_in_place(x):
    x.data *= 2
    return x.data, lambda g, y: 2 * g


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: (x * x, lambda g, y: 2 * g * x), r"Tensor as its value.*\.data"),
        (lambda x: (np.exp(x), lambda g, y: g * y), r"Tensor as its value.*\.data"),
        (lambda x: (np.arctan(x), lambda g, y: g), r"np\.arctan.*\.data"),
        (lambda x: x.data**2, "no gradient rule"),
        (lambda x: (x.data**2,), "rule for input 0 .* is missing"),
        (lambda x: (x.data**2, 2 * x.data), "rule that is not a function"),
        (lambda x: (lambda g, y: g, x.data), "as its value"),
        (lambda x: (x.data + 0, lambda g: g), "must take two arguments"),
        (lambda x: (x.data + 0, lambda g, y: None), "returned nothing"),
        (lambda x, w=2: (x.data * w, lambda g, y: g * w, lambda g, y: g), "2 rules for 1 inputs"),
        (doubled_in_place, "changed an input in place"),
    ],
)
def test_a_mistake_in_an_op(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tn.op(function)(tn.Tensor(np.ones((2, 2)), True)).sum().backward()


def test_an_op_that_returns_its_input_or_a_number(backend):
    w = tn.Tensor([1.0], True)
    y = tn.op(lambda x: (x.data, lambda g, y: g))(w)
    w.assign([2.0])
    assert y.item() == 1
    assert tn.grad(tn.op(lambda x: (x.item() ** 2, lambda g, y: 2 * g * x)))(3.0).item() == 6


@pytest.mark.parametrize("at", [0.0, 0.7, [0.0, 0.7]])
@pytest.mark.parametrize(
    "rule",
    [
        lambda x: lambda g, y: g * np.exp(x.data),
        lambda x: lambda g, y: g.data * y.data,
        lambda x: lambda g, y: g * tn.Tensor(y.data),
        lambda x: lambda g, y, slope=np.exp(x.data): g * slope,  # noqa: B008
    ],
)
def test_a_rule_in_numpy_has_no_second_derivative(rule, at):
    exp = tn.op(lambda x: (np.exp(x.data), rule(x)))
    slope = tn.grad(lambda x: exp(x).sum())
    assert_agree(slope(at), np.exp(at))
    with pytest.raises(ValueError, match="write the rule with tensors"):
        tn.grad(lambda x: (slope(x) + x).sum())(at)


def test_constants_from_numpy_in_a_rule_are_no_cut():
    @tn.op
    def bent(x):
        mask = (x.data > 0).astype(float)
        return np.sqrt(2) * mask * x.data**2, lambda g, y: g * mask * np.sqrt(8) * x

    assert tn.gradcheck(tn.grad(lambda x: ops.sin(bent(x)).sum()), [-1.0, 0.5, 2.0])


def optimizer_with(formula, slots=("velocity",), constants=()):
    members = {"slots": slots, "rule": lambda self: (formula, constants)}
    return type("Own", (tn.Optimizer,), members)(0.5)


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (optimizer_with(lambda w, g, rate: w - rate * g, ()), r"tuple \(w,\).*bare array"),
        (optimizer_with(lambda w, g, v, rate: (w - rate * g,)), r"\(w, velocity,\).* 1 entries"),
        (optimizer_with(lambda w, g, v, rate: None), "returned nothing"),
        (optimizer_with(lambda w, g, v, rate: (w, 0.0)), "velocity is 0.0"),
        (optimizer_with(lambda w, g, v, rate: (w, v), ()), r"\(w, g, rate\).*slots"),
        (optimizer_with(lambda w, g, v, rate: (w, v), "velocity"), "tuple of names"),
        (optimizer_with(lambda w, g, v, rate: (w, v), constants=0.9), r"\(formula, constants\)"),
    ],
)
def test_a_mistake_in_an_optimizer(optimizer, message, backend):
    w = tn.Tensor(np.ones((2, 2000), "float32"), True)
    with pytest.raises((TypeError, ValueError), match=message):
        optimizer.apply([np.ones(w.shape, "float32")], [w])
    assert (w.numpy() == 1).all()


def test_a_formula_may_work_in_place_and_keep_the_old_weight(backend):
    def formula(w, g, previous, rate):
        g *= 2
        return w - rate * g, w

    a, b, optimizer = tn.Tensor([1.0], True), tn.Tensor([1.0], True), optimizer_with(formula)
    optimizer.apply([tn.Tensor([1.0])] * 2, [a, b])
    assert [x.item() for x in (a, b, *optimizer.state[a])] == [0, 0, 1]


def test_momentum_cannot_begin_later():
    for optimizer in (tn.optimizers.SGD(), tn.optimizers.RMSprop()):
        optimizer.momentum = 0.9
        with pytest.raises(ValueError, match="without momentum"):
            optimizer.apply([[1.0]], [tn.Tensor([1.0], True)])


def root_loss(y_true, y_pred):
    harmless = ops.where(y_true < 0, ops.log(y_true * 0 + y_pred.detach() * 0), 0)
    return ops.square(ops.sqrt(y_pred * y_pred) - y_true) + harmless


@pytest.mark.parametrize("culprit", ["sqrt", "matrix_product"])
def test_a_gradient_that_is_not_finite_stops_before_the_update(culprit, backend, rng):
    def make():
        tn.utils.set_random_seed(0)
        stack = [layers.Dense(3, "tanh", False), layers.Dropout(0.01), layers.Dense(1, None, False)]
        model = tn.Sequential([tn.Input((4,)), *stack])
        model.compile("adam", root_loss if culprit == "sqrt" else "mse")
        return model

    x, y, model, clean = rng.normal(size=(400, 4)), np.ones(400), make(), make()
    x[205] = 0 if culprit == "sqrt" else [np.inf, 0, 0, 0]  # tanh makes that a finite output
    error = pytest.raises(
        FloatingPointError, match=f"finite, but.* step 21 of epoch 1.* {culprit},"
    )
    with proving_kernels("halt_unless_finite"), proving_compiled(culprit != "sqrt"), error:
        model.fit(x, y, 10, shuffle=False, verbose=0)
    clean.fit(x[:200], y[:200], 10, shuffle=False, verbose=0)
    assert_same_bits(model.get_weights(), clean.get_weights())
    assert (model.optimizer.iterations, model.layers[1].keys.count) == (20, 21)


def test_a_users_own_update_never_sees_such_a_gradient(backend):
    class ByHand(tn.optimizers.SGD):
        def apply(self, grads, weights):
            for g, w in zip(grads, weights):
                w.assign(w.detach() - 0.1 * g)

    model = tn.Sequential([layers.Dense(1, use_bias=False, kernel_initializer="ones")])
    model.compile(ByHand(), root_loss)
    with proving_compiled(), pytest.raises(FloatingPointError, match=r"step 3 of.* sqrt,"):
        model.fit([[1], [1], [0], [1]], [2] * 4, 1, shuffle=False, verbose=0)
    assert_agree(model.get_weights(), [[[1.36]]])


def test_a_loop_by_hand_stops_too(backend):
    weights, optimizer = [tn.Variable([1.0]), tn.Variable([0.0], name="w")], tn.optimizers.SGD()
    with np.errstate(all="ignore"), pytest.raises(FloatingPointError, match="for w is NaN"):
        optimizer.apply(tn.gradients(ops.sqrt(weights).sum(), weights), weights)
    assert ([w.item() for w in weights], optimizer.iterations) == ([1, 0], 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_norm_at_zero_and_std_of_a_constant(dtype, backend):
    x = np.array([[0, 0, 0], [0.1, 0.1, 0.1], [0, 3, 4]], dtype)
    norms = tn.grad(lambda x: ops.norm(x, axis=1).sum())(x).numpy()
    assert_agree(norms, [[0, 0, 0], [3**-0.5] * 3, [0, 0.6, 0.8]])
    assert not tn.grad(lambda x: ops.std(x, 1).sum())(x).numpy()[:2].any()
    assert_agree(ops.std(x, 1), x.std(1))
    assert np.isnan([ops.norm([np.nan, 0]).item(), ops.std([np.nan, 0]).item()]).all()
