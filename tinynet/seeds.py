"""Randomness as an input: each draw is a function of a seed and a counter, on every backend."""

import os
import sys

import numpy as np

from tinynet import backend, trials
from tinynet.backend import Array
from tinynet.own import Watched

_generator = np.random.default_rng()
_is_seeded = False


def reset(seed: int | None) -> None:
    """Start all draws afresh, from this seed or from the system's entropy."""
    global _generator, _is_seeded
    _generator, _is_seeded = np.random.default_rng(seed), seed is not None
    stream.seed, stream.count = int(np.random.SeedSequence(seed).generate_state(1)[0]), 0


def part_from_parent() -> None:
    """A forked worker would otherwise draw just what its siblings draw."""
    if not _is_seeded:
        reset(None)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=part_from_parent)


def next_seed() -> int:
    """A seed for one initializer, layer or model."""
    return int(_generator.integers(2**32))


def scramble(bits: Array) -> Array:
    """Hash uint32s so that neighbouring inputs give unrelated outputs (MurmurHash3's last mix)."""
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)


def random_bits(key: Array, index: Array) -> Array:
    """32 random bits for each uint32 `index`."""
    return scramble((index * 0x9E3779B1) ^ key)


class KeyStream(Watched):
    """A new key for `random_bits` at each call. Its whole state is a seed and a count."""

    unwatched = frozenset({"seed", "count"})

    def __init__(self, seed: int | None = None) -> None:
        self.seed = next_seed() if seed is None else int(seed)
        self.count = 0

    def __call__(self) -> Array:
        return backend.varying(self._advance, np.uint32)

    def _advance(self) -> int:
        trials.remember(self)
        self.count += 1
        # Python hashes a tuple of integers with xxHash, the same way in every process.
        return hash((self.seed, self.count)) >> 16 & 0xFFFFFFFF


stream = KeyStream()  # behind the draws of `tn.random` that are given no seed
