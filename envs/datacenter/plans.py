"""Plans: a point for every load, chosen so that the site's predicted power fits a budget.

All of it uses only what an operator has: the last meter reading, and the loads' tabulated curves.
"""

from typing import NamedTuple

import numpy as np

from rackgym.envs.scaling import squash
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.datacenter.dynamics import kept_servers, lost_share
from rackgym.sim.datacenter.state import PAUSE, Shared, Site
from rackgym.sim.physics.serving import GPUS_PER_SERVER

PAUSE_ENTRY_LOSS = 0.1
"""What entering a pause adds to a pool's lost share, for its restart."""
_QUEUE_HALF = 0.05
_IMPROVEMENTS = 3
_NOT_YET = -2
_TIE = 1 + 1e-9


class Menu(NamedTuple):
    """Scratch space: what each point of each load would draw and lose, in one slot."""

    kw: Array  # [load, point], above the idle site
    lost_gpus: Array
    below: Array  # the next point down the lower convex hull of those two, or NONE
    gpus_per_kw: Array  # what the step to it loses
    prices: Array  # [load], for each lost GPU
    fleets: Array


def new_menu(shared: Shared) -> Menu:
    """Room for one slot's menu."""
    shape = (len(shared.fleets), shared.fleets["num_points"].max())
    kw, lost_gpus, gpus_per_kw = np.zeros((3, *shape))
    return Menu(
        kw, lost_gpus, np.zeros(shape, np.int64), gpus_per_kw, np.zeros(shape[0]), shared.fleets
    )


@subkernel
def fill_menu(shared: Shared, site: Site, pause_entry_loss: float, menu: Menu) -> None:
    """For the replicas that were last wanted, and the GPUs that jobs hold now."""
    idle_w, num_models = shared.settings[0]["idle_w"], len(shared.models)
    for index, load in enumerate(site.loads):
        for point in range(shared.fleets[index]["num_points"]):
            if index < num_models:
                wanted = site.services[index]["wanted_servers"]
                gpus = float(GPUS_PER_SERVER * kept_servers(wanted, point))
                power_w = shared.points[index, point]["gpu_power_w"]
                lost = lost_share(shared, index, wanted, point)
            else:
                cap = shared.caps[index - num_models, point]
                gpus, power_w = load["gpus"], cap["power_w"]
                lost = 1 - cap["speed"] + pause_entry_loss * (point == PAUSE != load["point"])
            menu.kw[index, point] = gpus * (power_w - idle_w) / 1000
            menu.lost_gpus[index, point], menu.below[index, point] = load["gpus"] * lost, _NOT_YET


@subkernel
def merit_plan(menu: Menu, room_kw: float, plan: Array) -> None:
    """From the best points, shed the cheapest kilowatts until the loads fit into `room_kw`."""
    best_plan(menu, plan)
    kw = plan_kw(menu, plan)
    if kw <= room_kw:
        return
    while kw > room_kw:
        load = cheapest_step(menu, plan)
        if load == NONE:
            return
        point = menu.below[load, plan[load]]
        kw += menu.kw[load, point] - menu.kw[load, plan[load]]
        plan[load] = point
    for _ in range(_IMPROVEMENTS):
        if not _improve(menu, room_kw - plan_kw(menu, plan), plan):
            return


@subkernel
def best_plan(menu: Menu, plan: Array) -> None:
    """Every load at its best point."""
    for load in range(len(plan)):
        plan[load] = menu.fleets[load]["best"]


@subkernel
def present_plan(site: Site, plan: Array) -> None:
    """Every load where it is."""
    for index, load in enumerate(site.loads):
        plan[index] = load["point"]


@subkernel
def cheapest_step(menu: Menu, plan: Array) -> int:
    """The load whose next step down its hull costs least for each kW; NONE if none has one."""
    cheapest, least = NONE, np.inf
    for load, point in enumerate(plan):
        if menu.below[load, point] == _NOT_YET:
            _find_below(menu, load, point)
        if menu.below[load, point] != NONE:
            price = menu.prices[load] * menu.gpus_per_kw[load, point]
            if price < least:
                cheapest, least = load, price
    return cheapest


@subkernel
def plan_kw(menu: Menu, plan: Array) -> float:
    """What the loads would add to the idle site."""
    kw = 0.0
    for load, point in enumerate(plan):
        kw += menu.kw[load, point]
    return kw


@subkernel
def next_limit_kw(site: Site) -> float:
    """The limit in the tick that a decision is for."""
    return float(site.conditions[min(site.head["tick"] + 1, len(site.conditions) - 1)]["limit_kw"])


@subkernel
def voltage_budget_kw(site: Site, trend_gain: float) -> float:
    """The last one, less so many times its last fall."""
    return float(
        site.reading["voltage_budget_kw"] + trend_gain * min(site.head["budget_change_kw"], 0.0)
    )


@subkernel
def queue_pressure(fleet: Record, load: Record) -> float:
    """A pool's waiting GPUs over its size, squashed."""
    return squash(load["waiting_gpus"] / fleet["gpus"], _QUEUE_HALF)


@subkernel
def set_prices(
    shared: Shared, site: Site, token: float, job: float, queued: float, menu: Menu
) -> None:
    """A model's lost GPU costs `token`, and a pool's `job` plus `queued` times its pressure."""
    for index, load in enumerate(site.loads):
        for_jobs = job + queued * queue_pressure(shared.fleets[index], load)
        menu.prices[index] = token if index < len(shared.models) else for_jobs


@subkernel
def _find_below(menu: Menu, load: int, point: int) -> None:
    """Of points in one line, the nearest."""
    below, least, shortest_kw = NONE, np.inf, np.inf
    for other in range(menu.fleets[load]["num_points"]):
        shed_kw = menu.kw[load, point] - menu.kw[load, other]
        if shed_kw > 0:
            slope = max(menu.lost_gpus[load, other] - menu.lost_gpus[load, point], 0.0) / shed_kw
            if slope * _TIE < least or (slope <= least * _TIE and shed_kw < shortest_kw):
                below, least, shortest_kw = other, slope, shed_kw
    menu.below[load, point], menu.gpus_per_kw[load, point] = below, least


@subkernel
def _improve(menu: Menu, spare_kw: float, plan: Array) -> bool:
    """Make the single change that saves most and still fits, if there is one."""
    best_load, best_point, most = NONE, NONE, 0.0
    for load, now in enumerate(plan):
        most_kw, lost_gpus = menu.kw[load, now] + spare_kw, menu.lost_gpus[load, now]
        for point in range(menu.fleets[load]["num_points"] if lost_gpus > 0 else 0):
            saved = menu.prices[load] * (lost_gpus - menu.lost_gpus[load, point])
            if saved > most and menu.kw[load, point] <= most_kw:
                best_load, best_point, most = load, point, saved
    if best_load != NONE:
        plan[best_load] = best_point
    return best_load != NONE
