"""Following an episode tick by tick, as it is computed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rackgym.envs.grid.task import GridTask
from rackgym.envs.task import Observation
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.physics.feeder import bus_of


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


def readings(
    task: GridTask, choose: Callable[[Array, Observation], Array] | None = None
) -> Iterator[Reading]:
    """Play the episode just begun in slot 0 with a policy's `choose`, or with no control.

    There is a reading for every second, however seldom the policy decides.
    """
    if not task.record:
        raise UserError("readings need a task made with record=True")
    slots, head = task.all_slots[:1], task.simulator.state.heads[0]
    for time_s in range(task.simulator.duration_s):
        if time_s > head["time_s"]:
            if choose is None:
                task.act(0, None)
            else:
                task.step(slots, choose(slots, task.observe(slots)))
        yield _reading(task, time_s)


def _reading(task: GridTask, time_s: int) -> Reading:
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
