"""The datacenter and feeder as an operator sees them, in real units, for plain Python policies."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.grid.dynamics import KEEP
from rackgym.sim.grid.simulator import GridSimulator
from rackgym.sim.physics.profiles import LADDER


@dataclass(frozen=True)
class ModelView:
    """One model in the last tick."""

    name: str
    batch: int
    replicas: int
    latency_s: float
    """NaN without replicas."""
    deadline_s: float
    fitted_power_w: dict[int, float]
    """Of one replica, by batch size; and so are the next two."""
    fitted_latency_s: dict[int, float]
    tokens_per_s: dict[int, float]


class GridView:
    """Copies of the last tick's measurements.

    A policy answers with a batch size from `ladder` for each model, or None to change nothing.
    """

    ladder = LADDER

    def __init__(self, simulator: GridSimulator, slot: int) -> None:
        shared, state, self._simulator = simulator.shared, simulator.state, simulator
        self._services = np.frombuffer(state.services[slot].tobytes(), state.services.dtype)
        self.time_s = int(state.heads[slot]["time_s"])
        self.band_pu = simulator.scenario.band_pu
        self.voltages_pu: Array = state.voltages[slot, shared.monitored]
        self.sensitivities_pu_per_kw: Array = state.sensitivities[slot].copy()
        """[node, phase]: how voltage followed the datacenter's power at the episode's start."""
        self.power_kw: Array = state.attached_kw[slot, :3].copy()
        """The datacenter's, on each phase."""

    @cached_property
    def nodes(self) -> list[str]:
        """The monitored ones."""
        meters = self._simulator.feeder.meters
        return [meters[node].name for node in self._simulator.shared.monitored.tolist()]

    @cached_property
    def models(self) -> list[ModelView]:
        """In the scenario's order."""
        simulator, services = self._simulator, self._services
        columns = (
            [model.name for model in simulator.scenario.models],
            [simulator.batches[point] for point in services["point"].tolist()],
            services["replicas"].tolist(),
            services["latency_s"].tolist(),
            simulator.shared.models["deadline_s"].tolist(),
            *(
                self._curves(name)
                for name in ("fitted_power_w", "fitted_latency_s", "tokens_per_s")
            ),
        )
        return list(map(ModelView, *columns))

    def _curves(self, name: str) -> list[dict[int, float]]:
        rows = self._simulator.shared.points[name].tolist()
        return [dict(zip(self._simulator.batches, row, strict=True)) for row in rows]


def checked_rungs(simulator: GridSimulator, slot: int, action: Any) -> Array:
    """A view policy's answer as a rung or `KEEP` for each model."""
    current = [
        simulator.batches[point] for point in simulator.state.services["point"][slot].tolist()
    ]
    batches = current if action is None else np.asarray(action, object).tolist()
    if not isinstance(batches, list) or len(batches) != len(current):
        raise UserError(f"expected {len(current)} batch sizes or None, not {action!r:.60}")
    for batch, kept in zip(batches, current, strict=True):
        if batch not in (*LADDER, kept):
            raise UserError(f"batch size {batch!r:.60} is not one of {LADDER}")
    return np.array([LADDER.index(batch) if batch in LADDER else KEEP for batch in batches])
