"""Plans, features and baselines, against plain statements of them made from the view."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import rackgym
from rackgym import Episode
from rackgym.envs.report import Report
from rackgym.envs.setup import make_task
from tests.datacenter.rig import ENV, MODEL, POOL, begun, play, series
from tests.features import close_to, squashed
from tests.support import ROOT

QUIET = "noise = false\nconnection_kw = 1000\n"
TWO_MODELS = """models = [
    { name = "Llama-3.1-8B", replicas = 160 },
    { name = "Qwen3-30B-A3B", replicas = 80 },
]
"""


def menus(view):
    """For each load: (kW above idle, lost GPUs) by point."""
    found = []
    for model in view.models:
        kept = np.ceil(np.round(np.array(model.kept_share) * model.wanted_gpus / 8, 6)) * 8
        served = kept * model.tokens_per_s / model.tokens_per_s[model.best_point]
        served *= np.array(model.latency_s) <= model.deadline_s
        found.append(
            (kept * (np.array(model.gpu_power_w) - 110) / 1000, model.wanted_gpus - served)
        )
    for pool in view.pools:
        lost = 1 - np.array(pool.speed)
        lost[0] += 0.1 * (pool.point != 0)
        found.append(
            (pool.busy_gpus * (np.array(pool.gpu_power_w) - 110) / 1000, pool.busy_gpus * lost)
        )
    return found


def total(menu, plan, part):
    return sum(load[part][point] for load, point in zip(menu, plan, strict=True))


@pytest.fixture(scope="module")
def curtailed():
    """Deep in a curtailment, with a queue, and with one pool paused."""
    task = begun(tick_s=300, site_scale=1.1)
    while task.view(0).limit_kw > task.view(0).announced_limit_kw or not task.view(0).event_left_s:
        task.act(0, [6, 6, 5, 6, 8, 0, 3])
    return task


def risk(price, margin_kw, noise_kw):
    softness_kw = 0.6 * noise_kw
    return math.log1p(30 * price / 4000 * softness_kw * np.logaddexp(0, -margin_kw / softness_kw))


def meter_history(task):
    """The running means of the power that no point changes, and of the power's change."""
    state, ticks = task.simulator.state, task.simulator.state.heads["tick"][0] + 1
    log, points, noise_kw = state.reading_log[0, :ticks], state.load_log["point"][0, :ticks], 0
    steady_kw = np.diff(log["power_kw"])[(points[1:] == points[:-1]).all(axis=1)]
    for count, change_kw in enumerate(steady_kw, 1):
        noise_kw += (abs(change_kw) - noise_kw) / min(count, 60)
    unsteered_kw = pd.Series(log["power_kw"] - log["steered_kw"])
    return unsteered_kw.ewm(alpha=0.25, adjust=False).mean().iloc[-1], noise_kw


def test_features_by_name(curtailed):
    view, observation = curtailed.view(0), curtailed.observe(curtailed.all_slots)
    rows, context = curtailed.by_name(observation["candidates"][0], observation["context"][0])
    state, is_legal = curtailed.simulator.state, observation["action_mask"][0] == 1
    plans, menu = state.plans[0, is_legal].tolist(), menus(view)
    present = [load.point for load in view.models + view.pools]
    assert plans[0] == present
    assert len(plans) == len(np.unique(state.plans[0], axis=0)) > 3
    pressures = np.array([squashed(pool.waiting_gpus / pool.gpus, 0.05) for pool in view.pools])
    allocations = np.array([pool.busy_gpus / pool.gpus for pool in view.pools])
    lost = np.array([[load[1][x] for load, x in zip(menu, plan, strict=True)] for plan in plans])
    lost = 30 * (lost - lost.mean(axis=0)) / curtailed.workload.num_gpus
    changes_kw = series(curtailed)["voltage_budget_kw"].diff().fillna(0)
    voltage_kw = view.voltage_budget_kw + min(changes_kw.iloc[-1], 0) - 20
    other_kw = view.power_kw - state.readings[0]["steered_kw"]
    assert state.readings[0]["steered_kw"] == pytest.approx(total(menu, present, 0), rel=0.01)
    usual_kw, noise_kw = meter_history(curtailed)
    swing_kw = changes_kw.abs().ewm(alpha=0.1, adjust=False).mean().iloc[-1]
    voltages = state.voltages[0, curtailed.simulator.shared.monitored]
    voltage_price = 4e6 * state.drops_pu_per_kw[0, voltages < voltages.min() + 0.003].sum()
    for row, plan, loss in zip(rows[is_legal], plans, lost, strict=True):
        margins = (np.array([view.limit_kw, voltage_kw]) - other_kw - total(menu, plan, 0)) / 40
        power_kw = usual_kw + total(menu, plan, 0)
        expected = {
            "token_loss": loss[:5].sum(),
            "job_loss": loss[5:].sum(),
            "queued_job_loss": loss[5:] @ pressures,
            "busy_job_loss": loss[5:] @ (5 * (allocations - 0.8)),
            "limit_margin": squashed(margins[0], 1),
            "voltage_margin": squashed(margins[1], 1),
            "near_limit": max(1 - 2 * margins.min(), 0),
            "over_limit": max(-margins.min(), 0),
            "loads_changed": np.not_equal(plan, present).mean(),
            "pauses": (plan[6] == 0) / 7,
            "resumes": (plan[5] != 0) / 7,
            "is_current": plan == present,
            "limit_risk": risk(100, view.limit_kw - power_kw, noise_kw),
            "voltage_risk": risk(
                voltage_price, view.voltage_budget_kw - power_kw, math.hypot(noise_kw, swing_kw)
            ),
            "switching_cost": 30 * 0.002 * np.not_equal(plan, present).sum(),
        }
        assert dict(zip(rows.dtype.names, row.item(), strict=True)) == close_to(expected)
        assert plan == present or margins.min() >= 0.25
    best = [load.best_point for load in view.models + view.pools]
    shortfall_kw = other_kw + total(menu, best, 0) - min(view.limit_kw, voltage_kw)
    assert dict(zip(context.dtype.names, context.item(), strict=True)) == close_to(
        {
            "binding": squashed(view.voltage_budget_kw - view.limit_kw, 200),
            "trend": squashed(changes_kw.iloc[-1], 40),
            "volatility": squashed(swing_kw, 20),
            "power_noise": squashed(noise_kw, 20),
            "voltage_price": squashed(voltage_price, 300),
            "shortfall": squashed(shortfall_kw, 400),
            "event_announced": squashed(
                state.readings[0]["limit_kw"] - view.announced_limit_kw, 400
            ),
            "event_left": squashed(view.event_left_s, 7200),
            "queue": pressures.mean(),
            "allocation": allocations.mean(),
            "clock_sin": math.sin(math.pi * view.hour / 12),
            "clock_cos": math.cos(math.pi * view.hour / 12),
        }
    )


def test_merit_plans_fit_and_come_near_the_best_of_all_plans(tmp_path):
    losses, every_plan = [], np.array([*itertools.product(range(12), range(12), range(7))])
    for limit_kw in range(230, 360, 16):
        task = begun(tmp_path, QUIET + TWO_MODELS + POOL, limit=limit_kw, cooling=False)
        menu = menus(view := task.view(0))
        room_kw = limit_kw - 2.5 - view.power_kw + task.simulator.state.readings[0]["steered_kw"]
        prices = [1, 1, 1 + 2 * squashed(view.pools[0].waiting_gpus / 64, 0.05)]
        menu = [(kw, price * lost) for (kw, lost), price in zip(menu, prices, strict=True)]
        task.observe(task.all_slots)
        plan = task.simulator.state.plans[0, 5]  # A job price of 1, and the least margin.
        fitting = every_plan[total(menu, every_plan.T, 0) <= room_kw]
        one_change_away = fitting[(fitting != plan).sum(axis=1) <= 1]
        assert total(menu, plan, 0) <= room_kw
        assert total(menu, plan, 1) == pytest.approx(total(menu, one_change_away.T, 1).min())
        losses.append((total(menu, plan, 1), total(menu, fitting.T, 1).min()))
    found, least = np.sum(losses, axis=0)
    assert found < 1.1 * least


@pytest.mark.parametrize(("limit_kw", "excess_weight"), [(340, 100), (250, 100), (250, 5)])
def test_bound_solves_the_linear_program(tmp_path, limit_kw, excess_weight):
    options = {"limit": limit_kw, "excess_weight": excess_weight, "cooling": False, "tick_s": 3600}
    task = begun(tmp_path, QUIET + TWO_MODELS, **options | {"limit": limit_kw - 50})
    (kw, lost), first = np.concatenate(menus(task.view(0)), axis=1), task.returns()[0]
    one_point_each = np.c_[np.repeat(np.eye(2), 12, axis=1), [0, 0]]
    costs, room_kw = [*lost / 320, excess_weight / 1000], limit_kw - 50 - 320 * 0.4225
    best = linprog(costs, [[*kw, -1]], [room_kw], one_point_each, [1, 1])
    assert play(task, "bound").returns()[0] - first == pytest.approx(-23 * 60 * best.fun, rel=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"site_scale": 0.8},
        {"site_scale": 1.3},
        {"scenario": ROOT / "sim/grid/fixed-hour.toml"},
        {"excess_weight": 1, "violation_weight": 0},
    ],
)
def test_no_return_exceeds_the_bound(options):
    policies = ["bound", "merit", "priority", "separate", "none", "general", "derated(shed_pct=30)"]
    table = rackgym.evaluate(ENV, policies, episodes=3, tick_s=120, **options)
    bound = table.row("bound")
    for name in policies[1:]:
        assert (table.row(name).values("return") <= bound.values("return")).all(), name
    assert bound.label == "bound (oracle)"
    assert table.best_baseline is not bound


def test_bound_is_no_rival_even_as_the_only_baseline():
    table = rackgym.evaluate(ENV, ["bound", "general"], episodes=2, tick_s=3600)
    assert table.best_baseline is table.row("general")


def test_without_limits_every_rule_is_none():
    free = {"feeder": "none", "connection_kw": 10_000, "curtailment": False, "tick_s": 600}
    names = ("none", "merit", "priority", "separate", "derated", "general")
    first, *others = (play(begun(**free), name).results(0) for name in names)
    assert others == [first] * 5
    assert first["tokens_pct"] == 100


def test_coordination_pays_and_learning_keeps_up():
    table = rackgym.evaluate(ENV, ["merit", "priority", "separate", "general"], episodes=16)
    assert table.compare("merit", "priority").difference.low > 5
    assert table.compare("priority", "separate").verdict == "better"
    assert table.compare("general", "merit").verdict == "better"
    assert table.against_untrained(table.row("general")).change.mean == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("limit_kw", [355, 345, 300, 250, 215, 100])
def test_priority_takes_the_first_step_that_fits(tmp_path, limit_kw):
    task = begun(tmp_path, QUIET + TWO_MODELS + POOL, limit=limit_kw, cooling=False, tick_s=3600)
    menu = menus(task.view(0))
    room_kw = limit_kw - 10 - 384 * 0.4225
    ladder = [[6, 6, cap] for cap in range(6, 1, -1)] + [[kept, kept, 2] for kept in range(7, 12)]
    fitting = [plan for plan in [*ladder, [11, 11, 1]] if total(menu, plan, 0) <= room_kw]
    points = play(task, "priority(limit_margin=1)").simulator.state.load_log["point"][0, 1]
    assert points.tolist() == [*fitting, [11, 11, 0]][0]


def test_separate_answers_the_limit_with_caps_and_the_voltage_with_batches():
    by_limit = Report(play(begun(feeder="none", tick_s=300), "separate")).tables()
    assert set(by_limit["models"]["lost_gpus"]) == {0}
    assert by_limit["pools"]["speed"].min() < 0.8
    options = {"connection_kw": 10_000, "curtailment": False, "tick_s": 300}
    by_voltage = Report(play(begun(**options), "separate")).tables()
    assert set(by_voltage["pools"]["speed"]) == set(by_voltage["models"]["kept_share"]) == {1}
    assert by_voltage["models"]["batch"].min() < 64


@pytest.mark.parametrize("tick_s", [600, 3600])  # The first tick breaches, before any decision.
def test_derated_is_tuned_to_the_most_service_that_complies(tmp_path, tick_s):
    """Ten servers draw 80.3 kW, nine 75.6, seven 66.3 and six 61.7."""
    task = begun(tmp_path, QUIET + MODEL, limit=70, cooling=False, tick_s=tick_s)
    assert set(Report(play(task, "derated")).tables()["models"]["kept_share"][1:]) == {0.7}


def test_derated_sheds_the_cheapest_kilowatts_first():
    points = play(begun(tick_s=3600), "derated(shed_pct=1)").simulator.state.loads["point"]
    assert points.tolist() == [[6, 6, 5, 6, 6, 6, 5]]  # Fine-tuning loses least by a cap.


def test_merit_parks_only_where_it_may():
    for parking in (True, False):
        task = play(begun(tick_s=600, site_scale=1.2, parking=parking), "merit")
        assert (Report(task).tables()["models"]["kept_share"].min() < 1) == parking


def test_view_keeps_its_moment():
    task = make_task(ENV, {"tick_s": 3600})
    task.reset(0, Episode("train", 0, 0))
    view = task.view(0)
    task.act(0, [0] * 7)
    assert [load.point for load in view.models + view.pools] == [6, 6, 5, 6, 6, 6, 6]


def test_examples_run():
    policy, scenario = (
        f"{ROOT}/examples/datacenter_policy.py:Trim",
        ROOT / "examples/datacenter_site.toml",
    )
    table = rackgym.evaluate(
        ENV, [policy, "none"], episodes=1, tick_s=600, scenario=scenario, feeder="none"
    )
    assert (
        table.estimate("Trim", "excess_kwh").mean < table.estimate("none", "excess_kwh").mean / 10
    )
