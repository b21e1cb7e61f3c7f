"""Layers, losses and optimizers as a student writes them, once for all the libraries.

A layer's `call` takes the ops, the layer `w` and its input. `w` has the weights as attributes, and
`add_loss` and `noise`. In tinynet's `fit` it is a `tn.Layer`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from student.ops import Array, Ops

import tinynet as tn

Shape = tuple[int, ...]


class Part(NamedTuple):
    call: Callable[[Ops, Any, Array], Array]
    shapes: dict[str, Shape]  # of its weights
    shipped: Callable[[], tn.Layer] | None = None  # where a student would use tinynet's own layer


def affine(name: str, inputs: int, units: int) -> dict[str, Shape]:
    return {name: (inputs, units), f"{name}_bias": (units,)}


def norm(width: int) -> dict[str, Shape]:
    return {"gain": (width,), "shift": (width,)}


# ---- Layers that tinynet ships


def dense(inputs: int, units: int, activation: str | None = None) -> Part:
    def call(ops: Ops, w: Any, x: Array) -> Array:
        y = ops.dense(x, w.kernel, w.kernel_bias)
        return getattr(ops, activation)(y) if activation else y

    return Part(call, affine("kernel", inputs, units), lambda: tn.layers.Dense(units, activation))


def conv(channels: int, filters: int) -> Part:
    return Part(
        lambda ops, w, x: ops.relu(ops.conv(x, w.kernel, w.bias)),
        {"kernel": (3, 3, channels, filters), "bias": (filters,)},
        lambda: tn.layers.Conv2D(filters, 3, padding="same", activation="relu"),
    )


POOL = Part(lambda ops, w, x: ops.max_pool(x, 2), {}, tn.layers.MaxPooling2D)
FLATTEN = Part(lambda ops, w, x: ops.reshape(x, (x.shape[0], -1)), {}, tn.layers.Flatten)

# ---- The student's own layers

MEAN_OVER_TIME = Part(lambda ops, w, x: ops.mean(x, 1), {})


def layer_norm(width: int) -> Part:
    return Part(lambda ops, w, x: ops.layer_norm(x, w.gain, w.shift), norm(width))


def batch_norm_tanh(width: int) -> Part:
    return Part(lambda ops, w, x: ops.tanh(ops.standardize(x, 0) * w.gain + w.shift), norm(width))


def embedding(words: int, width: int) -> Part:
    return Part(lambda ops, w, x: ops.embed(w.table, x), {"table": (words, width)})


def positions(time: int, width: int) -> Part:
    return Part(lambda ops, w, x: x + w.places, {"places": (time, width)})


def gated(inputs: int, units: int) -> Part:
    def call(ops: Ops, w: Any, x: Array) -> Array:
        gate = ops.silu(ops.dense(x, w.gate, w.gate_bias))
        return ops.layer_norm(gate * ops.dense(x, w.value, w.value_bias), w.gain, w.shift)

    return Part(call, affine("gate", inputs, units) | affine("value", inputs, units) | norm(units))


def attention(width: int, heads: int, is_causal: bool = False) -> Part:
    def call(ops: Ops, w: Any, x: Array) -> Array:
        packed = ops.dense(ops.layer_norm(x, w.gain, w.shift), w.qkv, w.qkv_bias)
        by_head = (x.shape[0], x.shape[1], heads, width // heads)
        q, k, v = (ops.reshape(each, by_head) for each in ops.split(packed, 3, -1))
        mixed = ops.reshape(ops.attention(q, k, v, is_causal), x.shape)
        return x + ops.dense(mixed, w.out, w.out_bias)

    return Part(call, norm(width) | affine("qkv", width, 3 * width) | affine("out", width, width))


def feed_forward(width: int, hidden: int, across_time: int = 0) -> Part:
    """A residual MLP. Given the number of time steps, it mixes those instead of the channels."""

    def call(ops: Ops, w: Any, x: Array) -> Array:
        h = ops.layer_norm(x, w.gain, w.shift)
        h = ops.swapaxes(h, 1, 2) if across_time else h
        h = ops.dense(ops.gelu(ops.dense(h, w.up, w.up_bias)), w.down, w.down_bias)
        return x + (ops.swapaxes(h, 1, 2) if across_time else h)

    mixed = across_time or width
    return Part(call, norm(width) | affine("up", mixed, hidden) | affine("down", hidden, mixed))


def squeeze_excite(channels: int) -> Part:
    def call(ops: Ops, w: Any, x: Array) -> Array:
        squeezed = ops.relu(ops.dense(ops.mean(x, (1, 2)), w.down, w.down_bias))
        return x * ops.sigmoid(ops.dense(squeezed, w.up, w.up_bias))[:, None, None, :]

    few = channels // 4
    return Part(call, affine("down", channels, few) | affine("up", few, channels))


def gated_cell(inputs: int, units: int) -> Part:
    def call(ops: Ops, w: Any, x: Array) -> Array:
        h = ops.tanh(ops.dense(x[:, 0], w.new, w.new_bias))
        for t in range(1, x.shape[1]):
            now = x[:, t]
            keep = ops.sigmoid(ops.dense(now, w.keep, w.keep_bias) + h @ w.keep_state)
            new = ops.tanh(ops.dense(now, w.new, w.new_bias) + h @ w.new_state)
            h = keep * h + (1 - keep) * new
        return h

    states = {"keep_state": (units, units), "new_state": (units, units)}
    return Part(call, affine("keep", inputs, units) | affine("new", inputs, units) | states)


def radial(inputs: int, centres: int) -> Part:
    def call(ops: Ops, w: Any, x: Array) -> Array:
        distances = ops.sum((x[:, None, :] - w.centres) ** 2, -1)
        return ops.exp(-distances * ops.exp(w.log_sharpness) / inputs)

    return Part(call, {"centres": (centres, inputs), "log_sharpness": (centres,)})


def sample(ops: Ops, w: Any, x: Array) -> Array:
    mean, log_variance = ops.split(x, 2, -1)
    divergence = 0.5 * ops.sum(mean**2 + ops.exp(log_variance) - 1 - log_variance, -1)
    w.add_loss(ops.mean(divergence, 0))
    return mean + ops.exp(0.5 * log_variance) * w.noise(x.shape[0])


def highway(width: int) -> Part:
    def call(ops: Ops, w: Any, x: Array) -> Array:
        gate = ops.sigmoid(ops.dense(x, w.gate, w.gate_bias))
        return gate * ops.relu(ops.dense(x, w.kernel, w.kernel_bias)) + (1 - gate) * x

    return Part(call, affine("gate", width, width) | affine("kernel", width, width))


def experts(count: int, width: int, hidden: int) -> Part:
    def call(ops: Ops, w: Any, x: Array) -> Array:
        shares = ops.softmax(ops.dense(x, w.router, w.router_bias), -1)
        answers = [ops.relu(x @ getattr(w, up)) @ getattr(w, down) for up, down in names]
        return ops.sum(ops.stack(answers, 1) * shares[:, :, None], 1)

    names = [(f"up_{i}", f"down_{i}") for i in range(count)]
    shapes = affine("router", width, count)
    for up, down in names:
        shapes |= {up: (width, hidden), down: (hidden, width)}
    return Part(call, shapes)


# ---- Losses, from the targets and the logits to one number


def cross_entropy(ops: Ops, labels: Array, logits: Array) -> Array:
    return ops.cross_entropy(labels, logits)


def focal(ops: Ops, one_hot: Array, logits: Array) -> Array:
    log_p = ops.log_softmax(logits, -1)
    return ops.mean(-ops.sum(one_hot * (1 - ops.exp(log_p)) ** 2 * log_p, -1), 0)


def reconstruction(ops: Ops, pixels: Array, logits: Array) -> Array:
    return ops.mean(ops.sum(ops.softplus(logits) - pixels * logits, -1), 0)


# ---- Optimizers. tinynet and PyTorch use their own Adam, and not this one.


class Rule(NamedTuple):
    formula: Callable[..., tuple[Array, ...]]  # (ops, w, g, *slots, rate) -> (w, *slots)
    slots: tuple[str, ...]
    rate: float

    def step_size(self, t: Array) -> Array:
        """At step `t`, counting from 1."""
        return self.rate * (1 - 0.999**t) ** 0.5 / (1 - 0.9**t) if self is ADAM else self.rate


def adam(ops: Any, w: Array, g: Array, mean: Array, square: Array, rate: Array) -> Array:
    mean, square = 0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * g * g
    return w - rate * mean / (ops.sqrt(square) + ADAM_EPSILON), mean, square


def adabelief(ops: Any, w: Array, g: Array, mean: Array, spread: Array, rate: Array) -> Array:
    mean = 0.9 * mean + 0.1 * g
    spread = 0.99 * spread + 0.01 * (g - mean) ** 2
    return w - rate * mean / ops.sqrt(spread + 1e-12), mean, spread


ADAM_EPSILON = 1e-9  # small, because PyTorch adds it after the correction and the others before
ADAM = Rule(adam, ("mean", "square"), 0.001)
ADABELIEF = Rule(adabelief, ("mean", "spread"), 0.001)
SGD = Rule(lambda ops, w, g, rate: (w - rate * g,), (), 0.1)
