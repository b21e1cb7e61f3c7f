"""On random models, kernels and loops match the readable ops, which match finite differences."""

import contextlib
import copy
import math
import random

import numpy as np
import pytest
from helpers import Spy, assert_same_bits, never_skipping, proving_compiled
from hypothesis import HealthCheck, Phase, given, note, seed, settings
from hypothesis import strategies as st
from random_models import Expression, Stack

import tinynet as tn
from tinynet import layers
from tinynet.autodiff import OPS
from tinynet.backend import setting
from tinynet.kernels import cpu

norm = np.linalg.norm


def outcome(case, arrays, backend="numpy", dtype="float32", slopes=True, is_compiled=False):
    """The output, then the gradient for each array of a fixed random mixture of its values."""

    def run():
        y, inputs = case([np.array(x, dtype) for x in arrays])
        y = y * 1  # so that even an empty stack has a program
        return y, *(tn.gradients(y, inputs, mixture(y.shape)) if slopes else ())

    with tn.use_backend(backend), setting(stepping=True), np.errstate(all="ignore"):
        with proving_compiled() if is_compiled else contextlib.nullcontext():
            found = (tn.jit(run) if is_compiled else run)()
        return [np.array(x.numpy(), "float64") for x in found]


def fast_outcomes(case, arrays, **options):
    """With kernels op by op, and compiled."""
    return [outcome(case, arrays, "numba", is_compiled=each, **options) for each in (False, True)]


def mixture(shape):
    rng = np.random.default_rng(shape)
    kept = rng.random(shape) < rng.choice([1, 1, 0.1])  # sparse gradients have paths of their own
    return np.asarray(rng.normal(size=shape) * kept, "float32")


def distances(first, second):
    return np.array([norm(a - b) for a, b in zip(first, second, strict=True)])


class OtherRounding(Spy):
    """Rounds differently, by a unit or so in the last place, where no change of the inputs would:
    in functions that saturate, and in gradients, whose terms a kernel sums in another order."""

    def __init__(self, rng):
        super().__init__()
        self.rng = rng

    def forward(self, op, inputs, output, kernel):
        if op.name in ("tanh", "sigmoid", "normalized_exp"):
            output._data = output.data * np.float32(1 + self.rng.normal(0, 2**-24))

    def backward(self, output, gradient, shares):
        for share in shares:
            share._data = share.data * np.float32(1 + self.rng.normal(0, 2**-24, share.shape))


def check_kernels(case):
    """Each result is within 1e-5 of the exact one, plus what float32 itself cannot resolve.

    Where terms cancel, or rounding decides the side of a kink, no float32 code gets within 1e-5.
    That part is measured, without kernels: it is how far the readable ops stray in float32 when
    their inputs move by a few units in the last place.
    """
    exact, both = outcome(case, case.arrays, dtype="float64"), fast_outcomes(case, case.arrays)
    assert all([x.shape for x in found] == [x.shape for x in exact] for found in both)
    errors = np.array([distances(found, exact) for found in both])
    sizes = np.array([norm(x) for x in exact])
    rng, noise = np.random.default_rng(0), np.zeros(len(exact))
    for _ in range(30):
        if (errors <= 1e-5 * sizes + 4 * noise).all():
            return
        shaken = [x * (1 + rng.normal(0, 2**-21, x.shape)) for x in case.arrays]
        with setting(watcher=OtherRounding(rng)):
            noise = np.maximum(noise, distances(outcome(case, shaken), exact))
    pytest.fail(f"errors {errors}, of sizes {sizes}, with float32's own noise {noise}")


def check_finite_differences(case):
    """Near the inputs, since their zeros sit on kinks. A shorter step or another point leaves a
    kink behind, and a longer step rounding; a wrong gradient fails them all."""
    rng = np.random.default_rng(0)
    assert any(slopes_agree_nearby(case, rng) for _ in range(3))


def slopes_agree_nearby(case, rng):
    point = [x + rng.normal(0, 0.01, x.shape) for x in case.arrays]
    direction = [rng.normal(size=x.shape) for x in point]
    y, *slopes = outcome(case, point, dtype="float64")
    analytic = sum(np.sum(g * d) for g, d in zip(slopes, direction))
    size, shares = math.hypot(*map(norm, slopes)), mixture(y.shape)

    def moved(step):
        arrays = [x + step * d for x, d in zip(point, direction)]
        return outcome(case, arrays, dtype="float64", slopes=False)[0]

    for step in (1e-6, 1e-7, 1e-8, 1e-9, 1e-5, 1e-4):
        numeric = np.sum((moved(step) - moved(-step)) * shares) / (2 * step)
        rounding = 100 * np.finfo(float).eps * norm(np.maximum(abs(y), 1) * shares) / step
        if abs(numeric - analytic) <= 1e-6 * size + rounding:
            return True
    return False


def check_nan(case, r):
    arrays = [x.copy() for x in case.arrays]
    arrays[0].flat[r.randrange(arrays[0].size)] = np.nan
    if np.isnan(outcome(case, arrays, slopes=False)[0]).any():
        assert all(np.isnan(y).any() for (y,) in fast_outcomes(case, arrays, slopes=False))


def check_all(case, r):
    note(case)
    check_kernels(case)
    check_finite_differences(case)
    check_nan(case, r)


def expressions(r):
    check_all(Expression(r), r)


def stacks(r):
    check_all(Stack(r), r)


def skipped_steps(r):
    note(case := Stack(r))
    width = 10_000 // math.prod(case.model.output_shape[1:]) + 3  # a toy would get no kernels
    head = [layers.Flatten(), layers.Dense(width, "tanh"), layers.Dense(3, "softmax")]
    model = tn.Sequential([tn.Input(case.x.shape[1:]), case.model, *head])
    model.compile(r.choice(["sgd", "rmsprop", "adam"]), "sparse_categorical_crossentropy")
    batch_size = min(len(case.x), 33)
    x = np.resize(case.x, (5 * batch_size + r.randrange(batch_size), *case.x.shape[1:]))

    def train():
        twin = copy.deepcopy(model)
        history = twin.fit(x, np.arange(len(x)) % 3, batch_size, verbose=0)
        return [*twin.get_weights(), history.history["loss"]]

    with tn.use_backend("numba"):
        with proving_compiled(skipped=True):
            skipped = train()
        with never_skipping():
            assert_same_bits(skipped, train())


def search(check, examples, piece):
    @seed(piece)
    @settings(
        max_examples=examples,
        phases=[Phase.generate],
        deadline=None,
        database=None,
        suppress_health_check=HealthCheck,
    )
    @given(st.integers(0, 2**32))
    def run(case_number):
        # Hypothesis's own draws favour the smallest sizes, which reach few of the kernels' paths.
        check(random.Random(f"{piece} {case_number}"))

    run()


SHARES = {expressions: 200, stacks: 250, skipped_steps: 50}  # of 500 cases


@pytest.mark.parametrize("check", SHARES)
@pytest.mark.in_ci
def test_random(check):
    search(check, SHARES[check], 0)


def test_the_allowances_hide_no_fault(monkeypatch):
    def skewed(*args):
        value, backward = kernel(*args)
        return value, lambda *args: [x if x is None else x * 1.0001 for x in backward(*args)]

    cases = (Stack(random.Random(i)) for i in range(1000))
    case = next(case for case in cases if [step[0] for step in case.steps] == ["Conv2D", "Dropout"])
    entry = cpu.load()[1]["conv_block"]
    kernel = entry.function
    monkeypatch.setattr(entry, "function", skewed)
    with pytest.raises(pytest.fail.Exception, match="noise"):
        check_kernels(case)

    monkeypatch.setattr(
        OPS["reshape"],
        "function",
        lambda x, shape: (x.data.reshape(shape), lambda g, y: g.reshape(x.shape) * 1.0001),
    )
    with pytest.raises(AssertionError):
        check_finite_differences(case)


@pytest.mark.in_ci
def test_the_stacks_reach_each_path(monkeypatch):
    from tinynet.kernels.cpu import conv_backward, conv_forward, dense

    def spy_on(module, name, path_of):
        def spy(*args):
            reached.add(path_of(plan := original(*args)))
            return plan

        original = getattr(module, name)
        monkeypatch.setattr(module, name, spy)

    def run(r):
        fast_outcomes(case := Stack(r), case.arrays)

    reached = set()
    spy_on(conv_forward, "plan_tiling", lambda plan: plan and "Winograd")
    spy_on(conv_forward, "plan_planes", lambda plan: plan and "planes")
    spy_on(conv_backward, "plan_bands", lambda plan: plan and "bands")
    spy_on(dense, "plan", lambda plan: ("split", plan[1].split))
    search(run, SHARES[stacks], 0)
    assert reached >= {"Winograd", "bands", "planes"}
    assert reached >= {("split", dense.BY_ROWS), ("split", dense.BY_DEPTH)}


@pytest.mark.slow
@pytest.mark.parametrize("check", SHARES)
@pytest.mark.parametrize("piece", [f"piece{i:02}" for i in range(1, 21)])
def test_ten_thousand(check, piece):
    search(check, SHARES[check], piece)
