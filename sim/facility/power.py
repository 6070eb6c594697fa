"""The power model of RAPS. It is affine, so a job adds the same power wherever it runs.

`cpu_busy` and `gpu_busy` are utilisations summed over nodes. Arguments may be arrays.
"""

from typing import Any, TypeAlias

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.facility.system import System
from rackgym.sim.physics.cooling import LIQUID_SHARE

Values: TypeAlias = Any
"""A number or an array of them."""

PARAMETER_SIGMA = 0.05
METER_SIGMA = 0.002


def node_w(system: System, cpu_util: Values, gpu_util: Values) -> Values:
    """What one node draws from its converter."""
    return sum(_parameter_terms_w(system, 1, cpu_util, gpu_util))


def node_input_w(system: System, drawn_w: Values) -> Values:
    """What a node's converter draws, when the node draws `drawn_w` from it."""
    return (drawn_w + system.sivoc_loss_w) / system.sivoc_efficiency


def efficiency(system: System) -> float:
    """The share of each further watt at the wall that reaches a node."""
    return system.sivoc_efficiency * system.rectifier_efficiency


def added_w(system: System, drawn_w: Values) -> Values:
    """What a node that draws `drawn_w` adds to the idle machine's power, losses included."""
    return (drawn_w - node_w(system, 0.0, 0.0)) / efficiency(system)


def cdu_idle_w(system: System) -> Array:
    """What each CDU's racks draw when idle."""
    chassis_w = system.switches_per_chassis * system.switch_w
    chassis_w += system.rectifiers_per_chassis * system.rectifier_loss_w
    nodes_w = system.cdu_nodes * node_input_w(system, node_w(system, 0.0, 0.0))
    return np.asarray((nodes_w + system.cdu_chassis * chassis_w) / system.rectifier_efficiency)


def pumps_w(system: System) -> float:
    """The CDUs' pumps, which count as IT power."""
    return len(system.cdu_nodes) * system.cdu_pump_w


def idle_w(system: System) -> float:
    """IT power with no job running."""
    return float(cdu_idle_w(system).sum()) + pumps_w(system)


def peak_w(system: System) -> float:
    """IT power with every CPU and GPU fully used."""
    return idle_w(system) + system.num_nodes * float(added_w(system, node_w(system, 1.0, 1.0)))


def design_heat_kw(system: System) -> float:
    """The heat that reaches the coolant at peak power."""
    return LIQUID_SHARE * (peak_w(system) - pumps_w(system)) / 1000


def loss_w(system: System, it_w: Values) -> Values:
    """The part of an IT power of `it_w` that converters and rectifiers lose."""
    switches_w = system.cdu_chassis.sum() * system.switches_per_chassis * system.switch_w
    idle_useful_w = system.num_nodes * node_w(system, 0.0, 0.0) + switches_w + pumps_w(system)
    return it_w - idle_useful_w - (it_w - idle_w(system)) * efficiency(system)


def flops(system: System, cpu_busy: Values, gpu_busy: Values) -> Values:
    """Attained floating-point operations a second."""
    cpu = cpu_busy * system.cpus_per_node * system.cpu_peak_flops
    gpu = gpu_busy * system.gpus_per_node * system.gpu_peak_flops
    return system.attained_flops_share * (cpu + gpu)


def sigma_w(
    system: System, nodes: Values, cpu_busy: Values, gpu_busy: Values, metered_w: Values = 0.0
) -> Values:
    """One sigma of the IT power of `nodes` modelled nodes, and of others that meters read.

    Each parameter is one variable that all nodes share, so errors add linearly over nodes and
    in quadrature over parameters. For the sigma of an energy, pass means over time.
    """
    terms_w = _parameter_terms_w(system, nodes, cpu_busy, gpu_busy)
    variance = sum((PARAMETER_SIGMA * term) ** 2 for term in terms_w)
    return np.sqrt(variance + (METER_SIGMA * metered_w) ** 2) / efficiency(system)


def utilisations(system: System, cpu_w: Array, gpu_w: Array) -> tuple[Array, Array]:
    """The utilisations at which a node's CPUs and GPUs draw this much, as nearly as they can."""
    cpus, gpus = system.cpus_per_node, system.gpus_per_node
    return (
        share_of_range(cpu_w, cpus * system.cpu_idle_w, cpus * system.cpu_max_w),
        share_of_range(gpu_w, gpus * system.gpu_idle_w, gpus * system.gpu_max_w),
    )


def share_of_range(drawn_w: Array, low_w: float, high_w: float) -> Array:
    """Where `drawn_w` lies between two powers, from 0 to 1."""
    return np.asarray(np.clip((drawn_w - low_w) / ((high_w - low_w) or np.inf), 0, 1))


def _parameter_terms_w(
    system: System, nodes: Values, cpu_busy: Values, gpu_busy: Values
) -> list[Values]:
    return [
        system.cpus_per_node * system.cpu_idle_w * (nodes - cpu_busy),
        system.cpus_per_node * system.cpu_max_w * cpu_busy,
        system.gpus_per_node * system.gpu_idle_w * (nodes - gpu_busy),
        system.gpus_per_node * system.gpu_max_w * gpu_busy,
        system.memory_w * nodes,
        system.nics_per_node * system.nic_w * nodes,
        system.nvme_w * nodes,
    ]
