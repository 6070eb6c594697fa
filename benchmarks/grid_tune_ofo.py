"""Search all six gains of OFO for the default reward on training hours. This gave `ofo-tuned`.

The cross-entropy method runs on the gains' logarithms, from a uniform sample of the ranges.
"""

import numpy as np

from rackgym.agents.contender import resolve
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.episodes import Player
from rackgym.sim.core.streams import Episode

RANGES = {
    "step_size": (1e-2, 1e1),
    "throughput_weight": (1e-4, 1e0),
    "switching_weight": (1e-3, 1e1),
    "voltage_gain": (1e4, 1e10),
    "voltage_step": (1e-2, 1e2),
    "latency_step": (1e-1, 1e8),
}
GENERATIONS, POPULATION, ELITE, HOURS, FINAL_HOURS = 12, 40, 8, 16, 128


def as_policy(log_gains):
    pairs = (f"{name}={10**value:.2g}" for name, value in zip(RANGES, log_gains, strict=True))
    return f"ofo({','.join(pairs)})"


def mean_returns(player, population, first_hour, hours):
    episodes = [Episode("train", 0, first_hour + number) for number in range(hours)]
    policies = [resolve("grid-v0", as_policy(each)) for each in population]
    played = [player.play(policy, episodes).results for policy in policies]
    return np.array([np.mean([row["return"] for row in rows]) for rows in played])


def main():
    generator, player = np.random.default_rng(0), Player(EnvSetup.load("grid-v0", {}), HOURS)
    low, high = np.log10(list(RANGES.values())).T
    population = generator.uniform(low, high, (2 * POPULATION, len(RANGES)))
    for generation in range(GENERATIONS):
        returns = mean_returns(player, population, generation * HOURS, HOURS)
        elite = population[np.argsort(-returns)[:ELITE]]
        print(f"{returns.max():7.0f} {as_policy(elite[0])}", flush=True)
        # The added variance keeps the search from settling early.
        spread = np.cov(elite.T) + 0.02 * np.eye(len(RANGES))
        fresh = generator.multivariate_normal(elite.mean(axis=0), spread, POPULATION - ELITE)
        population = np.vstack([elite, fresh.clip(low, high)])
    returns = mean_returns(player, elite, GENERATIONS * HOURS, FINAL_HOURS)
    best = elite[returns.argmax()]
    print(f"Best on {FINAL_HOURS} further hours: {returns.max():.0f} {as_policy(best)}")
    print("Place in each range, from 0 to 1:", np.round((best - low) / (high - low), 2))


if __name__ == "__main__":
    main()
