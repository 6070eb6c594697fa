"""Clearing an array from inside a kernel."""

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.kernel import subkernel


@subkernel
def zero(values: Array) -> None:
    """A row of numbers. This loop becomes a memset, and `fill` does not."""
    for index in range(len(values)):
        values[index] = 0
