"""Random streams that depend on the episode alone, never on actions, batch size or workers."""

import math
import struct
import zlib
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.core.pcg import POOL_WORDS, fill_uniforms, first_state

Split: TypeAlias = Literal["train", "validate", "evaluate"]
SPLITS: tuple[Split, ...] = get_args(Split)
Key: TypeAlias = np.uint64


class Episode(NamedTuple):
    """Names one workload with its noise. The three splits never share a stream.

    >>> episode = rackgym.Episode("train", seed=0, number=3)
    >>> episode.generator("work").random() == episode.generator("work").random()
    True
    """

    split: Split
    seed: int
    number: int

    def generator(self, stream: str) -> np.random.Generator:
        """A generator for drawing the episode in NumPy. Each `stream` is independent."""
        return np.random.Generator(np.random.PCG64(self._words(stream)))

    def uniforms(self, stream: str, count: int) -> Array:
        """`generator(stream).random(count)`, but quicker."""
        fill_uniforms(self._words(stream), draws := np.empty(count))
        return draws

    def key(self, stream: str) -> Key:
        """A key for `uniform` and `normal`, to draw inside kernels."""
        return Key(first_state(self._words(stream)))

    def _words(self, stream: str) -> Array:
        """Those of `SeedSequence(seed, spawn_key=path)`, which takes long to spell them out."""
        path = (SPLITS.index(self.split), *_words(self.number, 1), zlib.crc32(stream.encode()))
        return np.array((*_words(self.seed, POOL_WORDS), *path), np.uint32)


def _words(number: int, least: int) -> tuple[int, ...]:
    """Its 32-bit words, lowest first."""
    count = max(math.ceil(int(number).bit_length() / 32), least)
    return struct.unpack(f"<{count}I", int(number).to_bytes(4 * count, "little"))


@subkernel
def uniform(key: Key, counter: int) -> float:
    """Draw number `counter` of a stream, in [0, 1). It is SplitMix64, so it needs no state."""
    bits = key + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@subkernel
def normal(key: Key, counter: int) -> float:
    """Standard normal draw number `counter` of a stream (Box-Muller)."""
    radius = math.sqrt(-2.0 * math.log(1.0 - uniform(key, 2 * counter)))
    return radius * math.cos(2.0 * math.pi * uniform(key, 2 * counter + 1))
