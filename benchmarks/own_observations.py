"""What raw observations and a user's reward cost, in plain steps of the same vector env."""

from rackgym import speed
from rackgym.envs.registry import REGISTRY

SECONDS = 0.4
KEYWORDS = {
    "raw": {"obs_mode": "raw"},
    "reward": {"reward": lambda events: events.default_reward},
    "step_info": {"step_info": True},
}

if __name__ == "__main__":
    for env_id in REGISTRY:
        plain, *others = (
            speed.against_yardstick(speed.env_steps(env_id, {}, **keywords), SECONDS)
            for keywords in ({}, *KEYWORDS.values())
        )
        cells = (
            f"{name} {plain.ratio / each.ratio:5.1f} x, {1e6 / each.per_s:5.1f} µs"
            for name, each in zip(KEYWORDS, others, strict=True)
        )
        print(f"{env_id:<17}plain {1e6 / plain.per_s:4.1f} µs", *cells, sep="   ")
