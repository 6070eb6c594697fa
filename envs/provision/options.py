"""The options of provision-v0."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from rackgym.envs.report import Outputs
from rackgym.sim.core.options import Options, Pairs
from rackgym.sim.io.names import refuse_misspelt_name
from rackgym.sim.provision.embedded import (
    Pricing,
    WorkflowName,
    embedded_catalog,
    embedded_workflows,
)
from rackgym.sim.provision.objectives import Objective
from rackgym.sim.provision.readers import ProfileFolder, idle_notes, read_workflow
from rackgym.sim.provision.workload import ProvisionWorkload

Budget = Pairs[Annotated[int, Field(ge=0)]]


class ProvisionOptions(Options):
    """The options of provision-v0."""

    workflow: WorkflowName | Path | None = Field(None, union_mode="left_to_right")
    """One of these, or a TOML file of your own. Default: drawn for each episode."""
    budget: Budget = {}
    """GPUs by type, as A100=32,H100=32. Default: drawn for each episode."""
    objective: Objective | None = None
    """What to minimise. Default: one of the first eight, drawn for each episode."""
    profiles: Path | None = None
    """A folder of latency and power tables, which replace the profiles of the same names."""
    pricing: Pricing = "spot"
    """The prices of the embedded GPU types."""
    max_moves: int | None = Field(None, ge=1, le=100_000)
    """The move limit. Default: enough to reach any allocation."""

    def workload(self) -> ProvisionWorkload:
        """Read and check what the options name."""
        workflows, catalog = embedded_workflows(), embedded_catalog(self.pricing)
        named_gpus: set[str] = set()
        notes: list[str] = []
        if isinstance(path := self.workflow, Path):
            refuse_misspelt_name("workflow", path, workflows)
            workflow, catalog, named_gpus, notes = read_workflow(path, catalog)
            workflows = {path.stem: workflow}
        elif path:
            workflows = {path: workflows[path]}
        if self.profiles:
            folder = ProfileFolder(self.profiles, catalog)
            catalog = catalog.with_profiles(folder.profiles)
            notes += folder.notes + idle_notes(self.profiles, folder.profiles, workflows.values())
        return ProvisionWorkload(workflows, catalog, self.budget, self.objective, named_gpus, notes)


class OutputOptions(Outputs):
    """What `rackgym simulate` adds on request."""

    frontier: bool = False
    """Also draw cost against TTFF, over budgets from a quarter to eight times this one."""
    frontier_budgets: list[Budget] = Field([], max_length=1000)
    """Draw the frontier over these budgets instead, as A100=16 A100=16,H100=8 ..."""
