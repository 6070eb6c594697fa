"""Logarithms in a loop that compiles to vector instructions, which a call of `math.log` cannot."""

import math

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.kernel import subkernel

_MANTISSA_BITS = 52
_ROOT_OF_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_LN_2 = math.log(2)
_TERMS = 10


@subkernel
def take_logarithms(values: Array) -> None:
    """Of positive, finite numbers, in place and to 15 digits."""
    for index in range(len(values)):
        bits = np.float64(values[index]).view(np.int64)
        exponent = (bits - _ROOT_OF_HALF_BITS) >> _MANTISSA_BITS
        near_one = np.int64(bits - (exponent << _MANTISSA_BITS)).view(np.float64)
        z, series = (near_one - 1) / (near_one + 1), 0.0
        for term in range(_TERMS):  # Its logarithm is 2 atanh(z).
            series = series * (z * z) + 2 / (2 * (_TERMS - term) - 1)
        values[index] = np.int32(exponent) * _LN_2 + z * series
