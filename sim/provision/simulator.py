"""The batched provisioning simulator."""

from typing import Any

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.simulator import LoadingSimulator
from rackgym.sim.core.streams import Episode
from rackgym.sim.provision.beginning import Blank, begin, enough_moves
from rackgym.sim.provision.dynamics import NUM_KINDS, load_replicas
from rackgym.sim.provision.layout import Group, Layout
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
from rackgym.sim.provision.visits import MARK_WORDS
from rackgym.sim.provision.workload import Problem, ProvisionWorkload


class ProvisionSimulator(LoadingSimulator[Problem]):
    """Allocations that are each being improved, one move at a time."""

    state: State
    hides_future = False

    def __init__(
        self, workload: ProvisionWorkload, num_slots: int = 1, max_moves: int | None = None
    ):
        super().__init__(num_slots)
        self.workload, self.max_moves = workload, max_moves
        stages, cells, gpus = workload.max_stages, workload.max_cells, workload.max_gpus
        most_moves = max_moves or max(enough_moves(stages, n, n) for n in (stages, gpus))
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
            np.zeros((num_slots, MARK_WORDS), np.uint64),
            np.zeros((num_slots, most_moves), np.int32),
        )
        self.state.heads["finished"] = True
        self.state.heads["score"] = self.state.heads["start_score"] = 1.0
        self._blanks: dict[Layout, Blank] = {}
        self._sandbox: ProvisionSimulator | None = None

    def draw(self, episode: Episode) -> Problem:
        return self.workload.draw(episode)

    def load(self, slot: int, draw: Problem) -> None:
        """Any of the workload's problems, at its starting allocation."""
        layout, counts, objective = draw
        if layout not in self._blanks:
            self._blanks[layout] = self._new_blank(layout)
        blank, budget = self._blanks[layout], np.array(counts, np.int64)
        goal = OBJECTIVES.index(objective), terms_of(objective)
        begin(self.state, slot, blank, budget, layout.start(counts), *goal, self.max_moves or 0)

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
        self._sandbox.load(0, problem)
        return self._sandbox

    def plan(self, slot: int) -> Plan:
        """One slot of the state."""
        return plan_at(self.state, slot)

    def jump_to(self, slot: int, replicas: Array) -> None:
        """A valid allocation, given by cell."""
        self.state.replicas[slot, : len(replicas)] = replicas
        load_replicas(self.state, slot)

    def allocate(self, slot: int, allocation: Any) -> None:
        """Jump to an allocation given as groups, or raise `UserError` if it is not valid."""
        problem = self.problem(slot)
        self.jump_to(slot, problem.layout.replicas(allocation, problem.counts))

    def finish(self, slot: int) -> None:
        """End the episode with the allocation that a policy has loaded."""
        head = self.state.heads[slot]
        head["finished"] = head["is_planned"] = True

    def allocation(self, slot: int) -> list[Group]:
        """The present allocation."""
        return self.problem(slot).layout.allocation(self.plan(slot).replicas)

    def metrics(self, slot: int) -> dict[str, float]:
        """The present allocation's score, times, costs and energy."""
        # Reading a record's fields one by one would take several times as long.
        head = dict(zip(HEAD.names or (), self.state.heads.item(slot), strict=True))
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

    def _new_blank(self, layout: Layout) -> Blank:
        heads, pools = np.zeros(1, HEAD), layout.pools.copy()
        heads["workflow"] = self.workload.names.index(layout.name)
        heads["num_stages"], heads["num_pools"] = len(layout.stages), len(pools)
        heads["num_cells"], heads["playback_s"] = len(layout.cells), layout.workflow.playback_s
        pools["gpu"] = list(map(self.workload.gpus.index, layout.gpus))
        return Blank(heads, layout.stages, pools, layout.cells)
