"""`general` and `+search` against annealing: `python benchmarks/provision_workloads.py`."""

from dataclasses import replace

import rackgym
from rackgym.agents.contender import resolve

EPISODES = 100
BUDGETS = ({}, {"H100": 256}, {"A100": 128, "H200": 128}, {"A100": 32, "H100": 32, "GB200": 16})
NAMES = ("anneal", "general", "general+search", "marginal+search")

lineup = [replace(resolve("provision-v0", name), untrained=None) for name in NAMES]
for budget in BUDGETS:
    result = rackgym.evaluate("provision-v0", lineup, episodes=EPISODES, budget=budget)
    pairs = ("general", "anneal"), ("general+search", "anneal"), NAMES[2:]
    ratios = (
        "{} / {} {:.4f} [{:.4f}, {:.4f}]".format(a, b, *result.compare(a, b).ratio)
        for a, b in pairs
    )
    time = result.row("general+search").decision_ms / result.row("anneal").decision_ms
    print(budget or "drawn", *ratios, f"time / anneal's {time:.2f}", sep=" | ", flush=True)
