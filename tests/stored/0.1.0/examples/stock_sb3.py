"""Stock Stable-Baselines3 agents on a plain `gym.make` env: python examples/stock_sb3.py [STEPS]"""

import sys

import gymnasium as gym
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000

for agent in (PPO, MaskablePPO):
    # PPO ignores the mask, so the env replaces its masked actions. MaskablePPO never takes one.
    env = gym.make("rackgym:cluster-v0")
    model = agent("MultiInputPolicy", env, n_steps=256, seed=0).learn(steps)
    print(f"{agent.__name__} trained for {model.num_timesteps} steps")
