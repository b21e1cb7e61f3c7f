"""On a tracked tensor, NumPy gives the right gradient, a value with no slope, or an error."""

import inspect
import math
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import assert_agree
from numpy.testing import overrides

import tinynet as tn
from tinynet import layers, nests, ops
from tinynet.numpy_calls import NO_SLOPE, WITH_OPS

FUNCTIONS = overrides.get_overridable_numpy_array_functions()
FUNCTIONS |= overrides.get_overridable_numpy_ufuncs()
# These convert on purpose, take their first argument for a file, or give whatever is in memory.
LEFT_OUT = "array asarray asanyarray ascontiguousarray asfortranarray require".split()  # noqa: SIM905
LEFT_OUT += ["empty", "empty_like"]
LEFT_OUT += ["save", "savez", "savez_compressed", "savetxt", "fromfile", "fromiter", "frombuffer"]
POINT = np.array([[0.31, 0.83, 0.47], [0.64, 0.22, 0.93], [0.55, 0.76, 0.13]])
POINT += 0.0013  # off the steps of `round`
OTHER = POINT.T[::-1] + 0.05
ARGUMENTS = [
    lambda x: (x,),
    lambda x: (x[0],),
    lambda x: (x, x * x),
    lambda x: (x[0], x[1]),
    lambda x: (x, OTHER.copy()),  # to some functions it is `out`
    lambda x: (OTHER.copy(), x),
    lambda x: (x, 0),
    lambda x: (x, 1),
    lambda x: (x, 3),
    lambda x: (x, -1),
    lambda x: (x, 0, 1),
    lambda x: (x, (3, 3)),
    lambda x: (x, [0, 2, 0]),
    lambda x: (x, np.array([[0, 2, 0]]), np.int64(1)),
    lambda x: (x, "float64"),
    lambda x: (x, 0.3, 0.6),
    lambda x: (OTHER > 0.5, x, 2 * x),
    lambda x: ([x, OTHER, x],),
    lambda x: ([x[0], x[1]],),
    lambda x: ([x, x], 1),
    lambda x: ("ij,jk", x, x),
    lambda x: ((3, 3), x[0, 0]),
]


def score(result):
    """One number that depends on each float of a result."""
    total = 0.0
    for y in nests.flatten(result):
        if getattr(y, "dtype", np.dtype(type(y))).kind in "fc":
            y = y if isinstance(y, tn.Tensor) else np.real(y)
            total = total + (y * np.cos(np.arange(y.size)).reshape(y.shape)).sum()
    return total


def attempts(function):
    """For each way to call it that NumPy accepts: the arguments, and the slope that it has."""
    for arguments in ARGUMENTS:

        def at(x, arguments=arguments):
            return score(function(*arguments(x.copy())))

        try:
            steps = 1e-6 * np.eye(9).reshape(9, 3, 3)
            slope = np.array([(at(POINT + d) - at(POINT - d)) / 2e-6 for d in steps])
        except Exception:
            continue
        if np.isfinite(slope).all():
            yield arguments, slope.reshape(3, 3)


def is_in_c(function):
    return function is not np.concatenate and not inspect.isfunction(inspect.unwrap(function))


def test_every_function_that_numpy_lets_us_override():
    right, refused = set(), set()
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for function in (f for f in FUNCTIONS if f.__name__ not in LEFT_OUT):
            for arguments, slope in attempts(function):
                if isinstance(arguments(POINT)[0], list) and is_in_c(function):
                    continue  # it converts the list unasked, exactly as np.asarray would
                x = tn.Tensor(POINT, requires_grad=True)
                try:
                    result = function(*arguments(x))
                except (TypeError, ValueError):
                    refused.add(function)
                    continue
                expected, total = function(*arguments(POINT.copy())), score(result)
                found = tn.gradients(total, [x])[0] if isinstance(total, tn.Tensor) else 0 * slope
                note = f"{function.__name__}{arguments(POINT)}"
                np.testing.assert_allclose(found, slope, atol=1e-5, rtol=1e-5, err_msg=note)
                np.testing.assert_allclose(total, score(expected), atol=1e-12, err_msg=note)
                if function in WITH_OPS:
                    assert [*map(np.shape, nests.flatten(result))] == [
                        *map(np.shape, nests.flatten(expected))
                    ], note
                right.add(function)
    assert set(WITH_OPS) - right == set()
    assert {np.argmax, np.sign, np.allclose} <= right
    assert len(refused) > 200


def test_the_names_with_no_slope_are_numpys():
    assert NO_SLOPE - {f.__name__ for f in FUNCTIONS} == set()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(x, axis=0, keepdims=True),
        lambda x: np.mean(x, axis=-1, dtype=None),
        lambda x: np.var(x, ddof=1) + np.std(x, axis=0, ddof=1),
        lambda x: np.linalg.norm(x, axis=1) + np.linalg.norm(x, 1, 0) + np.linalg.norm(x, "fro"),
        lambda x: np.clip(x, None, 0.5) + np.clip(x, a_min=0.4, a_max=None),
        lambda x: np.concatenate([x, x], axis=None),
        lambda x: np.pad(x, ((0, 1), (2, 0)), constant_values=3),
        lambda x: x[np.where(x)] * np.argmax(x) * np.sign(x).sum(),
    ],
)
def test_further_arguments(f):
    assert_agree(f(tn.Tensor(POINT, True)).numpy(), f(POINT), 1e-12)
    assert tn.gradcheck(f, POINT)


def add_in_place(x):
    total = np.zeros((3, 3))
    total += x


@pytest.mark.parametrize(
    "f",
    [
        add_in_place,
        np.add.reduce,
        OTHER.dot,
        lambda x: OTHER[0].dot(x[0]),
        lambda x: np.ones((2, 3), "float32").dot(x),
        lambda x: np.ones((2, 2, 3)).dot(x),
        lambda x: np.sum(x, where=POINT > 0.5),
        lambda x: np.exp(x, out=np.empty((3, 3))),
        lambda x: np.add.at(np.zeros(3), [0, 1, 1], x[0]),
        lambda x: np.sum([x[0, 0], x[1, 1]]),
        lambda x: np.mean([x, x], axis=0),
        lambda x: tn.Tensor([x[0, 0], 1.0]),
    ],
)
def test_what_has_no_op_is_refused(f):
    with pytest.raises(TypeError, match=r"would drop.*tn\.ops"):
        f(tn.Tensor(POINT, True))


def test_asking_for_an_array_gives_a_plain_one():
    x = tn.Tensor(POINT, True)
    for array in (np.asarray(x), np.array(x), np.asarray(x, "float32", "F"), np.array([x, x])[0]):
        assert type(array) is np.ndarray
        assert_agree(array.copy().dot(array), POINT @ POINT)


def test_a_pandas_series_on_the_left():
    assert tn.grad(lambda x: (pd.Series([1.0, 2]) * x).sum())([0.0, 0]).numpy().tolist() == [1, 2]


def test_a_metric_may_use_any_of_numpy(rng):
    model, x = tn.Sequential([layers.Dense(1, kernel_initializer="ones")]), rng.normal(size=(9, 1))
    model.compile("sgd", "mse", metrics=[lambda y_true, y_pred: np.median(y_pred)])
    assert_agree(model.train_on_batch(x, x)[1], np.median(x))


def test_numpy_cannot_change_a_tensor():
    x = tn.Tensor(POINT)
    for change in (lambda: np.add.at(x, 0, 1), lambda: np.copyto(x, 0), lambda: np.exp(x, out=x)):
        with pytest.raises((TypeError, ValueError), match=r"assign|read-only"):
            change()


def test_outside_a_graph_they_give_arrays():
    assert type(np.exp(tn.Tensor(POINT))) is np.ndarray
    with tn.no_grad():
        x = tn.Tensor(POINT, True)
        assert np.median(x) == np.median(POINT)
        assert isinstance(np.maximum(0, 2 * x), tn.Tensor)  # as it is while training


def test_plots_and_assertions_take_tracked_tensors():
    from matplotlib.figure import Figure

    x, axes = tn.Tensor(POINT, True), Figure().add_subplot()
    axes.imshow(x)
    axes.hist(x[0])
    axes.scatter(x[0], x[1])
    for line in (*axes.plot(x[0], x[1]), *axes.plot(list(x[1]))):
        np.testing.assert_array_equal(line.get_ydata(), x[1])


def test_a_network_written_in_numpy_trains_every_layer(backend, rng):
    class Hidden(layers.Layer):
        def build(self, shape):
            self.w = self.add_weight((shape[-1], 8))

        def call(self, x):
            return self.activate(x)

    def trained(activate):
        tn.utils.set_random_seed(0)
        model = tn.Sequential([type("Own", (Hidden,), {"activate": activate})(), layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(x, x[:, 0], verbose=0)
        return [*model.get_weights(), model.predict(x, verbose=0)]

    x = rng.normal(size=(64, 4))
    found = trained(lambda self, x: np.maximum(0, np.dot(x, self.w)))
    for actual, expected in zip(found, trained(lambda self, x: ops.relu(x @ self.w)), strict=True):
        assert_agree(actual, expected)


@pytest.mark.parametrize(
    "total",
    [
        lambda a, b: ops.sum([a, b]),
        lambda a, b: ops.mean([[a, b], [a, b]], axis=0).sum(),
        lambda a, b: ops.convert_to_tensor((a, 1.0, b), "float32").sum() - 1,
        lambda a, b: (tn.Tensor([1.0, 1.0]) * [a, b]).sum(),
        lambda a, b: ops.matmul([a, b], np.ones(2)),
        lambda a, b: ops.full((1,), a + b, "float64").sum(),
        lambda a, b: layers.Flatten()([[a, b]]).sum(),
    ],
)
def test_lists_of_tensors_keep_their_gradients(total):
    assert [g.item() for g in tn.grad(lambda a, b: total(a * a, b), (0, 1))(3.0, 1.0)] == [6, 1]


def test_a_tracked_setting_gets_its_gradient_or_is_refused(backend):
    x, slope = np.full(2000, -1, "float32"), tn.Tensor(np.float32(0.5), True)
    assert tn.gradients(ops.leaky_relu(x, slope).sum(), [slope])[0].item() == -2000
    with pytest.raises(TypeError, match="setting of pad"):
        ops.pad(x, [(1, 1)], constant_values=slope)


@pytest.mark.parametrize("leave", [math.sin, float, lambda x: math.exp(2 * x), complex])
def test_math_inside_grad_is_refused(leave):
    with pytest.raises(ValueError, match=r"cut by float\(\) or math at .*test_numpy_calls"):
        tn.grad(lambda x: x + leave(x))(1.0)


def test_math_on_what_is_not_differentiated():
    w = tn.Tensor(0.0, True)
    assert tn.grad(lambda x: x * math.cos(w) * x.item())(3.0).item() == 3
    assert math.cos(w + 0) == 1
