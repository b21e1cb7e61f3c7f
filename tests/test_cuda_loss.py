"""The GPU's cross-entropy, run on the host as if a warp had one lane."""

from pathlib import Path

import numpy as np
from host_gpu import built, needs_gpp

import tinynet as tn
from tinynet.kernels import cuda


@needs_gpp
def test_a_masked_class_costs_nothing(rng, tmp_path):
    common, loss = (
        (Path(cuda.__file__).parent / f"{n}.cuh").read_text() for n in ("common", "loss")
    )
    common = common.replace("x += __shfl_xor_sync(~0u, x, step)", "")
    common = common.replace("__shfl_xor_sync(~0u, x, step)", "x")
    loss = loss.replace("thread_number() / 32", "thread_number()").replace("% 32", "% 1")
    launch = built(common + loss.replace("j += 32", "j++"), tmp_path)
    logits, labels = rng.normal(size=(4, 5)).astype("float32"), np.float32([0, 1, 2, 3])
    logits[1:, 4] = logits[3, 3] = -np.inf
    losses, slopes = np.zeros(4, "float32"), np.zeros_like(logits)
    launch("crossentropy", 4, losses, slopes, labels, 1, logits, 4, 5)
    with tn.use_backend("numpy"):
        wanted = tn.ops.sparse_categorical_crossentropy(labels, logits, from_logits=True).numpy()
    assert np.isfinite(wanted[:3]).all()
    np.testing.assert_allclose(losses, wanted, rtol=1e-5)
