"""Plain JAX for the GPU table: a whole epoch as one jitted `lax.scan`."""

import os
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from jax import lax
from jax import numpy as jnp
from measure import Clock
from workloads import Workload

import tinynet as tn

OPTIMIZERS = {
    "sgd": partial(optax.sgd, 0.01),
    "adam": partial(optax.adam, 0.001, eps=1e-7),
    "rmsprop": partial(optax.rmsprop, 0.001, eps=1e-7),
}


def logits(layers: list[Any], weights: list[Any], x: jax.Array, key: jax.Array | None) -> jax.Array:
    for i, (layer, own) in enumerate(zip(layers, weights)):
        match type(layer).__name__:
            case "Dense":
                x = x @ own[0] + own[1]
            case "Conv2D":
                axes, padding = ("NHWC", "HWIO", "NHWC"), layer.padding.upper()
                x = lax.conv_general_dilated(x, own[0], layer.strides, padding, None, None, axes)
                x += own[1]
            case "MaxPooling2D":
                size, strides = (1, *layer.pool_size, 1), (1, *layer.strides, 1)
                x = lax.reduce_window(x, -jnp.inf, lax.max, size, strides, "VALID")
            case "Flatten":
                x = x.reshape(len(x), -1)
            case "Dropout" if key is not None:
                keep = jax.random.bernoulli(jax.random.fold_in(key, i), 1 - layer.rate, x.shape)
                x = jnp.where(keep, x / (1 - layer.rate), 0)
        if getattr(layer, "activation", None) is tn.ops.relu:
            x = jax.nn.relu(x)
    return x


def run(task: str, workload: Workload, device: str, setting: list[str], clock: Clock) -> None:
    if "graphs" in setting:  # XLA leaves loops out of CUDA graphs unless asked
        os.environ["XLA_FLAGS"] = (
            "--xla_gpu_enable_command_buffer=FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,WHILE "
            "--xla_gpu_graph_min_graph_size=1"
        )
    jax.config.update("jax_default_matmul_precision", "default" if "tf32" in setting else "highest")
    unroll = 4 if "unrolled" in setting else 1
    layers = workload.blueprint().layers
    weights = [[jnp.asarray(w) for w in layer.get_weights()] for layer in layers]
    optimizer = OPTIMIZERS[workload.optimizer]()
    data = jnp.asarray(np.asarray(workload.x, np.float32)), jnp.asarray(workload.y.argmax(-1))

    def score(weights: Any, data: Any, rows: jax.Array, key: Any) -> tuple[jax.Array, jax.Array]:
        outputs, labels = logits(layers, weights, data[0][rows], key), data[1][rows]
        losses = optax.softmax_cross_entropy_with_integer_labels(outputs, labels)
        return losses.mean(), jnp.stack([losses.sum(), (outputs.argmax(1) == labels).sum()])

    def train(data: Any, carry: Any, rows: jax.Array) -> tuple[Any, None]:
        (weights, state, key), totals = carry
        key, now = jax.random.split(key)
        slopes, sums = jax.grad(score, has_aux=True)(weights, data, rows, now)
        changes, state = optimizer.update(slopes, state)
        return ((optax.apply_updates(weights, changes), state, key), totals + sums), None

    def test(data: Any, carry: Any, rows: jax.Array) -> tuple[Any, None]:
        return (carry[0], carry[1] + score(carry[0][0], data, rows, None)[1]), None

    @partial(jax.jit, static_argnums=0)
    def epoch(step: Any, data: Any, model: Any, order: jax.Array) -> tuple[Any, jax.Array]:
        whole = len(order) // workload.batch_size * workload.batch_size
        batches = order[:whole].reshape(-1, workload.batch_size)
        carry, _ = lax.scan(partial(step, data), (model, jnp.zeros(2)), batches, unroll=unroll)
        model, totals = step(data, carry, order[whole:])[0] if whole < len(order) else carry
        return model, totals / len(order)

    model = weights, optimizer.init(weights), jax.random.key(0)
    held_out, shuffler = (
        jnp.arange(workload.training_rows, len(workload.y)),
        np.random.default_rng(0),
    )
    while True:
        model, scores = epoch(train, data, model, shuffler.permutation(workload.training_rows))
        scores = [*scores.tolist(), *epoch(test, data, model, held_out)[1].tolist()]
        if clock.epoch_ended(dict(zip(("loss", "accuracy", "val_loss", "val_accuracy"), scores))):
            return
