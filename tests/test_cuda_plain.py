"""GPUs before Ampere. Their kernels' own code runs on the host, and their product is forced on
whatever GPU is at hand."""

import itertools
from contextlib import ExitStack
from unittest import mock

import cupy_double
import double_target
import numpy as np
import pytest
from cases import collect, flatten
from helpers import assert_agree, proving_kernels
from host_gpu import fresh_kernels, needs_sanitizers, noting_launches, running_on_the_host

import tinynet as tn
from tinynet import ops
from tinynet.backend import BackendError, setting
from tinynet.compiler import cuda as target
from tinynet.kernels.cuda import division, product
from tinynet.kernels.cuda.division import Division, Layout, Problem
from tinynet.kernels.cuda.tape import Graph
from tinynet.study.cases.core import conv, dense

PRODUCTS = ("matrix_product", "affine", "dense_block", "biased_conv", "conv_block")
OTHERS = ("im2col", "col2im", "window_max", "normalized_exp", "softmax_crossentropy", "batch_norm")
CASES, OTHER_CASES = (
    flatten({name: collect("KERNEL_CASES")[name] for name in names}) for names in (PRODUCTS, OTHERS)
)
HOST = pytest.param("host", marks=needs_sanitizers)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    return tmp_path_factory.mktemp("programs")


@pytest.fixture(params=[HOST, "cupy"])
def plain(request, programs):
    """Gives the divisions of the products that run, and fails unless some do and all are plain."""
    ran, kernels_for = [], product.kernels_for

    def noting(described, way):
        kernels = kernels_for(described, way)
        assert way.is_plain and "asm" not in kernels[0].code
        ran.append(way)
        return kernels

    with ExitStack() as stack:
        if request.param == "host":
            stack.enter_context(running_on_the_host(programs))
        else:
            try:
                stack.enter_context(tn.use_backend("cupy"))
            except BackendError as error:
                pytest.skip(f"needs a GPU: {error}")
            stack.enter_context(fresh_kernels())
            stack.enter_context(mock.patch.object(division, "has_tensor_cores", lambda: False))
        stack.enter_context(mock.patch.object(product, "kernels_for", noting))
        yield ran
    assert ran


def value_and_slopes(function, arrays):
    with setting(stepping=True):
        y = function(*(xs := [tn.Tensor(x, True) for x in arrays]))
        g = np.random.default_rng(1).normal(size=y.shape).astype("float32")
        return [x.numpy() for x in (y, *tn.gradients(y, xs, g))]


def assert_right(case, rng):
    arrays = [x.astype("float32") for x in case.arrays(rng)]
    with tn.use_backend("numpy"):
        expected = value_and_slopes(case.function, [x.astype("float64") for x in arrays])
    for actual, wanted in zip(value_and_slopes(case.function, arrays), expected, strict=True):
        assert_agree(actual, wanted)


@pytest.mark.parametrize(
    "case",
    [dense(37, 270, 22, rate=0.25), conv((3, 9, 8, 4), 3, 7, 2, "same")],
    ids=["dense", "conv"],
)
def test_a_small_layer_agrees(case, plain, rng):
    assert_right(case, rng)
    assert len(plain) == 3


@pytest.mark.in_ci
@pytest.mark.parametrize(("name", "case"), CASES.values(), ids=CASES)
def test_values_and_gradients_agree(name, case, plain, rng):
    assert_right(case, rng)
    assert len(plain) == 3


def every_tile():
    """All that the cost model may choose, of which CI takes a sample."""
    tiles = itertools.product((2, 4), (1, 2, 4), (1, 2, 4, 8), (1, 2, 4), (1, 2))
    ways = [Division(*tile, is_plain=True) for tile in tiles if tile[2] * tile[3] <= 8]
    layout = Layout(True, 1, False)
    for i, way in enumerate(x for x in ways if x.shared_bytes(layout, layout) <= 48 << 10):
        name, mark = "-".join(map(str, way[:5])), "slow" if i % 7 else "in_ci"
        yield pytest.param(way, i, id=name, marks=getattr(pytest.mark, mark))


@pytest.mark.parametrize(("way", "i"), list(every_tile()))
def test_every_tile_agrees(way, i, plain, rng):
    """Each takes another mixture of layer, widths of packs and parts of the sum."""
    inputs, units = [(271, 68), (270, 67), (268, 70)][i % 3]
    layers = dense(275, inputs, units, rate=0.3), conv((3, 10, 9, inputs % 32), 3, units, 1, "same")
    with mock.patch.object(product, "divide", lambda _: way._replace(parts=[1, 2, 19][i // 3 % 3])):
        assert_right(layers[i % 2], rng)
    assert {ran[:5] for ran in plain} == {way[:5]}


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_what_is_not_finite_reaches_its_own_row_alone(bad, plain, rng):
    x, w = (rng.normal(size=shape).astype("float32") for shape in [(19, 21), (21, 5)])
    x[7, 20] = bad
    np.testing.assert_allclose(ops.matmul(x, w).numpy(), x @ w, rtol=1e-5, atol=1e-5)


@pytest.mark.in_ci
def test_a_long_sum_of_equal_terms_stays_precise(plain):
    x = np.full((1, 2**18), 0.1, "float32")
    assert_agree(ops.matmul(x, x.T).numpy(), x.astype(float) @ x.T)


@pytest.mark.parametrize("architecture", [61, 75])
def test_every_shape_has_a_division_that_needs_no_opting_in(architecture):
    sizes, layouts = (1, 100, 10**5), (Layout(True, 1, True), Layout(False, 4, False))
    with noting_launches(architecture):
        for problem in itertools.starmap(Problem, itertools.product(*[sizes] * 3, *[layouts] * 2)):
            ways = division.divisions(problem)
            assert max(way.shared_bytes(problem.a, problem.b) for way in ways) <= 48 << 10
            assert {(way.is_plain, way.stages) for way in ways} == {(True, 2)}


def trained(digits):
    tn.utils.set_random_seed(0)
    convolving = [tn.layers.Conv2D(6, 5, 2, activation="relu"), tn.layers.MaxPooling2D()]
    middle = [tn.layers.BatchNormalization(), tn.layers.Flatten(), tn.layers.Dense(20, "relu")]
    last = [tn.layers.Dropout(0.2), tn.layers.Dense(10, "softmax")]
    model = tn.Sequential([*convolving, *middle, *last])
    model.compile(
        tn.optimizers.SGD(0.05, 0.9), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    history = model.fit(digits[0][:64], digits[1][:64], 16, verbose=0).history
    return [*history.values(), *model.get_weights()]


@pytest.mark.in_ci
def test_a_model_trains_as_on_numpy(plain, digits):
    with tn.use_backend("numpy"):
        expected = trained(digits)
    loops = double_target.compiled if tn.backend.xp is cupy_double else target.compiled
    names = "take_batch conv_block dense_block hits tally halt_unless_finite update"
    with mock.patch.object(target, "compiled", loops), proving_kernels(*names.split()):
        for actual, wanted in zip(trained(digits), expected, strict=True):
            assert_agree(actual, wanted)


@pytest.mark.parametrize("plain", ["cupy"], indirect=True)
def test_steps_with_large_products_are_captured(plain, rng):
    """Without the kernel, products of this size would go to cuBLAS."""
    model = tn.Sequential([tn.Input((1024,)), tn.layers.Dense(1024, "relu"), tn.layers.Dense(1)])
    model.compile("adam", "mse")
    with mock.patch.object(Graph, "play", autospec=True, side_effect=Graph.play) as play:
        model.fit(rng.normal(size=(20 * 256, 1024)), np.ones((20 * 256, 1)), 256, verbose=0)
    assert sum(len(call.args[1]) for call in play.call_args_list) >= 18


@needs_sanitizers
@pytest.mark.in_ci
@pytest.mark.parametrize(("name", "case"), OTHER_CASES.values(), ids=OTHER_CASES)
def test_the_other_kernels_agree_on_the_host(name, case, programs, rng):
    with running_on_the_host(programs), proving_kernels(name):
        assert_right(case, rng)


@needs_sanitizers
@pytest.mark.in_ci
@pytest.mark.parametrize(
    ("right", "wrong", "error"),
    [
        ("(a, b);\n        __syncthreads();", "(a, b);", "relative error"),
        ("(step < end)", "(step <= end)", "heap-buffer-overflow"),
        ("top + i < m", "top + i <= m", "heap-buffer-overflow"),
    ],
)
def test_the_host_notices_a_fault(right, wrong, error, programs, rng):
    header = product.header
    with (
        mock.patch.object(product, "header", lambda name: header(name).replace(right, wrong)),
        running_on_the_host(programs),
        pytest.raises(AssertionError, match=error),
    ):
        assert_right(dense(37, 270, 22), rng)
