"""Every op's gradient against finite differences, and values against their definitions."""

import numpy as np
import pytest
from cases import KEY, collect, flatten
from helpers import Spy, assert_agree

import tinynet as tn
from tinynet import ops
from tinynet.autodiff import OPS
from tinynet.backend import setting

CASES = flatten(collect("GRADIENT_CASES"))
each_case = pytest.mark.parametrize(("name", "case"), CASES.values(), ids=CASES)


def test_every_op_has_a_case():
    assert {name for name, op in OPS.items() if op.arity} == {name for name, _ in CASES.values()}


@each_case
def test_gradient(name, case, backend, rng):
    with setting(watcher=(spy := Spy())):
        case.function(*map(tn.Tensor, case.arrays(rng)))
    assert name in spy.readable or not OPS[name].is_primitive
    result = tn.gradcheck(case.function, *case.arrays(rng), tolerance=1e-6)
    assert result, result


@each_case
def test_second_derivative(name, case, backend, rng):
    def slopes(*xs):
        every = tuple(range(len(xs)))
        found = tn.grad(lambda *xs: ops.sin(case.function(*xs)).sum(), every)(*xs)
        return ops.concatenate([g.reshape(-1) for g in found])

    result = tn.gradcheck(slopes, *case.arrays(rng))
    assert result, result


@each_case
def test_float32_stays_float32(name, case, backend, rng):
    xs = [tn.Tensor(x.astype("float32"), requires_grad=True) for x in case.arrays(rng)]
    y = case.function(*xs)
    assert y.dtype == ("float64" if name == "cast" else "float32")
    assert all(g.dtype == "float32" for g in tn.gradients(y.sum(), xs))


@pytest.mark.parametrize(("strides", "dilation"), [(1, 1), (2, 1), (1, 2), (2, 2)])
def test_conv_is_a_sum_over_the_window(strides, dilation, backend, rng):
    x, w = rng.normal(size=(2, 8, 9, 3)), rng.normal(size=(3, 2, 3, 4))
    y = ops.conv(x, w, strides, dilation_rate=dilation).numpy()
    for i, j in np.ndindex(y.shape[1:3]):
        patch = x[:, i * strides :: dilation, j * strides :: dilation][:, :3, :2]
        assert_agree(y[:, i, j], np.einsum("nhwc,hwcf->nf", patch, w), 1e-12)
    assert y.shape[1:3] == ((7 - 2 * dilation) // strides + 1, (8 - dilation) // strides + 1)


def test_same_padding_puts_the_odd_cell_last(backend):
    y = ops.conv(np.arange(1.0, 5).reshape(1, 4, 1), np.ones((2, 1, 1)), padding="same")
    assert y.numpy().ravel().tolist() == [3, 5, 7, 4]


def test_padding_never_wins_a_pool(backend):
    assert ops.max_pool(-np.ones((1, 3, 3, 1)), 2, padding="same").numpy().max() == -1


def test_activations_survive_extremes(backend):
    x = np.tile(np.float32([-1e4, -90, 0, 90, 1e4]), (300, 1))
    assert_agree(ops.sigmoid(x).numpy()[0], [0, 0, 0.5, 1, 1])
    assert_agree(ops.tanh(x).numpy()[0], [-1, -1, 0, 1, 1])
    assert_agree(ops.softmax(x).numpy()[0], [0, 0, 0, 0, 1])


def test_dropout_keeps_the_mean_and_has_no_pattern(backend):
    y = ops.dropout(np.ones((1000, 256), "float32"), 0.25, KEY).numpy()
    other = ops.dropout(np.ones((1000, 256), "float32"), 0.25, np.array(KEY + 1)).numpy()
    assert set(np.unique(y)) == {0, np.float32(4 / 3)}
    assert abs(y.mean() - 1) < 0.005
    for neighbour in (np.roll(y, 1, 0), np.roll(y, 1, 1), other):
        assert abs(np.corrcoef(y.ravel(), neighbour.ravel())[0, 1]) < 0.01
