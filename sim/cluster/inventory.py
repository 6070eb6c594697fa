"""Lists of nodes: identical ones, a mix like Alibaba's, or a user's file."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rackgym.sim.cluster.columns import model_names
from rackgym.sim.cluster.limits import MAX_GPUS_PER_NODE, MAX_NODES
from rackgym.sim.cluster.state import NODE, WHOLE
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.io.inputs import read_free_text
from rackgym.sim.io.notes import count_notes
from rackgym.sim.io.tables import parse_table, possible_headers

MAX_MODELS = 63
_OPENB_COLUMNS = ("cpu_milli", "memory_mib", "gpu")
_SPOT_COLUMNS = ("cpu_num", "gpu_capacity_num")
_NAMES = ("sn", "node_name")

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
    notes: tuple[str, ...] = ()
    """What its file's reader dropped or assumed."""

    @classmethod
    def build(cls, cpu: Array, memory: Array, devices: Array, named: Array) -> "Inventory":
        """From one entry per node, in milli-cores, MiB and devices."""
        models, model = np.unique(np.asarray(named, dtype=str), return_inverse=True)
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
        picks = ((np.arange(count) + offset) * len(nodes) / count).astype(int)
        return Inventory(nodes.take(self._by_type[picks]), self.models, notes=self.notes)

    @cached_property
    def _by_type(self) -> Array:
        return np.lexsort([self.nodes[name] for name in ("model", "memory", "cpu", "devices")])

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


def is_node_list(text: str) -> bool:
    """Whether `text` has the header of one."""
    return _has(text, _OPENB_COLUMNS) or _has(text, _SPOT_COLUMNS)


def read_nodes(path: Path) -> Inventory:
    """An openb node list, or that of Alibaba's 2026 trace."""
    text = read_free_text(path)
    is_spot = _has(text, _SPOT_COLUMNS)
    columns, model = (_SPOT_COLUMNS, "gpu_model") if is_spot else (_OPENB_COLUMNS, "model")
    table = parse_table(path, text, columns, [model], _NAMES)
    if len(table) > MAX_NODES:
        raise UserError(f"{path} has {len(table):,} nodes; the limit is {MAX_NODES:,}")
    memory_gib = NodeSize().memory_gib
    if is_spot:
        cpu = table.integers("cpu_num", low=1, high=100_000) * 1000
        memory = np.full(len(table), memory_gib * 1024)
    else:
        cpu, memory = table.integers("cpu_milli", low=1), table.integers("memory_mib", low=0)
    gpus = table.integers(columns[-1], low=0, high=MAX_GPUS_PER_NODE)
    names = np.char.upper(model_names(table, model).astype(str))
    inventory = Inventory.build(cpu, memory, gpus, names)
    if len(inventory.models) > MAX_MODELS:
        raise UserError(f"{path} names more than {MAX_MODELS} GPU models")
    assumed = {
        f"It gives no memory, so each node has {memory_gib} GiB.": is_spot,
        "{} nodes have GPUs of no named model, which suit any job.": (gpus > 0) & (names == ""),
    }
    notes = (*table.notes, *count_notes(assumed))
    return replace(inventory, notes=tuple(f"{path.name}: {note}" for note in notes))


def _has(text: str, columns: tuple[str, ...]) -> bool:
    return any(set(columns) <= set(header.names) for header in possible_headers(text))
