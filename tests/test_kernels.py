"""Every kernel and every op's compiled form, against the readable code that they replace."""

from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
from cases import collect, flatten
from helpers import Spy, assert_agree, assert_same_bits, proving_kernels

import tinynet as tn
from tinynet import backend
from tinynet.autodiff import OPS
from tinynet.backend import setting, to_backend, to_host
from tinynet.layers.variable import Variable
from tinynet.ops import stepping, update
from tinynet.study.gradcheck import tensors_behind
from tinynet.trials import leaving_no_trace

CASES = flatten(collect("KERNEL_CASES"))
each_case = pytest.mark.parametrize(("name", "case"), CASES.values(), ids=CASES)


def value_and_slopes(function, xs, density=1.0, weights=()):
    y, rng = function(*xs), np.random.default_rng(1)
    g = (rng.normal(size=y.shape) * (rng.random(y.shape) < density)).astype("float32")
    return [y, *tn.gradients(y, [x for x in (*xs, *weights) if x.requires_grad], g)]


def outcome(function, arrays, density=1.0, tracked=None, run=value_and_slopes):
    """The value, then each tracked input's gradient."""
    xs = [tn.Tensor(x, tracked in (None, i)) for i, x in enumerate(arrays)]
    with setting(stepping=True):  # kernels take even the smallest inputs
        return [y.numpy() for y in run(function, xs, density)]


def compiled(function, *args):
    """Under `tn.jit`, with proof that a program ran."""
    with setting(log=(log := [])):
        result = tn.jit(function)(*args)
    assert log
    return result


def jitted(function, arrays, density=1.0, tracked=None):
    return outcome(function, arrays, density, tracked, partial(compiled, value_and_slopes))


each_way = pytest.mark.parametrize("way", [outcome, jitted])


def readable(function, arrays, *options):
    with tn.use_backend("numpy"):
        return outcome(function, [x.astype("float64") for x in arrays], *options)


def float32(case, rng):
    return [x.astype("float32") for x in case.arrays(rng)]


def test_every_kernel_has_a_case(kernel_backend):
    assert {name for name in backend.kernels if OPS[name].arity} <= {
        name for name, _ in CASES.values()
    }


@pytest.mark.parametrize("name", sorted({name for name, _ in CASES.values()}))
def test_the_cases_reach_their_kernel(name, kernel_backend, rng):
    with setting(watcher=(spy := Spy())):
        for case in (case for each, case in CASES.values() if each == name):
            outcome(case.function, float32(case, rng))
    assert name in OPS
    assert (name in spy.kernels) == (name in backend.kernels)


@each_case
@each_way
@pytest.mark.parametrize("density", [1, 0.1], ids=["dense", "sparse"])
def test_values_and_gradients_agree(name, case, way, density, kernel_backend, rng):
    arrays = float32(case, rng)
    found = way(case.function, arrays, density)
    for actual, expected in zip(found, readable(case.function, arrays, density), strict=True):
        assert_agree(actual, expected, case.tolerance)
    assert_same_bits(found, way(case.function, arrays, density))


@each_case
@each_way
def test_one_gradient_of_strided_inputs(name, case, way, kernel_backend, rng):
    arrays, tracked = float32(case, rng), int(rng.integers(len(case.inputs)))

    def on_views(*xs):
        return case.function(*(tn.ops.stack([x, x], -1)[..., 0] for x in xs))

    found = way(on_views, arrays, 1, tracked)
    for actual, expected in zip(found, readable(case.function, arrays, 1, tracked), strict=True):
        assert_agree(actual, expected, case.tolerance)


@each_case
@each_way
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_no_kernel_swallows_a_nan(name, case, way, bad, kernel_backend, rng):
    arrays = float32(case, rng)
    arrays[0].flat[arrays[0].size // 2] = bad
    with np.errstate(all="ignore"):
        actual, expected = way(case.function, arrays)[0], readable(case.function, arrays)[0]
    assert np.isfinite(expected).all() or not np.isfinite(actual).all()
    if np.isnan(bad):
        np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))


SMALL_CASES = flatten(collect("GRADIENT_CASES") | collect("LAYER_CASES"))


@pytest.mark.parametrize(("name", "case"), SMALL_CASES.values(), ids=SMALL_CASES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_op_and_layer_under_jit(name, case, dtype, kernel_backend, rng):
    def slopes(run, function, arrays, dtype):
        with setting(precision=np.dtype(dtype), stepping=True, log=(log := [])):
            return run(
                function, [tn.Tensor(x.astype(dtype), True) for x in arrays], 1, weights
            ), log

    undone, step = leaving_no_trace()(case.function), tn.jit(value_and_slopes)
    behind = tensors_behind(undone(*map(tn.Tensor, float32(case, rng))))
    weights = [w for w in behind if isinstance(w, Variable)]
    for _ in range(2):  # the second call follows the first one's recording
        arrays = float32(case, rng)
        with tn.use_backend("numpy"):
            expected, _ = slopes(value_and_slopes, undone, arrays, "float64")
        found, log = slopes(step, case.function, arrays, dtype)
        # The shape of `x[mask]` depends on values, so it cannot be compiled.
        assert len(log) == (0 if case is SMALL_CASES["get_item-2"][1] else 1)
        assert found[0].dtype == {"cast": "float64", "hits": "float32"}.get(name, dtype)
        for actual, wanted in zip(found, expected, strict=True):
            assert_agree(actual, wanted, 1e-12 if actual.dtype == dtype == "float64" else 1e-5)


@pytest.fixture(params=[(3, 3), (5, 5), (5, 3), (7, 7)], ids=str)
def winograd_size(request, kernel_backend, monkeypatch):
    from tinynet.kernels.cpu import winograd

    monkeypatch.setattr(winograd, "transform_kernel", spy := Mock(wraps=winograd.transform_kernel))
    yield request.param
    assert spy.called == (kernel_backend == "numba")


def test_a_blank_patch_gives_exactly_the_bias(winograd_size, rng):
    x = np.zeros((8, 16, 16, 32), "float32")
    x[:4, 7, 8], x[4:, 8, 7] = rng.normal(size=(2, 4, 32))
    y = tn.ops.conv(x, rng.normal(size=(*winograd_size, 32, 64)).astype("float32")).numpy()
    assert np.count_nonzero(y) == 8 * np.prod(winograd_size) * 64


def test_flat_backgrounds(winograd_size, rng):
    x = np.tile(rng.normal(size=(8, 1, 1, 35)), (1, 17, 16, 1)).astype("float32")
    x[rng.random(x.shape) < 0.001] = 3
    x[0, 9:], x[1, :, 9:] = 1, 1  # alike along one axis only
    shapes = [(*winograd_size, 35, 70), (70,)]
    arrays = [x, *(rng.normal(size=shape).astype("float32") for shape in shapes)]

    def block(*xs):
        return tn.ops.conv_block(*xs, tn.ops.Window.of(2, winograd_size), tn.ops.relu)

    for actual, expected in zip(outcome(block, arrays), readable(block, arrays), strict=True):
        assert_agree(actual, expected)


def test_a_kernel_can_be_differentiated_twice(kernel_backend, rng):
    x, w = rng.normal(size=(2, 40, 40)).astype("float32") / 6

    def curvature(w):
        slope = tn.grad(lambda w: tn.ops.tanh(tn.ops.matmul(x, w)).sum())
        return tn.grad(lambda w: (slope(w) ** 2).sum())(w)

    assert_agree(curvature(w), curvature(w.astype("float64")))


def test_results_outlive_later_calls(kernel_backend, rng):
    x = rng.normal(size=(5, 64, 64)).astype("float32")
    with proving_kernels("matrix_product"):  # only views of the results are kept
        rows = [tn.ops.matmul(each, np.eye(64, dtype="float32"))[3] for each in x]
    assert_same_bits(rows, x[:, 3])


def by_kernel(routine, *args):
    with setting(watcher=(spy := Spy()), stepping=True):
        result = routine(*args)
    assert spy.kernels == [routine.__name__]
    return result


@pytest.mark.parametrize(
    ("rule", "slots", "constants"),
    [
        (update.sgd, 0, ()),
        (update.momentum, 1, (0.9,)),
        (update.nesterov, 1, (0.8,)),
        (update.rmsprop, 1, (0.9, 1e-7)),
        (update.rmsprop_momentum, 2, (0.9, 1e-7, 0.8)),
        (update.decay, 0, ()),
        (update.adam, 2, (0.9, 0.999, 1e-7)),
    ],
)
@pytest.mark.parametrize("halted", [0, 3])
def test_update(rule, slots, constants, halted, kernel_backend, rng):
    shapes = [(1,), (37, 5), (3, 50_001), *[(7,)] * 40]
    groups = [list(rng.random((2 + slots, *shape), "float32")) for shape in shapes]
    moved = [tuple(map(tn.Tensor, group)) for group in groups]
    rate, halted = np.array(0.1, "float32"), np.array(halted)
    compiled(update.update, rule, moved, tn.Tensor(rate), constants, tn.Tensor(halted))
    update.update.function(rule, groups, rate, constants, halted)
    for actual, expected in zip(moved, groups):
        assert_agree([x.numpy() for x in actual], expected, 1e-6)


@pytest.mark.parametrize("clip", [update.clip_values, update.clip_norm])
@pytest.mark.parametrize("size", [1e-5, 1, 1e15, 1e30, np.nan])
def test_clipping(clip, size, kernel_backend, rng):
    gradients = [rng.normal(size=shape).astype("float32") for shape in [(1,), (37, 5), (3, 50_001)]]
    gradients = [g * np.float32(size) if i else g / 9 for i, g in enumerate(gradients)]
    found = compiled(clip, [*map(tn.Tensor, gradients)], 0.7)
    for actual, expected in zip(found, clip.function(gradients, 0.7), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32", "float64"])
def test_take_batch(dtype, kernel_backend, rng):
    sources = [rng.uniform(0, 255, shape).astype(dtype) for shape in [(200, 9, 13), (200,)]]
    order, start = rng.permutation(200), np.array(63)
    moved = [to_backend(x) for x in sources], [255.0, 1.0], to_backend(order), to_backend(start)
    batch = by_kernel(stepping.take_batch, *moved, 137)
    expected = [x[order[63:]].astype("float32") / by for x, by in zip(sources, (255, 1))]
    assert_same_bits(batch, expected)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_halt_unless_finite(bad, kernel_backend):
    def halted_by(gradients, before=0):
        steps, halted = to_backend(np.array(7)), to_backend(np.array(before))
        by_kernel(stepping.halt_unless_finite, [to_backend(g) for g in gradients], steps, halted)
        return int(halted)

    gradients = [np.full(size, 3e38, "float32") for size in (1, 37, 64, 150_003, *[6] * 40)]
    assert halted_by(gradients) == 0
    for g in (*gradients[:4], gradients[-1]):
        for at in {0, len(g) // 2, len(g) - 1}:
            g[at] = bad
            assert (halted_by(gradients), halted_by(gradients, before=3)) == (-7, 3)
            g[at] = 0


def test_tally_keeps_the_first_bad_step(kernel_backend, rng):
    totals, steps, halted = map(to_backend, (np.zeros(2), np.array(0), np.array(0)))
    scores = rng.random((4, 2, 333), "float32")
    scores[2:, 0, 100] = np.inf
    for step in scores:
        by_kernel(stepping.tally, [to_backend(x) for x in step], totals, steps, halted)
    assert (int(steps), int(halted)) == (4, 3)
    assert_agree(to_host(totals)[1], scores[:, 1].sum(dtype=float), 1e-7)
