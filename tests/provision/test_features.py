"""Every feature, by name, against its meaning in plain Python, found by making each move."""

import math
from copy import deepcopy
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from rackgym.envs.provision.logarithm import take_logarithms
from rackgym.sim.core.arrays import NONE
from tests.features import close_to, named, squashed
from tests.provision.rig import begun

BUDGET, PRICES, SERVER = {"slow": 12, "fast": 8}, {"slow": 1.0, "fast": 3.0}, 4
UNITS, PLAYBACK_S, MAX_MOVES = {"draw": 120, "speak": 60}, 100, 40
LATENCY_S = {  # By stage, GPU type and width, in the order of the candidates.
    ("draw", "slow", 1): 4.0,
    ("draw", "slow", 2): 2.5,
    ("draw", "fast", 1): 1.0,
    ("draw", "fast", 2): 0.8,
    ("speak", "slow", 1): 3.0,
    ("speak", "slow", 2): 1.4,
    ("speak", "fast", 1): 2.0,
    ("speak", "fast", 2): 1.2,
}
CELLS = list(LATENCY_S)
STOP, STOP_AT_BEST = 0, 1
ADD, ADD_SEVERAL_OR_RECUT, REMOVE, REGROUP = range(4)


def workflow():
    lines = [f"playback_s = {PLAYBACK_S}"]
    for gpu, price in PRICES.items():
        lines += [f"[gpus.{gpu}]", f"price_per_hour = {price}", "idle_w = 10"]
        lines += [f"server_size = {SERVER}"]
        for stage in UNITS:
            lines += [f"[profiles.{stage}.{gpu}]", "devices = [1, 2]", "power_w = [100, 190]"]
            lines += [f"latency_s = {[LATENCY_S[stage, gpu, width] for width in (1, 2)]}"]
    for stage, units in UNITS.items():
        lines += ["[[stages]]", f"name = '{stage}'"]
        lines += [f"parts = [{{ profile = '{stage}', units = {units} }}]"]
    return "\n".join(lines)


def move(cell, kind):
    return 2 + 4 * CELLS.index(cell) + kind


def least_gpu_s(stage, gpu):
    return UNITS[stage] * min(width * LATENCY_S[stage, gpu, width] for width in (1, 2))


def suitability(stage, gpu):
    """The log of the stage's speed on this type against the workflow's, less its mean."""
    logs = {
        each: math.log(sum(least_gpu_s(other, each) for other in UNITS) / least_gpu_s(stage, each))
        for each in BUDGET
    }
    return logs[gpu] - sum(logs.values()) / len(logs)


def state_of(env):
    view = env.task.view(0)
    groups = {tuple(group[:3]): group[3] for group in view.allocation}
    state = SimpleNamespace(**view.evaluate(view.allocation), groups=groups)
    state.used = {gpu: BUDGET[gpu] - free for gpu, free in view.free(view.allocation).items()}
    state.price = sum(PRICES[gpu] * count for gpu, count in state.used.items())
    state.suited = sum(suitability(s, gpu) * width * n for (s, gpu, width), n in groups.items())
    # Merits count the cost by the GPU, not by the server.
    by_gpu = state.price * state.time_s / 3600 / state.cost_usd
    state.smooth = state.score * (by_gpu if "cost" in view.objective else 1)
    return state


def per_gpu(gain, added):
    return gain / max(1, added if gain > 0 else -added)


def effects(env, legal, now):
    """What each legal move leads to."""
    found = {}
    for number in legal[legal > STOP_AT_BEST]:
        copy = deepcopy(env)
        copy.step(number)
        found[number] = after = state_of(copy)
        after.cell, after.kind = CELLS[(number - 2) // 4], (number - 2) % 4
        after.added = after.gpus - now.gpus
        after.gain = 2 * (now.smooth - after.smooth) / (now.smooth + after.smooth)
        after.time_gain = 1 - after.time_s / now.time_s
    best_time = max(per_gpu(each.time_gain, each.added) for each in found.values())
    for each in found.values():
        each.saved = each.time_gain / best_time - each.added
        each.merits = {
            "merit": per_gpu(each.gain, each.added),
            "time_merit": per_gpu(each.time_gain, each.added),
            "first_merit": per_gpu(1 - each.first_s / now.first_s, -each.saved),
        }
    return found


def plain_candidate(after, rivals, history, has_ttff):
    (stage, gpu, width), now = after.cell, history[-1]
    best = {name: max(each.merits[name] for each in rivals) for name in after.merits}
    merits = {name: 2 * squashed(after.merits[name], best[name]) for name in best}
    worth = {
        kind: max(0, *(e.merits["merit"] for e in rivals if (e.kind, e.cell[1]) == (ADD, kind)))
        for kind in BUDGET
    }
    taken = sum(worth[kind] * (after.used[kind] - now.used[kind]) for kind in BUDGET)
    ((own, replicas),) = (group for group in now.groups.items() if group[0][0] == stage)
    dollars = {c: PRICES[c[1]] * c[2] * LATENCY_S[c] for c in CELLS if c[0] == stage}
    return merits | {
        "gain": math.log(now.score / after.score),
        "soft_gain": squashed(math.log(now.score / after.score), 0.02),
        "net_merit": 2 * squashed(after.gain - taken, best["merit"]),
        "gpus_saved": squashed(after.saved, 2),
        "first_merit": merits["first_merit"] * has_ttff,
        "price_change": squashed(after.price / now.price - 1, 0.1),
        "gpu_change": squashed(after.added, 4),
        "pool_free": 1 - after.used[gpu] / BUDGET[gpu],
        "server_slack": -after.used[gpu] % SERVER / SERVER,
        "advantage": squashed(after.suited - now.suited, 0.1),
        "width": 1 - 1 / width,
        "efficiency": least_gpu_s(stage, gpu) / (UNITS[stage] * width * LATENCY_S[after.cell]),
        "speed": min(least_gpu_s(stage, kind) for kind in BUDGET) / least_gpu_s(stage, gpu),
        "thrift": min(dollars.values()) / dollars[after.cell],
        "stage_time": UNITS[stage] * LATENCY_S[own] / replicas / now.time_s,
        "stage_first": LATENCY_S[own] / now.first_s,
        "is_new_group": after.cell != own,
        "is_remove": after.kind == REMOVE,
        "is_regroup": after.kind == REGROUP,
        "is_recut": after.kind == ADD_SEVERAL_OR_RECUT and width > 1,
        "is_stop": 0,
        "is_revisit": after.groups in [state.groups for state in history],
        "beats_best": after.score < (1 - 1e-9) * min(state.score for state in history),
        "loses_best": 0,
    }


@pytest.mark.parametrize("objective", ["ttff_cost", "time_energy"])
def test_features(tmp_path, objective):
    (tmp_path / "toy.toml").write_text(workflow())
    options = {"budget": BUDGET, "objective": objective, "max_moves": MAX_MOVES}
    env = gym.make("rackgym:provision-v0", workflow=tmp_path / "toy.toml", **options).unwrapped
    env.reset(seed=0)
    history, draw, speak = [state_of(env)], ("draw", "fast", 1), ("speak", "slow", 1)
    for step in (speak, REGROUP), (speak, ADD), (draw, ADD), (draw, ADD), (draw, REMOVE):
        observation, *_ = env.step(move(*step))
        history.append(state_of(env))
    now, has_ttff = history[-1], "ttff" in objective
    assert (now.groups, now.time_s, now.first_s) == ({draw: 2, speak: 2}, 60 + 90, 1 + 3)
    gap = math.log(now.score / history[-2].score)
    assert history[-2].score == min(state.score for state in history)

    moves = effects(env, observation["action_mask"].nonzero()[0], now)
    factors = ("time", "ttff", "cost", "energy")
    assert named(env, observation) == close_to(
        {f"has_{factor}": factor in objective for factor in factors}
        | {
            "ttff_balance": squashed(150 - PLAYBACK_S - 4, 4) * has_ttff,
            "free": 16 / 20,
            "is_mixed": 1,
            "progress": 5 / MAX_MOVES,
            "gap_to_best": squashed(gap, 0.05),
            "moves_since_best": 1 / (1 + 8),
            "best_gain": squashed(max(each.merits["merit"] for each in moves.values()), 0.02),
        }
    )
    assert {each.kind for each in moves.values()} == set(range(4))
    for number, after in moves.items():
        expected = plain_candidate(after, moves.values(), history, has_ttff)
        assert named(env, observation, number) == close_to(expected), (after.cell, after.kind)
    stop = dict.fromkeys(expected, 0) | {"is_stop": 1}
    back = {"gain": gap, "soft_gain": squashed(gap, 0.02)}
    assert named(env, observation, STOP) == close_to(stop | {"loses_best": 1})
    assert named(env, observation, STOP_AT_BEST) == close_to(stop | back)


@pytest.mark.parametrize("budget", ["A100=9,H100=5,H200=30", "H100=24"])
def test_kept_prospects_equal_fresh_ones(budget):
    task, draw = begun(budget=budget, max_moves=80), np.random.default_rng(0)
    fresh = task.new_batch(1)
    for _ in range(80):
        observation = task.observe(task.all_slots)
        task.copy_slot(0, 0, fresh)
        fresh.simulator.state.stages["num_prospects"] = NONE
        np.testing.assert_equal(observation, fresh.observe(fresh.all_slots))
        task.step(
            task.all_slots, 2 + draw.choice(observation["action_mask"][0, 2:].nonzero()[0], 1)
        )


def test_a_reused_slot_and_unzeroed_rows_leave_no_trace():
    used, draw = begun(budget="A100=9,H100=5"), np.random.default_rng(0)
    slots, moves = used.all_slots, []
    for _ in range(12):
        moves.append(2 + draw.choice(used.observe(slots)["action_mask"][0, 2:].nonzero()[0], 1))
        used.step(slots, moves[-1])
    tasks = used, used.new_batch(1)
    for task in tasks:
        task.reset(0, used.episodes[0])
    for move in moves:
        expected = list(tasks[1].observe(slots).values())
        found = [np.full_like(expected[0], np.nan), *map(np.zeros_like, expected[1:])]
        used.fill_observation(slots, *found)
        np.testing.assert_equal(found, expected)
        for task in tasks:
            task.advance(slots, move)


def test_logarithms_are_numpys():
    values = np.exp(np.outer([-1, 1], np.geomspace(1e-15, 200, 300))).ravel()
    expected = np.log(values)
    take_logarithms(values)
    np.testing.assert_allclose(values, expected, rtol=1e-15)
