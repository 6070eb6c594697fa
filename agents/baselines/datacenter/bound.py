"""A return that no policy reaches, since it plays under easier rules.

Each tick's budget is known exactly, a load may be split between two points, switching is free,
and no job ever waits or carries a delay forward. A real pool always holds those jobs and more,
and a waiting job costs what a paused one does, so a policy's choices are all open to it.
"""

import numpy as np

from rackgym.agents.policy import Policy
from rackgym.envs.datacenter.plans import (
    Menu,
    best_plan,
    cheapest_step,
    fill_menu,
    new_menu,
    plan_kw,
)
from rackgym.envs.datacenter.task import DatacenterTask
from rackgym.sim.cluster.state import cluster_at
from rackgym.sim.core.arrays import NONE, Array, Record, record_type
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.datacenter.dynamics import begin_tick, meter_models, meter_pool, settle, supply
from rackgym.sim.datacenter.pools import WARM_UP_S, run_pool, unhindered_gpus
from rackgym.sim.datacenter.state import Shared, Site, State, site_at
from rackgym.sim.physics.power_flow import TOLERANCE_PU

_HALVINGS = 18
_SOLVER_SLACK_PU = 10 * TOLERANCE_PU
_PRICES = record_type(excess_per_kw=np.float64, violation_per_pu=np.float64)  # In lost GPUs.


class Bound(Policy):
    """It takes over after a slot's last tick, and sees the jobs that are to come."""

    task: DatacenterTask

    def play(self, slots: Array) -> None:
        simulator, options, site = self.task.simulator, self.task.options, self.task.workload
        shared, state, menu = simulator.shared, simulator.state, new_menu(simulator.shared)
        menu.prices[:] = options.delay_weight
        menu.prices[: len(shared.models)] = options.token_weight
        weights = options.excess_weight / site.scenario.connection_kw, options.violation_weight
        prices = np.array([tuple(site.num_gpus * each for each in weights)], _PRICES)
        plan = np.zeros(len(shared.fleets), np.int64)
        for slot in slots[~simulator.finished()[slots]]:
            _play(shared, state, slot, self._busy_gpus(slot), prices, menu, plan)
        self.task.check_steps(slots)

    def _busy_gpus(self, slot: int) -> Array:
        """[pool, tick], for which the pools must draw all their jobs."""
        simulator, calendar = self.task.simulator, self.task.workload.calendar
        edges_s = WARM_UP_S + np.append(calendar.times_s, float(calendar.duration_s))
        clusters, busy = simulator.pools.state, np.zeros((simulator.num_pools, len(edges_s) - 1))
        for row, cluster in enumerate(simulator.pools_of(slot)):
            *_, arrived_gpus = run_pool(
                clusters, cluster, simulator.pool_clock_s(slot), edges_s[-1], 1.0
            )
            simulator.state.heads["arrived_gpus"][slot] += arrived_gpus
            busy[row] = np.maximum(unhindered_gpus(cluster_at(clusters, cluster), edges_s), 0)
        return busy


@kernel
def _play(
    shared: Shared,
    state: State,
    slot: int,
    busy_gpus: Array,
    prices: Array,
    menu: Menu,
    plan: Array,
) -> None:
    site = site_at(state, slot)
    while not site.head["finished"]:
        begin_tick(shared, site)
        for pool, load in enumerate(site.loads[len(site.services) :]):
            load["gpus"], load["waiting_gpus"] = busy_gpus[pool, site.head["tick"]], 0.0
        fill_menu(shared, site, 0.0, menu)
        _shed_what_pays(shared, site, prices[0], menu, plan)
        site.reading["over_pu"] = 0.0  # Drawing more could cure that, so it is free here.
        if site.reading["under_pu"] < _SOLVER_SLACK_PU:
            site.reading["under_pu"] = 0.0
        if not site.head["diverged"]:
            settle(shared, site)


@subkernel
def _shed_what_pays(shared: Shared, site: Site, prices: Record, menu: Menu, plan: Array) -> None:
    """Bisect for where the next kW shed costs as much as the breach that it avoids."""
    best_plan(menu, plan)
    shed_kw, low_kw, high_kw = 0.0, 0.0, plan_kw(menu, plan)
    for halving in range(_HALVINGS + 1):
        price = _shed(shared, site, menu, shed_kw, plan)
        if supply(shared, site) and _penalty_per_kw(shared, site, prices) > price:
            low_kw = shed_kw
        elif halving == 0:
            return
        else:
            high_kw = shed_kw
        shed_kw = (low_kw + high_kw) / 2 if halving + 1 < _HALVINGS else high_kw


@subkernel
def _shed(shared: Shared, site: Site, menu: Menu, kw: float, plan: Array) -> float:
    """Read the site with `kw` shed in merit order, the last step in part. Return its price."""
    best_plan(menu, plan)
    split = cheapest_step(menu, plan)
    while split != NONE:
        below = menu.below[split, plan[split]]
        step_kw = menu.kw[split, plan[split]] - menu.kw[split, below]
        if kw < step_kw:
            break
        kw, plan[split] = kw - step_kw, below
        split = cheapest_step(menu, plan)
    for index, load in enumerate(site.loads):
        load["point"], load["lost_gpus"] = plan[index], menu.lost_gpus[index, plan[index]]
    meter_models(shared, site)
    for pool, load in enumerate(site.loads[len(site.services) :]):
        meter_pool(shared, site, pool, load["gpus"])
    if split == NONE:
        return np.inf
    gpus_per_kw = menu.gpus_per_kw[split, plan[split]]
    site.loads[split]["lost_gpus"] += kw * gpus_per_kw
    site.reading["inference_kw"] -= kw * (split < len(site.services))
    site.reading["training_kw"] -= kw * (split >= len(site.services))
    return float(menu.prices[split] * gpus_per_kw)


@subkernel
def _penalty_per_kw(shared: Shared, site: Site, prices: Record) -> float:
    """What the reward would spare for one kW less."""
    penalty = prices["excess_per_kw"] * (site.reading["power_kw"] > site.reading["limit_kw"])
    for row, node in enumerate(shared.monitored):
        if site.voltages[node] < shared.settings[0]["low_pu"]:
            penalty += prices["violation_per_pu"] * site.drops_pu_per_kw[row]
    return float(penalty)
