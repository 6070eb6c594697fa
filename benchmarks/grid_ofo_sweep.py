"""Plot tokens against violation for a sweep of OFO's gains, with the pretrained policy.

python benchmarks/grid_ofo_sweep.py docs/images/grid-trade-off.png
"""

import sys

import numpy as np

from rackgym.agents.baselines.grid import OFOSettings, TunedOFOSettings
from rackgym.agents.contender import resolve
from rackgym.envs.pictures import BLUE, GREEN, ORANGE, RED, SKY, new_figure
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.episodes import Player
from rackgym.sim.core.streams import Episode

EPISODES = [Episode("evaluate", 0, number) for number in range(100)]
FACTORS = (0.1, 0.3, 1, 3, 10)
SWEEPS = (  # The policy, its settings, the gain that is varied, and the line's colour.
    ("ofo", OFOSettings(), "throughput_weight", ORANGE),
    ("ofo", OFOSettings(), "voltage_gain", RED),
    ("ofo-tuned", TunedOFOSettings(), "throughput_weight", BLUE),
    ("ofo-tuned", TunedOFOSettings(), "voltage_gain", SKY),
)


def main(picture):
    player, (figure, (panel,)) = Player(EnvSetup.load("grid-v0", {}), 50), new_figure(height_in=4.5)

    def point(policy):
        rows = player.play(resolve("grid-v0", policy), EPISODES).results
        means = {name: np.mean([row[name] for row in rows]) for name in rows[0]}
        print(policy, *(f"{name} {value:.4g}" for name, value in list(means.items())[:5]))
        return means["violation_pu_s"], means["tokens_per_s"] / 1e6

    for name, settings, gain, colour in SWEEPS:
        points = [point(f"{name}({gain}={each * getattr(settings, gain):g})") for each in FACTORS]
        label = f"{name}, {gain} x {FACTORS[0]} to {FACTORS[-1]}"
        panel.plot(*np.transpose(points), ".-", color=colour, label=label)
    for name, marker, colour in (
        ("ofo", "o", ORANGE),
        ("ofo-tuned", "o", BLUE),
        ("ppo", "*", GREEN),
    ):
        place = point(name)
        panel.plot(*place, marker, color=colour, ms=16 if marker == "*" else 9)
        panel.annotate(name, place, xytext=(9, -11), textcoords="offset points")
    panel.set(xscale="log", xlabel="violation, pu·s an hour", ylabel="million tokens/s")
    panel.xaxis.set_major_formatter("{x:g}")
    panel.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:.0e}"[0] in "258" else "")
    panel.set_title("Means of 100 paired hours; up and left is better", loc="left")
    panel.legend(frameon=False, loc="lower right")
    figure.savefig(picture)


if __name__ == "__main__":
    main(sys.argv[1])
