"""DRR without each of its four parts, over three seeds, at a quarter of the usual steps.

python benchmarks/cluster_ablation.py [ENV]      Run it again to resume.
"""

import logging
import sys
from pathlib import Path

from rackgym.agents.recipe import recipe_for
from rackgym.commands.sweep import finish
from rackgym.training.config import plan_run
from rackgym.training.sweep import Sweep
from rackgym.workers import Workers

VARIANTS = {
    "drr": {},
    "no imitation": {"use_imitation": False},
    "fixed entropy": {"use_dynamic_entropy": False},
    "no attention": {"use_attn": False},
    "no advantage adjustment": {"use_advantage_adjustment": 0},
}
EPISODES = {"cluster-fill-v0": 400, "cluster-v0": 100}

if __name__ == "__main__":
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    env_id = sys.argv[1] if sys.argv[1:] else "cluster-fill-v0"
    command = f"python benchmarks/cluster_ablation.py {env_id}"
    short = {"steps": recipe_for(env_id).defaults("drr")["steps"] // 4, "keep": "last"}
    short |= {"validations": 1, "validation_episodes": 2}  # Validation would hide what a part did.
    variants = {
        name: [plan_run(env_id, "drr", seed, {}, short | options, command) for seed in range(3)]
        for name, options in VARIANTS.items()
    }
    sweep = Sweep(
        env=env_id, env_options={}, episodes=EPISODES[env_id], variants=variants, command=command
    )
    folder = Path("runs") / f"{env_id}-ablation"
    folder.mkdir(parents=True, exist_ok=True)
    sweep.write(folder)
    with Workers(2) as workers:
        finish(sweep, folder, workers)
