"""The loop by which a compiled policy chooses once, or plays on."""

from collections.abc import Callable
from typing import Any, TypeAlias

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.kernel import subkernel

CHOOSE_ONLY, TO_THE_END = 0, 2**62
"""Horizons."""
Step: TypeAlias = Callable[[Any, int, Any, Array], None]
"""A subkernel of the state, a slot, the policy's own data and the slot's row of `actions`."""


@subkernel
def roll_out(
    choose: Step, take: Step, state: Any, policy: Any, slots: Array, horizon: int, actions: Array
) -> None:
    """In each unfinished slot, `choose` into its row of `actions` and `take` that, `horizon` times.

    Call it from a kernel that names both functions: Numba caches no kernel that is handed them.
    """
    for row, slot in enumerate(slots):
        head = state.heads[slot]
        for _ in range(max(horizon, 1)):
            if not head["finished"]:
                choose(state, slot, policy, actions[row])
            if head["finished"] or horizon == CHOOSE_ONLY:
                break
            take(state, slot, policy, actions[row])
