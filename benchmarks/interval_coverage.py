"""Do the intervals on a log hold the truth? python benchmarks/interval_coverage.py

It draws many logs from one bursty, heavy-tailed process at 90 % load, and evaluates each as a user
would. The truth is two policies' difference over one very long log of the same process.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import rackgym

RIVAL, POLICIES = "best-fit", ("random", "best-fit+reschedule", "reserve(spoils=4)")
NODES, LOAD = 8, 0.9
LOGS, LOG_SIZES, TRUTH_JOBS = 200, (20_000, 300_000), 10_000_000
GPUS, GPU_SHARES = np.array([1, 2, 4, 8]), np.array([0.65, 0.05, 0.12, 0.18])
MEAN_BURST = 2.5
MEDIAN_RUN_S, RUN_SIGMA, MAX_RUN_S = 300, 1.5, 86_400


def run_times_s(normal: np.ndarray) -> np.ndarray:
    return np.minimum(MEDIAN_RUN_S * np.exp(RUN_SIGMA * normal), MAX_RUN_S).round().clip(1)


def draw_log(seed: int, count: int) -> pd.DataFrame:
    """Bursts of like jobs, 2 s apart, between log-normal pauses. Only the process has the load."""
    generator = np.random.default_rng(seed)
    opens = generator.random(count) < 1 / MEAN_BURST
    burst = opens.cumsum()
    gpus = generator.choice(GPUS, count + 1, p=GPU_SHARES)[burst]
    normal = 0.8 * generator.normal(size=count + 1)[burst] + 0.6 * generator.normal(size=count)
    mean_run_s = run_times_s(np.random.default_rng(0).normal(size=1_000_000)).mean()
    mean_gap_s = GPUS @ GPU_SHARES * mean_run_s / (8 * NODES * LOAD)
    mean_pause_s = MEAN_BURST * mean_gap_s - 2 * (MEAN_BURST - 1)
    pauses_s = generator.lognormal(np.log(mean_pause_s) - 0.5, 1.0, count)
    submit_s = np.where(opens, pauses_s, 2).cumsum().round()
    return pd.DataFrame({"gpus": gpus, "submit": submit_s, "duration": run_times_s(normal)})


def evaluated(log: pd.DataFrame, **options):
    with tempfile.TemporaryDirectory() as folder:
        log.to_csv(path := Path(folder, "log.csv"), index=False)
        result = rackgym.evaluate(
            "cluster-v0", [RIVAL, *POLICIES], trace=path, num_node=NODES, **options
        )
    return {policy: result.compare(policy, RIVAL) for policy in POLICIES}


def main() -> None:
    whole = evaluated(draw_log(LOGS, TRUTH_JOBS), first_job=0)
    print(f"Of {LOGS} logs:  policy less {RIVAL}, truth, intervals, covering, better, worse")
    for size in LOG_SIZES:
        found = [evaluated(draw_log(seed, size)) for seed in range(LOGS)]
        for policy in POLICIES:
            truth = whole[policy].difference.mean
            judged = [each[policy] for each in found if each[policy].has_interval]
            covering = sum(each.difference.low <= truth <= each.difference.high for each in judged)
            verdicts = [each.verdict for each in judged]
            counts = len(judged), covering, verdicts.count("better"), verdicts.count("worse")
            print(f"{size:,} jobs: {policy}, {truth:+,.0f} s", *counts, sep=", ", flush=True)


if __name__ == "__main__":
    main()
