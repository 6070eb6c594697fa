"""What a machine is made of. The three embedded ones have the figures of ExaDigiT's RAPS."""

import math
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.core.options import Options
from rackgym.sim.io.inputs import read_toml
from rackgym.sim.io.names import refuse_misspelt_name

MAX_NODES = 1_000_000
MAX_JOBS = 10_000_000

Count = Annotated[int, Field(ge=0, le=10_000)]
Size = Annotated[int, Field(ge=1, le=10_000)]
Watts = Annotated[float, Field(ge=0, le=1e6)]
Share = Annotated[float, Field(gt=0, le=1)]
Seconds = Annotated[int, Field(ge=1, le=10**8)]


class System(Options):
    """Nodes sit in chassis, chassis in racks, and racks on coolant distribution units (CDUs)."""

    name: str
    num_cdus: Size
    racks_per_cdu: Size
    nodes_per_rack: Size
    absent_racks: tuple[int, ...] = ()
    """Counted from 0. They keep their node ids."""
    resized_to: int | None = Field(None, ge=1, le=MAX_NODES)
    """This many nodes instead, spread evenly over as many CDUs as they need."""
    chassis_per_rack: Size = 1
    switches_per_chassis: Count = 0
    rectifiers_per_chassis: Count = 0
    cpus_per_node: Count
    gpus_per_node: Count
    nics_per_node: Count = 0
    cpu_idle_w: Watts
    cpu_max_w: Watts
    gpu_idle_w: Watts
    gpu_max_w: Watts
    memory_w: Watts = 0.0
    nvme_w: Watts = 0.0
    nic_w: Watts = 0.0
    switch_w: Watts = 0.0
    cdu_pump_w: Watts = 0.0
    sivoc_loss_w: Watts = 0.0
    """The SIVOC is a node's DC-DC converter."""
    sivoc_efficiency: Share = 1.0
    rectifier_loss_w: Watts = 0.0
    rectifier_efficiency: Share = 1.0
    cpu_peak_flops: float = Field(0.0, ge=0)
    gpu_peak_flops: float = Field(0.0, ge=0)
    attained_flops_share: Share = 1.0
    sample_period_s: Seconds = 15
    random_gap_s: float = Field(100.0, gt=0, le=1e6)
    """With the two run times, this shapes the workload `random`."""
    random_min_run_s: Seconds = 3600
    random_max_run_s: Seconds = 43_200

    @model_validator(mode="after")
    def _is_a_machine(self) -> Self:
        racks = self.num_cdus * self.racks_per_cdu
        cpu_w, gpu_w = self.cpus_per_node * self.cpu_max_w, self.gpus_per_node * self.gpu_max_w
        problems = {
            f"it has over {MAX_NODES:,} nodes": racks * self.nodes_per_rack > MAX_NODES,
            f"absent_racks must be some of 0 to {racks - 1}": len(self.absent_racks) >= racks
            or not all(0 <= rack < racks for rack in self.absent_racks),
            "chassis_per_rack must divide nodes_per_rack": self.nodes_per_rack
            % self.chassis_per_rack,
            "cpu_max_w is below cpu_idle_w": self.cpu_max_w < self.cpu_idle_w,
            "gpu_max_w is below gpu_idle_w": self.gpu_max_w < self.gpu_idle_w,
            "a node needs a CPU or GPU that draws power": cpu_w + gpu_w == 0,
            "random_max_run_s must be above random_min_run_s": self.random_max_run_s
            <= self.random_min_run_s,
        }
        for problem, applies in problems.items():
            if applies:
                raise ValueError(problem)
        return self

    @property
    def num_nodes(self) -> int:
        """Nodes that exist."""
        racks = self.num_cdus * self.racks_per_cdu - len(set(self.absent_racks))
        return self.resized_to or racks * self.nodes_per_rack

    @property
    def cdu_nodes(self) -> Array:
        """Nodes on each CDU."""
        if self.resized_to:
            num_cdus = math.ceil(self.resized_to / (self.racks_per_cdu * self.nodes_per_rack))
            return np.diff(self.resized_to * np.arange(num_cdus + 1) // num_cdus)
        absent = np.unique(np.array(self.absent_racks, int)) // self.racks_per_cdu
        racks = self.racks_per_cdu - np.bincount(absent, minlength=self.num_cdus)
        return racks * self.nodes_per_rack

    @property
    def cdu_chassis(self) -> Array:
        """Chassis on each CDU; the last may be part full."""
        return np.ceil(self.cdu_nodes / (self.nodes_per_rack // self.chassis_per_rack))

    def cdu_of(self, node_ids: Array) -> Array:
        """The CDU of each node, or -1 for an id that no node has."""
        if self.resized_to:
            cdus = np.searchsorted(np.cumsum(self.cdu_nodes), node_ids, side="right")
            return np.where((node_ids >= 0) & (node_ids < self.resized_to), cdus, -1)
        racks = node_ids // self.nodes_per_rack
        cdus = racks // self.racks_per_cdu
        exists = (cdus >= 0) & (cdus < self.num_cdus) & ~np.isin(racks, self.absent_racks)
        return np.where(exists, cdus, -1)

    def resized(self, num_nodes: int | None) -> Self:
        """The same hardware with `num_nodes` nodes, if that is given."""
        return self if num_nodes in (None, self.num_nodes) else self.replace(resized_to=num_nodes)


FRONTIER = System(
    name="frontier",
    num_cdus=25,
    racks_per_cdu=3,
    nodes_per_rack=128,
    absent_racks=(41,),
    chassis_per_rack=8,
    switches_per_chassis=4,
    rectifiers_per_chassis=4,
    cpus_per_node=1,
    gpus_per_node=4,
    nics_per_node=4,
    cpu_idle_w=90,
    cpu_max_w=280,
    gpu_idle_w=88,
    gpu_max_w=560,
    memory_w=74.26,
    nvme_w=30,
    nic_w=20,
    switch_w=250,
    cdu_pump_w=8473.47,
    sivoc_loss_w=13,
    sivoc_efficiency=0.98,
    rectifier_loss_w=17,
    rectifier_efficiency=0.96,
    cpu_peak_flops=2.048e12,
    gpu_peak_flops=52e12,
    attained_flops_share=0.667,
    random_min_run_s=60,
)
MARCONI100 = System(
    name="marconi100",
    num_cdus=49,
    racks_per_cdu=1,
    nodes_per_rack=20,
    switches_per_chassis=5,
    rectifiers_per_chassis=5,
    cpus_per_node=2,
    gpus_per_node=4,
    nics_per_node=2,
    cpu_idle_w=47.25,
    cpu_max_w=252,
    gpu_idle_w=75,
    gpu_max_w=300,
    memory_w=74.26,
    nvme_w=45,
    nic_w=21,
    switch_w=250,
    cpu_peak_flops=0.3968e12,
    gpu_peak_flops=7.8e12,
    attained_flops_share=0.69,
    sample_period_s=20,
    random_gap_s=20,
)
LASSEN = MARCONI100.replace(
    name="lassen", num_cdus=44, nodes_per_rack=18, nic_w=10, attained_flops_share=0.72
)
SYSTEMS = {system.name: system for system in (FRONTIER, MARCONI100, LASSEN)}


def load_system(source: str | Path) -> System:
    """An embedded system, or a TOML file. The file may name one as its `base` and change parts."""
    if isinstance(source, str):
        return SYSTEMS[source]
    refuse_misspelt_name("system", source, SYSTEMS)
    values = read_toml(source)
    base = str(values.pop("base", "")).lower()
    if base and base not in SYSTEMS:
        raise UserError(f"{source}: {unknown('base', base, SYSTEMS)}")
    inherited = SYSTEMS[base].model_dump() if base else {}
    if values.keys() & {"num_cdus", "racks_per_cdu"}:
        inherited.pop("absent_racks", None)  # The base's gaps mean nothing in another layout.
    return System.parse(inherited | {"name": source.stem} | values, source)
