"""What `own.py` times: a dozen networks for `fit`, and two for a loop by hand."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from student import parts
from student.ops import Array, Ops
from student.parts import FLATTEN, MEAN_OVER_TIME, POOL, Part, Shape, dense

import tinynet as tn

Data = tuple[np.ndarray, np.ndarray]
rng = np.random.default_rng(0)  # for shuffles and noise


class PlainLayer:
    """What a part's `call` needs of a layer."""

    def __init__(self, weights: dict[str, Array], losses: list[Array], drawn: Array) -> None:
        self.losses, self.drawn = losses, drawn
        for name, w in weights.items():
            setattr(self, name, w)

    def add_loss(self, loss: Array) -> None:
        self.losses.append(loss)

    def noise(self, rows: int) -> Array:
        return self.drawn


@dataclass(frozen=True)
class Workload:
    stack: list[Part]
    source: Callable[[int], Data]  # gives this many rows
    batch_size: int
    steps: int  # in an epoch: about a third of a second for the fastest peer on two cores
    loss: Callable[[Ops, Array, Array], Array] = parts.cross_entropy
    rule: parts.Rule = parts.ADAM
    noise: Callable[[int], np.ndarray] | None = None  # draws it for this many rows
    by_hand: bool = False  # tinynet trains it in a loop under `tn.jit`, and not through `fit`

    def data(self) -> Data:
        return self.source(self.steps * self.batch_size)

    def shuffled(self) -> np.ndarray:
        """The rows of each batch of an epoch."""
        return rng.permutation(self.steps * self.batch_size).reshape(self.steps, -1)

    def batches(self) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """The same, each with its noise."""
        return ((rows, self.noise and self.noise(len(rows))) for rows in self.shuffled())

    def first_weights(self) -> list[dict[str, np.ndarray]]:
        source = np.random.default_rng(0)

        def initial(name: str, shape: Shape) -> np.ndarray:
            if len(shape) == 1:
                return np.full(shape, name == "gain", np.float32)
            fan_in = shape[-1] if name == "table" else math.prod(shape[:-1])
            return source.normal(0, fan_in**-0.5, shape).astype(np.float32)

        return [{k: initial(k, shape) for k, shape in part.shapes.items()} for part in self.stack]

    def objective(
        self, ops: Ops, weights: Sequence[dict[str, Array]], x: Array, y: Array, noise: Array = None
    ) -> Array:
        """The loss of a batch, without any library's layers."""
        added: list[Array] = []
        for part, own in zip(self.stack, weights):
            x = part.call(ops, PlainLayer(own, added, noise), x)
        return sum(added, self.loss(ops, y, x))


def digits(shape: Shape, rows: int) -> Data:
    x, y = (np.take(each, range(rows), 0, mode="wrap") for each in tn.datasets.mnist.load_data()[0])
    return x.reshape(rows, *shape).astype(np.float32) / 255, y.astype(np.int32)


def one_hot_digits(rows: int) -> Data:
    x, y = digits((784,), rows)
    return x, np.eye(10, dtype=np.float32)[y]


def normal(shape: Shape, rows: int) -> Data:
    source = np.random.default_rng(0)
    x = source.standard_normal((rows, *shape), np.float32)
    return x, source.integers(10, size=rows, dtype=np.int32)


def tokens(words: int, time: int, classes: int, label_shape: Shape, rows: int) -> Data:
    draw = partial(np.random.default_rng(0).integers, dtype=np.int32)
    return draw(words, size=(rows, time)), draw(classes, size=(rows, *label_shape))


def classifier(width: int, *stack: Part) -> list[Part]:
    return [*stack, dense(width, 10)]


FLAT_DIGITS, DIGIT_ROWS = partial(digits, (784,)), partial(digits, (28, 28))
MLP = classifier(128, dense(784, 256, "relu"), dense(256, 128, "relu"))
ENCODER_BLOCK = [parts.attention(64, 4), parts.feed_forward(64, 128)]
MIXER_BLOCK = [parts.feed_forward(64, 64, across_time=28), parts.feed_forward(64, 256)]
GPT_BLOCK = [parts.attention(128, 4, is_causal=True), parts.feed_forward(128, 512)]

WORKLOADS = {
    "gated": Workload(
        classifier(128, parts.gated(784, 128), parts.gated(128, 128)), FLAT_DIGITS, 128, 200
    ),
    "attention": Workload(
        classifier(64, dense(28, 64), parts.positions(28, 64), *2 * ENCODER_BLOCK, MEAN_OVER_TIME),
        DIGIT_ROWS,
        batch_size=64,
        steps=20,
    ),
    "squeeze-excite": Workload(
        [
            *(parts.conv(3, 16), parts.squeeze_excite(16), POOL),
            *(parts.conv(16, 32), parts.squeeze_excite(32), POOL),
            *(FLATTEN, dense(8 * 8 * 32, 10)),
        ],
        partial(normal, (32, 32, 3)),
        batch_size=64,
        steps=25,
    ),
    "recurrent": Workload(classifier(128, parts.gated_cell(28, 128)), DIGIT_ROWS, 64, 50),
    "distances": Workload(
        classifier(100, dense(784, 32), parts.radial(32, 100)), FLAT_DIGITS, 128, 400
    ),
    "vae": Workload(
        [
            *(dense(784, 256, "relu"), dense(256, 2 * 16), Part(parts.sample, {})),
            *(dense(16, 256, "relu"), dense(256, 784)),
        ],
        lambda rows: 2 * FLAT_DIGITS(rows)[:1],  # the images are their own targets
        batch_size=128,
        steps=100,
        loss=parts.reconstruction,
        noise=lambda rows: rng.standard_normal((rows, 16), np.float32),
    ),
    "focal-loss": Workload(MLP, one_hot_digits, 64, 300, loss=parts.focal),
    "own-optimizer": Workload(MLP, FLAT_DIGITS, 64, 300, rule=parts.ADABELIEF),
    "mixer": Workload(
        classifier(64, dense(28, 64), *2 * MIXER_BLOCK, parts.layer_norm(64), MEAN_OVER_TIME),
        DIGIT_ROWS,
        batch_size=64,
        steps=15,
    ),
    "experts": Workload(
        classifier(128, dense(784, 128, "relu"), parts.experts(4, 128, 256)), FLAT_DIGITS, 256, 70
    ),
    "highway": Workload(
        classifier(50, dense(20, 50, "relu"), *4 * [parts.highway(50)]),
        partial(normal, (20,)),
        batch_size=32,
        steps=1000,
    ),
    "bag-of-words": Workload(
        classifier(64, parts.embedding(5000, 64), MEAN_OVER_TIME, dense(64, 64, "relu")),
        partial(tokens, 5000, 50, 10, ()),
        batch_size=64,
        steps=400,
    ),
    "gpt": Workload(
        [
            *(parts.embedding(65, 128), parts.positions(64, 128), *4 * GPT_BLOCK),
            *(parts.layer_norm(128), dense(128, 65)),
        ],
        partial(tokens, 65, 64, 65, (64,)),
        batch_size=12,
        steps=8,
        by_hand=True,
    ),
    "makemore": Workload(
        [
            *(parts.embedding(27, 10), FLATTEN, dense(3 * 10, 200)),
            *(parts.batch_norm_tanh(200), dense(200, 27)),
        ],
        partial(tokens, 27, 3, 27, ()),
        batch_size=32,
        steps=1500,
        rule=parts.SGD,
        by_hand=True,
    ),
}
