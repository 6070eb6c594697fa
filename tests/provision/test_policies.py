"""Baselines, pretrained policies and users' own, through the API and the commands."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

import rackgym
from rackgym.envs.provision.report import frontier_table
from rackgym.sim.core.errors import UserError
from rackgym.sim.provision.bounds import least_load
from rackgym.sim.provision.model import stage_load
from rackgym.sim.provision.state import GROUP, set_group
from tests.provision.rig import ENV, assert_valid, begun, plain_figures
from tests.support import ROOT, played

EXAMPLE = ROOT / "examples" / "provision_workflow.toml"
ALLOCATORS = [
    *("greedy", "hexgen", "naive", "marginal", "anneal(moves=500)"),
    *("greedy(allow_removal=true,allow_merging=true)", "greedy(objective=random)"),
    *("hexgen(objective=fifo)", "hexgen(objective=ttff_then_time)"),
]


def allocations(task):
    return [task.simulator.allocation(slot) for slot in task.all_slots]


@pytest.mark.parametrize("policy", ALLOCATORS)
@pytest.mark.parametrize(
    "options",
    [{}, {"budget": "H200=3,A100=5"}, {"budget": "GB200=2,H200=9,A100=21"}, {"workflow": EXAMPLE}],
    ids=["drawn", "tight", "three types", "own file"],
)
def test_plans_are_valid_and_replay_through_step(policy, options):
    planned = played(ENV, policy, 12, **options)
    for slot, allocation in enumerate(allocations(planned)):
        assert_valid(planned.simulator.problem(slot), allocation)
    stepped = played(ENV, policy, 12, by_candidates=True, **options)
    assert allocations(stepped) == allocations(planned)
    assert not any(stepped.results(slot)["illegal_actions"] for slot in stepped.all_slots)


def test_anneal_finds_the_optimum_of_a_problem_small_enough_to_list():
    task = played(ENV, "anneal", workflow="shorts", budget="A100=5,H100=6", objective="time_cost")
    problem, view = task.simulator.problem(0), task.view(0)
    places = [("gemma", gpu, devices) for gpu in view.budget for devices in (1, 2, 4)]
    scores = []
    for *counts, gpu in itertools.product(*(range(6 // p[2] + 1) for p in places), view.budget):
        allocation = [(*place, n) for place, n in zip(places, counts, strict=True) if n]
        allocation.append(("others", gpu, 1, 1))
        if any(counts) and min(view.free(allocation).values()) >= 0:
            figures = plain_figures(problem, allocation)
            scores.append(figures["time_s"] * figures["cost_usd"])
    assert task.measure(0)["score"] == pytest.approx(min(scores))


def test_random_objective_depends_on_the_episode_alone():
    options = {"workflow": "podcast", "budget": "A100=64", "objective": "random"}
    task = played(ENV, "greedy", 3, **options)
    first, *others = allocations(task)
    assert first not in others
    assert allocations(played(ENV, "greedy", **options)) == [first]
    figures = task.measure(0)
    assert figures["score"] == pytest.approx(figures["ttff_s"] * figures["cost_usd"])


def test_reserved_prices():
    spot, reserved = (begun(budget="A100=16", pricing=p).measure(0) for p in ("spot", "reserved"))
    assert reserved["cost_usd"] / spot["cost_usd"] == pytest.approx(3.40 / 1.07)


def test_example_policy_improves_on_the_start():
    policy = f"{ROOT / 'examples' / 'provision_policy.py'}:OneMore"
    task = played(ENV, policy, workflow="podcast", budget="A100=16", objective="time")
    assert task.results(0)["gpus"] == 16
    assert task.results(0)["time_s"] < 0.55 * 11389.74


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda start: start[1:], "gemma needs exactly one replica, not 0"),
        (lambda start: [*start, start[0]], "gemma needs exactly one replica, not 2"),
        (lambda start: [*start, ("ft", "A100", 1, 7)], "takes 17 A100, but the budget has 16"),
        (lambda start: [*start, ("ft", "A100", 3, 1)], "'ft' has no entry for 3 A100"),
        (lambda start: [*start, ("ft", "H100", 1, 1)], "the budget has no H100"),
        (lambda start: [*start, ("tts", "A100", 1, 1)], "unknown stage 'tts'"),
        (lambda start: [*start, ("ft", "A100", 1, -1)], "expected groups"),
        (lambda start: 3, "expected groups"),
    ],
)
def test_a_users_invalid_allocation_is_refused(change, message):
    class Mine:
        def decide(self, view):
            return change(view.allocation)

    with pytest.raises(UserError, match=f"policy Mine, episode 0, step 0: .*{message}"):
        rackgym.evaluate(ENV, [Mine], episodes=1, workflow="podcast", budget="A100=16")


def test_simulate_shows_the_allocation_and_the_frontier(rackgym_command, tmp_path):
    problem = ("--workflow", "podcast", "--budget", "A100=16", "--objective", "time")
    status, printed, errors = rackgym_command(
        "simulate", "--env", ENV, "--policy", "greedy", *problem, "--frontier", "--out", "one"
    )
    assert status == 0, errors
    assert ["ft", "A100", "2", "5"] in [line.split()[:4] for line in printed.splitlines()]
    summary = json.loads((tmp_path / "one" / "summary.json").read_text())
    assert summary["time_s"] == pytest.approx(7298.877638)
    groups = pd.read_parquet(tmp_path / "one" / "allocation.parquet")
    assert groups.groupby("stage")["busy_s"].max().sum() == pytest.approx(summary["time_s"])
    frontier = pd.read_parquet(tmp_path / "one" / "frontier.parquet").set_index("budget")
    assert frontier["time_s"][["A100=8", "A100=16"]].tolist() == pytest.approx([15894.91, 7298.88])
    assert (tmp_path / "one" / "frontier.png").read_bytes().startswith(b"\x89PNG")


def test_frontier_keeps_the_budgets_that_nothing_beats():
    common = {"budget": "", "gpus": 1, "time_s": 1, "score": 1}
    points = [(1, 9), (2, 5), (3, 5), (2, 5), (9, 1)]
    table = frontier_table([common | {"cost_usd": cost, "ttff_s": ttff} for cost, ttff in points])
    assert table["on_frontier"].tolist() == [True, True, False, True, True]


@pytest.mark.parametrize("agent", ["es", "ppo"])
def test_pretrained_policy_beats_marginal_and_runs_on_a_users_workflow(agent):
    learned, marginal = (played(ENV, policy, 40) for policy in (agent, "marginal"))
    assert (learned.returns() - marginal.returns()).mean() > 0.02
    own = played(ENV, agent, workflow=EXAMPLE, budget="L40S=8,H100=16", objective="time")
    assert_valid(own.simulator.problem(0), own.simulator.allocation(0))
    assert own.returns()[0] > 1


@pytest.mark.parametrize("episode", range(20))
def test_marginal_skips_replica_counts_by_a_true_bound(episode):
    plan, draw = begun(episode).simulator.plan(0), np.random.default_rng(episode)
    for stage in plan.stages:
        cells = draw.permutation(np.arange(stage["first_cell"], stage["end_cell"]))
        groups = np.zeros(min(draw.integers(1, 4), len(cells)), GROUP)
        for group, cell in zip(groups, cells, strict=False):
            set_group(group, plan.cells, cell, draw.integers(1, 60))
        most = groups[0]["replicas"]
        fewer = draw.integers(most)
        bound = np.array(least_load(stage, plan.cells, groups, cells[0], fewer))
        for replicas in range(most - fewer, most + 1):
            set_group(groups[0], plan.cells, cells[0], replicas)
            assert (
                bound - 1e-12 * abs(bound) - 1e-9 <= stage_load(stage, plan.cells, groups)
            ).all()
