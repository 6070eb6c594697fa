"""The workload that the options of provision-v0 stand for."""

from pathlib import Path

from rackgym.envs.provision.options import ProvisionOptions
from rackgym.sim.io.names import refuse_misspelt_name
from rackgym.sim.provision.embedded import (
    embedded_catalog,
    embedded_workflows,
)
from rackgym.sim.provision.readers import ProfileFolder, idle_notes, read_workflow
from rackgym.sim.provision.workload import ProvisionWorkload


def provision_workload(options: ProvisionOptions) -> ProvisionWorkload:
    """Read and check what the options name."""
    workflows, catalog = embedded_workflows(), embedded_catalog(options.pricing)
    named_gpus: set[str] = set()
    notes: list[str] = []
    if isinstance(path := options.workflow, Path):
        refuse_misspelt_name("workflow", path, workflows)
        workflow, catalog, named_gpus, notes = read_workflow(path, catalog)
        workflows = {path.stem: workflow}
    elif path:
        workflows = {path: workflows[path]}
    if options.profiles:
        folder = ProfileFolder(options.profiles, catalog)
        catalog = catalog.with_profiles(folder.profiles)
        notes += folder.notes + idle_notes(options.profiles, folder.profiles, workflows.values())
    return ProvisionWorkload(
        workflows, catalog, options.budget, options.objective, named_gpus, notes
    )
