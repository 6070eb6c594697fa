"""Do the intervals on a log hold the truth? python benchmarks/interval_coverage.py [POLICY RIVAL]

It draws many logs from one bursty, heavy-tailed process at 90 % load, and evaluates each as a user
would. The truth is the two policies' difference over one very long log of the same process.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import rackgym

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


def compared(log: pd.DataFrame, policy: str, rival: str, **options):
    with tempfile.TemporaryDirectory() as folder:
        log.to_csv(path := Path(folder, "log.csv"), index=False)
        result = rackgym.evaluate(
            "cluster-v0", [policy, rival], trace=path, num_node=NODES, **options
        )
    return result.compare(policy, rival), result.estimate(rival).mean


def main(policy: str = "random", rival: str = "best-fit") -> None:
    whole, wait_s = compared(draw_log(LOGS, TRUTH_JOBS), policy, rival, first_job=0)
    truth = whole.difference.mean
    print(f"Over {TRUTH_JOBS:,} jobs, {policy} - {rival} is {truth:+,.1f} s on {wait_s:,.0f} s.")
    right, wrong = ("worse", "better") if truth > 0 else ("better", "worse")
    for size in LOG_SIZES:
        found = [compared(draw_log(seed, size), policy, rival)[0] for seed in range(LOGS)]
        judged = [each for each in found if each.has_interval]
        covering = sum(each.difference.low <= truth <= each.difference.high for each in judged)
        verdicts = [each.verdict for each in judged]
        print(
            f"{LOGS} logs of {size:,} jobs: {len(judged)} get an interval, {covering} of which "
            f"cover the truth. {verdicts.count(right)} find the difference, and "
            f"{verdicts.count(wrong)} its opposite.",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
