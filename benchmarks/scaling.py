"""How training scales: with the data, over epochs and models, and beside another training.

    python benchmarks/scaling.py [data] [memory] [sharing]

Each measurement runs in a fresh process. Needs Linux, whose /proc tells a process's own
(anonymous) memory from the pages of a mapped file.
"""

import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import tinynet as tn
from tinynet.recipes import RECIPES
from tinynet.utils import Scaled

SPAWN = multiprocessing.get_context("spawn")


def anonymous_megabytes(pid="self"):
    return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) / 1000


def in_processes(count, function, *args):
    with ProcessPoolExecutor(count, SPAWN) as pool:
        return [job.result() for job in [pool.submit(function, *args) for _ in range(count)]]


def prepared(name, rows):
    recipe = RECIPES[name]
    images, labels = tn.datasets.mnist.load_data()[0]
    x, y = recipe.prepare((images[:rows], labels[:rows]))
    return recipe.build(x.shape[1:]), x, y


def seconds_to_fit(model, x, y, epochs=1):
    start = time.perf_counter()
    model.fit(x, y, 128, epochs, verbose=0)
    return time.perf_counter() - start


def fit_memory_map(path, labels):
    """The median time of an epoch."""
    x, model = Scaled(np.load(path, mmap_mode="r"), 255), RECIPES["mnist-mlp"].build((784,))
    model.compile("adam", "sparse_categorical_crossentropy")
    seconds_to_fit(model, x[:1024], labels[:1024])  # loads the kernels
    return statistics.median(seconds_to_fit(model, x, labels) for _ in range(3))


def with_peak_memory(function, *args):
    """The result, and the most anonymous memory seen from another process, every 5 ms."""
    with ProcessPoolExecutor(1, SPAWN) as pool:
        pid, job, peak = pool.submit(os.getpid).result(), pool.submit(function, *args), 0
        while not job.done():
            peak = max(peak, anonymous_megabytes(pid))
            time.sleep(0.005)
        return job.result(), peak


def data():
    images, labels = tn.datasets.mnist.load_data()[0]
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for copies in (1, 10):
            path = Path(folder) / f"{copies}.npy"
            np.save(path, np.tile(images.reshape(-1, 784), (copies, 1)))
            seconds, peak = with_peak_memory(fit_memory_map, path, np.tile(labels, copies))
            times.append(seconds)
            print(f"{copies * len(images):,} images: {seconds:.2f} s an epoch, peak {peak:.0f} MB")
    print(f"ten times the images take {times[1] / times[0]:.1f} times as long")


def memory_over_epochs():
    (model, x, y), used = prepared("mnist-mlp", 10_000), []
    note = tn.callbacks.LambdaCallback(on_epoch_end=lambda *_: used.append(anonymous_megabytes()))
    model.fit(x, y, 128, 50, 0, [note], validation_split=0.1)
    return used


def memory_over_models():
    (_, x, y), used = prepared("mnist-mlp", 640), []
    for _ in range(200):
        seconds_to_fit(RECIPES["mnist-mlp"].build((784,)), x, y)
        used.append(anonymous_megabytes())
    return used


def memory():
    for unit, measure in (("epoch", memory_over_epochs), ("model", memory_over_models)):
        (used,) = in_processes(1, measure)
        print(f"after {unit} 5: {used[4]:.1f} MB; after {unit} {len(used)}: {used[-1]:.1f} MB")


def train_together(name, rows, epochs, barrier):
    model, x, y = prepared(name, rows)
    seconds_to_fit(model, x[:512], y[:512])  # loads the kernels
    barrier.wait()
    return seconds_to_fit(model, x, y, epochs)


def sharing():
    with SPAWN.Manager() as manager:
        for run in (("mnist-mlp", 60_000, 4), ("mnist-cnn", 12_800, 1)):
            alone, both = (
                max(in_processes(n, train_together, *run, manager.Barrier(n))) for n in (1, 2)
            )
            print(
                f"{run[0]}: {alone:.2f} s alone, {both:.2f} s beside another: {both / alone:.1f}x"
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (data, memory, sharing)}
    for name in sys.argv[1:] or parts:
        parts[name]()
