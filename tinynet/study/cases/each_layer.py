"""A case or more for each layer, as it runs in training. The check covers its weights too."""

import functools
from typing import Any

import numpy as np

from tinynet import layers, nests, ops
from tinynet.autodiff import Shape, Tensor
from tinynet.backend import setting
from tinynet.layers.symbolic import Symbol
from tinynet.study.cases import Case

ROWS, IMAGES, VOLUMES = (2, 5, 2), (2, 4, 5, 2), (1, 3, 4, 3, 2)
BY_RANK = {1: ROWS, 2: IMAGES, 3: VOLUMES}


def case(
    kind: str,
    inputs: list[Shape],
    *args: object,
    fixed: np.ndarray | None = None,
    options: dict[str, object] | None = None,
    **named: object,
) -> Case:
    """`fixed` is an input that has no gradient, for a layer that takes no other. A layer that has
    `options` for its call takes its inputs one by one, and not in a list."""

    def arguments(given: tuple[Any, ...]) -> tuple[Any, ...]:
        if kind.endswith("Cell"):
            return given[0], list(given[1:])
        return (list(given),) if len(given) > 1 and options is None else given

    @functools.cache
    def built(*shapes: Shape) -> layers.Layer:
        layer = getattr(layers, kind)(*args, **named, name=kind)
        layer(*arguments(tuple(map(Symbol, shapes))))
        rng = np.random.default_rng(0)  # a bias of 0 or a scale of 1 could hide a fault
        with setting(undo=None):  # or a trial that was the first to call it would undo this
            for weight in layer.trainable_weights:
                weight.assign(rng.normal(0, 0.5, weight.shape))
                # It adds the same to all of a query's scores, so its slope is only rounding.
                weight.trainable = not weight.path.endswith("/key/bias")
        return layer

    def run(*xs: Tensor) -> Tensor:
        xs = xs or (Tensor(fixed),)
        outputs = built(*(x.shape for x in xs))(*arguments(xs), **(options or {}), training=True)
        return ops.concatenate([y.reshape(-1) for y in nests.flatten(outputs)])

    return Case(run, *inputs)


LAYER_CASES: dict[str, list[Case]] = {}


def add(kind: str, *args: Any, **named: Any) -> None:
    LAYER_CASES.setdefault(kind, []).append(case(kind, *args, **named))


add("Dense", [(3, 4)], 5, "tanh")
add("Dense", [ROWS], 3, use_bias=False)
add("Activation", [(3, 4)], "softmax")
add("Dropout", [(3, 4)], 0.4, seed=1)
add("Flatten", [IMAGES])
add("Reshape", [IMAGES], (-1, 4))
add("Rescaling", [IMAGES], 0.5, 1)
add("Softmax", [ROWS])
add("ReLU", [ROWS], max_value=1, negative_slope=0.1)
add("LeakyReLU", [ROWS])
add("BatchNormalization", [IMAGES])
add("LayerNormalization", [(2, 3, 4)])
add("LayerNormalization", [IMAGES], (1, 3), center=False)
add("GroupNormalization", [(2, 3, 2, 6)], 2)
add("MultiHeadAttention", [(2, 3, 4)] * 2, 2, 3, options={"use_causal_mask": True})
add(
    *("MultiHeadAttention", [(2, 3, 4), ROWS, (2, 5, 3)], 2, 3, 2, 0.3, False, (2, 2)),
    options={"attention_mask": np.tri(3, 5, -1, bool), "return_attention_scores": True},
    seed=1,
)
add("Embedding", [], 5, 3, fixed=np.array([[0.0, 3, 3], [4, 0, 1]]))
add("UpSampling1D", [ROWS], 3)
add("UpSampling2D", [IMAGES], (2, 3))
add("ZeroPadding2D", [IMAGES], ((1, 0), (2, 1)))
add("Permute", [IMAGES], (2, 3, 1))
add("Dot", [ROWS, (2, 3, 5)], (1, 2), normalize=True)
add("Dot", [(3, 4), (3, 4)], 1)
add("PReLU", [ROWS], shared_axes=1)
add("Identity", [ROWS])
add("UnitNormalization", [ROWS])
add("ELU", [ROWS], 0.5)
add("Normalization", [ROWS], mean=(1, -2), variance=(4, 0.5))
add("ActivityRegularization", [ROWS], 0.1, 0.2)
add("Resizing", [IMAGES], 3, 7)
add("CenterCrop", [IMAGES], 3, 2)
add("RandomCrop", [IMAGES], 2, 3, seed=1)
for tone in ("RandomBrightness", "RandomContrast"):
    add(tone, [IMAGES], 0.3, (-1, 1), seed=1)
for noise in ("GaussianNoise", "GaussianDropout", "AlphaDropout"):
    add(noise, [ROWS], 0.3, seed=1)
for rank in (1, 2):
    add(f"DepthwiseConv{rank}D", [BY_RANK[rank]], 2, 2, "same", depth_multiplier=2)
    add(f"SeparableConv{rank}D", [BY_RANK[rank]], 3, 2, activation="tanh")
add("RandomFlip", [IMAGES], seed=1)
add("RandomRotation", [IMAGES], 0.2, seed=1)
add("RandomTranslation", [IMAGES], 0.3, 0.3, seed=1)
add("RandomZoom", [IMAGES], 0.3, seed=1)
for rank, shape in BY_RANK.items():
    add(f"Conv{rank}D", [shape], 3, 2, strides=2, padding="same", activation="tanh")
    add(f"Conv{rank}DTranspose", [shape], 2, 3, strides=2, padding="same")
    add(f"SpatialDropout{rank}D", [shape], 0.4, seed=1)
    add(f"ZeroPadding{rank}D", [shape], 1)
    add(f"Cropping{rank}D", [shape], 1)
    for pooling in ("MaxPooling", "AveragePooling"):
        add(f"{pooling}{rank}D", [shape], 2, padding="same")
        add(f"Global{pooling}{rank}D", [shape])
for merge in ("Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract"):
    add(merge, [ROWS, ROWS])
for recurrent in ("SimpleRNN", "LSTM", "GRU"):
    add(recurrent, [(2, 3, 2)], 2)
    add(recurrent, [(2, 3, 2)], 2, return_sequences=True, return_state=True, dropout=0.3, seed=1)
add("Masking", [ROWS])
add("RepeatVector", [(3, 4)], 2)
add("Lambda", [ROWS], lambda x: x * x)
add("TimeDistributed", [ROWS], layers.Dense(3, "tanh", name="each_step"))
add("SimpleRNNCell", [(2, 4), (2, 3)], 3)
add("LSTMCell", [(2, 4), (2, 3), (2, 3)], 3)
add("GRUCell", [(2, 4), (2, 3)], 3)
add("RNN", [(2, 3, 2)], layers.LSTMCell(2, name="cell"), return_sequences=True, return_state=True)
add("Bidirectional", [ROWS], layers.LSTM(3, return_sequences=True, name="each_way"))
for kind, activation in (("LSTM", "tanh"), ("GRU", "tanh"), ("SimpleRNN", "softplus")):
    real_steps = {"mask": np.array([[0, 1, 0, 1, 1], [1, 1, 1, 0, 0]], bool)}
    add(kind, [ROWS], 3, activation, return_sequences=True, return_state=True, options=real_steps)
