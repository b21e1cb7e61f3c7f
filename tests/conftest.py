import functools

import numpy as np
import pytest
from helpers import proving_kernels

import tinynet as tn
from tinynet.backend import BackendError

tn.backend.KERNEL_PACKAGES["double"] = "cupy_double"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("in_ci"):
            item.add_marker("slow")


@functools.cache
def why_no_gpu():
    try:
        with tn.use_backend("cupy"):
            return None
    except BackendError as error:
        return f"needs a GPU: {error}"


def running_on(name):
    if name == "cupy" and why_no_gpu():
        pytest.skip(why_no_gpu())
    with tn.use_backend(name), proving_kernels():  # so that a toy model tests them too
        yield name


@pytest.fixture(params=["numpy", "numba", "cupy", "double"])
def backend(request):
    """Runs a test on each backend, and on a strict double of CuPy."""
    yield from running_on(request.param)


@pytest.fixture(params=["numba", "cupy"])
def kernel_backend(request):
    """Runs a test on each backend that has kernels."""
    yield from running_on(request.param)


@pytest.fixture(autouse=True)
def seeded():
    tn.utils.set_random_seed(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def digits():
    """2,560 real digits, scaled, with their labels."""
    (x, y), _ = tn.datasets.mnist.load_data()
    return x[:2560, ..., None].astype("float32") / 255, y[:2560]
