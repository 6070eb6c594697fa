"""A provisioning problem in real units, for logs and for policies written in plain Python."""

from collections.abc import Iterable
from functools import cached_property

from rackgym.sim.provision import dynamics as moves
from rackgym.sim.provision.layout import Group
from rackgym.sim.provision.simulator import ProvisionSimulator
from rackgym.sim.provision.workflow import Gpu, Workflow


class ProvisionView:
    """Copies of the problem and of the present allocation.

    A policy answers with a whole allocation, as groups of (stage, gpu, devices, replicas), and
    that ends the episode.
    """

    def __init__(self, simulator: ProvisionSimulator, slot: int) -> None:
        self._simulator, self._problem = simulator, simulator.problem(slot)
        self._layout = layout = self._problem.layout
        self._replicas = simulator.state.replicas[slot].copy()
        self.name = layout.name
        self.objective = self._problem.objective
        self.budget = self._problem.budget
        self.gpus: dict[str, Gpu] = {gpu: layout.catalog.gpus[gpu] for gpu in layout.gpus}

    @cached_property
    def workflow(self) -> Workflow:
        """Its lists are the policy's own; all else in it is frozen."""
        shared = self._layout.workflow
        stages = [stage.model_copy(update={"parts": [*stage.parts]}) for stage in shared.stages]
        return shared.model_copy(update={"stages": stages})

    @cached_property
    def widths(self) -> dict[str, dict[str, tuple[int, ...]]]:
        """[stage][gpu]: the allowed GPUs per replica."""
        return {
            stage.name: dict(zip(self._layout.gpus, map(tuple, row), strict=True))
            for stage, row in zip(self._layout.workflow.stages, self._layout.widths, strict=True)
        }

    @cached_property
    def allocation(self) -> list[Group]:
        """The present groups."""
        return self._layout.allocation(self._replicas)

    def free(self, allocation: Iterable[tuple[str, str, int, int]]) -> dict[str, int]:
        """The GPUs of each type that an allocation leaves; negative where it takes too many."""
        free = self._problem.budget
        for _, gpu, devices, replicas in allocation:
            free[gpu] -= devices * replicas
        return free

    def evaluate(self, allocation: Iterable[tuple[str, str, int, int]]) -> dict[str, float]:
        """An allocation's `score`, times, costs and energy. An invalid one raises `UserError`."""
        sandbox = self._simulator.sandbox(self._problem)
        sandbox.allocate(0, allocation)
        return sandbox.metrics(0)


def describe_move(simulator: ProvisionSimulator, slot: int, move: int) -> str:
    """What a candidate would do now."""
    if move < moves.NUM_STOPS:
        return "stop" if move == moves.STOP else "go back to the best allocation and stop"
    plan, (cell, kind) = simulator.plan(slot), divmod(move - moves.NUM_STOPS, moves.NUM_KINDS)
    stage, gpu, devices, replicas = simulator.problem(slot).layout.group(cell, plan.replicas[cell])
    if moves.is_gridlocked(plan.head):
        return f"{stage}: trade its GPU for the next stage's {gpu}"
    if kind == moves.RECUT and not plan.cells[cell]["is_narrowest"]:
        return f"{stage}: recut as one replica of {devices} {gpu} and narrow ones"
    verbs = {
        moves.ADD_ONE: "add a replica",
        moves.ADD_SEVERAL: f"add {moves.several(replicas)} replicas",
        moves.REMOVE_ONE: "remove a replica",
        moves.REGROUP: "regroup as replicas",
    }
    return f"{stage}: {verbs[kind]} of {devices} {gpu}"
