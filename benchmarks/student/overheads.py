"""tinynet alone: what a user's layer adds to a step, and how long a new model takes to compile."""

import math
import statistics
import time
from functools import partial
from itertools import pairwise

import networks
from contenders.keras_api import timer
from measure import Clock
from student import parts
from student.in_tinynet import model_for
from student.workloads import Workload, classifier, normal

import tinynet as tn

GATED_LAYERS = 33  # of 15 ops each, going forward


class Identity(tn.Layer):
    def call(self, x: tn.Tensor) -> tn.Tensor:
        return x


def microseconds_a_step(*extra: tn.Layer, steps: int = 1000) -> float:
    first, *others = networks.mlp(tn, 20, 32, 32).layers
    model = tn.Sequential([tn.Input((20,)), first, *extra, *others])
    model.compile("adam", "categorical_crossentropy", metrics=["accuracy"])
    (x, y), clock = normal((20,), 32 * steps), Clock(math.inf, 1)
    model.fit(x, tn.utils.to_categorical(y), 32, 100, 0, [timer(tn, clock)])
    return 1000 * clock.ms_a_step(steps)


def seconds_to_compile(widths: list[int]) -> float:
    """The first `fit` of a few steps, less a later one."""
    stack = classifier(widths[-1], *(parts.gated(*pair) for pair in pairwise([20, *widths])))
    workload = Workload(stack, partial(normal, (20,)), batch_size=32, steps=4)
    model, (x, y), seconds = model_for(workload), workload.data(), []
    for _ in range(4):
        start = time.perf_counter()
        model.fit(x, y, workload.batch_size, verbose=0)
        seconds.append(time.perf_counter() - start)
    return seconds[0] - statistics.median(seconds[1:])


def measure(backend: str) -> dict[str, float]:
    tn.set_backend(backend)
    plain, with_own = microseconds_a_step(), microseconds_a_step(Identity())
    seconds_to_compile([200, 210])  # loads the hand-written kernels
    return {
        "a step of tiny-mlp, us": plain,
        "what an identity layer adds to it, us": with_own - plain,
        "compiling 500 ops in layers of one width, s": seconds_to_compile([64] * GATED_LAYERS),
        "compiling 500 ops in layers that all differ, s": seconds_to_compile(
            [65 + i for i in range(GATED_LAYERS)]
        ),
    }
