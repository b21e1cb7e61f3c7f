"""The batches that `ImageDataGenerator` gives."""

import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tinynet.arguments import positive
from tinynet.files import Where
from tinynet.utils import PyDataset, load_img, save_img
from tinynet.utils.rows import any_seed


@dataclass
class Pictures:
    """Stands for the array of these files' pixels, and reads those that are asked for."""

    paths: list[str]
    loading: tuple[str, tuple[int, ...], str, bool]  # the last arguments of `load_img`

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        pictures = (load_img(self.paths[row], *self.loading) for row in rows)
        return np.array([np.atleast_3d(np.asarray(picture)) for picture in pictures])


class Flow(PyDataset):
    """`flow[i]` is a batch. `next(flow)` and `for` go round without end, as in Keras.

    `change` prepares a batch of the images `x`, and `pack` adds what belongs to those rows.
    """

    def __init__(
        self,
        x: np.ndarray | Pictures,
        change: Callable[[np.ndarray, np.random.Generator], np.ndarray],
        pack: Callable[[np.ndarray, np.ndarray], Any],
        order: tuple[int, bool, int | None],
        saving: tuple[Where | None, str, str],
        **facts: Any,
    ) -> None:
        batch_size, self.shuffle, self.seed = order
        self.x, self.change, self.pack, self.saving = x, change, pack, saving
        self.n, self.batch_size, self.batch_index = len(x), positive("batch_size", batch_size), 0
        self.generator = np.random.default_rng(any_seed(self.seed))
        self.index_array = np.arange(self.n)
        vars(self).update(facts)
        self.on_epoch_end()

    def __len__(self) -> int:
        return -(-self.n // self.batch_size)

    def __getitem__(self, index: int) -> Any:
        start = range(0, self.n, self.batch_size)[index]
        rows = self.index_array[start : start + self.batch_size]
        images = self.change(self.x[rows].astype(np.float32, copy=False), self.generator)
        folder, prefix, suffix = self.saving
        if folder:
            for row, image in zip(rows, images):
                name = f"{prefix}_{row}_{secrets.randbelow(10**12)}.{suffix}"
                save_img(os.path.join(folder, name), image)
        return self.pack(images, rows)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self.batch_index == 0:
            self.on_epoch_end()
        index, self.batch_index = self.batch_index, (self.batch_index + 1) % len(self)
        return self[index]

    def on_epoch_end(self) -> None:
        """Draw a new order, if it is to be shuffled."""
        self.index_array = self.generator.permutation(self.n) if self.shuffle else np.arange(self.n)

    def reset(self) -> None:
        """Let `next` begin a new pass."""
        self.batch_index = 0
