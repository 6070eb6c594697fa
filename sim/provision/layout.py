"""A workflow on given GPU types, as the records that kernels read."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.provision.state import CELL, POOL, STAGE
from rackgym.sim.provision.workflow import MAX_GPUS, Catalog, Stage, Workflow

MAX_CELLS = 20_000
_MAX_PACKING_TRIES = 100_000


class Group(NamedTuple):
    """Equal replicas of one stage. It takes `devices * replicas` GPUs."""

    stage: str
    gpu: str
    devices: int
    replicas: int


class Layout:
    """Building one checks that the profiles have every entry that the workflow needs."""

    def __init__(self, name: str, workflow: Workflow, catalog: Catalog, gpus: Sequence[str]):
        self.name, self.workflow, self.catalog, self.gpus = name, workflow, catalog, tuple(gpus)
        self.widths = [
            [catalog.profile(stage.parts[0].profile, gpu).devices for gpu in gpus]
            for stage in workflow.stages
        ]
        """[stage][pool]: the allowed GPUs per replica."""
        check_size(sum(len(widths) for row in self.widths for widths in row))
        self.places = [
            (stage, pool, devices)
            for stage, row in enumerate(self.widths)
            for pool, widths in enumerate(row)
            for devices in widths
        ]
        """Each cell's stage, pool and width."""
        self.cell_at = {place: cell for cell, place in enumerate(self.places)}
        self.pools = np.zeros(len(gpus), POOL)
        self.pools["price"] = [catalog.gpus[gpu].price_per_hour for gpu in gpus]
        self.pools["server_size"] = [catalog.gpus[gpu].server_size for gpu in gpus]
        self.cells = np.zeros(len(self.places), CELL)
        self.cells["stage"], self.cells["pool"], self.cells["devices"] = np.transpose(self.places)
        self.cells["narrowest"] = [
            self.cell_at[stage, pool, self.widths[stage][pool][0]] for stage, pool, _ in self.places
        ]
        self.cells["is_narrowest"] = self.cells["narrowest"] == np.arange(len(self.places))
        self.cells["key"] = np.random.default_rng(0).bit_generator.random_raw(len(self.places))
        self.stages = np.zeros(len(workflow.stages), STAGE)
        for index, stage in enumerate(workflow.stages):
            self._tabulate(index, stage)
        self._compare_cells()

    def start(self, budget: Sequence[int]) -> Array:
        """Each stage's `start`; failing that narrower, then with one replica, then anywhere."""
        for replicas, used in self._starts:
            if all(map(operator.le, used, budget)):
                return replicas.copy()
        replicas = np.zeros(len(self.cells), np.int64)
        for stage, pool in self._pack(budget, self._start_pools).items():
            replicas[self.cell_at[stage, pool, self.widths[stage][pool][0]]] = 1
        return replicas

    @property
    def _start_pools(self) -> list[int]:
        last = len(self.gpus) - 1
        return [0 if stage.start.pool == "first" else last for stage in self.workflow.stages]

    @cached_property
    def _starts(self) -> list[tuple[Array, list[int]]]:
        """The allocations that `start` tries first, each with the GPUs that it takes."""
        starts, pools = [stage.start for stage in self.workflow.stages], self._start_pools
        narrowest = [row[pool][0] for row, pool in zip(self.widths, pools, strict=True)]
        wanted = [start.devices or least for start, least in zip(starts, narrowest, strict=True)]
        counts, ones, found = [start.replicas for start in starts], [1] * len(starts), []
        for widths, numbers in ((wanted, counts), (narrowest, counts), (narrowest, ones)):
            replicas = np.zeros(len(self.cells), np.int64)
            for stage, place in enumerate(zip(pools, widths, strict=True)):
                replicas[self._cell(stage, *place)] = numbers[stage]
            found.append((replicas, self.used(replicas).tolist()))
        return found

    def used(self, replicas: Array) -> Array:
        """The GPUs that an allocation takes from each pool."""
        gpus = replicas * self.cells["devices"]
        return np.bincount(self.cells["pool"], gpus, len(self.gpus)).astype(np.int64)

    def group(self, cell: int, replicas: int) -> Group:
        """A cell's replicas, by name."""
        stage, pool, devices = self.places[cell]
        return Group(self.workflow.stages[stage].name, self.gpus[pool], devices, int(replicas))

    def allocation(self, replicas: Array) -> list[Group]:
        """An allocation by name, in the workflow's order."""
        return [self.group(int(cell), replicas[cell]) for cell in np.flatnonzero(replicas)]

    def replicas(self, allocation: Any, budget: Sequence[int]) -> Array:
        """An allocation by cell, or an error that says why it is not a valid one."""
        names = {stage.name: index for index, stage in enumerate(self.workflow.stages)}
        replicas = np.zeros(len(self.cells), np.int64)
        for group in _as_groups(allocation):
            if group.stage not in names:
                raise unknown("stage", group.stage, names)
            if group.gpu not in self.gpus:
                raise UserError(f"the budget has no {group.gpu}")
            cell = self._cell(names[group.stage], self.gpus.index(group.gpu), group.devices)
            replicas[cell] += group.replicas
        counts = np.bincount(self.cells["stage"], replicas)
        for stage, count in zip(self.workflow.stages, counts, strict=True):
            if count == 0 or (count > 1 and stage.max_replicas == 1):
                amount = "exactly" if stage.max_replicas == 1 else "at least"
                raise UserError(f"stage {stage.name} needs {amount} one replica, not {count:g}")
        for gpu, used, limit in zip(self.gpus, self.used(replicas), budget, strict=True):
            if used > limit:
                raise UserError(f"the allocation takes {used} {gpu}, but the budget has {limit}")
        return replicas

    def _cell(self, stage: int, pool: int, devices: int) -> int:
        if (stage, pool, devices) not in self.cell_at:
            raise self._no_entry(self.workflow.stages[stage].parts[0].profile, pool, devices)
        return self.cell_at[stage, pool, devices]

    def _no_entry(self, profile: str, pool: int, devices: int) -> UserError:
        gpu = self.gpus[pool]
        widths = ", ".join(map(str, self.catalog.profile(profile, gpu).devices))
        return UserError(f"profile {profile!r} has no entry for {devices} {gpu}, only for {widths}")

    def _pack(self, budget: Sequence[int], preferred: Sequence[int]) -> dict[int, int]:
        """A pool for one narrowest replica of each stage, by backtracking from the widest."""
        needs = [[widths[0] for widths in row] for row in self.widths]
        order = sorted(range(len(needs)), key=lambda stage: -max(needs[stage]))
        least = sum(map(min, needs))
        stack: list[tuple[int, ...]] = [()] if sum(budget) >= least else []
        for _ in range(_MAX_PACKING_TRIES):
            if not stack:
                break
            chosen, free = dict(zip(order, taken := stack.pop(), strict=False)), list(budget)
            if len(chosen) == len(order):
                return chosen
            for stage, pool in chosen.items():
                free[pool] -= needs[stage][pool]
            stage = order[len(chosen)]
            fitting = [pool for pool, need in enumerate(needs[stage]) if need <= free[pool]]
            stack += [(*taken, p) for p in sorted(fitting, key=lambda p: p == preferred[stage])]
        given = spell_budget(dict(zip(self.gpus, budget, strict=True)))
        minimum = f"{least} GPUs"
        if sum(budget) >= least:
            alone = zip(self.gpus, map(sum, zip(*needs, strict=True)), strict=True)
            minimum = " or ".join(f"{gpu}={need}" for gpu, need in alone) + " on one type"
        raise UserError(f"budget {given} is too small for {self.name}; the minimum is {minimum}")

    def _tabulate(self, index: int, stage: Stage) -> None:
        record, units = self.stages[index], [part.units for part in stage.parts]
        first, end = np.searchsorted(self.cells["stage"], [index, index + 1])
        record["first_cell"], record["end_cell"] = first, end
        record["max_replicas"], record["priority"] = stage.max_replicas, stage.priority
        record["num_parts"], record["units"][: len(units)] = len(units), units
        cells = self.cells[first:end]
        by_pool = np.split(cells, np.flatnonzero(np.diff(cells["pool"])) + 1)
        for pool, own in enumerate(by_pool):
            self._read_profiles(stage, pool, own)
        cells["rate"] = 1 / cells["first_s"]

    def _compare_cells(self) -> None:
        """Rate each cell against the other ways to run its stage."""
        cells, num_stages = self.cells, len(self.stages)
        stage, pool = cells["stage"], cells["pool"]
        work_s = (cells["latency_s"] * self.stages["units"][stage]).sum(axis=1)
        gpu_s, dollars = work_s * cells["devices"], work_s * cells["price"]
        least_s = np.minimum.reduceat(gpu_s, np.unique(cells["narrowest"])).reshape(num_stages, -1)
        cells["width"] = 1 - 1 / cells["devices"]
        cells["efficiency"] = least_s[stage, pool] / gpu_s
        cells["speed"] = least_s.min(axis=1)[stage] / least_s[stage, pool]
        cells["thrift"] = np.minimum.reduceat(dollars, self.stages["first_cell"])[stage] / dollars
        advantage = np.log(least_s.sum(axis=0) / least_s)
        cells["advantage"] = (advantage - advantage.mean(axis=1, keepdims=True))[stage, pool]

    def _read_profiles(self, stage: Stage, pool: int, cells: Array) -> None:
        """Fill in one stage's cells in one pool."""
        gpu = self.gpus[pool]
        main = self.catalog.profile(stage.parts[0].profile, gpu)
        cells["price"] = cells["devices"] * self.catalog.gpus[gpu].price_per_hour
        cells["idle_w"] = cells["devices"] * self.catalog.gpus[gpu].idle_w
        cells["power_w"], cells["first_power_w"] = main.power_w, main.first_power_w or main.power_w
        for column, part in enumerate(stage.parts):
            profile = self.catalog.profile(part.profile, gpu)
            widths = [part.fixed_devices or devices for devices in main.devices]
            for missing in sorted(set(widths) - set(profile.devices)):
                raise self._no_entry(part.profile, pool, missing)
            rows = np.searchsorted(profile.devices, widths)
            first_s = part.scale * np.take(profile.first_latency_s or profile.latency_s, rows)
            cells["latency_s"][:, column] = part.scale * np.take(profile.latency_s, rows)
            cells["first_latency_s"][:, column] = first_s
            cells["first_s"] += part.first_units * first_s


def check_size(num_cells: int) -> None:
    """Refuse a problem whose observations would be too large."""
    if num_cells > MAX_CELLS:
        raise UserError(
            f"stages, GPU types and widths make {num_cells:,} combinations; "
            f"the limit is {MAX_CELLS:,}"
        )


def spell_budget(budget: Mapping[str, int]) -> str:
    """A budget as it is typed on the command line."""
    return ",".join(f"{gpu}={count}" for gpu, count in budget.items())


def _as_groups(allocation: Any) -> list[Group]:
    problem = "expected groups of (stage, gpu, devices, replicas), not {!r:.60}"
    if not isinstance(allocation, Iterable):
        raise UserError(problem.format(allocation))
    groups = []
    for row in allocation:
        is_group = (
            isinstance(row, tuple | list)
            and len(row) == 4
            and all(isinstance(name, str) for name in row[:2])
            and all(isinstance(n, Integral) and 0 <= int(n) <= MAX_GPUS for n in row[2:])
        )
        if not is_group:
            raise UserError(problem.format(row))
        groups.append(Group(*row))
    return groups
