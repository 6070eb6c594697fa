"""Keeping features in a range that a learner has seen."""

from rackgym.sim.core.kernel import subkernel


@subkernel
def squash(value: float, half: float) -> float:
    """Into (-1, 1), with `half` at 0.5: fine near 0, and never far from what training saw."""
    return value / (abs(value) + half)


@subkernel
def clip(value: float, limit: float) -> float:
    """Into plus or minus `limit`."""
    return min(max(value, -limit), limit)
