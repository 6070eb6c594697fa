"""A site that is held back for good, so that it complies without watching any meter."""

import bisect

import numpy as np
from pydantic import Field

from rackgym.agents.baselines.datacenter.rules import Rule, fixed
from rackgym.envs.datacenter.plans import fill_menu, merit_plan, new_menu, plan_kw
from rackgym.envs.datacenter.task import DatacenterTask
from rackgym.sim.core.options import Options
from rackgym.sim.core.streams import Episode
from rackgym.sim.datacenter.state import site_at
from rackgym.sim.physics.serving import GPUS_PER_SERVER

MOST_BREACH_PCT = 1.0
_TUNING_EPISODES = 32
# A pool that is slower than its load builds a queue, of about so many times the gap.
_QUEUE_GAIN = 4.0


class DeratedSettings(Options):
    """The settings of `derated`."""

    shed_pct: float = Field(0.0, ge=0, le=100)
    """The share that it sheds of the power that the loads add to the idle site, at full demand and
    the pools' mean load."""


def derated(task: DatacenterTask, settings: DeratedSettings) -> Rule:
    """Keeps to the merit plan that sheds so much."""
    shared, state, scenario = task.simulator.shared, task.simulator.state, task.workload.scenario
    loads, services, count = (
        np.zeros_like(state.loads[0]),
        state.services[0].copy(),
        len(shared.models),
    )
    loads["point"], loads["gpus"] = shared.fleets["best"], shared.fleets["gpus"]
    loads["gpus"][count:] *= [min(pool.load, 1.0) for pool in scenario.pools]
    services["wanted_servers"] = loads["gpus"][:count] // GPUS_PER_SERVER
    menu, plan = new_menu(shared), loads["point"].copy()
    fill_menu(shared, site_at(state, 0)._replace(loads=loads, services=services), 0.0, menu)
    for index, pool in enumerate(scenario.pools):
        short_gpus = shared.fleets[count + index]["gpus"] * (
            pool.load - shared.caps[index]["speed"]
        )
        menu.lost_gpus[count + index, : len(short_gpus)] += _QUEUE_GAIN * short_gpus.clip(0)
    menu.prices[:count], menu.prices[count:] = task.workload.mean_demand_share, 1.0
    merit_plan(menu, plan_kw(menu, plan) * (1 - settings.shed_pct / 100), plan)
    return fixed(task, plan)


def tune_derated(task: DatacenterTask) -> DeratedSettings:
    """The least whole percentage that complies on training episodes, by a standard error."""
    task = task.new_batch(1)
    task.simulator.remembers_starts = True
    heads, calendar = task.simulator.state.heads, task.workload.calendar
    # No decision reaches the first tick. Where it alone could fail a day, shedding is no cure.
    forgives_first_tick = 100 / len(calendar.times_s) > MOST_BREACH_PCT

    def complies(shed_pct: int) -> bool:
        policy, breaches_pct = derated(task, DeratedSettings(shed_pct=shed_pct)), []
        for number in range(_TUNING_EPISODES):
            task.reset(0, Episode("train", 0, number))
            if forgives_first_tick:
                heads["breach_s"] = 0
            policy.play(task.all_slots)
            breaches_pct.append(task.results(0)["breach_time_pct"])
            if sum(breaches_pct) > MOST_BREACH_PCT * _TUNING_EPISODES:
                return False
        error_pct = np.std(breaches_pct) / np.sqrt(_TUNING_EPISODES)
        return bool(np.mean(breaches_pct) + error_pct <= MOST_BREACH_PCT)

    return DeratedSettings(
        shed_pct=0 if complies(0) else bisect.bisect(range(100), False, lo=1, key=complies)
    )
