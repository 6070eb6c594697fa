"""The grid page's "One model": replicas of one model at one bus, and nothing else."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from rackgym.sim.core.errors import UserError
from rackgym.sim.grid.workload import DATACENTER_POWER_FACTOR
from rackgym.sim.physics.feeder import Feeder, bus_of
from rackgym.sim.physics.power_flow import Attachment, PowerFlow
from rackgym.sim.physics.profiles import measured_profiles
from rackgym.sim.physics.serving import GPUS_PER_SERVER

MODEL, BATCH = "Llama-3.1-8B", 128
DURATION_S = 300
BASE_KW_PER_PHASE = 5
BAND_PU = (0.95, 1.05)
_SMALL_BATCH = 32  # Smaller ones are left for the noise.
_OTHER_SOURCES_PU = (1.0, 1.02, 0.98, 1.04)
_SERVERS = np.unique(np.geomspace(3, 3000, 200).astype(int) // 3 * 3)  # As many on each phase.


class Case(NamedTuple):
    """Where the datacenter is, and how large."""

    bus: str
    source_pu: float
    replicas: int
    is_fixable: bool


def opening_case(feeder: Feeder, buses: list[str]) -> Case:
    """At one of the `buses`, a deep sag that a smaller batch size ends, if there is one."""
    with suppress(UserError):  # A run will say what is wrong with the feeder.
        tried = _weaker_buses(feeder, buses)
        for source_pu in (feeder.source_pu, *_OTHER_SOURCES_PU):
            if sags := [each for bus in tried for each in _fixable_sags(feeder, bus, source_pu)]:
                return max(sags)[1]
    bus = max(reversed(buses), key=feeder.three_phase_buses.__contains__)
    return Case(bus, feeder.source_pu, 3 * GPUS_PER_SERVER, is_fixable=False)


def _weaker_buses(feeder: Feeder, buses: list[str]) -> list[str]:
    """A few that could take a datacenter, from the lowest voltage to the median."""
    usable = feeder.three_phase_buses.intersection(buses) - set(feeder.regulated_buses)
    meters = sorted(zip(PowerFlow(feeder).voltages_pu(), feeder.meter_names, strict=True))
    rising = [bus for bus in dict.fromkeys(bus_of(name) for _, name in meters) if bus in usable]
    return rising[: len(rising) // 2 + 1 : max(len(rising) // 4, 1)]


def _fixable_sags(feeder: Feeder, bus: str, source_pu: float) -> Iterator[tuple[float, Case]]:
    flow = PowerFlow(feeder, [Attachment(bus, DATACENTER_POWER_FACTOR)], source_pu=source_pu)
    monitored, (low_pu, high_pu) = feeder.monitored(None, [bus]), BAND_PU
    gpu_w = [measured_profiles()[MODEL].at(batch).gpu_power_w for batch in (_SMALL_BATCH, BATCH)]
    with suppress(UserError):  # The feeder carries no more.
        for gpus in (GPUS_PER_SERVER * _SERVERS).tolist():
            small, usual = (
                flow.voltages_pu([BASE_KW_PER_PHASE + gpus * each / 3000] * 3)[monitored]
                for each in gpu_w
            )
            if small.min() < low_pu:
                return
            if small.max() <= high_pu and usual.min() < low_pu:
                yield low_pu - usual.min(), Case(bus, source_pu, gpus, is_fixable=True)
