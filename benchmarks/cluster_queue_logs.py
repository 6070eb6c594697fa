"""cluster-queue-v0's policies on 68 windows of 13 public logs, none of which `general` trained on.

    python benchmarks/cluster_queue_logs.py LOGS [--policy NAME ...] [--num-node 32] [--load 1.5]

docs/cluster-queue-v0.md says what the folder LOGS must hold.
"""

import argparse
from pathlib import Path

import numpy as np
from cluster_queue_train import TRAINING_LOGS

from rackgym.agents.baselines import baselines_of
from rackgym.agents.contender import resolve
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.episodes import play
from rackgym.evaluation.statistics import compare
from rackgym.sim.cluster.readers import read_trace
from rackgym.sim.core.metrics import Metric
from rackgym.sim.core.streams import Episode

ENV, WINDOW_JOBS, MOST_WINDOWS = "cluster-queue-v0", 1000, 12
OTHER_LOGS = (
    *("venus_vchbv.csv", "venus_vcKrE.csv", "venus_vcLTP.csv", "venus_late.csv"),
    *("philly_b436b2.csv", "philly_ee9e8c.csv", "pai_sample.csv"),
)
COLUMNS = {
    "wait": "mean_wait_s",
    "JCT": "mean_jct_s",
    "p99": "p99_wait_s",
    "large": "large_job_mean_wait_s",
    "long": "long_job_mean_wait_s",
    "bsld": "mean_bsld",
    "user": "worst_user_wait_s",
}


def windows(folder):
    """Each as (log, first job): all after a training range, and up to 12 of each other log."""
    for name in (*TRAINING_LOGS, *OTHER_LOGS):
        trace = read_trace(folder / name)
        first = trace.split()["train"].stop if name in TRAINING_LOGS else 0
        firsts = np.arange(first, len(trace) - WINDOW_JOBS + 1, WINDOW_JOBS)
        if name in OTHER_LOGS and len(firsts) > MOST_WINDOWS:
            firsts = firsts[np.linspace(0, len(firsts) - 1, MOST_WINDOWS).round().astype(int)]
        yield from ((name, int(each)) for each in firsts)


def ratio(results, policy, rival, metric, among=slice(None)):
    """Of the means over windows, with its paired interval."""
    values, others = (
        np.array([[window[metric] for window in results[name]]])[:, among]
        for name in (policy, rival)
    )
    return compare(values, others, Metric(metric, "", "lower"), rival).ratio


def show(results, logs):
    is_later = np.isin(logs, TRAINING_LOGS)
    print(f"{len(logs)} windows, {is_later.sum()} of them from later parts of the training logs.")
    print(f"{'/ gittins':16}", *(f"{name:>8}" for name in (*COLUMNS, "later", "other")))
    means = (np.nanmean([each[m] for each in results["gittins"]]) for m in COLUMNS.values())
    print(f"{'gittins itself':16}", *(f"{mean:8,.{2 * (mean < 100)}f}" for mean in means))
    for name in results:
        ratios = [ratio(results, name, "gittins", metric) for metric in COLUMNS.values()]
        ratios += [ratio(results, name, "gittins", "mean_wait_s", a) for a in (is_later, ~is_later)]
        print(f"{name:16}", *(f"{each.mean:8.2f}" for each in ratios))
    for rival in ("gittins", "gittins-move", "merit", "tiresias", "tiresias-tuned"):
        for metric in COLUMNS.values() if rival == "gittins" else ["mean_wait_s"]:
            if {"general", rival} <= results.keys():
                mean, low, high = ratio(results, "general", rival, metric)
                print(f"general / {rival}, {metric}: {mean:.3f} ({low:.3f} to {high:.3f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path)
    everyone = ["general", *(name for name in baselines_of(ENV) if name != "random")]
    parser.add_argument("--policy", nargs="+", default=everyone)
    parser.add_argument("--num-node", type=int, default=8)
    parser.add_argument("--load", type=float, default=0.9, help="0 keeps the recorded times")
    flags = parser.parse_args()
    options = {"num_jobs": WINDOW_JOBS, "num_node": flags.num_node, "load": flags.load or None}
    specs = {name: resolve(ENV, name) for name in ("gittins", *flags.policy)}
    results, played = {name: [] for name in specs}, list(windows(flags.logs))
    for log, first_job in played:
        window = {"trace": flags.logs / log, "first_job": first_job}
        task = EnvSetup.load(ENV, options | window).task()
        for name, spec in specs.items():
            results[name] += play(spec.build(task), [Episode("evaluate", 0, 0)])
    show(results, [log for log, _ in played])
