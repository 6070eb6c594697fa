"""provision-v0: change a workflow's allocation, or stop."""

from functools import partial
from typing import Any

import numpy as np

from rackgym.envs.compiled import CompiledTask, StepKernels
from rackgym.envs.provision import features
from rackgym.envs.provision.blocks import new_scratch
from rackgym.envs.provision.options import ProvisionOptions
from rackgym.envs.provision.view import ProvisionView, describe_move
from rackgym.envs.provision.workloads import provision_workload
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.metrics import Metric
from rackgym.sim.provision.dynamics import move_number, take_moves
from rackgym.sim.provision.routes import next_move
from rackgym.sim.provision.simulator import ProvisionSimulator
from rackgym.sim.provision.workload import ProvisionWorkload


class ProvisionTask(CompiledTask):
    """provision-v0: give each model of a workflow its GPU types, parallelism and replicas.

    Candidates 0 and 1 stop; then each stage, GPU type and width has four moves.
    """

    options: ProvisionOptions
    report_module = "rackgym.envs.provision.report"
    options_type = ProvisionOptions
    make_workload = staticmethod(provision_workload)
    trade_off = ("cost_usd", "ttff_s")
    workload: ProvisionWorkload
    simulator: ProvisionSimulator
    candidate_features = features.CANDIDATE_FEATURES
    context_features = features.CONTEXT_FEATURES
    domain_metrics = (
        Metric("score", "The objective's value, with the billed cost", "lower", geometric=True),
        Metric("time_s", "Time until the whole output is made", "lower", geometric=True),
        Metric("ttff_s", "Time until playback can begin and never stall", "lower", geometric=True),
        Metric("cost_usd", "Cost of the whole servers in use", "lower", geometric=True),
        Metric("energy_j", "Energy of the GPUs in use, busy or idle", "lower", geometric=True),
        Metric("gpus", "GPUs in use"),
    )

    def set_up(self, num_slots: int) -> None:
        workload = self.workload
        self.simulator = ProvisionSimulator(workload, num_slots, self.options.max_moves)
        self.choice_shape = (move_number(workload.max_cells, 0),)
        self._scratch = new_scratch(self.choice_shape[0], workload.max_pools)
        self._can_gridlock = workload.max_gpus <= workload.max_stages

    def step_kernels(self) -> StepKernels:
        state = self.simulator.state
        observe = features.observe_with_trades if self._can_gridlock else features.observe
        return StepKernels(
            partial(observe, state, self._scratch, False),
            partial(take_moves, state),
            None if self._can_gridlock else partial(observe, state, self._scratch, True),
            writes_all=True,
        )

    def returns(self) -> Array:
        heads = self.simulator.state.heads
        return np.asarray(np.log(heads["start_score"] / heads["score"]))

    def measure(self, slot: int) -> dict[str, float]:
        return self.simulator.metrics(slot)

    def view(self, slot: int) -> ProvisionView:
        return ProvisionView(self.simulator, slot)

    def act(self, slot: int, action: Any) -> None:
        self.simulator.allocate(slot, action)
        self.conclude(slot)

    def conclude(self, slot: int) -> None:
        """End the episode, after a policy has put its whole allocation into the simulator."""
        self.simulator.finish(slot)
        self.steps[slot] += 1

    def candidate_for(self, slot: int, action: Any) -> int:
        problem = self.simulator.problem(slot)
        return next_move(self.simulator.plan(slot), problem.layout.replicas(action, problem.counts))

    def describe_action(self, slot: int, action: Array) -> str:
        return describe_move(self.simulator, slot, int(action))
