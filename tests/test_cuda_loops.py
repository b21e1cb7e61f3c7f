"""The loops that the compiler writes for a GPU: NVRTC compiles each, and it runs on the host.

The double has no kernels, so all of every op is loops here.
"""

from unittest import mock

import double_target
import numpy as np
import pytest
from cases import Case, collect, flatten
from helpers import assert_agree
from host_gpu import ARCHITECTURES, assert_compiles, built, needs_gpp, share_of

import tinynet as tn
from tinynet import ops
from tinynet.compiler.cuda import Code
from tinynet.kernels.cuda.launch import prelude


def gated(x, w, gain):
    h = ops.silu(x @ w) * ops.gelu(x @ w[::-1])
    centred = h - h.mean(-1, True)
    return centred / ops.sqrt((centred**2).mean(-1, True) + 1e-5) * gain


def attention(q, k):
    scores = q @ ops.swapaxes(k, 1, 2) + np.triu(np.full((9, 9), -np.inf, "float32"), 1)
    return ops.softmax(scores) @ k


def cell(x, w):
    h = ops.tanh(x[:, 0])
    for t in range(1, x.shape[1]):
        keep = ops.sigmoid(x[:, t] + h @ w)
        h = keep * h + (1 - keep) * x[:, t]
    return h


OWN = {
    "gated": [Case(gated, (11, 5), (5, 40), (40,))],
    "attention": [Case(attention, (2, 9, 4), (2, 9, 4))],
    "cell": [Case(cell, (3, 4, 5), (5, 5))],
    "distances": [Case(lambda x, c: ops.exp(-((x[:, None] - c) ** 2).mean(-1)), (9, 33), (10, 33))],
    "excite": [Case(lambda x: x * ops.sigmoid(x.max((1, 2), True)), (2, 7, 6, 3))],
    "embedding": [Case(lambda table: table[np.arange(90).reshape(9, 10) % 7 - 2], (8, 5))],
    "long sums": [
        Case(lambda x: (x * x).sum(), (300, 70)),
        Case(lambda x: (x * x).sum(0), (1100, 500)),
    ],
}
CASES = flatten(collect("GRADIENT_CASES")) | {f"own {k}": v for k, v in flatten(OWN).items()}
TYPES = {key: "float64" if i % 8 == 0 else "float32" for i, key in enumerate(CASES)}


def value_and_slopes(function, xs):
    y = function(*xs)
    return [y, *tn.gradients(y, xs, np.random.default_rng(1).normal(size=y.shape).astype(y.dtype))]


def outcome(key, run):
    case, rng = CASES[key][1], np.random.default_rng(0)
    xs = [tn.Tensor(x.astype(TYPES[key]), True) for x in case.arrays(rng)]
    return [y.numpy() for y in run(case.function, xs)]


def through(interpret, key):
    """The outcome under `tn.jit`, with this function to run each loop."""
    with (
        mock.patch.multiple(double_target, interpret=interpret, product=lambda a, b: None),
        tn.use_backend("double"),
    ):
        return outcome(key, tn.jit(value_and_slopes))


@pytest.fixture(scope="module")
def names():
    """Each loop's name in one file of them all, since a compiler is slow to start."""
    found, interpret = {}, double_target.interpret

    def note(loop, buffers):
        found.setdefault(loop, f"loop{len(found)}")
        interpret(loop, buffers)

    for key in CASES:
        through(note, key)
    return found


def source_of(names):
    renamed = (Code(loop).source.replace(" loop(", f" {name}(") for loop, name in names.items())
    return prelude() + "\n".join(renamed)


@pytest.fixture(scope="module")
def launch(names, tmp_path_factory):
    return built(source_of(names), tmp_path_factory.mktemp("loops"))


@pytest.mark.in_ci
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_loop_compiles(architecture, names):
    stores = {(Code(loop).lanes, store.how) for loop in names for store in loop.stores}
    assert stores >= {(1, "set"), (1, "scatter"), (1, "add"), (32, "add"), (32, "maximum")}
    kinds = {
        loop: (Code(loop).lanes, loop.stores[0].how, loop.dtypes[loop.stores[0].operand])
        for loop in names
    }
    share = {loop: names[loop] for loop in share_of(architecture, kinds)}
    assert_compiles(architecture, source_of(share), "-std=c++17", "--fmad=false")


@pytest.mark.in_ci
def test_atomic_sums_compile_before_pascal(names):
    scatters = {loop: name for loop, name in names.items() if loop.stores[0].how == "scatter"}
    assert scatters
    assert_compiles(50, source_of(scatters), "-std=c++17", "--fmad=false")


@needs_gpp
@pytest.mark.parametrize("key", CASES)
def test_loops_agree_with_their_op(key, names, launch):
    def on_the_host(loop, buffers):
        ran.append(loop)
        launch(names[loop], Code(loop).threads, *(each for x in buffers for each in (x, 0)))

    ran = []
    with tn.use_backend("numpy"):
        expected = outcome(key, value_and_slopes)
    for actual, wanted in zip(through(on_the_host, key), expected, strict=True):
        assert actual.dtype == wanted.dtype
        assert_agree(actual, wanted, 1e-5 if "float32" in (actual.dtype, TYPES[key]) else 1e-12)
    assert ran or key in ("get_item-2", "guarded-0")  # those look at values
