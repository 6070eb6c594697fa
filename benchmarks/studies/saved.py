"""Tables from the folder that a command saved. Without a folder, the command is run."""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from rackgym import UserError
from rackgym.evaluation.statistics import Comparison, Estimate, compare, summarise
from rackgym.evaluation.tables import interval
from rackgym.sim.core.metrics import Metric
from rackgym.suite.scenarios import scenarios_of

from .playing import REPOSITORY, play
from .tables import by_policy, gain, label, markdown

CLUSTER_EPISODES = 256
CLUSTER_METRICS = ("large_job_mean_wait_s", "p99_wait_s", "max_wait_s", "fragmented_pct")

_SUITE = "python evaluate.py --suite"
_SCRATCH = "python evaluate.py --suite --train ppo"
_TRAIN = "python train.py --env cluster-v0"
_ABLATION = "python benchmarks/cluster_ablation.py cluster-v0"
_HOSTING = (
    "python -m rackgym plan --env datacenter-v0 --policy none priority merit --find site_scale "
    "--target 'service_pct>=98' 'breach_time_pct<=1'"
)


def _run(command: str) -> None:
    subprocess.run([sys.executable, *shlex.split(command)[1:]], cwd=REPOSITORY, check=True)


def _output(command: str, file: str, folder: Path | None = None) -> Any:
    if folder:
        return json.loads((folder / file).read_text())
    with tempfile.TemporaryDirectory() as empty:
        _run(f"{command} --out {shlex.quote(empty)}")
        return _output(command, file, Path(empty))


def hosting_capacity() -> tuple[str, float]:
    """The most GPUs with which each policy meets both targets, and `merit`'s gain in percent."""
    policies = _output(_HOSTING, "plan.json")["policies"]
    gpus = {name: each["beside"]["gpus"] for name, each in policies.items()}
    more_pct = {name: 100 * (count / gpus["none"] - 1) for name, count in gpus.items()}
    rows = ([f"`{name}`", f"{gpus[name]:,.0f}", f"{more_pct[name]:+.1f} %"] for name in gpus)
    table = markdown(f"`{_HOSTING}`", ["Policy", "GPUs hosted", "Over `none`"], rows)
    return table, more_pct["merit"]


def suite(folder: Path | None) -> dict[str, str]:
    """The score of `general`, and its gain in each scenario."""
    summary = _output(_SUITE, "summary.json", folder)
    entry, rows = _entry(summary, "general", "transfer"), []
    for scenario, found in entry["scenarios"].items():
        metric = _ranking(summary["envs"][scenario])
        cells = [scenario, label(metric.name, unit=False)]
        for stored in (found["against_best_baseline"], found["against_baseline_with_search"]):
            comparison = stored and _comparison(stored)
            cells += (
                [f"`{stored['against']}`", gain(comparison, metric.sign)] if stored else [""] * 2
            )
        rows.append(cells)
    headings = ["Scenario", "Metric", "Best baseline", "Gain", "With `+search`", "Gain"]
    who = (
        f"On a fixed [suite](suite.md) of {len(rows)} scenarios that they never trained on, "
        "the shipped policies"
    )
    return {
        "score": _standing(entry, who),
        "general": markdown(f"`{_SUITE}`, version {summary['suite']['version']}", headings, rows),
    }


def scratch(folder: Path | None) -> dict[str, str]:
    """The score of `ppo`, when it learns each scenario from nothing."""
    entry = _entry(_output(_SCRATCH, "summary.json", folder), "ppo", "scratch")
    return {"ppo": f"`{_SCRATCH}`\n\n{_standing(entry, 'On the same scenarios, `ppo`')}"}


def _entry(summary: Any, name: str, track: str) -> Any:
    stored = summary.get("suite", {})
    if stored.get("track") != track or name not in stored["entries"]:
        raise UserError(f"that folder has no entry {name} in the suite's {track} track")
    return stored["entries"][name]


def _standing(entry: Any, who: str) -> str:
    played, total = len(entry["scenarios"]), len(scenarios_of())
    if played != total:
        raise UserError(f"that result covers {played} of the suite's {total} scenarios")
    return (
        "{who} **beat the best heuristic in {won}, lost in {lost} "
        "and left {undecided} undecided**.\n"
        "The score, a typical scenario's gain, is **{mean:+.2f} %** "
        "(95 % interval {low:+.2f} to {high:+.2f})."
    ).format(who=who, **entry, **entry["score_pct"])


def _comparison(stored: Any) -> Comparison:
    estimates = {name: Estimate(**part) for name, part in stored.items() if isinstance(part, dict)}
    return Comparison(**stored | estimates)


def _ranking(evaluation: Any) -> Metric:
    name = evaluation["ranked_by"]
    return Metric(name, "", evaluation["metrics"][name]["better"])


def seeds(pattern: Path | None) -> dict[str, str]:
    """Runs of cluster-v0's default command that differ in their seed, as one row."""
    if not pattern:
        with tempfile.TemporaryDirectory() as runs:
            for seed in range(3):
                _run(f"{_TRAIN} --seed {seed} --out {shlex.quote(runs)}/{seed}")
            return seeds(Path(runs) / "*")
    result = play("cluster-v0", ("reserve", f"es={pattern}"), CLUSTER_EPISODES)
    used = sorted(str(run.metadata.seed) for run in result.row("es").specs)
    result.command = f"{_TRAIN} --seed {'|'.join(used)}"
    return {"es": by_policy(result, CLUSTER_METRICS)}


def ablation(folder: Path | None) -> dict[str, str]:
    """DRR without each of its parts, against the best baseline and against the whole."""
    if not folder:
        _run(_ABLATION)
        reports = (REPOSITORY / "runs" / "cluster-v0-ablation").glob("*/summary.json")
        folder = max(reports, key=lambda path: path.stat().st_mtime).parent
    summary = _output(_ABLATION, "summary.json", folder)["envs"]["cluster-v0"]
    metric = _ranking(summary)
    records = pd.read_csv(folder / "episodes.csv").query("metric == @metric.name")
    runs = records.pivot(index="policy", columns="episode", values="value")
    values = {name: each.to_numpy() for name, each in runs.groupby(lambda run: run.split("/")[0])}
    rows, best = [], ""
    for name, row in summary["policies"].items():
        if row["kind"] == "learned":
            best = row["against_best_baseline"][metric.name]["against"]
            gains = (
                gain(compare(values[name], values[over], metric, over), metric.sign)
                * (over != name)
                for over in (best, "drr")
            )
            rows.append([name, interval(summarise(values[name], metric)), *gains])
    caption = "`{}`\n\n{} training seeds and {} paired episodes; intervals cover both."
    headings = ["Variant", label(metric.name), f"Gain over `{best}`", "Gain over drr"]
    return {"drr": markdown(caption.format(_ABLATION, *values["drr"].shape), headings, rows)}


SECTIONS = {"suite": suite, "scratch": scratch, "seeds": seeds, "ablation": ablation}
