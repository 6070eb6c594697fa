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


def tidy(events):
    """Fragmenting a GPU costs twice as much as turning one away."""
    return -2 * events.fragmented_gpus_added - events.rejected_gpus


def main(log=None, episodes=50, **changes):
    method = {"network": Transformer, "reward": tidy, "num_node": 16, "gamma": 0.5}
    method |= {"steps": 50_000, "lr_actor": 0.01, "batch_size": 256, "rollout_steps": 32} | changes
    runs = [rackgym.train("cluster-fill-v0", "ppo", seed=seed, **method) for seed in range(3)]

    rows = [{"transformer": runs}, "best-fit", "fgd", "random"]
    elsewhere = {"num_node": 32} | ({"trace": log} if log else {"mix_seed": 1})
    loads = {"demand": [0.8, 1.0, 1.3]}  # The GPUs that jobs ask for, over the cluster's.
    result = rackgym.evaluate("cluster-fill-v0", rows, episodes=episodes, grid=loads, **elsewhere)
    print(result, f"Tables and figures: {result.save()}", sep="\n")


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    main(*sys.argv[1:2])
