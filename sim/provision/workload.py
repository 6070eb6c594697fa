"""Where episodes come from: a workflow, a budget and an objective, each given or drawn."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from rackgym.sim.core.errors import UserError
from rackgym.sim.core.streams import Episode
from rackgym.sim.core.workload import Workload
from rackgym.sim.provision.layout import Layout, check_size, spell_budget
from rackgym.sim.provision.objectives import NUMERIC_OBJECTIVES, Objective, scored_as
from rackgym.sim.provision.workflow import MAX_GPUS, Catalog, Workflow

_BLOCK_GPUS, _FEWEST_BLOCKS, _MOST_BLOCKS = 8, 2, 16
"""A drawn budget is this many blocks. A workflow that needs more than one gets larger blocks."""


class Problem(NamedTuple):
    """One episode's question."""

    layout: Layout
    counts: tuple[int, ...]
    """The budget, for each of the layout's GPU types."""
    objective: Objective

    @property
    def budget(self) -> dict[str, int]:
        """GPUs by type."""
        return dict(zip(self.layout.gpus, self.counts, strict=True))

    def __str__(self) -> str:
        return f"{self.layout.name} on {spell_budget(self.budget)}, objective {self.objective}"


class ProvisionWorkload(Workload[Problem]):
    """Building one checks every problem that it could draw."""

    def __init__(
        self,
        workflows: Mapping[str, Workflow],
        catalog: Catalog,
        budget: Mapping[str, int] | None = None,
        objective: Objective | None = None,
        named_gpus: Collection[str] = (),
        notes: Sequence[str] = (),
    ) -> None:
        """Drawn budgets use the types that every model has a profile for, and `named_gpus`."""
        self.workflows, self.catalog, self.objective = workflows, catalog, objective
        self.names, self.notes = list(workflows), notes
        self.budget = _checked_budget(budget, catalog) if budget else None
        self.gpus = list(self.budget) if self.budget else self._usable_gpus(named_gpus)
        """The types that a budget can have."""
        self._layouts: dict[tuple[str, tuple[str, ...]], Layout] = {}
        self.max_stages = max(len(workflow.stages) for workflow in workflows.values())
        if self.budget:
            layouts = [self.layout(name, tuple(self.gpus)) for name in workflows]
            for layout in sorted(layouts, key=lambda each: -len(each.stages)):
                layout.start(list(self.budget.values()))
            self.max_pools, self.max_gpus = len(self.gpus), sum(self.budget.values())
            self.max_cells = max(len(layout.cells) for layout in layouts)
        else:
            self._size_drawn_budgets()

    def layout(self, name: str, gpus: tuple[str, ...]) -> Layout:
        """A workflow's records on some GPU types."""
        if (name, gpus) not in self._layouts:
            self._layouts[name, gpus] = Layout(name, self.workflows[name], self.catalog, gpus)
        return self._layouts[name, gpus]

    def draw(self, episode: Episode) -> Problem:
        """Giving one of workflow, budget and objective leaves the draws of the others alone."""
        workflow, objective, *for_budget = episode.uniforms("problem", 7).tolist()
        name = self.names[int(workflow * len(self.names))]
        budget = self.budget or self._draw_budget(*for_budget)
        drawn = NUMERIC_OBJECTIVES[int(objective * len(NUMERIC_OBJECTIVES))]
        layout = self.layout(name, tuple(budget))
        return Problem(layout, tuple(budget.values()), self.objective or drawn)

    def describe(self) -> list[str]:
        """Sentences about what is given and what is drawn."""
        workflow = self.names[0] if len(self.names) == 1 else f"one of {len(self.names)}, drawn"
        objective = f"one of {len(NUMERIC_OBJECTIVES)}, drawn"
        if self.objective:
            score = scored_as(self.objective)
            objective = self.objective + ("" if score == self.objective else f", scored as {score}")
        if self.budget:
            budget = spell_budget(self.budget)
        else:
            sizes = f"{_FEWEST_BLOCKS * self._block} to {_MOST_BLOCKS * self._block} GPUs"
            budget = f"{sizes}, drawn from one or two of {', '.join(self.gpus)}"
        prices = (f"{gpu} {self.catalog.gpus[gpu].price_per_hour:g}" for gpu in self.gpus)
        return [
            f"Workflow: {workflow}. Budget: {budget}. Objective: {objective}.",
            f"Dollars per GPU-hour: {', '.join(prices)}.",
            *self.notes,
        ]

    def _usable_gpus(self, named: Collection[str]) -> list[str]:
        models = {name for workflow in self.workflows.values() for name in workflow.profile_names}
        profiles, gpus = self.catalog.profiles, self.catalog.gpus
        usable = [
            gpu
            for gpu in gpus
            if gpu in named or all(gpu in profiles.get(model, ()) for model in models)
        ]
        return usable or list(gpus)  # Tabulating them then names the missing entry.

    def _size_drawn_budgets(self) -> None:
        layouts = [[self.layout(name, (gpu,)) for gpu in self.gpus] for name in self.names]
        self.max_pools = min(2, len(self.gpus))
        self.max_cells = max(sum(sorted(len(each.cells) for each in row)[-2:]) for row in layouts)
        check_size(self.max_cells)
        least = 0
        for layout in (each for row in layouts for each in row):
            layout.start([MAX_GPUS])
            least = max(least, int(layout.cells["devices"][layout.cells["is_narrowest"]].sum()))
        self._block = _BLOCK_GPUS * math.ceil(least / _BLOCK_GPUS)
        largest_server = max(self.catalog.gpus[gpu].server_size for gpu in self.gpus)
        self.max_gpus = _MOST_BLOCKS * self._block + self.max_pools * (largest_server - 1)
        if self.max_gpus > MAX_GPUS:
            raise UserError(f"a drawn budget could pass the limit of {MAX_GPUS:,} GPUs; give one")

    def _draw_budget(
        self, size: float, mixed: float, first: float, second: float, split: float
    ) -> dict[str, int]:
        """From uniform draws. The types keep the catalog's order."""
        num_blocks = _FEWEST_BLOCKS + int(size * (_MOST_BLOCKS - _FEWEST_BLOCKS + 1))
        others = list(self.gpus)
        blocks = {others.pop(int(first * len(others))): num_blocks}
        if others and mixed < 0.5:
            moved = 1 + int(split * (num_blocks - 1))
            blocks = dict.fromkeys(blocks, num_blocks - moved)
            blocks[others[int(second * len(others))]] = moved
        servers = {gpu: self.catalog.gpus[gpu].server_size for gpu in self.gpus if gpu in blocks}
        return {gpu: n * math.ceil(blocks[gpu] * self._block / n) for gpu, n in servers.items()}


def _checked_budget(budget: Mapping[str, int], catalog: Catalog) -> dict[str, int]:
    named = {catalog.gpu_name(gpu): count for gpu, count in budget.items()}
    if len(named) < len(budget):
        raise UserError(f"budget {spell_budget(budget)} names a GPU type twice")
    if (total := sum(named.values())) > MAX_GPUS:
        raise UserError(f"the budget has {total:,} GPUs; the limit is {MAX_GPUS:,}")
    # A budget of nothing keeps its types, so that its error can name the minimum.
    return {gpu: count for gpu, count in named.items() if count} or named
