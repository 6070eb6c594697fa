"""`general` on workloads outside its family, as its gain in return over each rival.

    python benchmarks/general_workloads.py grid-v0|facility-v0|datacenter-v0 [DATA]

A workload whose files are not somewhere under the folder DATA is left out.
"""

import sys
from pathlib import Path

import rackgym
from rackgym.evaluation.statistics import Estimate
from rackgym.evaluation.tables import interval

EXAMPLES = Path(__file__).parents[1] / "examples"
GRID = (
    {"scenario": "fixed-hour"},
    {"load_scale": 0.8},
    {"datacenter_bus": "675", "load_scale": 0.9, "source_pu": 0.995},
    {"feeder": "ieee13-standard", "load_scale": 0.45},
    {"slo_weight": 1, "switching_weight": 0.5},
    {"feeder": "IEEE34Bus.dss", "scenario": EXAMPLES / "grid_ieee34.toml"},
    {"feeder": "IEEE123Bus.dss", "scenario": EXAMPLES / "grid_ieee123.toml"},
)
FACILITY = (
    {"num_nodes": 48, "load": 0.6},
    {"num_nodes": 20_000, "load": 0.97},
    {"system": "lassen", "power_cap_mw": 1.05},
    {"price": 0.3, "age_limit": "6h"},
    {"slowdown_weight": 0.2},
    {"trace": "KTH-SP2.swf"},
    {"trace": "KTH-SP2.swf", "power_cap_mw": 0.22},
)
DATACENTER = (
    {"site_scale": 0.85},
    {"site_scale": 1.3},
    {"parking": False},
    {"tick_s": 300},
    {"scenario": EXAMPLES / "datacenter_site.toml", "feeder": "none"},
    {"trace": "openb_pod_list_default.csv"},
    {"trace": "venus_vcWoR.csv"},
)
ENVS = {  # Workloads, rivals and episodes.
    "grid-v0": (GRID, ("predictive", "ofo-tuned", "ppo"), 30),
    "facility-v0": (FACILITY, ("tuned", "easy-sjbf", "es"), 300),
    "datacenter-v0": (DATACENTER, ("hedged", "merit"), 40),
}


def located(options, data):
    """The options with their files' paths, or None if one is missing."""
    names = {
        key: name for key, name in options.items() if str(name).endswith((".dss", ".swf", ".csv"))
    }
    paths = {key: data and next(Path(data).rglob(name), None) for key, name in names.items()}
    return options | paths if all(paths.values()) else None


def main(env_id, data=None):
    workloads, rivals, episodes = ENVS[env_id]
    for options in workloads:
        if found := located(options, data):
            count = None if env_id == "facility-v0" and "trace" in options else episodes
            table = rackgym.evaluate(
                env_id, ["general", *rivals], episodes=count, workers=1, **found
            )
            changes = (table.compare("general", rival).change for rival in rivals)
            gains = (interval(Estimate(*(100 * x for x in each)), sign="+") for each in changes)
            cells = (f"{rival} {gain} %" for rival, gain in zip(rivals, gains, strict=True))
            print(options, interval(table.estimate("general")), *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
