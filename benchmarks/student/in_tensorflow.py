"""TensorFlow: the whole step under `tf.function`, with or without XLA."""

from functools import partial

import tensorflow as tf
from measure import Clock
from student.ops import EPSILON, Ops
from student.workloads import Workload


def swapaxes(x: tf.Tensor, first: int, second: int) -> tf.Tensor:
    return tf.transpose(x, [{first: second, second: first}.get(i, i) for i in range(x.shape.rank)])


def dense(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    rows = tf.nn.bias_add(tf.reshape(x, (-1, x.shape[-1])) @ kernel, bias)
    return tf.reshape(rows, (*x.shape[:-1], -1))


def layer_norm(x: tf.Tensor, gain: tf.Tensor, shift: tf.Tensor) -> tf.Tensor:
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, -1, keepdims=True), shift, gain, EPSILON)


def cross_entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


OPS = Ops(  # it has no op for attention: Keras's layer is made of the same products
    tf.nn,
    tf,
    gelu=partial(tf.nn.gelu, approximate=True),
    sum=tf.reduce_sum,
    mean=tf.reduce_mean,
    swapaxes=swapaxes,
    conv=lambda x, kernel, bias: tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME"), bias),
    max_pool=lambda x, size: tf.nn.max_pool2d(x, size, size, "VALID"),
    embed=tf.gather,
    cross_entropy=cross_entropy,
    dense=dense,
    layer_norm=layer_norm,
)


def run(workload: Workload, setting: list[str], clock: Clock) -> None:
    x, y = workload.data()
    layers = tf.nest.map_structure(tf.Variable, workload.first_weights())
    weights, rule = tf.nest.flatten(layers), workload.rule
    groups = [(w, *(tf.Variable(tf.zeros_like(w)) for _ in rule.slots)) for w in weights]
    t, total = tf.Variable(0.0), tf.Variable(0.0)

    @tf.function(autograph=False, jit_compile="xla" in setting)
    def step(x: tf.Tensor, y: tf.Tensor, noise: tf.Tensor | None) -> None:
        with tf.GradientTape() as tape:
            loss = workload.objective(OPS, layers, x, y, noise)
        rate = rule.step_size(t.assign_add(1))
        for (w, *slots), g in zip(groups, tape.gradient(loss, weights)):
            news = rule.formula(OPS, w, tf.convert_to_tensor(g), *slots, rate)
            for old, new in zip((w, *slots), news):
                old.assign(new)
        total.assign_add(loss)

    def epoch() -> float:
        total.assign(0)
        for rows, noise in workload.batches():
            step(x[rows], y[rows], noise)
        return float(total) / workload.steps

    clock.train(epoch)
