"""A batch of episodes of one site."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from rackgym.sim.cluster.simulator import ClusterSimulator, Rules
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.simulator import Simulator
from rackgym.sim.core.streams import Episode
from rackgym.sim.datacenter import state as records
from rackgym.sim.datacenter.conditions import CONDITIONS, DAY
from rackgym.sim.datacenter.dynamics import take_plans
from rackgym.sim.datacenter.pools import WARM_UP_S, run_pool
from rackgym.sim.datacenter.scenario import best_rung
from rackgym.sim.datacenter.state import KEPT_SHARES, Shared, State
from rackgym.sim.datacenter.workload import SiteWorkload
from rackgym.sim.grid.events import begin_events, noise_keys, redraw_events
from rackgym.sim.grid.workload import LOAD_POWER_FACTOR
from rackgym.sim.physics.power_flow import Attachment
from rackgym.sim.physics.profiles import LADDER, NUM_RUNGS
from rackgym.sim.physics.serving import tabulate

_MOST_GIB = 16
_SAG_MIN_PU = 0.85  # A surge keeps its power while the voltage sags.


class SiteSimulator(Simulator):
    """Sites that each stand at a decision: at which point should each load run?"""

    state: State

    def __init__(
        self,
        workload: SiteWorkload,
        num_slots: int = 1,
        *,
        parking: bool = True,
        cooling: bool = True,
        num_plans: int = 1,
        record: bool = False,
    ) -> None:
        super().__init__(num_slots)
        self.workload, self.num_pools = workload, len(workload.scenario.pools)
        self.shared = _new_shared(workload, parking, cooling)
        self.state = self._new_state(num_plans, record)
        self.pools = ClusterSimulator(workload.pools, Rules(), num_slots * self.num_pools)
        """Each slot's pools lie side by side."""
        self._load_pools(0, Episode("train", 0, 0))  # That gives its arrays their final size.

    @property
    def arrays(self) -> Sequence[Array]:
        by_slot = (self.num_slots, self.num_pools)
        return [*self.state, *(x.reshape(*by_slot, *x.shape[1:]) for x in self.pools.arrays)]

    def pools_of(self, slot: int) -> range:
        """The slots of `pools` that belong to one of ours."""
        return range(slot * self.num_pools, (slot + 1) * self.num_pools)

    def start(self, slot: int, episode: Episode) -> None:
        state, workload, events = self.state, self.workload, self.workload.draw(episode)
        for array in state:
            array[slot : slot + 1].view(np.uint8).fill(0)
        begin_events(
            state.heads[slot], state.services[slot], workload.scenario, events, noise_keys(episode)
        )
        workload.calendar.begin(episode, state.days[slot], state.conditions[slot])
        state.peaks_kw[slot], state.u[slot] = events.peaks_kw, self.shared.network.nominal_u[0]
        self._load_pools(slot, episode)
        for cluster in self.pools_of(slot):
            run_pool(self.pools.state, cluster, 0.0, float(WARM_UP_S), 1.0)
        plan = self.shared.fleets["best"].copy()
        plan[: len(events.initial_batches)] = list(map(LADDER.index, events.initial_batches))
        state.loads["point"][slot], state.heads["tick"][slot] = plan, -1
        self.decide(slot, plan)

    def redraw(self, slot: int, episode: Episode) -> None:
        """The neighbours' peaks, the weather and the series of files count as known."""
        state, calendar, head = self.state, self.workload.calendar, self.state.heads[slot]
        redraw_events(head, state.services[slot], self.workload.grid, episode)
        calendar.redraw(episode, state.days[slot], state.conditions[slot], head["time_s"])
        for cluster in self.pools_of(slot):
            self.pools.redraw(cluster, episode)
            self.pools.state.heads[cluster]["mix"]["clock_s"] = self.pool_clock_s(slot)

    def pool_clock_s(self, slot: int) -> float:
        """What the pools' wall clock shows, at the end of the last tick."""
        return float(WARM_UP_S + self.state.heads[slot]["time_s"] + self.workload.calendar.tick_s)

    def live(self, slot: int) -> Mapping[str, slice]:
        ticks = slice(self.state.heads[slot]["tick"] + 1)
        return {"reading_log": ticks, "load_log": ticks}

    def make_room(self, **lengths: int) -> None:
        """The logs have room for every tick, or are not kept."""

    def decide(self, slot: int, plan: Array) -> None:
        """Give each load a point, and run to the next decision."""
        self.state.plans[slot, 0], slots = plan, np.array([slot])
        take_plans(self.shared, self.state, self.pools.state, slots, np.zeros_like(slots))
        self.require_convergence(slot)

    def require_convergence(self, slot: int) -> None:
        """Raise if a power flow failed, so that the episode is never scored."""
        if self.state.heads[slot]["diverged"]:
            raise UserError(
                f"the power flow did not converge: {self.workload.grid.feeder.name} cannot carry "
                f"{self.state.readings[slot]['power_kw']:,.0f} kW at bus "
                f"{self.workload.scenario.datacenter_bus}; lower site_scale, or give another "
                "feeder or feeder=none"
            )

    def _load_pools(self, slot: int, episode: Episode) -> None:
        for index, cluster in enumerate(self.pools_of(slot)):
            self.pools.load(cluster, self.workload.pools.draw(episode, index))

    def _new_state(self, num_plans: int, record: bool) -> State:
        shared, slots = self.shared, self.num_slots
        (ticks, neighbours), loads = shared.shapes.shape, len(shared.fleets)
        log_bytes = record * (records.READING.itemsize + loads * records.LOAD.itemsize)
        if slots * ticks * (CONDITIONS.itemsize + log_bytes) > _MOST_GIB * 2**30:
            raise UserError(
                f"{slots:,} episodes of {ticks:,} ticks at once would pass the limit of "
                f"{_MOST_GIB} GiB; use fewer envs, fewer days or a longer tick_s"
            )
        return State(
            heads=np.zeros(slots, records.HEAD),
            readings=np.zeros(slots, records.READING),
            loads=np.zeros((slots, loads), records.LOAD),
            services=np.zeros((slots, len(shared.models)), records.SERVICE),
            days=np.zeros((slots, len(self.workload.calendar.event_days)), DAY),
            conditions=np.zeros((slots, ticks), CONDITIONS),
            peaks_kw=np.zeros((slots, neighbours)),
            serving_kw=np.zeros((slots, 3)),
            attached_kw=np.zeros((slots, 3 * (neighbours + 2))),
            u=np.zeros((slots, len(shared.probe_u))),
            voltages=np.zeros((slots, len(shared.probe_v))),
            drops_pu_per_kw=np.zeros((slots, len(shared.monitored))),
            plans=np.zeros((slots, num_plans, loads), np.int64),
            reading_log=np.zeros((slots, record * ticks), records.READING),
            load_log=np.zeros((slots, record * ticks, loads), records.LOAD),
        )


def _new_shared(workload: SiteWorkload, parking: bool, cooling: bool) -> Shared:
    scenario, grid, times_s = workload.scenario, workload.grid, workload.calendar.times_s
    profiles = [model.measurements for model in scenario.models]
    models, ladder = tabulate(profiles, LADDER)
    best_rungs = np.array([best_rung(each) for each in profiles], int)
    rungs = np.where(KEPT_SHARES < 1, best_rungs[:, None], np.arange(len(KEPT_SHARES)))
    curves = [pool.curve_for(scenario.gpu_rating_w) for pool in scenario.pools]
    caps = np.zeros((len(curves), 1 + max((len(x.cap_w) for x in curves), default=0)), records.CAP)
    caps["power_w"] = scenario.idle_w_per_gpu
    for row, curve in zip(caps, curves, strict=True):
        row[1 : 1 + len(curve.cap_w)] = list(
            zip(curve.cap_w, curve.power_w, curve.speed, strict=True)
        )
    points = [(len(KEPT_SHARES) if parking else NUM_RUNGS, best) for best in best_rungs]
    points += [(1 + len(curve.cap_w), len(curve.cap_w)) for curve in curves]
    fleets = [(gpus, *each) for gpus, each in zip(workload.load_gpus, points, strict=True)]
    sag_bus = scenario.sag.bus if scenario.sag else scenario.datacenter_bus
    network = grid.network(Attachment(sag_bus, LOAD_POWER_FACTOR, _SAG_MIN_PU))
    return Shared(
        settings=_settings(workload, cooling),
        fleets=np.array(fleets, records.FLEET),
        models=models,
        points=np.take_along_axis(ladder.reshape(-1, NUM_RUNGS), rungs, axis=1),
        caps=caps,
        shapes=workload.shapes,
        tap_settings=np.searchsorted(
            scenario.tap_schedule()[0], times_s % scenario.duration_s - 1, "right"
        ),
        monitored=grid.monitored if workload.has_feeder else np.zeros(0, np.int64),
        network=network,
        probe_u=np.zeros_like(network.nominal_u[0]),
        probe_v=np.zeros(len(grid.feeder.meters)),
    )


def _settings(workload: SiteWorkload, cooling: bool) -> Array:
    scenario, tick_s = workload.scenario, workload.calendar.tick_s
    idle_kw = workload.num_gpus * (scenario.host_w_per_gpu + scenario.idle_w_per_gpu) / 1000
    values = {
        "tick_s": tick_s,
        "noise": scenario.noise,
        "gpus": workload.num_gpus,
        "connection_kw": scenario.connection_kw,
        "floor_kw": 3 * scenario.base_kw_per_phase + idle_kw,
        "idle_w": scenario.idle_w_per_gpu,
        "rated_kw": workload.rated_kw,
        "has_cooling": cooling,
        "restart_s": scenario.restart_s,
        "demand_noise": scenario.demand.noise,
        "demand_memory": math.exp(-tick_s / scenario.demand.correlation_s),
        "training_w_per_gpu": (scenario.training and scenario.training.constant_w_per_gpu) or 0,
        "low_pu": scenario.band_pu[0],
        "high_pu": scenario.band_pu[1],
    }
    return np.array(
        [tuple(values[name] for name in records.SETTINGS.names or ())], records.SETTINGS
    )
