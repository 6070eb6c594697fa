"""The batched provisioning simulator."""

from typing import Any

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.simulator import Simulator
from rackgym.sim.core.streams import Episode
from rackgym.sim.provision.dynamics import NUM_KINDS, load_replicas, visited_place
from rackgym.sim.provision.layout import Group
from rackgym.sim.provision.model import HOURS_PER_S, present
from rackgym.sim.provision.objectives import OBJECTIVES, terms_of
from rackgym.sim.provision.state import (
    CELL,
    GROUP,
    HEAD,
    POOL,
    PROSPECT,
    STAGE,
    Plan,
    State,
    plan_at,
)
from rackgym.sim.provision.workload import Problem, ProvisionWorkload


class ProvisionSimulator(Simulator):
    """Allocations that are each being improved, one move at a time."""

    state: State
    hides_future = False

    def __init__(
        self, workload: ProvisionWorkload, num_slots: int = 1, max_moves: int | None = None
    ):
        super().__init__(num_slots)
        self.workload, self.max_moves = workload, max_moves
        stages, cells, gpus = workload.max_stages, workload.max_cells, workload.max_gpus
        most_moves = max_moves or max(_enough_moves(stages, n, n) for n in (stages, gpus))
        self.state = State(
            np.zeros(num_slots, HEAD),
            np.zeros((num_slots, stages), STAGE),
            np.zeros((num_slots, workload.max_pools), POOL),
            np.zeros((num_slots, cells), CELL),
            np.zeros((num_slots, cells), np.int64),
            np.zeros((num_slots, cells), np.int64),
            np.zeros((num_slots, cells), GROUP),
            np.zeros((num_slots, 2 * cells + 1), GROUP),
            np.zeros((num_slots, NUM_KINDS * cells), PROSPECT),
            np.zeros((num_slots, NUM_KINDS * cells, workload.max_pools), np.int32),
            np.zeros((num_slots, 2 ** (most_moves * 3 // 2 + 1).bit_length()), np.uint64),
            np.zeros((num_slots, most_moves), np.int32),
        )
        self.state.heads["finished"] = True
        self.state.heads["score"] = self.state.heads["start_score"] = 1.0
        self._sandbox: ProvisionSimulator | None = None

    def reset(self, slot: int, episode: Episode) -> None:
        """A start costs no more to compute than to copy, so none is remembered."""
        self.start(slot, episode)

    def start(self, slot: int, episode: Episode) -> None:
        self.load_problem(slot, self.workload.draw(episode))

    def load_problem(self, slot: int, problem: Problem) -> None:
        """Put one of the workload's problems into a slot, at its starting allocation."""
        layout, state = problem.layout, self.state
        state.heads[slot : slot + 1].view(np.uint8)[:] = 0
        head = state.heads[slot]
        for name in ("stages", "pools", "cells"):
            records = getattr(layout, name)
            head[f"num_{name}"] = len(records)
            # NumPy copies records field by field, which is far slower than copying their bytes.
            getattr(state, name)[slot, : len(records)].view(np.uint8)[:] = records.view(np.uint8)
        state.pools[slot]["budget"][: len(problem.counts)] = problem.counts
        state.pools[slot]["gpu"][: len(layout.gpus)] = list(
            map(self.workload.gpus.index, layout.gpus)
        )
        head["workflow"] = self.workload.names.index(layout.name)
        head["objective"] = OBJECTIVES.index(problem.objective)
        head["terms"], head["playback_s"] = terms_of(problem.objective), layout.workflow.playback_s
        head["budget"], head["best_score"] = sum(problem.counts), np.inf
        self.load(slot, layout.start(problem.counts))
        head["start_score"] = head["score"]
        enough = _enough_moves(len(layout.stages), sum(problem.counts), int(head["gpus"]))
        head["max_moves"] = self.max_moves or enough
        visited = state.visited[slot]
        visited[:] = 0
        visited[visited_place(visited, head["fingerprint"])] = head["fingerprint"]

    def problem(self, slot: int) -> Problem:
        """What the slot's episode asks."""
        head, workload = self.state.heads[slot], self.workload
        pools = self.state.pools[slot, : head["num_pools"]]
        gpus = tuple(workload.gpus[gpu] for gpu in pools["gpu"].tolist())
        layout = workload.layout(workload.names[head["workflow"]], gpus)
        return Problem(layout, tuple(pools["budget"].tolist()), OBJECTIVES[head["objective"]])

    def sandbox(self, problem: Problem) -> "ProvisionSimulator":
        """A simulator with `problem` in slot 0, to try things in. The next call reuses it."""
        self._sandbox = self._sandbox or ProvisionSimulator(self.workload, 1, self.max_moves)
        self._sandbox.load_problem(0, problem)
        return self._sandbox

    def plan(self, slot: int) -> Plan:
        """One slot of the state."""
        return plan_at(self.state, slot)

    def load(self, slot: int, replicas: Array) -> None:
        """Jump to a valid allocation, given by cell."""
        self.state.replicas[slot, : len(replicas)] = replicas
        load_replicas(self.state, slot)

    def allocate(self, slot: int, allocation: Any) -> None:
        """Jump to an allocation given as groups, or raise `UserError` if it is not valid."""
        problem = self.problem(slot)
        self.load(slot, problem.layout.replicas(allocation, problem.counts))

    def finish(self, slot: int) -> None:
        """End the episode with the allocation that a policy has loaded."""
        head = self.state.heads[slot]
        head["finished"] = head["is_planned"] = True

    def allocation(self, slot: int) -> list[Group]:
        """The present allocation."""
        return self.problem(slot).layout.allocation(self.plan(slot).replicas)

    def metrics(self, slot: int) -> dict[str, float]:
        """The present allocation's score, times, costs and energy."""
        head = self.state.heads[slot]
        outcome, workflow = (
            present(head),
            self.workload.workflows[self.workload.names[head["workflow"]]],
        )
        hours = outcome.time_s * HOURS_PER_S
        values = {
            "score": head["score"],
            "time_s": outcome.time_s,
            "first_s": outcome.first_s,
            "ttff_s": outcome.ttff_s,
            "tbf_s": max(0.0, outcome.time_s - outcome.first_s) / workflow.frames_after_first,
            "cost_usd": hours * head["billed_price"],
            "used_cost_usd": hours * outcome.price,
            "energy_j": outcome.energy_j,
            "gpus": outcome.gpus,
        }
        return {name: float(value) for name, value in values.items()}


def _enough_moves(num_stages: int, budget: int, start_gpus: int) -> int:
    """More than `routes.next_move` needs to reach any allocation from the start."""
    trades = num_stages**2 // 2 if budget == num_stages else 0
    return start_gpus + 4 * num_stages + budget + trades
