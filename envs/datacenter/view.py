"""The site as an operator sees it, in real units, for plain Python policies."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.datacenter.simulator import SiteSimulator
from rackgym.sim.datacenter.state import KEPT_SHARES, PAUSE


@dataclass(frozen=True)
class ModelView:
    """One model in the last tick. The lists have an entry for each of its points."""

    name: str
    point: int
    best_point: int
    wanted_gpus: int
    batch: list[int]
    kept_share: list[float]
    """Of the wanted servers. The rest are parked."""
    gpu_power_w: list[float]
    tokens_per_s: list[float]
    """Of one replica."""
    latency_s: list[float]
    deadline_s: float


@dataclass(frozen=True)
class PoolView:
    """One pool now. The lists have an entry for each of its points, and point 0 is a pause."""

    name: str
    point: int
    best_point: int
    gpus: int
    busy_gpus: float
    waiting_gpus: float
    cap_w: list[float]
    gpu_power_w: list[float]
    speed: list[float]


class SiteView:
    """Copies of the last tick's measurements.

    A policy answers with a point for each of `models` and then each of `pools`, or with None to
    change nothing.
    """

    def __init__(self, simulator: SiteSimulator, slot: int) -> None:
        state, workload = simulator.state, simulator.workload
        self._shared, self._scenario = simulator.shared, workload.scenario
        self._loads = np.frombuffer(state.loads[slot].tobytes(), state.loads.dtype)
        tick, reading = state.heads[slot]["tick"], state.readings[slot]
        now, following = (state.conditions[slot, tick : tick + 2][at] for at in (0, -1))
        self.time_s = int(workload.calendar.times_s[tick])
        self.hour = float(workload.calendar.hours[tick])
        """Of the day."""
        self.connection_kw = workload.scenario.connection_kw
        self.power_kw = float(reading["power_kw"])
        self.cooling_kw = float(reading["cooling_kw"])
        self.limit_kw = float(following["limit_kw"])
        """For the next tick."""
        self.announced_limit_kw = float(now["announced_kw"])
        """The lowest that the operator has been told of."""
        self.event_left_s = float(now["event_left_s"])
        """Until that is lifted."""
        self.voltage_budget_kw = float(reading["voltage_budget_kw"])
        """The power at which a voltage would have left the band, by its sensitivity."""
        self.min_voltage_pu = float(reading["min_voltage_pu"])
        """NaN without a feeder."""
        self.band_pu = workload.scenario.band_pu
        self.idle_w_per_gpu = workload.scenario.idle_w_per_gpu

    @cached_property
    def models(self) -> list[ModelView]:
        """In the scenario's order."""
        views = []
        for index, model in enumerate(self._scenario.models):
            load, (_, count, best) = self._loads[index], self._shared.fleets[index].item()
            points = self._shared.points[index, :count]
            views.append(
                ModelView(
                    model.name,
                    int(load["point"]),
                    best,
                    int(load["gpus"]),
                    points["batch"].astype(int).tolist(),
                    KEPT_SHARES[:count].tolist(),
                    points["gpu_power_w"].tolist(),
                    points["tokens_per_s"].tolist(),
                    points["latency_s"].tolist(),
                    float(self._shared.models[index]["deadline_s"]),
                )
            )
        return views

    @cached_property
    def pools(self) -> list[PoolView]:
        """In the scenario's order."""
        views, first = [], len(self._scenario.models)
        for index, pool in enumerate(self._scenario.pools):
            load, (gpus, count, best) = (
                self._loads[first + index],
                self._shared.fleets[first + index].item(),
            )
            caps = self._shared.caps[index, :count]
            use = float(load["gpus"]), float(load["waiting_gpus"])
            curve = caps["cap_w"].tolist(), caps["power_w"].tolist(), caps["speed"].tolist()
            views.append(PoolView(pool.name, int(load["point"]), best, int(gpus), *use, *curve))
        return views


def checked_plan(simulator: SiteSimulator, slot: int, action: Any) -> Array:
    """A view policy's answer, as a point for each load."""
    if action is None:
        return np.array(simulator.state.loads["point"][slot])
    counts, points = (
        simulator.shared.fleets["num_points"].tolist(),
        np.asarray(action, object).tolist(),
    )
    if not isinstance(points, list) or len(points) != len(counts):
        raise UserError(f"expected {len(counts)} points or None, not {action!r:.60}")
    for name, point, count in zip(
        simulator.workload.scenario.load_names, points, counts, strict=True
    ):
        if not (isinstance(point, int | np.integer) and 0 <= point < count):
            raise UserError(f"{name} has the points 0 to {count - 1}, not {point!r:.60}")
    return np.array(points, np.int64)


def describe_points(view: SiteView, plan: Array) -> str:
    """The loads that a plan does not leave at their best."""
    points, parts = iter(plan.tolist()), []
    for model, point in zip(view.models, points, strict=False):
        kept = f" on {model.kept_share[point]:.0%} of its servers" * (model.kept_share[point] < 1)
        parts += [f"{model.name} at batch {model.batch[point]}{kept}"] * (point != model.best_point)
    for pool, point in zip(view.pools, points, strict=True):
        state = "paused" if point == PAUSE else f"capped at {pool.cap_w[point]:.0f} W"
        parts += [f"{pool.name} {state}"] * (point != pool.best_point)
    return ", ".join(parts) or "every load at its best"
