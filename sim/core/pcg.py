"""NumPy's seeding and uniform draws as kernels. Its own set-up can cost as much as a reset.

NumPy promises never to change what its `SeedSequence` and `PCG64` give.
"""

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.kernel import kernel, subkernel

POOL_WORDS = 4
_Wide = tuple[np.uint64, np.uint64]  # the high and low halves of 128 bits
_MULTIPLIER = np.uint64(2549297995355413924), np.uint64(4865540595714422341)
_MIXING = np.uint64(0x43B0D7E5), np.uint64(0x931E8875)  # a first factor, and how it changes
_SPREADING = np.uint64(0x8B51F9DD), np.uint64(0x58F38DED)
_LEFT, _RIGHT = np.uint64(0xCA01F9DD), np.uint64(0x4973F715)
_WORD = np.uint64(0xFFFFFFFF)
_0, _1, _11, _16, _32, _58, _63 = np.array([0, 1, 11, 16, 32, 58, 63], np.uint64)


@kernel
def fill_uniforms(words: Array, out: Array) -> None:
    """From at least `POOL_WORDS` 32-bit `words`, which it overwrites."""
    _mix_into_pool(words)
    seed, factor = _spread(words, _SPREADING[0])
    (high, low), _ = _spread(words, factor)
    increment = high << _1 | low >> _63, low << _1 | _1
    state = _step(_add(increment, seed), increment)
    for index in range(len(out)):
        state = _step(state, increment)
        folded, turn = state[0] ^ state[1], state[0] >> _58
        bits = folded >> turn | folded << (_63 - turn) << _1
        out[index] = float(bits >> _11) * 2.0**-53


@kernel
def first_state(words: Array) -> np.uint64:
    """`SeedSequence(words).generate_state(1, np.uint64)`. It overwrites the `words` too."""
    _mix_into_pool(words)
    return _spread(words, _SPREADING[0])[0][0]


@subkernel
def _mix_into_pool(words: Array) -> None:
    factor = _MIXING[0]
    for place in range(POOL_WORDS):
        words[place], factor = _hash(words[place], factor, _MIXING[1])
    for source in range(len(words)):
        for place in range(POOL_WORDS):
            if place != source:
                hashed, factor = _hash(words[source], factor, _MIXING[1])
                mixed = (_LEFT * np.uint64(words[place]) - _RIGHT * hashed) & _WORD
                words[place] = mixed ^ mixed >> _16


@subkernel
def _spread(pool: Array, factor: np.uint64) -> tuple[_Wide, np.uint64]:
    a, factor = _hash(pool[0], factor, _SPREADING[1])
    b, factor = _hash(pool[1], factor, _SPREADING[1])
    c, factor = _hash(pool[2], factor, _SPREADING[1])
    d, factor = _hash(pool[3], factor, _SPREADING[1])
    return (b << _32 | a, d << _32 | c), factor


@subkernel
def _hash(word: np.uint32, factor: np.uint64, change: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Also the next factor."""
    following = factor * change & _WORD
    value = (np.uint64(word) ^ factor) * following & _WORD
    return value ^ value >> _16, following


@subkernel
def _step(state: _Wide, increment: _Wide) -> _Wide:
    (high, low), (high_factor, low_factor) = state, _MULTIPLIER
    a, b, c, d = low >> _32, low & _WORD, low_factor >> _32, low_factor & _WORD
    middle = a * d + (b * d >> _32)
    carried = a * c + (middle >> _32) + (b * c + (middle & _WORD) >> _32)
    return _add((high * low_factor + low * high_factor + carried, low * low_factor), increment)


@subkernel
def _add(left: _Wide, right: _Wide) -> _Wide:
    low = left[1] + right[1]
    return left[0] + right[0] + (_1 if low < left[1] else _0), low
