"""What the env options in a stored file of format version 1 mean today."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rackgym.sim.core.errors import UserError
from rackgym.sim.core.streams import SPLITS, Split

_CLUSTER_DEFAULTS = {
    "num_gpus_per_node": 8,
    "num_cpus_per_node": 96,
    "memory_gib_per_node": 768,
    "num_jobs": 30_000,
    "interarrival_time": 8,
    "max_duration_s": 86_400,
    "estimate_error": 1,
}
_SPREADS = {"llm_spread": 0, "encoder_spread": 0.6, "generator_spread": 0.6}
_RATE_DEPENDS_ON = {"trace", "nodes", "num_node", *_CLUSTER_DEFAULTS} - {
    "num_jobs",
    "estimate_error",
}


def options_from_version_1(env_id: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with the timing and the cluster that version 1 chose by default spelled out."""
    if env_id == "pipeline-v0":  # A value at its default counted as not given.
        return {name: value for name, value in stored.items() if _SPREADS.get(name, ()) != value}
    if env_id == "facility-v0" and _ran_on_frontier_for_want_of_a_size(stored):
        return {**stored, "system": "frontier"}
    if env_id != "cluster-v0":
        return dict(stored)
    options = {n: v for n, v in stored.items() if v is not None and v != _CLUSTER_DEFAULTS.get(n)}
    if options.get("estimates") != "noisy":
        options.pop("estimate_error", None)
    if "first_job" in options:
        options.setdefault("num_jobs", _CLUSTER_DEFAULTS["num_jobs"])
    if not _was_a_mix(options):
        return options if "nodes" in options else {"num_node": 64} | options
    if "load" not in options and options.keys() & _RATE_DEPENDS_ON:
        options.setdefault("interarrival_time", _CLUSTER_DEFAULTS["interarrival_time"])
    return options | ({"timing": "mix"} if "trace" in options else {})


def splits_seen_in_version_1(env_id: str, options: Mapping[str, Any]) -> list[Split]:
    """The splits whose jobs training met, given migrated options: a mix drew on all of them."""
    is_mix = env_id == "cluster-fill-v0" or options.get("timing") == "mix"
    return list(SPLITS if is_mix else SPLITS[:2])


def _was_a_mix(options: Mapping[str, Any]) -> bool:
    if "timing" in options:
        return bool(options["timing"] == "mix")
    is_retimed = options.keys() & {"interarrival_time", "max_duration_s"}
    if is_retimed or "trace" not in options or not options.keys() & {"load", "first_job"}:
        return True
    from rackgym.sim.cluster.readers import read_trace  # A domain loads only when it is used.

    with suppress(UserError):
        return not read_trace(Path(options["trace"]), options.get("columns", {})).has_times
    return False


def _ran_on_frontier_for_want_of_a_size(options: Mapping[str, Any]) -> bool:
    if not options.get("trace") or options.get("system") or options.get("num_nodes"):
        return False
    from rackgym.sim.facility.readers import read_log

    trace, profile = Path(options["trace"]), options.get("profile")
    with suppress(UserError):
        log = read_log(trace, None, profile and Path(profile), options.get("procs_per_node"))
        return not log.names_its_size
    return False
