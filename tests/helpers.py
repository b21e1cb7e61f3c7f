import os
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np

from tinynet import backend, own
from tinynet.compiler.function import Jitted
from tinynet.kernels import cpu, cuda
from tinynet.kernels.registry import Kernel
from tinynet.models.training import Loop

ROOT = Path(__file__).parents[1]


def assert_agree(actual, expected, tolerance=1e-5):
    """The relative L2 error is within `tolerance`."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert actual.shape == expected.shape
    error, size = np.linalg.norm(actual - expected), np.linalg.norm(expected)
    assert error <= tolerance * size, f"relative error {error / (size or 1):.1e}"


def assert_same_bits(first, second):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a, b)


def idx_bytes(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewritten(path, source, **changes):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members(source).items():
            archive.writestr(name, changes.get(name.split(".")[0], lambda same: same)(content))


def python(*arguments, cwd=ROOT, **environment):
    """Run a fresh interpreter, which must succeed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    return done


@contextmanager
def proving_kernels(*names):
    """Toy models get kernels too, and the block fails unless each named one ran in it."""
    ran, run = set(), Kernel.run
    assert set(names) <= set(" ".join([*cpu.KERNELS.values(), *cuda.KERNELS.values()]).split())

    def noting(kernel, *args):
        if (result := run(kernel, *args)) is not None:
            ran.add(kernel.name)
        return result

    with (
        mock.patch.object(backend, "wants_kernels", lambda *_: backend.mode.kernels),
        mock.patch.object(Kernel, "run", noting),
    ):
        yield
    assert ran >= set(names).intersection(backend.kernels), f"{set(names) - ran} did not run"


@contextmanager
def calls_of(owner, name):
    """Gives a list that gets the arguments of each call of a method, less `self`."""
    calls, method = [], getattr(owner, name)

    def noting(self, *args):
        calls.append(args)
        return method(self, *args)

    with mock.patch.object(owner, name, noting):
        yield calls


@contextmanager
def proving_compiled(skipped=False):
    """Unless the backend is numpy, a compiled program must run in the block: if `skipped`, with
    none of the Python that it came from."""
    with calls_of(Jitted, "replay") as replays, backend.setting(log=(programs := [])):
        yield
    assert (replays if skipped else programs or replays) or backend.name == "numpy"


def steps_in_python():
    return calls_of(Loop, "step")


def never_skipping():
    """Steps are still compiled, but all of their Python runs, as if a user had written it."""
    return mock.patch.object(own, "is_own", lambda thing: False)


class Spy:
    """A watcher that notes which ops and routines ran as kernels, and which did not."""

    def __init__(self):
        self.kernels, self.readable = [], []

    def forward(self, op, inputs, output, kernel):
        (self.kernels if kernel else self.readable).append(op.name)

    def backward(self, output, gradient, shares):
        pass

    def routine(self, function, args, kernel):
        (self.kernels if kernel else self.readable).append(function.__name__)
