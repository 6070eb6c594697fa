"""What an allocation is judged by. A score is a product of terms, and lower is better."""

from functools import cache
from typing import Literal, TypeAlias, get_args

Objective: TypeAlias = Literal[
    "time",
    "ttff",
    "cost",
    "energy",
    "time_cost",
    "ttff_cost",
    "time_energy",
    "energy_cost",
    "ttff_then_time",
    "fifo",
    "random",
]
OBJECTIVES: tuple[Objective, ...] = get_args(Objective)
NUMERIC_OBJECTIVES = OBJECTIVES[:8]
"""The other three are rules by which an allocator picks its moves."""

TIME, TTFF, COST, ENERGY = 1, 2, 4, 8
_TERMS = {"time": TIME, "ttff": TTFF, "cost": COST, "energy": ENERGY}
_SCORED_AS = {"ttff_then_time": "ttff", "fifo": "ttff_cost", "random": "ttff_cost"}


def scored_as(objective: Objective) -> str:
    """The numeric objective that gives an objective's score."""
    return _SCORED_AS.get(objective, objective)


@cache
def terms_of(objective: Objective) -> int:
    """The terms of an objective's score, as bits."""
    return sum(_TERMS[term] for term in scored_as(objective).split("_"))
