"""The whole fast path in one test, which is short enough for an emulated CPU."""

import threading

import numpy as np
import pytest
from helpers import assert_agree, proving_compiled, proving_kernels

import tinynet as tn
from tinynet import layers


def trained(x, y):
    """The losses, the predictions, and how far each weight has moved."""
    tn.utils.set_random_seed(0)
    stack = [layers.Conv2D(16, 3, activation="relu"), layers.MaxPooling2D(), layers.Flatten()]
    model = tn.Sequential([tn.Input(x.shape[1:]), *stack, layers.Dense(10, "softmax")])
    model.compile(tn.optimizers.SGD(0.1, momentum=0.9), "sparse_categorical_crossentropy")
    before = model.get_weights()
    losses = model.fit(x, y, batch_size=64, epochs=3, verbose=0).history["loss"]
    return [losses, model.predict(x, 64, verbose=0), *map(np.subtract, model.get_weights(), before)]


@pytest.mark.in_ci
def test_a_convolution_and_a_dense_layer_train_as_on_numpy(digits):
    x, y = (part[:256] for part in digits)
    with tn.use_backend("numpy"):
        expected = trained(x, y)
    with tn.use_backend("numba"), proving_kernels("conv_block", "affine"), proving_compiled():
        found = trained(x, y)
    for ours, theirs in zip(found, expected, strict=True):
        assert_agree(ours, theirs, 1e-4)
    assert found[0][-1] < found[0][0] / 2

    from tinynet.kernels.cpu.machine.team import THREADS, team

    assert sum(map(threading.Thread.is_alive, team.helpers)) == THREADS - 1
