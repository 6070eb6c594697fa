"""Lists of nodes: identical ones, a mix like Alibaba's, or a user's file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rackgym.sim.cluster.state import MAX_GPUS_PER_NODE, NODE, WHOLE
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.io.tables import read_table

MAX_NODES = 100_000
MAX_MODELS = 63

# The commonest node types of Alibaba's 2023 GPU cluster: count, cores, GiB, GPUs, model.
_ALIBABA_TYPES = (
    (549, 96, 384, 8, "G2"),
    (387, 104, 512, 2, "T4"),
    (107, 16, 120, 2, "P100"),
    (39, 128, 768, 8, "G3"),
    (28, 32, 128, 4, "V100M16"),
    (22, 64, 256, 2, "P100"),
    (21, 96, 768, 8, "V100M32"),
    (19, 8, 32, 1, "V100M16"),
    (17, 96, 384, 4, "T4"),
)


class NodeSize(NamedTuple):
    """What each of several identical nodes has."""

    gpus: int = 8
    cores: int = 96
    memory_gib: int = 768


@dataclass(frozen=True)
class Inventory:
    """Empty nodes, and the names behind their `model` numbers."""

    nodes: Array
    models: tuple[str, ...]
    origin: str = ""
    """How its size was chosen, if the user did not give it."""

    @classmethod
    def build(cls, cpu: Array, memory: Array, devices: Array, model_names: Array) -> "Inventory":
        """From one entry per node, in milli-cores, MiB and devices."""
        models, model = np.unique(np.asarray(model_names, dtype=str), return_inverse=True)
        nodes = np.zeros(len(cpu), NODE)
        nodes["cpu"] = nodes["cpu_free"] = cpu
        nodes["memory"] = nodes["memory_free"] = memory
        nodes["devices"] = nodes["idle_devices"] = devices
        nodes["gpu_free"] = WHOLE * devices
        nodes["share_free"] = WHOLE * (np.arange(MAX_GPUS_PER_NODE) < devices[:, None])
        nodes["largest_share"] = nodes["share_free"][:, 0]
        nodes["model"], nodes["row"] = model, np.arange(len(nodes))
        nodes["first_part"] = nodes["claimed_by"] = NONE
        return cls(nodes, tuple(models.tolist()))

    def sample(self, count: int | None, offset: float = 0.5) -> "Inventory":
        """`count` nodes that keep each type's share: every so many of a sorted list.

        `offset`, from 0 to 1, says where the sample starts. Nodes repeat if there are too few.
        """
        nodes = self.nodes
        if count is None or count == len(nodes):
            return self
        by_type = np.lexsort((nodes["model"], nodes["memory"], nodes["cpu"], nodes["devices"]))
        picks = ((np.arange(count) + offset) * len(nodes) / count).astype(int)
        return Inventory(nodes[by_type[picks]], self.models)

    def describe(self) -> str:
        """Its size in words."""
        gpus, cores = self.nodes["devices"].sum(), self.nodes["cpu"].sum() // 1000
        size = f"{len(self.nodes):,} nodes with {gpus:,} GPUs and {cores:,} cores"
        return f"{size}, {self.origin}" if self.origin else size


def uniform_nodes(count: int, size: NodeSize, origin: str = "") -> Inventory:
    """Identical nodes. They have no named model, so they satisfy every job's choice of models."""
    amounts = (size.cores * 1000, size.memory_gib * 1024, size.gpus, "")
    return replace(Inventory.build(*(np.full(count, each) for each in amounts)), origin=origin)


def alibaba_like_nodes() -> Inventory:
    """Nine node types in the proportions of Alibaba's cluster."""
    counts, *columns = map(np.array, zip(*_ALIBABA_TYPES, strict=True))
    cores, memory_gib, gpus, models = (np.repeat(column, counts) for column in columns)
    return Inventory.build(cores * 1000, memory_gib * 1024, gpus, models)


def read_nodes(path: Path) -> Inventory:
    """An openb node list."""
    table = read_table(path, ("cpu_milli", "memory_mib", "gpu"), ("model",))
    if len(table) > MAX_NODES:
        raise UserError(f"{path} has {len(table):,} nodes; the limit is {MAX_NODES:,}")
    names = table.text("model") if "model" in table else np.full(len(table), "")
    inventory = Inventory.build(
        table.integers("cpu_milli", low=1),
        table.integers("memory_mib", low=0),
        table.integers("gpu", low=0, high=MAX_GPUS_PER_NODE),
        np.char.upper(names.astype(str)),
    )
    if len(inventory.models) > MAX_MODELS:
        raise UserError(f"{path} names more than {MAX_MODELS} GPU models")
    return inventory
