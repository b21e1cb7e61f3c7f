"""JAX: the whole step under `jax.jit`, with the data already on the device."""

from functools import partial
from typing import Any

import jax
from jax import lax
from jax import numpy as jnp
from measure import Clock
from student.ops import EPSILON, Ops
from student.workloads import Workload


def conv(x: jax.Array, kernel: jax.Array, bias: jax.Array) -> jax.Array:
    axes = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=axes) + bias


def max_pool(x: jax.Array, size: int) -> jax.Array:
    window = 1, size, size, 1
    return lax.reduce_window(x, -jnp.inf, lax.max, window, window, "VALID")


def cross_entropy(labels: jax.Array, logits: jax.Array) -> jax.Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


OPS = Ops(
    jax.nn,
    jnp,
    conv=conv,
    max_pool=max_pool,
    embed=lambda table, x: table[x],
    cross_entropy=cross_entropy,
    layer_norm=lambda x, gain, shift: jax.nn.standardize(x, epsilon=EPSILON) * gain + shift,
    attention=lambda q, k, v, is_causal: jax.nn.dot_product_attention(q, k, v, is_causal=is_causal),
)


def run(workload: Workload, setting: list[str], clock: Clock) -> None:
    jax.config.update("jax_platforms", setting[0])
    jax.config.update("jax_default_matmul_precision", "highest")
    x, y = map(jnp.asarray, workload.data())
    weights, tree = jax.tree.flatten(workload.first_weights())
    rule = workload.rule

    @partial(jax.jit, donate_argnums=0)
    def step(state: Any, x: jax.Array, y: jax.Array, rows: jax.Array, noise: Any) -> Any:
        groups, t, total = state
        layers = tree.unflatten([w for w, *_ in groups])
        loss, slopes = jax.value_and_grad(workload.objective, 1)(
            OPS, layers, x[rows], y[rows], noise
        )
        pairs, rate = zip(groups, jax.tree.leaves(slopes)), rule.step_size(t)
        groups = [rule.formula(OPS, w, g, *slots, rate) for (w, *slots), g in pairs]
        return groups, t + 1, total + loss

    groups = [(jnp.array(w), *(jnp.zeros_like(w) for _ in rule.slots)) for w in weights]
    state = groups, jnp.ones(()), None

    def epoch() -> float:
        nonlocal state
        state = *state[:2], jnp.zeros(())
        for rows, noise in workload.batches():
            state = step(state, x, y, rows, noise)
        return float(state[2]) / workload.steps

    clock.train(epoch)
