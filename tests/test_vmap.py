"""`tn.vmap` against the loop that it stands for."""

from unittest import mock

import numpy as np
import pytest
from cases import collect, flatten
from helpers import Spy, assert_agree, proving_compiled, proving_kernels
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tinynet as tn
from tinynet import layers, nests, ops
from tinynet.autodiff import OPS
from tinynet.backend import setting
from tinynet.batching import loops
from tinynet.batching.rules import RULES

CASES = flatten(collect("GRADIENT_CASES"))
NEVER_BATCHED = {"guarded"}  # it is part of a user's rule, which sees one example


def looping(f, in_axes=0):
    def stacked(*args):
        axes = in_axes if isinstance(in_axes, tuple) else [in_axes] * len(args)
        size = next(x.shape[axis] for x, axis in zip(args, axes) if axis is not None)
        results = [
            f(*(x if axis is None else ops.take(x, i, axis) for x, axis in zip(args, axes)))
            for i in range(size)
        ]
        return nests.pack(map(ops.stack, zip(*map(nests.flatten, results))), results[0])

    return stacked


def assert_nests_agree(actual, expected, tolerance=1e-9):
    assert nests.apply(lambda x: x.dtype, actual) == nests.apply(lambda x: x.dtype, expected)
    for a, b in zip(nests.flatten(actual), nests.flatten(expected)):
        np.testing.assert_allclose(a.numpy(), b.numpy(), tolerance, tolerance, strict=True)


def no_loops():
    return mock.patch.object(loops, "looped", side_effect=AssertionError("it looped"))


def test_every_primitive_has_a_rule():
    primitives = {name for name, op in OPS.items() if op.is_primitive and op.arity}
    assert primitives - set(RULES) == NEVER_BATCHED
    assert set(RULES) <= set(OPS)


@pytest.mark.parametrize(("name", "case"), CASES.values(), ids=CASES)
def test_an_op_and_its_gradients_inside_and_outside(name, case, rng):
    """With each argument mapped alone, and with all of them."""
    every = tuple(range(len(case.inputs)))
    batches = [tn.Tensor(np.stack(xs)) for xs in zip(case.arrays(rng), case.arrays(rng))]

    def score(f):
        return lambda *xs: ops.sin(f(*xs)).sum()

    for mapped in dict.fromkeys([every, *zip(every)]):
        axes = tuple(0 if i in mapped else None for i in every)
        xs = [x if i in mapped else x[0] for i, x in enumerate(batches)]

        def results(vmap, axes=axes, xs=xs):
            inside = vmap(tn.value_and_grad(score(case.function), every), axes)(*xs)
            return inside, tn.value_and_grad(score(vmap(case.function, axes)), every)(*xs)

        with mock.patch.object(loops, "looped", wraps=loops.looped) as looped:
            assert_nests_agree(results(tn.vmap), results(looping))
        assert not looped.called or name in NEVER_BATCHED


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.data())
def test_any_index(data):
    """Slices, integers, masks and arrays in any order, each array shared or mapped."""
    rng, shape = np.random.default_rng(0), (3, 3, 3, 3)
    parts = [slice(None), slice(1, None), -1, None, ..., True, np.array([True, False, True])]
    parts += [rng.integers(-3, 3, size) for size in [(2,), (1, 2)]] + [(), (2,), (3, 1)]
    key = data.draw(st.lists(st.sampled_from(parts), min_size=1, max_size=4))
    assume(sum(part is ... for part in key) < 2)
    indices = [tn.Tensor(rng.integers(-3, 3, (5, *n))) for n in key if isinstance(n, tuple)]
    axis = data.draw(st.sampled_from([0, None])) if indices else 0
    x = tn.Tensor(rng.normal(size=(5, *shape) if axis == 0 else shape))

    def picked(x, *indices):
        given = iter(indices)
        y = x[tuple(next(given) if isinstance(part, tuple) else part for part in key)]
        return ops.sin(y).sum(), y

    f, axes = tn.grad(picked, has_aux=True), (axis, *[0] * len(indices))
    with no_loops():
        assert_nests_agree(tn.vmap(f, axes)(x, *indices), looping(f, axes)(x, *indices))


def test_it_runs_the_same_ops_for_any_number_of_examples(rng):
    w, ran = tn.Tensor(rng.normal(size=(3, 4))), []
    slopes = tn.vmap(tn.grad(lambda w, x: ops.logsumexp(ops.tanh(x @ w))), (None, 0))
    for size in (2, 50):
        with setting(watcher=(spy := Spy())):
            assert slopes(w, rng.normal(size=(size, 3))).shape == (size, 3, 4)
        ran.append(spy.readable)
    assert ran[0] == ran[1]


def test_only_an_op_with_no_rule_is_looped(rng):
    @tn.op
    def own(x):
        return np.sort(x.data), lambda g, y: g.data[np.argsort(np.argsort(x.data))]

    def f(x):
        return ops.exp(own(ops.sin(x))) @ np.arange(3.0)

    xs = tn.Tensor(rng.normal(size=(7, 3)))
    with setting(watcher=(spy := Spy())):
        tn.vmap(f)(xs)
    assert [spy.readable.count(name) for name in ("sin", "own", "exp")] == [1, 7, 1]
    assert_nests_agree(tn.vmap(tn.grad(f))(xs), looping(tn.grad(f))(xs))
    assert_nests_agree(tn.grad(lambda xs: tn.vmap(f)(xs).sum())(xs), looping(tn.grad(f))(xs))
    assert_nests_agree(tn.vmap(tn.jacobian(own))(xs), looping(tn.jacobian(own))(xs))


def test_an_op_of_your_own_that_draws_cannot_be_run_again(rng):
    @tn.op
    def noisy(x):
        noise = rng.normal(size=x.shape)
        return x.data * noise, lambda g, y: g * noise

    with pytest.raises(ValueError, match="another value"):
        tn.vmap(tn.grad(lambda x: noisy(x).sum()))(np.ones((2, 3)))


def test_axes_and_nests(backend, rng):
    a, b, c = rng.normal(size=(2, 5)), rng.normal(size=(5, 2)), rng.normal(size=2)

    def f(p, label, scale):
        assert (label, p["a"].shape, len(p["rest"][0]), scale.ndim) == ("text", (2,), 2, 0)
        return {"y": p["a"] * p["rest"][0] * scale, "others": (p["rest"][1], 1.5, None)}

    mapped = tn.vmap(f, ({"rest": [0, None], "a": -1}, None), {"y": 1, "others": (None, 0, 0)})
    result = mapped({"a": a, "rest": [b, c]}, "text", scale=[1, 2, 3, 4, 5])
    assert_agree(result["y"].numpy(), a * b.T * [1, 2, 3, 4, 5])
    assert result["others"][0] is c and result["others"][2] is None
    assert result["others"][1].numpy().tolist() == [1.5] * 5
    assert tn.vmap(lambda x: x.sum())(np.ones((0, 3))).shape == (0,)
    table = tn.vmap(lambda x: tn.vmap(lambda y: np.exp(x) * np.sign(y))(b[:, 0]))(c)
    assert_agree(table.numpy(), np.outer(np.exp(c), np.sign(b[:, 0])))


def test_numpys_functions(rng):
    def f(x):
        return np.dot(x, x) + np.zeros_like(x) + np.argmax(x) * np.round(x) / np.size(x)

    xs = rng.normal(size=(4, 3))
    assert_agree(tn.vmap(f)(xs).numpy(), [f(x) for x in xs])


def test_an_anomaly_in_one_examples_gradient():
    with tn.detect_anomaly():
        assert tn.vmap(tn.grad(ops.sqrt))([1.0, 4.0]).numpy().tolist() == [0.5, 0.25]
        with pytest.raises(FloatingPointError, match="gradient of sqrt produced infinity"):
            tn.vmap(tn.grad(ops.sqrt))([1.0, 0.0])


def test_a_result_does_not_change_with_the_argument():
    x = tn.Tensor([1.0, 2.0])
    y = tn.vmap(lambda x: x)(x)
    x.assign([0.0, 0.0])
    assert y.numpy().tolist() == [1, 2]


def assign_to_a_weight(x):
    tn.Variable(np.zeros(3)).assign(x)


@pytest.mark.parametrize(
    ("f", "options", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, {}, "ops.where for a branch"),
        (lambda x: x[0].item(), {}, "no single value"),
        (lambda x: np.asarray(x), {}, "no single value"),
        (lambda x: np.median(x), {}, "np.median has no op"),
        (lambda x: x[x > 0], {}, "a mask would pick"),
        (lambda x: x.sum(1), {}, "axis 1 is out of bounds for array of dimension 1"),
        (lambda x: x + np.ones(2), {}, r"each example gave add shapes \[\(3,\), \(2,\)\]"),
        (lambda x: x.sum().backward(), {}, "Return tn.gradients"),
        (lambda x: tn.random.gamma(3, 2.0), {}, "no single value"),
        (assign_to_a_weight, {}, "differs between examples"),
        (lambda x: layers.BatchNormalization()(x[None], training=True), {}, "training=False"),
        (lambda x: tn.losses.sparse_categorical_crossentropy(x[0] + 7, x), {}, "8 is not a class"),
        (abs, {"in_axes": 2}, "cannot map axis 2"),
        (abs, {"in_axes": (0, 0)}, "has 1 arguments"),
        (abs, {"in_axes": ({"a": 0},)}, "nested alike"),
        (abs, {"in_axes": None}, "axis_size"),
        (abs, {"axis_size": 4}, r"one length, not \[2, 4\]"),
        (abs, {"out_axes": None}, "differs between examples"),
    ],
)
def test_what_it_refuses(f, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tn.vmap(f, **options)(np.ones((2, 3)))
    assert (tn.Tensor(1.0) + 1).item() == 2


def test_a_tensor_cannot_leave_by_a_side_effect():
    kept = []
    tn.vmap(kept.append)(np.ones((2, 3)))
    for use in (lambda x: x + kept[0], tn.vmap(lambda x: x + kept[0])):
        with pytest.raises(TypeError, match="which has ended"):
            use(np.ones((2, 3)))


# ---- Models

MODELS = {
    "dense": lambda: [tn.Input((6,)), layers.Dense(40, "relu"), layers.BatchNormalization()],
    "conv": lambda: [tn.Input((6, 6, 2)), layers.Conv2D(3, 3), layers.MaxPooling2D()],
    "recurrent": lambda: [tn.Input((3,)), layers.Embedding(3, 4), layers.GRU(3)],
}


def classifier(name, rng):
    model = tn.Sequential([*MODELS[name](), layers.Flatten(), layers.Dense(3, "softmax")])
    shape = (4, *model.input_shape[1:])
    x = rng.integers(0, 3, shape) if name == "recurrent" else rng.normal(size=shape)
    return model, tn.Tensor(x.astype("float32")), tn.Tensor(rng.integers(0, 3, 4))


@pytest.mark.parametrize("name", MODELS)
def test_a_models_gradients_for_each_example(name, backend, rng):
    model, x, y = classifier(name, rng)

    def loss(x, y):
        return tn.losses.sparse_categorical_crossentropy(y[None], model(x[None]))[0]

    def slopes(x, y):
        return tn.gradients(loss(x, y), model.trainable_weights)

    expected = looping(slopes)(x, y)
    with no_loops():
        assert_nests_agree(tn.vmap(slopes)(x, y), expected, 1e-5)
        totals = tn.gradients(tn.vmap(loss)(x, y).sum(), model.trainable_weights)
    assert_nests_agree(totals, [g.sum(0) for g in expected], 1e-5)


@pytest.mark.parametrize("is_outside", [True, False])
def test_it_is_compiled_with_jit_on_either_side(is_outside, kernel_backend, rng):
    model, *_ = classifier("dense", rng)

    def slopes(x):
        return tn.gradients(model(x[None])[0, 0], model.trainable_weights)

    compiled = tn.jit(tn.vmap(slopes)) if is_outside else tn.vmap(tn.jit(slopes))
    for _ in range(3):
        x = tn.Tensor(rng.normal(size=(4, 6)).astype("float32"))
        with proving_compiled():
            actual = compiled(x)
        assert_nests_agree(actual, looping(slopes)(x), 1e-5)
        model.weights[0].assign(model.weights[0] * 1.5)


def test_a_mapped_convolution_reaches_its_kernel(kernel_backend, rng):
    x, kernel = (rng.normal(size=n).astype("float32") for n in [(3, 2, 9, 9, 8), (3, 3, 8, 8)])
    with proving_kernels("biased_conv"):
        actual = tn.vmap(lambda x: ops.conv(x, kernel))(x)
    assert_agree(actual.numpy(), [ops.conv(each, kernel).numpy() for each in x])


def test_a_gradient_from_inside_is_known_to_be_unrecorded(rng):
    w, x = tn.Tensor([1.0, 2.0], requires_grad=True), rng.normal(size=(3, 2))

    def penalty(record):
        slopes = tn.vmap(lambda x: tn.gradients(ops.sin(w @ x), [w], record=record)[0] * w)(x)
        return tn.gradients(slopes.sum(), [w])[0].numpy()

    z = x @ w.numpy()
    assert_agree(penalty(True), (np.cos(z) - z * np.sin(z)) @ x)
    with pytest.raises(ValueError, match="without record=True"):
        penalty(False)


def test_a_gradient_for_the_array_that_is_mapped():
    xs = tn.Tensor([1.0, 2.0], requires_grad=True)
    slopes = tn.vmap(lambda x: tn.gradients(x * xs.sum(), [xs])[0])(xs)
    assert slopes.numpy().tolist() == [[4, 1], [2, 5]]


# ---- Random draws

DRAWS = {
    "Dropout": lambda x: layers.Dropout(0.5)(x, training=True),
    "RandomRotation": lambda x: layers.RandomRotation(0.5)(x[None, ..., None], training=True),
    "LSTM": lambda x: layers.LSTM(2, dropout=0.5, kernel_initializer="ones")(
        x[None], training=True
    ),
    "uniform": lambda x: tn.random.uniform(x.shape, x, x + 1),
    "normal": lambda x: tn.random.normal(x.shape, x),
    "randint": lambda x: tn.random.randint(x.shape, 0, 9),
    "categorical": lambda x: tn.random.categorical(x, 9),
    "shuffle": lambda x: tn.random.shuffle(x.reshape(-1)),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_each_example_draws_its_own(draw, rng):
    """Whether or not the draw's input is mapped, in one `vmap` or two."""
    x = tn.Tensor(rng.normal(size=(2, 32)).astype("float32"))
    with no_loops():
        shared = tn.vmap(lambda: tn.vmap(lambda: draw(x), axis_size=3)(), axis_size=2)()
        mapped = tn.vmap(tn.vmap(draw))(ops.broadcast_to(x, (2, 3, 2, 32)))
    for ys in (shared, mapped):
        assert ys.shape == (2, 3, *draw(x).shape)
        assert len(np.unique(ys.numpy().reshape(6, -1), axis=0)) == 6


def test_an_integer_seed_draws_the_same_for_all_as_in_a_loop():
    ys = tn.vmap(lambda: tn.random.normal(4, seed=1), axis_size=2)()
    assert ys.numpy().tolist() == [tn.random.normal(4, seed=1).numpy().tolist()] * 2


def test_a_gradient_has_the_mask_of_its_value(backend):
    drop, x = layers.Dropout(0.5), np.ones((3, 1200), "float32")

    def f(x):
        return (y := drop(x, training=True)).sum(), y

    compiled = tn.jit(tn.vmap(tn.grad(f, has_aux=True)))
    (slopes, ys), (_, others) = compiled(x), compiled(x)
    assert (slopes == ys).all() and not (ys == others).all()
    rows, y = tn.jacobian(lambda x: ((y := f(x)[1])[:2], y), has_aux=True)(x[0])
    assert_agree(rows.numpy(), np.diag(y.numpy())[:2])


def test_a_moved_image_has_no_gradient_inside():
    slopes = tn.vmap(tn.grad(lambda x: DRAWS["RandomRotation"](x).sum()))
    with pytest.raises(TypeError, match="Move the images first"):
        slopes(np.ones((2, 4, 4)))
