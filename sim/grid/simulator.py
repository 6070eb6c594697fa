"""A batch of episodes of one scenario on one feeder."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.simulator import Simulator
from rackgym.sim.core.streams import Episode, Key
from rackgym.sim.grid import state as records
from rackgym.sim.grid.dynamics import KEEP, measure_sensitivities, take_decisions
from rackgym.sim.grid.events import begin_events, noise_keys, redraw_events
from rackgym.sim.grid.scenario import Scenario
from rackgym.sim.grid.screen import Screen
from rackgym.sim.grid.state import Shared, State
from rackgym.sim.grid.workload import (
    MAX_DRAWS,
    SCREEN_PU_S,
    Events,
    GridWorkload,
    neighbour_shapes,
)
from rackgym.sim.physics.feeder import Feeder
from rackgym.sim.physics.profiles import LADDER
from rackgym.sim.physics.serving import tabulate

MAX_LOG_BYTES = 2**30
_PROBE_KW = 10.0


class GridSimulator(Simulator):
    """Datacenters that each stand at a decision: which batch size for each model?"""

    state: State

    def __init__(
        self,
        workload: GridWorkload,
        num_slots: int = 1,
        *,
        control_period_s: int = 1,
        record: bool = False,
    ) -> None:
        super().__init__(num_slots)
        self.workload, self.duration_s, scenario = workload, workload.duration_s, workload.scenario
        initial = {batch for model in scenario.models for batch in model.initial_batch}
        self.batches = (*LADDER, *sorted(initial - set(LADDER)))
        """The batch size of each operating point."""
        self.shared = self._new_shared(control_period_s)
        self._screen = Screen(self.shared)
        self.hides_future = not workload.is_certain
        self.state = self._new_state(self.duration_s if record else 0)

    @property
    def feeder(self) -> Feeder:
        """The workload's."""
        return self.workload.feeder

    @property
    def scenario(self) -> Scenario:
        """The workload's."""
        return self.workload.scenario

    def start(self, slot: int, episode: Episode) -> None:
        keys, slots = noise_keys(episode), np.array([slot], np.int64)
        self._set_up(slot, keys, self._screened_events(slot, episode, keys))
        self.decide(slots, np.full((1, len(self.shared.models)), KEEP))  # Only the first tick.
        sensitivities = self.state.sensitivities[slot]
        measure_sensitivities(self.shared, self.state, slot, _PROBE_KW, sensitivities)
        self.require_convergence(slots)

    def redraw(self, slot: int, episode: Episode) -> None:
        """The neighbours' peaks count as known: so are their shapes, and their power is metered."""
        head, services = self.state.heads[slot], self.state.services[slot]
        redraw_events(head, services, self.workload, episode)

    def live(self, slot: int) -> Mapping[str, slice]:
        ticks = slice(self.state.heads[slot]["time_s"] + 1)
        return {"tick_log": ticks, "service_log": ticks, "voltage_log": ticks}

    def make_room(self, **lengths: int) -> None:
        """The logs have room for every tick, or are not kept."""

    def decide(self, slots: Array, rungs: Array) -> None:
        """Set [slot, model] batch sizes by rung or `KEEP`, and run to the next decision."""
        take_decisions(self.shared, self.state, slots, rungs)
        self.require_convergence(slots)

    def require_convergence(self, slots: Array) -> None:
        """Raise if a power flow failed, so that the episode is never scored."""
        for slot in slots[self.state.heads["diverged"][slots]]:
            raise UserError(
                f"the power flow did not converge at {self.state.heads[slot]['time_s']} s: "
                f"{self.feeder.name} cannot carry {self.state.attached_kw[slot, :3].sum():,.0f} kW "
                f"at bus {self.scenario.datacenter_bus}; lower load_scale or choose another bus"
            )

    def _screened_events(self, slot: int, episode: Episode, keys: tuple[Key, Key]) -> Events:
        for events in self.workload.draw(episode):
            if not self.scenario.screen or self._can_be_held(slot, keys, events):
                return events
        raise UserError(
            f"in {MAX_DRAWS} draws, the datacenter at bus {self.scenario.datacenter_bus} of "
            f"{self.feeder.name} always sagged by {SCREEN_PU_S:g} pu·s or more even with every "
            "batch size at 8; lower load_scale, raise taps or source_pu, or set screen = false"
        )

    def _can_be_held(self, slot: int, keys: tuple[Key, Key], events: Events) -> bool:
        smallest = events._replace(initial_batches=[LADDER[0]] * len(events.initial_batches))
        return self._screen.passes(self.state, slot, partial(self._set_up, slot, keys, smallest))

    def _set_up(self, slot: int, keys: tuple[Key, Key], events: Events) -> None:
        state = self.state
        for array in state:
            array[slot : slot + 1].view(np.uint8).fill(0)
        begin_events(state.heads[slot], state.services[slot], self.scenario, events, keys)
        state.heads["time_s"][slot], state.heads["lowest_pu"][slot] = -1, np.inf
        state.services["point"][slot] = list(map(self.batches.index, events.initial_batches))
        state.peaks_kw[slot] = events.peaks_kw
        state.u[slot] = self.shared.network.nominal_u[0]

    def _new_shared(self, control_period_s: int) -> Shared:
        scenario, feeder, network = self.scenario, self.feeder, self.workload.network()
        training_w = (scenario.training and scenario.training.constant_w_per_gpu) or 0.0
        clock = (self.duration_s, control_period_s)
        loads = (scenario.noise, scenario.base_kw_per_phase, training_w)
        models, points = tabulate([model.measurements for model in scenario.models], self.batches)
        return Shared(
            settings=np.array([(*clock, *loads, *scenario.band_pu)], records.SETTINGS),
            models=models,
            points=points,
            shapes=neighbour_shapes(scenario, np.arange(self.duration_s)),
            tap_times_s=np.array(scenario.tap_schedule()[0], float),
            monitored=self.workload.monitored,
            network=network,
            probe_u=np.zeros_like(network.nominal_u[0]),
            probe_v=np.zeros((2, len(feeder.meters))),
        )

    def _new_state(self, logged_ticks: int) -> State:
        shared, slots = self.shared, self.num_slots
        models, neighbours, nodes = (
            len(shared.models),
            shared.shapes.shape[1],
            len(self.feeder.meters),
        )
        if 8 * slots * logged_ticks * (nodes + 2 * models) > MAX_LOG_BYTES:
            raise UserError(f"recording {logged_ticks:,} s of {nodes:,} nodes needs over 1 GiB")
        return State(
            heads=np.zeros(slots, records.HEAD),
            services=np.zeros((slots, models), records.SERVICE),
            lateness=np.zeros((slots, *shared.points.shape), records.LATENESS),
            peaks_kw=np.zeros((slots, neighbours)),
            attached_kw=np.zeros((slots, 3 + 3 * neighbours)),
            u=np.zeros((slots, len(shared.probe_u))),
            voltages=np.zeros((slots, nodes)),
            sensitivities=np.zeros((slots, len(shared.monitored), 3)),
            recent=np.zeros((slots, records.RECENT_TICKS), records.RECENT),
            tick_log=np.zeros((slots, logged_ticks), records.TICK_LOG),
            service_log=np.zeros((slots, logged_ticks, models), records.SERVICE_LOG),
            voltage_log=np.zeros((slots, logged_ticks, nodes)),
        )
