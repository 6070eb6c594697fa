"""Your own network and reward, from three seeds to a paper's table and figures.

python examples/own_method.py [LOG]     # tests on your log, or else on a generated job mix
"""

import logging
import sys

import torch
from torch import nn

import rackgym


class Transformer(nn.Module):
    """The context and each candidate are tokens, so one set of weights suits any cluster."""

    def __init__(self, space, width=16):
        super().__init__()
        self.context = nn.Linear(space["context"].shape[-1], width)
        self.candidate = nn.Linear(space["candidates"].shape[-1], width)
        self.layer = nn.TransformerEncoderLayer(width, 1, 2 * width, dropout=0, batch_first=True)
        self.logit = nn.Linear(width, 1)
        nn.init.zeros_(self.logit.weight)  # Untrained, it rates all candidates alike.

    def forward(self, observation):
        context = self.context(observation["context"])[:, None]  # (n, 1, width)
        candidates = self.candidate(observation["candidates"].flatten(1, -2))  # (n, K, width)
        is_masked = nn.functional.pad(observation["action_mask"].flatten(1) == 0, (1, 0))
        tokens = self.layer(torch.cat([context, candidates], 1), src_key_padding_mask=is_masked)
        return self.logit(tokens[:, 1:]).view_as(observation["action_mask"])


def tidy_and_prompt(events):
    """Each waiting job costs as much as a fragmented GPU."""
    return -(events.wait_s + events.fragmented_gpu_s) / 3600


def main(log=None, steps=80_000, episodes=20, num_jobs=1000):
    method = {"network": Transformer, "reward": tidy_and_prompt, "steps": steps, "batch_size": 256}
    env = {"num_jobs": num_jobs, "max_holds": 0}
    small = {"num_node": 16, "validation_episodes": episodes, **env}
    runs = [rackgym.train("cluster-v0", "ppo", seed=seed, **method, **small) for seed in range(3)]

    jobs = {"trace": log, "timing": "mix"} if log else {"mix_seed": 1}
    larger = {"num_node": 24, "episodes": episodes, **env, **jobs}
    rows = [{"transformer": runs}, "best-fit", "fgd", "random"]
    result = rackgym.evaluate("cluster-v0", rows, grid={"load": [0.6, 0.7, 0.8]}, **larger)
    print(result, f"Tables and figures: {result.save()}", sep="\n")


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    main(*sys.argv[1:2])
