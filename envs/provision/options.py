"""The options of provision-v0."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from rackgym.envs.report import Outputs
from rackgym.sim.core.options import Options, Pairs
from rackgym.sim.provision.embedded import (
    Pricing,
    WorkflowName,
)
from rackgym.sim.provision.objectives import Objective

Budget = Pairs[Annotated[int, Field(ge=0)]]


class ProvisionOptions(Options):
    """The options of provision-v0."""

    workflow: WorkflowName | Path | None = Field(None, union_mode="left_to_right")
    """An embedded workflow, or a TOML file of your own. Default: drawn for each episode."""
    budget: Budget = {}
    """GPUs by type, as in A100=32,H100=32. The order of the types sets the first allocation.
    Default: 16 to 128 GPUs of one or two types, drawn for each episode."""
    objective: Objective | None = None
    """What to minimise: one of four figures, or the product of two. ttff_then_time (scored as
    ttff), fifo and random (scored as ttff_cost) are rules by which greedy and hexgen pick moves.
    Default: one of the other eight, drawn for each episode."""
    profiles: Path | None = None
    """A folder of latency and power tables, which replace the profiles of the same names."""
    pricing: Pricing = "spot"
    """The prices of A100, H100, H200 and GB200, in dollars for a GPU-hour. spot: 1.07, 4.03, 4.22
    and 10.76. reserved: 3.40, 5.39, 5.64 and 14.42."""
    max_moves: int | None = Field(None, ge=1, le=100_000)
    """The move limit. Default: the GPUs of the budget and of the first allocation, plus 4 for each
    stage, which is enough to reach any allocation."""


class OutputOptions(Outputs):
    """What `rackgym simulate` adds on request."""

    frontier: bool = False
    """Also draw cost against TTFF, over budgets from a quarter to eight times this one."""
    frontier_budgets: list[Budget] = Field([], max_length=1000)
    """Draw the frontier over these budgets instead, as A100=16 A100=16,H100=8 ..."""
