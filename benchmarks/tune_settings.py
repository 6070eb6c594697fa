"""Search a baseline's settings for the default reward, on training episodes.

    python benchmarks/tune_settings.py ofo|merit|priority|separate

This gave `ofo-tuned`, and the defaults of the others. The cross-entropy method runs on the
settings' logarithms, from a uniform sample of the ranges.
"""

import sys

import numpy as np

from rackgym.agents.contender import resolve
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.episodes import Player
from rackgym.sim.core.streams import Episode

OFO = {
    "step_size": (1e-2, 1e1),
    "throughput_weight": (1e-4, 1e0),
    "switching_weight": (1e-3, 1e1),
    "voltage_gain": (1e4, 1e10),
    "voltage_step": (1e-2, 1e2),
    "latency_step": (1e-1, 1e8),
}
MARGINS = {"limit_margin": (0.03, 3), "voltage_margin": (0.3, 10), "trend_gain": (0.03, 3)}
PRICES = {"job_price": (0.3, 5), "queue_price": (0.1, 10), "hysteresis": (0.01, 1)}
SEPARATE = {
    "limit_margin": (0.01, 3),
    "setpoint_pu": (1e-4, 0.03),
    "voltage_step": (100, 1e7),
    "step_size": (0.1, 100),
}
SEARCHES = {
    "ofo": ("grid-v0", OFO),
    "merit": ("datacenter-v0", MARGINS | PRICES),
    "priority": ("datacenter-v0", MARGINS),
    "separate": ("datacenter-v0", SEPARATE),
}
GENERATIONS, POPULATION, ELITE, EPISODES, FINAL_EPISODES = 12, 40, 8, 16, 128


def main(name):
    env_id, ranges = SEARCHES[name]
    generator, player = np.random.default_rng(0), Player(EnvSetup.load(env_id, {}), EPISODES)

    def as_policy(logarithms):
        pairs = (f"{key}={10**value:.2g}" for key, value in zip(ranges, logarithms, strict=True))
        return f"{name}({','.join(pairs)})"

    def mean_returns(population, first, count):
        episodes = [Episode("train", 0, first + number) for number in range(count)]
        policies = [resolve(env_id, as_policy(each)) for each in population]
        played = [player.play(policy, episodes).results for policy in policies]
        return np.array([np.mean([row["return"] for row in rows]) for rows in played])

    low, high = np.log10(list(ranges.values())).T
    population = generator.uniform(low, high, (2 * POPULATION, len(ranges)))
    for generation in range(GENERATIONS):
        returns = mean_returns(population, generation * EPISODES, EPISODES)
        elite = population[np.argsort(-returns)[:ELITE]]
        print(f"{returns.max():7.1f} {as_policy(elite[0])}", flush=True)
        # The added variance keeps the search from settling early.
        spread = np.cov(elite.T) + 0.02 * np.eye(len(ranges))
        fresh = generator.multivariate_normal(elite.mean(axis=0), spread, POPULATION - ELITE)
        population = np.vstack([elite, fresh.clip(low, high)])
    returns = mean_returns(elite, GENERATIONS * EPISODES, FINAL_EPISODES)
    best = elite[returns.argmax()]
    print(f"Best on {FINAL_EPISODES} further episodes: {returns.max():.1f} {as_policy(best)}")
    print("Place in each range, from 0 to 1:", np.round((best - low) / (high - low), 2))


if __name__ == "__main__":
    main(*sys.argv[1:])
