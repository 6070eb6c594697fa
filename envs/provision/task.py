"""provision-v0: change a workflow's allocation, or stop."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rackgym.envs.provision import features, reports
from rackgym.envs.provision.options import OutputOptions, ProvisionOptions
from rackgym.envs.provision.view import ProvisionView
from rackgym.envs.task import Task
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.files import write_atomically
from rackgym.sim.core.metrics import Metric
from rackgym.sim.core.streams import Episode
from rackgym.sim.provision.dynamics import move_number, take_moves
from rackgym.sim.provision.layout import spell_budget
from rackgym.sim.provision.routes import next_move
from rackgym.sim.provision.simulator import ProvisionSimulator
from rackgym.sim.provision.workload import ProvisionWorkload

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DETAILS = (
    Metric("first_s", "Time until the first chunk is made"),
    Metric("tbf_s", "Mean time between the later frames"),
    Metric("used_cost_usd", "Cost of only the GPUs in use"),
)


class ProvisionTask(Task):
    """provision-v0: give each model of a workflow its GPU types, parallelism and replicas.

    Candidates 0 and 1 stop; then each stage, GPU type and width has four moves.
    """

    options: ProvisionOptions
    options_type = ProvisionOptions
    output_options_type = OutputOptions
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

    def __init__(
        self,
        options: ProvisionOptions,
        num_slots: int = 1,
        *,
        record: bool = False,
        workload: ProvisionWorkload,
    ) -> None:
        self.workload = workload
        self.simulator = ProvisionSimulator(workload, num_slots, options.max_moves)
        self.choice_shape = (move_number(workload.max_cells, 0),)
        self._scratch = features.new_scratch(self.choice_shape[0], workload.max_pools)
        self._can_gridlock = workload.max_gpus <= workload.max_stages
        self._history: dict[int, list[dict[str, Any]]] = {}
        super().__init__(options, num_slots, record=record)

    @classmethod
    def make_workload(cls, options: ProvisionOptions) -> ProvisionWorkload:
        return options.workload()

    def reset(self, slot: int, episode: Episode) -> None:
        super().reset(slot, episode)
        self._history[slot] = []
        self._note(slot, "start")

    def fill_observation(
        self, slots: Array, candidates: Array, context: Array, mask: Array
    ) -> None:
        features.observe(self.simulator.state, slots, self._scratch, candidates, context, mask)
        if self._can_gridlock:
            features.observe_trades(self.simulator.state, slots, candidates, mask)

    def advance(self, slots: Array, actions: Array) -> None:
        moves = {}
        if self.record:
            running = ~self.simulator.finished()[slots]
            pairs = zip(slots[running], actions[running], strict=True)
            moves = {slot: self.describe_action(slot, action) for slot, action in pairs}
        take_moves(self.simulator.state, slots, actions)
        for slot, move in moves.items():
            self._note(slot, move)

    def returns(self) -> Array:
        heads = self.simulator.state.heads
        with np.errstate(invalid="ignore"):  # A slot that never began has no score.
            return np.asarray(np.log(heads["start_score"] / heads["score"]))

    def measure(self, slot: int) -> dict[str, float]:
        return self.simulator.figures(slot)

    def details(self, slot: int, outputs: Any) -> dict[Metric, float]:
        figures = self.simulator.figures(slot)
        return {metric: figures[metric.name] for metric in _DETAILS}

    def view(self, slot: int) -> ProvisionView:
        return ProvisionView(self.simulator, slot)

    def act(self, slot: int, action: Any) -> None:
        self.simulator.allocate(slot, action)
        self.conclude(slot)

    def conclude(self, slot: int) -> None:
        """End the episode, after a policy has put its whole allocation into the simulator."""
        self.simulator.finish(slot)
        self.steps[slot] += 1
        self._note(slot, "take the policy's allocation")

    def candidate_for(self, slot: int, action: Any) -> int:
        problem = self.simulator.problems[slot]
        return next_move(self.simulator.plan(slot), problem.layout.replicas(action, problem.counts))

    def describe_action(self, slot: int, action: Array) -> str:
        return reports.describe_move(self.simulator, slot, int(action))

    def draw(self, slot: int) -> "Figure":
        from rackgym.envs.provision.pictures import draw_allocation

        simulator = self.simulator
        groups = reports.group_table(simulator, slot)
        return draw_allocation(simulator.problems[slot], groups, simulator.figures(slot))

    def tables(self, slot: int, outputs: Any) -> dict[str, pd.DataFrame]:
        groups = reports.group_table(self.simulator, slot)
        return {"moves": pd.DataFrame(self._history[slot]), "allocation": groups}

    def figures(self, slot: int, outputs: Any) -> dict[str, "Figure"]:
        return {"allocation": self.draw(slot)}

    def export(
        self, slot: int, outputs: OutputOptions, folder: Path, rerun: Callable[..., Task]
    ) -> list[str]:
        problem = self.simulator.problems[slot]
        lines = [str(problem), *reports.as_lines(reports.group_table(self.simulator, slot))]
        if outputs.frontier or outputs.frontier_budgets:
            from rackgym.envs.pictures import figure_bytes
            from rackgym.envs.provision.pictures import draw_frontier

            workflow = self.options.workflow or problem.layout.name
            rows = [
                {"budget": spell_budget(budget)}
                | rerun(workflow=workflow, budget=budget, objective=problem.objective).measure(0)
                for budget in outputs.frontier_budgets or reports.scaled_budgets(problem)
            ]
            table = reports.frontier_table(rows)
            write_atomically(folder / "frontier.parquet", table.to_parquet(index=False))
            picture = figure_bytes(draw_frontier(problem, table), outputs.picture_format)
            write_atomically(folder / f"frontier.{outputs.picture_format}", picture)
            lines += reports.as_lines(table)
        return lines

    def _note(self, slot: int, move: str) -> None:
        if self.record:
            self._history[slot].append({"move": move} | self.simulator.figures(slot))
