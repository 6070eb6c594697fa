"""Hosting capacity, as `rackgym plan` finds it."""

from collections.abc import Sequence
from typing import Any

from rackgym.envs.planning import Search, steps
from rackgym.envs.setup import EnvSetup
from rackgym.sim.core.streams import Episode
from rackgym.sim.datacenter.workload import SiteWorkload

# In sites whose mean power would just fill the connection. The largest loses much of its work.
_LARGEST, _SMALLEST = 1.3, 0.2
_OF_SERVICE = ("service_pct", "tokens_pct", "worst_model_pct", "mean_delay_s", "return")


def _site_scale(setup: EnvSetup) -> Search:
    options: Any = setup.options
    site: Any = setup.workload
    filling = options.site_scale * site.scenario.connection_kw / _mean_kw(site)
    step = float(f"{filling / 100:.0e}")
    largest, smallest = (step * round(filling * each / step) for each in (_LARGEST, _SMALLEST))
    scales = steps(largest, smallest, step)
    return Search("largest site", scales, _gpus, guards=_OF_SERVICE, roomiest=scales[:1])


def _mean_kw(site: SiteWorkload) -> float:
    """Roughly: as if a GPU drew its rating whenever it is wanted."""
    scenario, demand = site.scenario, site.mean_demand_share
    wanted_gpus = site.offered_gpus + demand * sum(site.load_gpus[: len(scenario.models)])
    spare_w = scenario.gpu_rating_w - scenario.idle_w_per_gpu
    return site.rated_kw - max(site.num_gpus - wanted_gpus, 0) * spare_w / 1000


def _gpus(setup: EnvSetup) -> dict[str, float]:
    site: Any = setup.workload
    return {"gpus": site.num_gpus}


FINDABLE = {"site_scale": _site_scale}


def unrunnable_jobs(setup: EnvSetup, episodes: Sequence[Episode]) -> int:
    """Among those that each pool draws from."""
    site: Any = setup.workload
    return sum(
        len(rows) - int(mix.counts(rows).sum())
        for mix in site.pools.mixes
        for rows in [mix.ranges[episodes[0].split]]
    )
