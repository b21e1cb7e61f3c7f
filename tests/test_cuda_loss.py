"""The GPU's cross-entropy, run on the host."""

import numpy as np
from helpers import proving_kernels
from host_gpu import needs_sanitizers, running_on_the_host

import tinynet as tn


@needs_sanitizers
def test_a_masked_class_costs_nothing(rng, tmp_path):
    logits, labels = rng.normal(size=(4, 5)).astype("float32"), np.float32([0, 1, 2, 3])
    logits[1:, 4] = logits[3, 3] = -np.inf
    with running_on_the_host(tmp_path), proving_kernels("softmax_crossentropy"):
        losses = tn.ops.softmax_crossentropy(labels, logits).numpy()
    with tn.use_backend("numpy"):
        wanted = tn.ops.sparse_categorical_crossentropy(labels, logits, from_logits=True).numpy()
    assert np.isfinite(wanted[:3]).all()
    np.testing.assert_allclose(losses, wanted, rtol=1e-5)
