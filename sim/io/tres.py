"""Slurm's lists of trackable resources, such as `cpu=8,gres/gpu:a100=2,mem=64G,node=1`."""

import math
import re
from typing import NamedTuple

_AMOUNT = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?)([kmgtp]?)")
_MIG_PROFILE = re.compile(r"(?<![0-9])([1-7])g[._-]?([0-9]{1,3})gb")
_MIG_SLICES, _A30_MIG_SLICES = 7, 4
_A30_PROFILES = (("1", "6"), ("2", "12"), ("4", "24"))


class Resources(NamedTuple):
    """What a job held on all its nodes. NaN where the list does not say."""

    nodes: float
    cpus: float
    memory_mib: float
    gpus: float
    """Whole ones."""
    mig_gpus: float
    """Its MIG instances, in GPUs."""
    shards: float
    mps_pct: float
    gpu_model: str
    """Such as `a100|v100`; empty for any."""


def parse_amount(text: str) -> float:
    """Slurm writes 2048 as 2K."""
    if not (match := _AMOUNT.fullmatch(text)):
        return math.nan
    return float(match[1]) * 1024.0 ** " kmgtp".index(match[2] or " ")


def parse_tres(text: str) -> Resources:
    """A list in lower case."""
    pairs = (item.partition("=") for item in text.split(","))
    values = {name.strip(): value.strip() for name, _, value in pairs}
    types = {kind: _types(values, kind) for kind in ("gpu", "shard", "mps")}

    def total(kind: str) -> float:
        """The plain count already includes the typed ones."""
        plain = values.get(f"gres/{kind}")
        return sum(types[kind].values()) if plain is None else parse_amount(plain)

    gpus, mig_gpus, models = total("gpu"), 0.0, [*types["shard"], *types["mps"]]
    for name, count in types["gpu"].items():
        if profile := _MIG_PROFILE.search(name):
            slices = _A30_MIG_SLICES if profile.groups() in _A30_PROFILES else _MIG_SLICES
            gpus, mig_gpus = max(gpus - count, 0), mig_gpus + count * int(profile[1]) / slices
        models.append(name[: profile.start()].rstrip("_-") if profile else name)
    memory = values.get("mem", "")
    return Resources(
        nodes=parse_amount(values.get("node", "")),
        cpus=parse_amount(values.get("cpu", "")),
        memory_mib=parse_amount(memory + "m" * memory[-1:].isdigit()) / 2**20,
        gpus=gpus if text else math.nan,
        mig_gpus=mig_gpus,
        shards=total("shard"),
        mps_pct=total("mps"),
        gpu_model="|".join(sorted(set(models) - {""})),
    )


def _types(values: dict[str, str], kind: str) -> dict[str, float]:
    prefix = f"gres/{kind}:"
    typed = (name for name in values if name.startswith(prefix))
    return {name.removeprefix(prefix): parse_amount(values[name]) for name in typed}
