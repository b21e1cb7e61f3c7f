"""Capturing and scheduling, on a stand-in for the driver that runs a graph's loops in the most
unnatural order that their dependencies allow."""

import ctypes
from contextlib import nullcontext
from types import SimpleNamespace

import cupy_double
import double_target
import numpy as np
import pytest
from helpers import assert_agree, proving_kernels
from host_gpu import forget_kernels

import tinynet as tn
from tinynet.compiler import cuda, function
from tinynet.kernels.cuda import schedule, tape
from tinynet.models.progress import Progress


class Driver(nullcontext):
    """It is the one stream, too."""

    def __init__(self):
        super().__init__()
        self.loops, self.nodes, self.ends, self.played, self.reordered = {}, None, set(), [], False

    def begin_capture(self):
        self.nodes, self.ends, cupy_double.is_capturing = [], set(), True

    def end_capture(self):
        nodes, self.nodes, cupy_double.is_capturing = self.nodes, None, False
        return SimpleNamespace(launch=lambda: self.play(nodes))

    def play(self, nodes):
        order = {}

        def visit(node):
            if node not in order:
                for parent in sorted(nodes[node][1], reverse=True):
                    visit(parent)
                order[node] = nodes[node][0]()

        for node in reversed(range(len(nodes))):
            visit(node)
        self.played.append(len(nodes))
        self.reordered |= list(order) != sorted(order)

    def compiled(self, loops):
        codes = {loop: cuda.Code(loop) for loop in loops}
        self.loops |= {code.source: loop for loop, code in codes.items()}
        return codes

    def launch(self, kernel, args):
        loop = self.loops[kernel.code[kernel.code.index("KERNEL void loop") :]]
        run = double_target.compiled([loop])[loop]
        if self.nodes is None:
            return run(args[::2], args[1::2])
        self.nodes.append((lambda: run(args[::2], args[1::2]), self.ends))
        self.ends = {len(self.nodes) - 1}


@pytest.fixture
def driver(monkeypatch):
    driver = Driver()

    class RawKernel:
        def __init__(self, code, name, options):
            self.code, self.name = code, name

        def __call__(self, grid, block, args, shared_mem):
            driver.launch(self, args)

    def memory_of(x):
        ptr = x._values.ctypes.data
        return SimpleNamespace(ptr=ptr, copy_from_host_async=lambda *a: ctypes.memmove(ptr, *a))

    for owner, name, value in [
        (cupy_double, "RawKernel", RawKernel),
        (cupy_double.ndarray, "data", property(memory_of)),
        (cupy_double.cuda, "Stream", lambda non_blocking: driver),
        (cupy_double.cuda, "MemoryPool", lambda: SimpleNamespace(malloc=None, total_bytes=int)),
        (cupy_double.cuda, "using_allocator", nullcontext),
        (schedule, "capture_ends", lambda: driver.ends),
        (schedule, "set_capture_ends", lambda nodes: setattr(driver, "ends", nodes)),
        (double_target, "Tape", tape.Tape),
        (double_target, "product", lambda a, b: None),
        (function, "trees", {}),
    ]:
        monkeypatch.setattr(owner, name, value, raising=False)
    target = SimpleNamespace(**vars(double_target) | {"compiled": driver.compiled})
    monkeypatch.setattr(function, "import_module", lambda name: target)
    yield driver
    forget_kernels()


class Gate(tn.Layer):
    def call(self, x):
        return x * tn.ops.sigmoid(x - x.mean(-1, True))


def trained(middle, steps):
    tn.utils.set_random_seed(0)
    x = np.random.default_rng(0).normal(size=(8 * steps, 5))
    layers = [tn.layers.Dense(9), middle(), tn.layers.Dropout(0.2), tn.layers.Dense(2)]
    model = tn.Sequential([tn.Input((5,)), *layers])
    model.compile("adam", "mse")
    history = model.fit(x, x[:, :2].copy(), 8, epochs=2, verbose=0).history
    return [history["loss"], *model.get_weights()]


@pytest.mark.parametrize(
    ("middle", "most", "lengths"),
    [(tn.layers.ReLU, 2000, {1, 4, 32}), (tn.layers.ReLU, 200, {1, 4}), (Gate, 2000, {1})],
)
def test_graphs_train_as_numpy_does(middle, most, lengths, driver, monkeypatch):
    monkeypatch.setattr(tape, "MOST_LAUNCHES", most)
    monkeypatch.setattr(Progress, "stride", lambda *_: 70)  # however slow this machine is
    with tn.use_backend("numpy"):
        expected = trained(middle, 70)
    with tn.use_backend("double"), proving_kernels():
        for actual, wanted in zip(trained(middle, 70), expected, strict=True):
            assert_agree(actual, wanted)
    steps = [launches // min(driver.played) for launches in driver.played]
    assert (set(steps), sum(steps)) == (lengths, 2 * 70 - 1)  # all but the first
    assert driver.reordered


def test_a_change_waits_for_those_who_read_the_old_values(driver):
    @tn.jit
    def step(x):
        with tn.no_grad():
            total = x.sum()
            x += 1
        return total

    with tn.use_backend("double"):
        x = tn.Tensor(np.zeros(3), requires_grad=True)
        assert [step(x).item() for _ in range(4)] == [0, 3, 6, 9]
    assert driver.played == [2, 2, 2]
