"""Random layer stacks and expression graphs. Each choice comes from `r`, a `random.Random`."""

import copy
import math
from functools import partial

import numpy as np

import tinynet as tn
from tinynet import layers, ops

WIDTHS = [1, 2, 3, 5, 8, 15, 16, 17, 32, 33, 47, 64, 70]  # around each vector width
ACTIVATIONS = [None, "relu", "relu", "tanh", "sigmoid"]
MOST_VALUES = 12_000  # in one example, after any layer
RATES = [0, 0.3]
SHAPES = [  # of one example: the lengths that each axis may have
    [[*WIDTHS, 259, 784, 3001]],
    *[[range(1, 21), WIDTHS]] * 2,
    *[[range(1, 15), range(1, 15), WIDTHS]] * 2,
    [range(6, 13), range(6, 13), [43, 48, 64]],
    [*[range(1, 6)] * 3, WIDTHS],
]


def random_array(r, rng, shape):
    density = r.choice([1, 1, 0.3, 0.05])
    return np.asarray(rng.normal(size=shape) * (rng.random(shape) < density), "float32")


def with_random_layout(r):
    """A function that gives a tensor's values again, often at other strides."""
    return r.choice(
        [
            lambda x: x,
            lambda x: x,
            lambda x: ops.stack([x, x], -1)[..., 0],
            lambda x: x.T.reshape(-1).reshape(x.shape[::-1]).T,
            lambda x: (x[::-1] * 1)[::-1] if x.ndim else x,
        ]
    )


# ---- Layer stacks. A family takes one example's shape, and gives layers as (name, settings).


def each_axis(r, shape, most):
    return tuple(r.randint(1, most) for _ in shape[:-1])


def window(r, shape, most=5):
    size, padding = each_axis(r, shape, most), r.choice(["valid", "same"])
    if padding == "valid":
        size = tuple(map(min, size, shape))
    return size, {"padding": padding, "strides": r.choice([1, each_axis(r, shape, 3)])}


def weighted(r):
    return {"activation": r.choice(ACTIVATIONS), "use_bias": r.random() < 0.8}


def dense(r, shape):
    units = r.choice([*WIDTHS, 130, 301])
    return [("Dense", {"units": units, **weighted(r)}), *r.choice([[], dropout(r, shape)])]


def convolution(r, shape, suffix=""):
    size, settings = window(r, shape, 5 if len(shape) < 4 else 3)
    if settings["strides"] == 1 and r.random() < 0.4:
        room = (max(1, (n - 1) // max(k - 1, 1)) for n, k in zip(shape, size))
        settings["dilation_rate"] = tuple(map(min, each_axis(r, shape, 3), room))
    settings |= {"filters": r.choice(WIDTHS), "kernel_size": size, **weighted(r)}
    return [(f"Conv{len(shape) - 1}D{suffix}", settings)]


def conv_block(r, shape):
    """What the compiler joins. Wide 3x3 convolutions go to Winograd, narrow ones to planes."""
    settings = {"filters": r.choice([1, 2, 7, 48, 64, 75]), "kernel_size": 3, **weighted(r)}
    settings["padding"] = "same" if min(shape[:-1]) < 4 else r.choice(["valid", "same"])
    pool = [(f"MaxPooling{len(shape) - 1}D", {"pool_size": 2})] * (min(shape[:-1]) > 1)
    return [(f"Conv{len(shape) - 1}D", settings), *pool[: r.randint(0, 1)], *dropout(r, shape)]


def pooling(r, shape):
    kind, (size, settings) = r.choice(["Max", "Average"]), window(r, shape, 3)
    if r.random() < 0.2:
        return [(f"Global{kind}Pooling{len(shape) - 1}D", {})]
    return [(f"{kind}Pooling{len(shape) - 1}D", {"pool_size": size, **settings})]


def dropout(r, shape):
    return [("Dropout", {"rate": r.choice(RATES)})]


def normalization(r, shape):
    settings = {"center": r.random() < 0.8, "scale": r.random() < 0.8}
    return [("BatchNormalization", settings), ("Activation", {"activation": r.choice(ACTIVATIONS)})]


def pointwise(r, shape):
    rescaling = ("Rescaling", {"scale": 0.5, "offset": -0.2})
    capped = ("ReLU", {"max_value": 1.0, "negative_slope": 0.1})
    return [r.choice([("ReLU", {}), capped, ("LeakyReLU", {}), ("Softmax", {}), rescaling])]


def reshaping(r, shape):
    return [r.choice([("Flatten", {}), ("Reshape", {"target_shape": (-1, shape[-1])})])]


def recurrent(r, shape):
    settings = {"units": r.choice(WIDTHS), "activation": r.choice(["tanh", "tanh", "relu"])}
    settings |= {flag: r.random() < 0.6 for flag in ("use_bias", "return_sequences")}
    settings |= {"dropout": r.choice(RATES), "recurrent_dropout": r.choice(RATES)}
    kind = r.choice(["SimpleRNN", "LSTM", "GRU"])
    return [(kind, {**settings, "go_backwards": r.random() < 0.3})] * (shape[0] <= 20)


def resizing(r, shape):
    if len(shape) == 2:
        return [("UpSampling1D", {"size": r.randint(1, 3)})]
    interpolation = r.choice(["nearest", "bilinear"])
    larger = ("UpSampling2D", {"size": each_axis(r, shape, 3), "interpolation": interpolation})
    margins = tuple((r.randint(0, 2), r.randint(0, 2)) for _ in range(2))
    return [r.choice([larger, ("ZeroPadding2D", {"padding": margins})])]


def augmentation(r, shape):
    filling = {"fill_mode": r.choice(["reflect", "wrap", "constant", "nearest"])}
    moves = [
        ("RandomFlip", {}),
        ("RandomRotation", {"factor": 0.4, **filling}),
        ("RandomZoom", {"height_factor": 0.5, **filling}),
        ("RandomTranslation", {"height_factor": 0.6, "width_factor": 0.3, **filling}),
    ]
    return [r.choice(moves)]


ANY_RANK = [dense, dropout, normalization, pointwise, reshaping]
SPATIAL = [convolution, convolution, conv_block, pooling, partial(convolution, suffix="Transpose")]
FAMILIES = {  # by the number of an example's axes
    1: [dense, dense, *ANY_RANK],
    2: [recurrent, recurrent, recurrent, *SPATIAL, resizing, *ANY_RANK],
    3: [*[conv_block] * 4, *SPATIAL, resizing, augmentation, augmentation, *ANY_RANK],
    4: [*SPATIAL, *ANY_RANK],
}


class Stack:
    """A model and a batch for it. As a function, it takes `arrays`: the batch and the weights."""

    def __init__(self, r):
        tn.utils.set_random_seed(seed := r.randrange(2**16))
        rng, self.steps = np.random.default_rng(seed), []
        shape = tuple(map(r.choice, r.choice(SHAPES)))
        has_ids = len(shape) == 2 and r.random() < 0.3
        inputs = x = tn.Input(shape[:1] if has_ids else shape)
        if has_ids:
            x = self.apply([("Embedding", {"input_dim": 11, "output_dim": shape[-1]})], x)
        seen = [x]
        for _ in range(r.randint(1, 4)):
            x = self.apply(r.choice(FAMILIES[x.ndim - 1])(r, x.shape[1:]), x)
            alike = [y for y in seen if y.shape == x.shape]
            if alike and r.random() < 0.3:
                merge = r.choice(["Add", "Average", "Concatenate", "Multiply", "Subtract"])
                self.steps.append(merge)
                x = getattr(layers, merge)()([r.choice(alike), x])
            seen.append(x)
        self.model = tn.Model(inputs, layers.Activation(None)(x))

        most_rows = 40_000 // max(math.prod(y.shape[1:]) for y in seen)
        batch = (max(1, min(most_rows, r.choice([1, 2, 7, 33, 130, 300]))), *inputs.shape[1:])
        self.x = (
            np.float32(rng.integers(11, size=batch)) if has_ids else random_array(r, rng, batch)
        )
        self.has_ids, self.training, self.layout = has_ids, r.random() < 0.8, with_random_layout(r)
        weights = [w.numpy() for w in self.model.trainable_weights]
        # A bias of 0 or a scale of 1 could hide a fault.
        weights = [w + np.float32(rng.normal(0, 0.2, w.shape)) * (w.ndim == 1) for w in weights]
        self.arrays = [self.x] * (not has_ids) + weights

    def apply(self, steps, x):
        y = x
        for name, settings in steps:
            if y.shape[-1] == 1 and "softmax" in f"{name} {settings}".lower():  # which is refused
                return x
            y = getattr(layers, name)(**settings)(y)
            if math.prod(y.shape[1:]) > MOST_VALUES:
                return x
        self.steps += steps
        return y

    def __call__(self, arrays):
        """The output, and the tensors that hold `arrays`."""
        model = copy.deepcopy(self.model)  # so every call draws the same masks
        weights = model.trainable_weights
        for weight, array in zip(weights[::-1], arrays[::-1]):
            weight._data = array  # `assign` would keep it float32
        x = tn.Tensor(self.x) if self.has_ids else tn.Tensor(arrays[0], requires_grad=True)
        return model(self.layout(x), training=self.training), [x] * (not self.has_ids) + weights

    def __repr__(self):
        return f"{self.x.shape}, training={self.training}: {self.steps}"


# ---- Expression graphs


def bounded(x):
    return ops.tanh(x) + 2


UNARY = [
    *(ops.relu, ops.tanh, ops.sigmoid, ops.sin, ops.cos, ops.abs, ops.negative, ops.square),
    *(ops.leaky_relu, ops.elu, ops.gelu, ops.silu, ops.softplus, ops.softsign, ops.transpose),
    lambda x: ops.exp(bounded(x)),
    lambda x: ops.log(bounded(x)),
    lambda x: ops.sqrt(bounded(x)),
]
ALONG_AN_AXIS = [
    *(ops.sum, ops.mean, ops.max, ops.min, ops.var, ops.logsumexp),
    *(ops.softmax, ops.log_softmax, ops.flip),
    lambda x, axis: ops.concatenate([x, x * x], axis),
    lambda x, axis: ops.swapaxes(x, axis, -1),
    lambda x, axis: ops.take(x, [0, x.shape[axis] - 1, 0], axis),
    lambda x, axis: x[(slice(None),) * axis + (slice(None, None, -2),)],
    lambda x, axis: ops.pad(x, [(1, 2) if i == axis else (0, 0) for i in range(x.ndim)]),
]
BINARY = [
    *(ops.add, ops.add, ops.subtract, ops.multiply, ops.maximum, ops.minimum),
    lambda a, b: a / bounded(b),
    lambda a, b: bounded(a) ** ops.sin(b),
]


class Expression:
    """Ops on `arrays` and on each other's results, of which any may be used more than once."""

    has_ids = False

    def __init__(self, r):
        rng = np.random.default_rng(r.randrange(2**16))
        self.arrays, self.steps, shapes = [], [], []

        def add_step(function, *operands):
            self.steps.append((function, operands))
            with tn.use_backend("numpy"):
                shapes.append(function(*(tn.Tensor(np.ones(shapes[i])) for i in operands)).shape)
            return len(shapes) - 1

        def add_input(shape):
            self.arrays.append(random_array(r, rng, shape))
            self.steps.append((None, ()))
            shapes.append(shape)
            return add_step(with_random_layout(r), len(shapes) - 1)

        sizes = r.choice(
            [[], [WIDTHS], [[*WIDTHS, 300], [*WIDTHS, 259]], [range(1, 6), WIDTHS] * 2]
        )
        last = add_input(tuple(r.choice(each) for each in sizes[:3]))
        for _ in range(r.randint(1, 7)):
            shape, kind = shapes[last], r.choice(["unary", "binary", "axis", "product"])
            if kind == "binary":
                alike = [i for i, other in enumerate(shapes) if other == shape]
                narrower = tuple(r.choice([n, n, 1]) for n in shape[r.randint(0, len(shape)) :])
                other = r.choice(alike) if r.random() < 0.5 else add_input(narrower)
                last = add_step(r.choice(BINARY), *r.sample([last, other], 2))
            elif kind == "unary" or not shape or math.prod(shape) > 40_000:
                last = add_step(r.choice(UNARY), last)
            elif kind == "axis":
                last = add_step(
                    partial(r.choice(ALONG_AN_AXIS), axis=r.randrange(len(shape))), last
                )
            else:
                other = add_input((shape[-1], *r.choice([(), *[(r.choice(WIDTHS),)] * 3])))
                last = add_step(lambda a, b: a @ b / math.sqrt(len(b)), last, other)

    def __call__(self, arrays):
        inputs, values = [tn.Tensor(x, requires_grad=True) for x in arrays], []
        unused = iter(inputs)
        for function, operands in self.steps:
            values.append(function(*(values[i] for i in operands)) if function else next(unused))
        return values[-1], inputs

    def __repr__(self):
        return f"{[x.shape for x in self.arrays]}: {self.steps}"
