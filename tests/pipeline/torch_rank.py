"""One of two processes that run schedule CSVs: `torch_rank.py RANK STORE CSV...`.

For each file it prints how far its stages' gradients are from those of a single process.
"""

import copy
import re
import sys
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed, nn
from torch.distributed.pipelining import PipelineStage
from torch.distributed.pipelining.schedules import _PipelineScheduleRuntime

WIDTH, ROWS = 6, 3


def loss_of(output, target):
    return (output - target).square().sum()


def largest_error(rank, path):
    rows = [re.findall(r"(\d+)F(\d+)", line) for line in path.read_text().splitlines()]
    num_stages, count = (1 + max(int(op[i]) for row in rows for op in row) for i in (0, 1))
    own = sorted({int(stage) for stage, _ in rows[rank]})
    torch.manual_seed(0)
    layers = [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(num_stages)]
    inputs, target = torch.randn(2, count * ROWS, WIDTH)
    whole = copy.deepcopy(nn.Sequential(*layers))
    loss_of(whole(inputs), target).backward()

    def example(requires_grad):
        return torch.zeros(ROWS, WIDTH, requires_grad=requires_grad)

    cpu = torch.device("cpu")
    stages = [
        PipelineStage(layers[s], s, num_stages, cpu, example(s > 0), example(True)) for s in own
    ]
    runtime = _PipelineScheduleRuntime(stages, count, loss_fn=loss_of, scale_grads=False)
    runtime._load_csv(str(path))
    runtime.step(*[inputs] * (0 in own), target=target if num_stages - 1 in own else None)
    return max(
        float((found.grad - expected.grad).abs().max() / expected.grad.abs().max())
        for s in own
        for found, expected in zip(layers[s].parameters(), whole[s].parameters(), strict=True)
    )


if __name__ == "__main__":
    rank, store, *files = sys.argv[1:]
    torch.set_default_dtype(torch.float64)
    distributed.init_process_group(
        "gloo", f"file://{store}", timedelta(seconds=120), world_size=2, rank=int(rank)
    )
    for file in files:
        print("error", largest_error(int(rank), Path(file)), flush=True)
    distributed.destroy_process_group()
