"""What can be checked of the CUDA backend with no GPU, and what is particular to having one."""

import re
import sys
from collections import Counter
from functools import partial
from operator import matmul
from types import SimpleNamespace
from unittest import mock

import cupy_double
import double_target
import numpy as np
import pytest
from cases import Case, collect
from helpers import Spy, assert_agree, assert_same_bits, python
from host_gpu import ARCHITECTURES, assert_compiles, built, needs_gpp, noting_launches, share_of

import tinynet as tn
from tinynet.backend import BackendError, setting
from tinynet.kernels import cuda
from tinynet.kernels.cuda.tape import Graph
from tinynet.ops import stepping
from tinynet.ops.normalization import update_moving_averages
from tinynet.recipes import RECIPES


class DriverError(RuntimeError):
    def __init__(self, status):
        self.status = status


def broken_cupy(driver=None, compiler=None, capability="75", oldest=75):
    def check(error):
        if error:
            raise error

    runtime = SimpleNamespace(getDeviceCount=lambda: check(driver), CUDARuntimeError=DriverError)
    nvrtc = SimpleNamespace(getSupportedArchs=lambda: check(compiler) or (oldest, 90, 120))
    device = partial(SimpleNamespace, compute_capability=capability)
    return SimpleNamespace(cuda=SimpleNamespace(runtime=runtime, nvrtc=nvrtc, Device=device))


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (None, r"needs CuPy.*pip install"),
        (broken_cupy(driver=DriverError(35)), "needs NVIDIA's driver"),
        (broken_cupy(driver=DriverError(100)), "no GPU"),
        (broken_cupy(compiler=RuntimeError("libnvrtc.so")), r"needs NVRTC.*pip install"),
        (broken_cupy(capability="61"), r'6\.1, .* than 7\.5.*pip install "\.\[cuda12\]"'),
        (broken_cupy(capability="70"), r'7\.0, .* than 7\.5.*pip install "\.\[cuda12\]"'),
        (broken_cupy(capability="35"), r"3\.5, .* than 7\.5\. Choose the numba"),
        (broken_cupy(capability="37", oldest=50), r"3\.7, .* than 5\.0\. Choose the numba"),
    ],
)
def test_what_is_missing_is_named(module, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", module)
    monkeypatch.setattr(cuda, "load", cuda.load.__wrapped__)
    before = tn.get_backend()
    with pytest.raises(BackendError, match=message):
        tn.set_backend("cupy")
    assert tn.get_backend() == before


@pytest.mark.parametrize(("capability", "oldest"), [("75", 75), ("61", 50), ("120", 75)])
def test_a_gpu_that_nvrtc_knows_is_taken(capability, oldest, monkeypatch):
    module = broken_cupy(capability=capability, oldest=oldest)
    monkeypatch.setitem(sys.modules, "cupy", module)
    assert cuda.working_cupy() is module


def test_a_backend_from_the_environment_never_falls_back():
    code = """
import pytest, tinynet as tn
with pytest.raises(tn.backend.BackendError):
    tn.Tensor([1.0]) + 1
tn.set_backend("numpy")
print((tn.Tensor([1.0]) + 1).item())
"""
    assert python("-c", code, TINYNET_BACKEND="cupy", CUDA_VISIBLE_DEVICES="").stdout == "2.0\n"


def test_the_double_is_strict():
    x = cupy_double.asarray(np.ones(3))
    for misuse in (np.asarray, np.ones(3).__add__, lambda x: np.where(np.ones(3), x, 0)):
        with pytest.raises(TypeError, match="device array"):
            misuse(x)


def fitted(digits):
    tn.utils.set_random_seed(0)
    model = tn.Sequential([tn.layers.Flatten(), tn.layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(digits[0][:300], digits[1][:300], epochs=2, verbose=0)
    return [*model.get_weights(), model.predict(digits[0][:50], verbose=0)]


def test_data_that_does_not_fit_goes_in_batches(backend, digits, monkeypatch):
    resident = fitted(digits)
    monkeypatch.setattr(tn.backend, "has_room_for", lambda size: False)
    assert_same_bits(fitted(digits), resident)


def test_running_out_of_memory_names_the_batch_size(backend):
    class Greedy(tn.layers.Layer):
        def call(self, x):
            return tn.ops.zeros(2**50) if len(x) > 1 else x

    with pytest.raises(MemoryError, match="batch size of 7"):
        tn.Sequential([Greedy()]).predict(np.ones((7, 2)), 7, verbose=0)


@pytest.fixture
def launches(request):
    with noting_launches(getattr(request, "param", 90)) as noted:
        yield noted


@needs_gpp
def test_the_check_of_the_gradients_gives_the_right_answer_on_the_host(launches, tmp_path):
    gradients = [np.ones(size, "float32") for size in (8, 3, 6, 1100)]
    zero = cupy_double.zeros((), "int64")
    with setting(stepping=True):
        stepping.halt_unless_finite([cupy_double.asarray(g) for g in gradients], zero, zero)
    ((name, code, _),) = launches
    launch = built(code, tmp_path)

    def halted(before=0):
        launch(name, 512, np.array([7]), flag := np.array([before]), *gradients)
        return flag[0]

    assert halted() == 0
    for g in gradients:
        for at, bad in zip([0, len(g) // 2, -1], [np.nan, np.inf, -np.inf]):
            g[at] = bad
            assert (halted(), halted(before=3)) == (-7, 3)
            g[at] = 1


@pytest.mark.in_ci
@pytest.mark.parametrize("launches", ARCHITECTURES, indirect=True)
def test_every_kernel_compiles(launches, rng):
    with setting(watcher=(spy := Spy())):
        for name, cases in collect("KERNEL_CASES").items():
            for case in cases if name in tn.backend.kernels else ():
                xs = [tn.Tensor(x.astype("float32"), True) for x in case.arrays(rng)]
                tn.gradients(y := case.function(*xs), xs, tn.ops.ones_like(y))
        for optimizer in (
            tn.optimizers.SGD(0.1, 0.9, True),
            tn.optimizers.RMSprop(),
            tn.optimizers.Adam(),
        ):
            optimizer.apply([np.ones(6, "float32")], [tn.Tensor(np.ones(6, "float32"))])
        zero, floats = cupy_double.zeros((), "int64"), cupy_double.zeros(4, "float32")
        stepping.take_batch([floats, floats.astype("uint8")], [1.0, 255.0], zero[None], zero, 1)
        update_moving_averages([floats, floats], cupy_double.zeros((2, 4), "float32"), 0.9)
        stepping.tally([floats, floats], cupy_double.zeros(2), zero, zero)
        stepping.halt_unless_finite([floats, floats[:3]], zero, zero)
    assert set(spy.kernels) == set(tn.backend.kernels)

    assert all(f"void {name}(" in code for name, code, _ in launches)
    architecture = cupy_double.architecture
    sources = {(code, options): name for name, code, options in launches if name != "add_up"}
    for code, options in share_of(architecture, sources):
        report = assert_compiles(architecture, code, *options)
        if "void multiply(" in code:
            assert ("mma.sync" in code) == (architecture >= 80)
            assert architecture >= 80 or not re.search(r"[1-9]\d* bytes (spill|stack)", report)


# Of a training step before there was a compiler. Each recipe has these, and those below.
SHARED = "take_batch softmax crossentropy hits tally scale_rows halt_unless_finite update"
LAUNCHES = {
    "mnist-mlp": {"multiply": 11},
    "mnist-cnn": {"multiply": 11, "add_up": 3, "pool": 1, "unpool": 1},
    "fashion-cnn": {"multiply": 11, "add_up": 3},
}


def one_step(model, x, y, batch_size, launches):
    """The kernels that the last step of `fit` launches. CuPy's own would break up its graph."""
    play, strictly, steps = double_target.Tape.play, cupy_double.strictly, []

    def noting_play(tape, numbers, times):
        launches.clear()
        results = play(tape, numbers, times)
        steps.append([name for name, *_ in launches[: len(launches) // times]])
        return results

    def only_views(function):
        assert not cupy_double.is_capturing or function.__name__ in ("empty", "reshape", "view")
        return strictly(function)

    with (
        mock.patch.object(double_target.Tape, "play", noting_play),
        mock.patch.object(cupy_double, "strictly", only_views),
    ):
        model.fit(x, y, batch_size, verbose=0)
    assert len(steps) <= len(x) // batch_size  # so a step is one program
    return Counter(steps[-1])


@pytest.mark.parametrize("name", LAUNCHES)
def test_a_recipe_launches_no_more_than_before(name, launches):
    recipe = RECIPES[name]
    rows = 3 * recipe.batch_size
    x, y = recipe.prepare((np.zeros((rows, 28, 28), "uint8"), np.arange(rows) % 10))
    model = tn.Sequential([tn.Input(x.shape[1:]), *recipe.stack(tn.layers, 10)])
    model.compile(recipe.optimizer, "categorical_crossentropy", metrics=["accuracy"])
    found = one_step(model, x, y, recipe.batch_size, launches)
    assert found["update"] == 1
    assert found <= Counter(SHARED.split()) + Counter(LAUNCHES[name])


@pytest.mark.parametrize("launches", [61, 75], indirect=True)
def test_a_step_before_ampere_has_nothing_that_breaks_a_graph(launches):
    layers = tn.layers.Conv2D(64, 3, activation="relu"), tn.layers.Flatten(), tn.layers.Dense(512)
    model = tn.Sequential([tn.Input((12, 12, 64)), *layers])  # each product is fit for cuBLAS
    model.compile("sgd", "mse")
    found = one_step(model, np.ones((384, 12, 12, 64)), np.ones((384, 512)), 128, launches)
    assert found["multiply"] == 5


class Attention(tn.Layer):
    def call(self, x):
        return (tn.ops.softmax(x @ transposed(x) / 4) @ x).mean(1)


def test_a_users_layer_is_part_of_the_one_program(launches):
    model = tn.Sequential([tn.Input((12, 5)), tn.layers.Dense(16), Attention()])
    model.compile("sgd", "mse")
    found = one_step(model, np.ones((12, 12, 5)), np.ones((12, 16)), 4, launches)
    assert found["multiply"] == 2
    assert found["loop"]


def transposed(x):
    return tn.ops.swapaxes(x, -1, -2)


def heads(x):
    return tn.ops.swapaxes(x.reshape(len(x), -1, 3, 12), 1, 2)


BATCHED = {
    "odd": Case(matmul, (3, 19, 13), (3, 13, 9)),
    "broadcast": Case(matmul, (2, 1, 16, 24), (3, 24, 10)),
    "deep": Case(matmul, (2, 8, 4000), (2, 4000, 8)),
    "large": Case(matmul, (5, 200, 72), (5, 72, 136)),
    "heads": Case(lambda q, k: heads(q) @ transposed(heads(k)), (2, 20, 36), (2, 16, 36)),
    "slices": Case(lambda a, b: a[1:, ::-1, 2:] @ b[:, 1:17, ::2], (3, 9, 18), (2, 20, 24)),
}


def value_and_slopes(case, arrays):
    y = case.function(*(xs := [tn.Tensor(x, True) for x in arrays]))
    return [y, *tn.gradients((y * y).sum(), xs)]


@pytest.mark.parametrize("case", BATCHED.values(), ids=BATCHED)
def test_a_batched_product_of_views_agrees(case, kernel_backend, rng):
    step = tn.jit(value_and_slopes)
    for _ in range(3):  # run, captured, and played again
        arrays = [x.astype("float32") for x in case.arrays(rng)]
        with tn.use_backend("numpy"):
            expected = value_and_slopes(case, [x.astype(float) for x in arrays])
        for actual, wanted in zip(step(case, arrays), expected):
            assert_agree(actual.numpy(), wanted.numpy())
    assert len(step.programs) == 1


@pytest.mark.parametrize("kernel_backend", ["cupy"], indirect=True)
@pytest.mark.parametrize("layer", [Attention, tn.layers.GlobalAveragePooling1D, tn.layers.LSTM])
def test_steps_are_captured(layer, kernel_backend, rng):
    """A tape that cannot capture goes on without, which no result would show."""
    last = layer(16) if layer is tn.layers.LSTM else layer()
    model = tn.Sequential([tn.Input((12, 5)), tn.layers.Dense(16), last])
    model.compile("adam", "mse")
    with mock.patch.object(Graph, "play", autospec=True, side_effect=Graph.play) as play:
        model.fit(rng.normal(size=(160, 12, 5)), np.ones((160, 16)), 4, verbose=0)
    assert sum(len(call.args[1]) for call in play.call_args_list) >= 38
