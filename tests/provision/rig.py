"""What the provisioning tests share."""

import math

from rackgym.envs.setup import make_task
from rackgym.sim.core.streams import Episode

ENV = "provision-v0"


def begun(episode=0, **options):
    task = make_task(ENV, options)
    task.reset(0, Episode("train", 0, episode))
    return task


def rows(allocation):
    return sorted(map(tuple, allocation))


def plain_figures(problem, allocation):
    """The stage model in plain Python, from the user's description and not from the records."""
    workflow, catalog = problem.layout.workflow, problem.layout.catalog
    time_s, first_s, groups = 0, 0, []
    for stage in workflow.stages:
        own = [row for row in allocation if row[0] == stage.name]
        latencies = [
            [_latencies(catalog, part, g, d) for part in stage.parts] for _, g, d, _ in own
        ]
        firsts = [
            sum(part.first_units * pair[0] for part, pair in zip(stage.parts, pairs, strict=True))
            for pairs in latencies
        ]
        rate = sum(row[3] / first for row, first in zip(own, firsts, strict=True))
        busy = []
        for (_, gpu, devices, replicas), pairs, first in zip(own, latencies, firsts, strict=True):
            busy.append(0)
            for part, (opening, later) in zip(stage.parts, pairs, strict=True):
                units = max(1, math.ceil(replicas / first / rate * part.units - 1e-9))
                busy[-1] += max(units / replicas, 1) * (opening + (units - 1) * later) / units
            profile = catalog.profile(stage.parts[0].profile, gpu)
            row = profile.devices.index(devices)
            active_j = (profile.first_power_w or profile.power_w)[row] * min(first, busy[-1])
            active_j += profile.power_w[row] * max(0, busy[-1] - first)
            groups.append((gpu, devices * replicas, busy[-1], replicas * active_j))
        time_s, first_s = time_s + max(busy), first_s + min(firsts)
    price = 0
    for name, gpu in catalog.gpus.items():
        used = sum(count for kind, count, _, _ in groups if kind == name)
        price += gpu.price_per_hour * gpu.server_size * math.ceil(used / gpu.server_size)
    return {
        "time_s": time_s,
        "ttff_s": max(first_s, time_s - workflow.playback_s),
        "cost_usd": price * time_s / 3600,
        "energy_j": sum(j + catalog.gpus[g].idle_w * n * (time_s - t) for g, n, t, j in groups),
    }


def _latencies(catalog, part, gpu, devices):
    profile = catalog.profile(part.profile, gpu)
    row = profile.devices.index(part.fixed_devices or devices)
    later = profile.latency_s
    return part.scale * (profile.first_latency_s or later)[row], part.scale * later[row]


def assert_valid(problem, allocation):
    for gpu, count in problem.budget.items():
        assert sum(d * r for _, kind, d, r in allocation if kind == gpu) <= count
    for stage in problem.layout.workflow.stages:
        replicas = [r for name, _, _, r in allocation if name == stage.name]
        assert replicas == [1] if stage.max_replicas == 1 else min(replicas) >= 1
