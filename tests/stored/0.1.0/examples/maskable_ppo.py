"""MaskablePPO on the batched simulator: python examples/maskable_ppo.py [STEPS]"""

import sys

from sb3_contrib import MaskablePPO

import rackgym
from rackgym.sb3 import MetricsCallback, ScorerPolicy, make_vec_env

env = make_vec_env("cluster-fill-v0", n_envs=64)
tuned = {"n_steps": 64, "batch_size": 1024, "n_epochs": 2, "learning_rate": 3e-3, "gamma": 0.9}
model = MaskablePPO(ScorerPolicy, env, tensorboard_log="runs", seed=0, **tuned)
model.learn(int(sys.argv[1]) if sys.argv[1:] else 400_000, callback=MetricsCallback())
print(rackgym.evaluate("cluster-fill-v0", [model, "random"], episodes=50))
