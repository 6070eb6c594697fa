"""Policy files: safetensors with versioned JSON in the header. Loading one runs no code."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from rackgym.agents.learned.own_scorer import NetworkMetadata, OwnScorer
from rackgym.agents.learned.scorer import Scorer, array_shapes
from rackgym.envs.migrations import options_from_version_1, splits_seen_in_version_1
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.lanes import LANES
from rackgym.sim.core.options import Options
from rackgym.sim.core.streams import Split
from rackgym.sim.io.stored import check_format_version, write_atomically

FORMAT_VERSION = 2
POLICY_FILE = "policy.safetensors"
CONFIG_FILE, VALIDATION_FILE = "config.json", "validation.json"
"""Beside a run's policy: its options, and how it did on validation episodes as it learned."""
_TRAINED_JOBS = "trained_jobs"


class PolicyMetadata(Options):
    """Everything about a learned policy but its weights."""

    format_version: int = FORMAT_VERSION
    env: str
    agent: str
    teacher: str | None
    teacher_settings: dict[str, Any] = {}
    """Those that a tuned teacher had in training. It keeps them on any workload."""
    env_options: dict[str, Any]
    """The options that it was trained for, where they are not the defaults."""
    family: list[dict[str, Any]] = []
    """If it was trained on several workloads: how each differs from those options."""
    method: dict[str, Any]
    """The env's method options, which it needs wherever it runs."""
    files: dict[str, str] = {}
    """The SHA-256 of each file that those options named, by path."""
    unlisted_splits: list[Split] = []
    """Splits of its log that it trained on, where the file does not list their jobs."""
    candidate_features: list[str]
    context_features: list[str]
    hidden_size: int = Field(gt=0, multiple_of=LANES)
    mix_size: int = Field(ge=0, multiple_of=LANES)
    attention: bool
    output_scale: float
    network: NetworkMetadata | None = None
    """A user's own, in place of the scorer's layers."""
    reward: str | None = None
    """The name of a user's own, if it was trained on that."""
    seed: int
    steps: int
    """Training steps behind these weights; 0 if training never improved on its start."""
    command: str

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes of its scorer's arrays."""
        inputs = len(self.candidate_features), len(self.context_features)
        return array_shapes(*inputs, self.hidden_size, self.mix_size, self.attention)


def save_policy(
    path: Path, scorer: Scorer, metadata: PolicyMetadata, trained_jobs: Array | None = None
) -> None:
    """Write a policy file atomically, with the keys of the logged jobs that it trained on."""
    jobs = {} if trained_jobs is None else {_TRAINED_JOBS: trained_jobs}
    own = scorer.stored_arrays if isinstance(scorer, OwnScorer) else {}
    save_arrays(path, scorer.arrays | own | jobs, metadata.model_dump(mode="json"))


def load_policy(path: Path) -> tuple[Scorer, PolicyMetadata]:
    """Read and check a policy file."""
    arrays, header = load_arrays(path)
    check_format_version(path, header, FORMAT_VERSION)
    metadata = PolicyMetadata.parse(header, path)
    if metadata.format_version == 1:
        metadata = _from_version_1(metadata)
    ours = {name: a for name, a in arrays.items() if a.dtype == np.float32 and "." not in name}
    found = {name: array.shape for name, array in ours.items()}
    if found != metadata.shapes or not all(np.isfinite(array).all() for array in ours.values()):
        raise UserError(f"{path} is damaged: its weights do not match its description")
    scorer = Scorer({name: arrays[name] for name in metadata.shapes}, metadata.output_scale)
    return OwnScorer.of(scorer, metadata.network, arrays) if metadata.network else scorer, metadata


def load_trained_jobs(path: Path) -> Array:
    """The keys that `save_policy` was given."""
    return load_arrays(path)[0].get(_TRAINED_JOBS, np.zeros(0, np.uint64))


def _from_version_1(metadata: PolicyMetadata) -> PolicyMetadata:
    """What a scheduler is told about run times was then a part of its method."""
    method = dict(metadata.method)
    told = {name: method.pop(name) for name in ("estimates", "estimate_error") if name in method}
    told = {} if told.get("estimates") == "none" else told
    options = options_from_version_1(metadata.env, metadata.env_options | told)
    return metadata.replace(
        format_version=FORMAT_VERSION,
        env_options=options,
        method=method,
        unlisted_splits=splits_seen_in_version_1(metadata.env, options),
    )


def save_arrays(path: Path, arrays: Mapping[str, Array], header: Mapping[str, Any]) -> None:
    """Write named arrays, a JSON header and a checksum of both."""
    text = json.dumps(header)
    contiguous = {name: np.array(array, order="C") for name, array in arrays.items()}
    write_atomically(path, save(contiguous, {"rackgym": text, "sha256": _digest(text, contiguous)}))


def load_arrays(path: Path) -> tuple[dict[str, Array], dict[str, Any]]:
    """Read what `save_arrays` wrote."""
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, TypeError) as error:
        raise UserError(f"{path} is damaged or is not a rackgym file: {error}") from None
    if "rackgym" not in metadata:
        raise UserError(f"{path} is not a rackgym file")
    if metadata.get("sha256") != _digest(metadata["rackgym"], arrays):
        raise UserError(f"{path} is damaged: its checksum does not match")
    return arrays, json.loads(metadata["rackgym"])


def _digest(text: str, arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()
