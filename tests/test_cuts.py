"""A gradient that was lost is an error that says where. One that really is zero is zero."""

import gc
import weakref

import numpy as np
import pytest
from helpers import assert_agree

import tinynet as tn
from tinynet import layers, ops

pytestmark = pytest.mark.usefixtures("backend")


def tracked(values):
    return tn.Tensor(values, requires_grad=True)


def lost(cause):
    return pytest.raises(ValueError, match=rf"cut by {cause}.* at .*test_cuts\.py:\d+")


@pytest.fixture
def model():
    return tn.Sequential([tn.Input((3,)), layers.Dense(4, "tanh"), layers.Dense(1)])


def test_asking_for_more_gradients_changes_none():
    x = tracked(3.0)
    h = x * x
    k = 2 * h
    y = k * h + x
    alone = {each: tn.gradients(y, [each])[0].item() for each in (x, h, k, y)}
    assert list(alone.values()) == [217, 36, 9, 1]
    for inputs in ([x, h], [k, h], [y, k, x], [h, h, x]):
        assert [g.item() for g in tn.gradients(y, inputs)] == [alone[each] for each in inputs]


def test_what_lies_behind_the_inputs_may_have_changed():
    w = tracked(2.0)
    h = w * w
    w.assign(5.0)
    assert tn.gradients(h * h, [h])[0].item() == 8


def test_a_forgotten_requires_grad():
    x, w = tn.Tensor(2.0), tracked(1.0)
    with pytest.raises(ValueError, match=r"input 1.*requires_grad=True"):
        tn.gradients(w * x, [w, x])
    y = w * (x * x)
    x.requires_grad = True
    with pytest.raises(ValueError, match="run the forward pass again"):
        tn.gradients(y, [x])
    assert tn.gradients(w * (x * x), [x])[0].item() == 4
    with pytest.raises(TypeError, match="list of tensors"):
        tn.gradients(w * w, w)


def test_predict(model):
    x = tracked(np.ones((1, 3)))
    for f in (lambda x: model.predict(x, verbose=0), lambda x: x + model.predict_on_batch(2 * x)):
        with lost("predict"):
            tn.grad(lambda x, f=f: ops.sum(f(x)))(x)
    for inputs in ([x], model.weights):
        with lost("predict"):
            tn.gradients(ops.sum(model.predict(x, verbose=0)), inputs)
    with pytest.raises(ValueError, match="needs a tensor"):
        tn.gradients(model.predict(x, verbose=0).sum(), [x])
    constant = model.predict(np.ones((1, 3)), verbose=0).item()
    scaled = tn.grad(lambda s: s * model.predict(np.ones((1, 3)), verbose=0).sum())
    assert scaled(1.0).item() == constant


def test_calls_that_are_skipped_know_their_cuts_too(model):
    x = np.ones((1, 3), "float32")
    for _ in range(4):
        model.set_weights(model.get_weights())
        with pytest.raises(ValueError, match="cut by predict"):
            tn.gradients(ops.sum(model.predict(x, verbose=0)), model.weights)
        model.set_weights(model.get_weights())
        with tn.no_grad():
            y = model(x)
        with lost("no_grad"):
            tn.gradients(y.sum(), model.weights)


def test_no_grad_around_everything():
    x = tracked(2.0)
    with tn.no_grad():
        y = x * x
    for ask in (lambda: tn.gradients(y + 1, [x]), y.backward, lambda: tn.gradients(y * x, [y])):
        with lost("no_grad"):
            ask()
    with lost("no_grad"):
        tn.grad(tn.no_grad()(lambda x: x * x))(2.0)
    assert tn.gradients(y * x, [x])[0].item() == 4


@pytest.mark.parametrize(
    ("leave", "cause"),
    [
        (lambda x: np.random.default_rng(0).normal(x), "a conversion"),
        (lambda x: np.exp([x[:1], x[1:2]]), "a conversion"),
        (lambda x: tn.Tensor(2 * x), "tn.Tensor"),
    ],
)
def test_a_way_out_that_looks_harmless(leave, cause):
    with lost(cause):
        tn.grad(lambda x: ops.sum(leave(x)))(np.ones(3))

    class Leaving(layers.Layer):
        def call(self, x):
            return ops.stack([ops.sum(leave(row)) for row in x])[:, None]

    model = tn.Sequential([layers.Dense(3, name="first"), Leaving(), layers.Dense(1)])
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match=f"'first/kernel' is lost.*{cause}"):
        model.fit(np.ones((4, 3)), np.ones(4), verbose=0)


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda x: tn.Tensor(x, True) * 2, "tn.Tensor"),
        (lambda x: tn.Variable(x) * 2, "tn.Tensor"),
        (lambda x: tn.metrics.Mean()(x * x), "a metric"),
        (lambda x: [w := tn.Variable(0.0), w.assign(x)][0], "assign"),
    ],
)
def test_a_copy_inside_grad(f, cause):
    with lost(cause):
        tn.grad(f)(1.0)


def test_gradients_inside_a_model_that_records_nothing(model):
    class Slope(tn.Model):
        def call(self, x):
            x = tn.Tensor(x, True)
            return tn.gradients(self.inner(x).sum(), [x], record=True)[0]

    slope, x = Slope(), np.ones((4, 3))
    slope.inner = model
    slope.compile("sgd", "mse")
    expected = np.mean(tn.grad(lambda x: model(x).sum())(x).numpy() ** 2)
    assert_agree(slope.train_on_batch(x, 0 * x), expected)
    with lost("predict or evaluate"):
        slope.predict(x, verbose=0)


def penalized(model, x, record):
    score = model(x).sum()
    (slope,) = tn.gradients(score, [x], record=record)
    return score + (np.linalg.norm(slope, axis=1) - 1).mean() ** 2


def test_a_gradient_penalty(model, rng):
    x = tracked(rng.normal(size=(5, 3)))
    with lost("tn.gradients without record=True"):
        tn.gradients(penalized(model, x, False), model.weights)
    penalized(model, x, False).backward()
    with lost("tn.gradients without record=True"):
        model.weights[0].grad  # noqa: B018

    def by_grad(x):
        slope = tn.grad(lambda x: model(x).sum())(x)
        return model(x).sum() + (ops.norm(slope, axis=1) - 1).mean() ** 2

    found = tn.gradients(penalized(model, x, True), model.weights)
    for actual, expected in zip(found, tn.gradients(by_grad(x), model.weights), strict=True):
        assert_agree(actual.numpy(), expected.numpy())


def test_a_hessian_vector_product():
    x, v = tracked([1.0, 2.0]), np.array([1.0, -1.0])
    with lost("tn.gradients without record=True"):
        tn.gradients(tn.gradients((x**3).sum(), [x])[0] @ v, [x])
    with lost("tn.gradients without record=True"):
        tn.grad(lambda x: tn.gradients((x**3).sum(), [x])[0] @ v)(x)
    (x**3).sum().backward()
    with lost(r"backward\(\)"):
        tn.gradients(x.grad @ v + x.sum(), [x])
    with lost(r"backward\(\)"):
        tn.gradients(np.einsum("i,i", x.grad, v) + x.sum(), [x])
    (product,) = tn.gradients(tn.gradients((x**3).sum(), [x], record=True)[0] @ v, [x])
    assert product.numpy().tolist() == [6, -12]


def test_a_penalty_on_the_gradient_of_an_activation():
    w = tracked(2.0)
    h = w * w
    (slope,) = tn.gradients(h**3, [h])
    with lost("tn.gradients"):
        tn.gradients(w + slope, [w])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: 3.0,
        lambda x: x * 0,
        ops.sign,
        ops.floor,
        ops.stop_gradient,
        lambda x: x.detach() ** 2,
        lambda x: x.item() ** 2 + x.numpy(),
        lambda x: ops.cast(x, "int32") * 1.5,
        lambda x: np.sign(x) + np.round(x),
        lambda x: (x > 0) * 2.0,
        tn.grad(lambda x: 3 * x),
    ],
)
def test_a_derivative_that_is_zero(f):
    x = tracked(1.3)
    assert tn.grad(f)(1.3).item() == tn.gradients(ops.convert_to_tensor(f(x)), [x])[0].item() == 0


def test_an_input_that_the_output_does_not_use():
    used, unused = tracked(1.0), tracked(2.0)
    assert float(unused * 2) + np.asarray(unused * 2) == 8  # a look at another loss
    (slope,) = tn.gradients(unused * unused, [unused])
    assert [g.item() for g in tn.gradients(used * 3, [used, unused])] == [3, 0]
    assert tn.gradients(used * slope, [used])[0].item() == 4


def test_descent_that_makes_a_new_tensor_at_each_step():
    by_gradients = by_backward = tracked(1.0)
    for _ in range(30):
        by_gradients = by_gradients - 0.25 * tn.gradients(by_gradients**2, [by_gradients])[0]
    for _ in range(30):
        (by_backward**2).backward()
        by_backward = by_backward - 0.25 * by_backward.grad
    assert by_gradients.item() == by_backward.item() == 0.5**30


def test_a_gradient_as_a_constant(model, rng):
    x = tracked(rng.normal(size=(5, 3)))
    (slope,) = tn.gradients(model(x).sum(), [x])
    for step in (ops.sign(slope), slope.detach(), slope.numpy()):
        found = tn.gradients(model(x + step).sum(), model.weights)
        expected = tn.gradients(model(tn.Tensor(x.numpy() + np.asarray(step))).sum(), model.weights)
        assert_agree(found[0].numpy(), expected[0].numpy())


def test_the_notes_keep_no_graph_and_do_not_grow():
    gc.disable()
    try:
        w, total = tracked(1.0), 0
        for _ in range(50):
            hidden = w * w
            total, watched = total + tn.gradients(hidden * 2, [w])[0], weakref.ref(hidden)
            del hidden
            assert watched() is None
        assert max(len(total.cuts_behind), len(w.cuts_ahead)) < 10
    finally:
        gc.enable()
