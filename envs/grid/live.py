"""Following an episode tick by tick, as it is computed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from rackgym.envs.grid.task import GridTask
from rackgym.envs.task import Observation
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.physics.feeder import bus_of

Choose = Callable[[Array, Observation], Array]


@dataclass(frozen=True)
class Reading:
    """One tick, in plain Python values."""

    time_s: int
    power_kw: float
    """The whole datacenter's, on all three phases."""
    tokens_per_s: float
    batch_sizes: dict[str, int]
    """By model: those in force during this tick."""
    voltages_pu: dict[str, float]
    """By node, such as `671.2` or, line to line, `701.2.3`; monitored or not."""
    min_voltage_pu: float
    """Over the monitored nodes, as is the next."""
    max_voltage_pu: float

    @property
    def bus_voltages_pu(self) -> dict[str, float]:
        """Each bus's lowest phase."""
        lowest: dict[str, float] = {}
        for node, voltage in self.voltages_pu.items():
            lowest[bus_of(node)] = min(voltage, lowest.get(bus_of(node), voltage))
        return lowest


class Series(NamedTuple):
    """Several ticks of what a `Reading` has for one."""

    power_kw: Array
    tokens_per_s: Array
    batch_sizes: dict[str, Array]
    datacenter_voltage_pu: Array
    """The lowest phase of the datacenter's bus."""
    min_voltage_pu: Array
    max_voltage_pu: Array


def readings(task: GridTask, choose: Choose | None = None) -> Iterator[Reading]:
    """Play the episode just begun in slot 0 with a policy's `choose`, or with no control.

    There is a reading for every second, however seldom the policy decides.
    """
    return (reading_at(task, time_s) for time_s in play(task, choose))


def play(task: GridTask, choose: Choose | None = None) -> Iterator[int]:
    """Like `readings`, but it only says which tick is now on record."""
    if not task.record:
        raise UserError("readings need a task made with record=True")
    slots, head = task.all_slots[:1], task.simulator.state.heads[0]
    for time_s in range(task.simulator.duration_s):
        if time_s > head["time_s"]:
            if choose is None:
                task.act(0, None)
            else:
                task.step(slots, choose(slots, task.observe(slots)))
        yield time_s


def series_at(task: GridTask, times_s: list[int]) -> Series:
    """Ticks that are on record."""
    simulator, state = task.simulator, task.simulator.state
    names = [model.name for model in simulator.scenario.models]
    ticks, voltages = state.tick_log[0, times_s], state.voltage_log[0, times_s]
    bus = simulator.scenario.datacenter_bus
    at_bus = voltages[:, [bus_of(name) == bus for name in simulator.feeder.meter_names]]
    monitored = voltages[:, simulator.shared.monitored]
    return Series(
        ticks["power_kw"].sum(axis=1),
        ticks["tokens_per_s"],
        dict(zip(names, state.service_log[0, times_s]["batch"].T, strict=True)),
        at_bus.min(axis=1),
        monitored.min(axis=1),
        monitored.max(axis=1),
    )


def reading_at(task: GridTask, time_s: int) -> Reading:
    """A tick that is on record."""
    simulator, state = task.simulator, task.simulator.state
    names = [model.name for model in simulator.scenario.models]
    tick, services = state.tick_log[0, time_s], state.service_log[0, time_s]
    voltages = state.voltage_log[0, time_s]
    monitored = voltages[simulator.shared.monitored]
    return Reading(
        time_s,
        float(tick["power_kw"].sum()),
        float(tick["tokens_per_s"]),
        dict(zip(names, services["batch"].tolist(), strict=True)),
        dict(zip(simulator.feeder.meter_names, voltages.tolist(), strict=True)),
        float(monitored.min()),
        float(monitored.max()),
    )
