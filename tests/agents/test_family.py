"""Training over a family of workloads."""

import numpy as np
import pytest

import rackgym
from rackgym import UserError
from rackgym.agents.learned.learner import TrainingSpec
from rackgym.agents.learned.policy_file import load_policy
from rackgym.agents.learned.rollout import over_siblings
from rackgym.training.config import plan_run
from rackgym.training.session import Session
from tests.logs.rig import sparse_log

FILL = "cluster-fill-v0"
TINY = {"steps": 1024, "num_envs": 4, "rollout_steps": 32, "validations": 1}


def family(env_id, vary, given=None, **options):
    return plan_run(env_id, "es", 0, given or {}, {"vary": vary, **options}).family


def test_ranges_are_covered_evenly_and_lists_equally():
    members = family(
        "cluster-v0", "num_node=16..127 load=0.7..0.9 when_full=queue,reject", members=16
    )
    nodes, loads = (np.sort([each[name] for each in members]) for name in ("num_node", "load"))
    edges = np.arange(17) / 16
    assert np.all((np.floor(16 * 8 ** edges[:-1]) <= nodes) & (nodes <= 16 * 8 ** edges[1:]))
    assert np.all(np.abs(loads - 0.7 - 0.2 * (edges[:-1] + 1 / 32)) <= 0.2 / 32 + 1e-4)
    assert sum(each["when_full"] == "reject" for each in members) == 8


def test_few_values_give_every_combination_however_they_are_spelled():
    expected = [{"num_node": n, "demand": d} for n in (8, 16) for d in (1.0, 1.2)]
    assert family(FILL, ["num-node=8,16", "demand=1,1.2"]) == expected
    assert family(FILL, {"num_node": [8, 16], "demand": (1, 1.2)}) == expected
    assert {each["num_node"] for each in family(FILL, {"num_node": range(8, 11)})} == {8, 9, 10}


def test_a_range_may_stand_in_a_table():
    budgets = [each["budget"] for each in family("provision-v0", ["budget=A100=8..24,H100=8;"])]
    assert {each["H100"] for each in budgets} == {8}
    assert 8 <= min(each["A100"] for each in budgets) < max(each["A100"] for each in budgets) <= 24


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ("num_nodes=8..16", "num_node"),
        ("num_node=16..8", "from low to high"),
        ("num_node=0..1", "num_node='0'"),
        ("num_node", "name=value"),
        ("demand=1,2", "both given and varied"),
        ("device_rule=fgd,random", "part of a policy"),
    ],
)
def test_mistakes_are_named(vary, message):
    with pytest.raises(UserError, match=message):
        family(FILL, vary, {"demand": 1.1})


def test_the_default_family_keeps_what_the_user_gave():
    members = family("cluster-v0", True, {"num_node": 24})
    assert len(members) > 50
    assert not any("num_node" in each for each in members)


def test_every_member_has_its_turn_in_each_round():
    spec = TrainingSpec([None] * 12, None, seed=3)
    turns = [spec.members_in(update, 4) for update in range(6)]
    assert sorted(np.ravel(turns[:3])) == sorted(np.ravel(turns[3:])) == list(range(12))
    assert turns[:3] != turns[3:]


def test_members_count_equally_in_es_whatever_their_scale():
    options = {"vary": "num_node=8,16", "pairs": 8}
    learner = Session(plan_run(FILL, "es", 0, {}, options)).learner
    levelled = learner._levelled(np.array([3, -3, 3, -3, 500, 500, -500, 500.0]), [0, 1])
    assert levelled == pytest.approx([1, -1, 1, -1, 1, 1, -1, 1])


def test_validation_is_the_mean_gain_over_each_members_best_baseline():
    options = {"vary": "num_node=4,40", "teacher": "dot-prod", "validation_episodes": 6}
    run, expected = Session(plan_run(FILL, "es", 0, {}, options)), []
    for trial in run.validator.trial.trials:
        means = {row.name: row.values("allocation_pct").mean() for row in trial.baselines.rows}
        expected.append(100 * (means["dot-prod"] / max(means.values()) - 1))
    found = [each["gain_pct"] for each in run.validator.validate(run.start, 0)]
    assert (len(found), np.mean(found)) == (6, pytest.approx(np.mean(expected)))


@pytest.mark.parametrize("agent", ["es", "ppo", "drr"])
def test_each_agent_trains_on_members_of_different_shapes_and_resumes(agent, rackgym_command):
    sizes = ["--pairs", 8] if agent == "es" else ["--num-envs", 8, "--rollout-steps", 32]
    flags = ["--env", FILL, "--agent", agent, "--steps", 1024, "--validations", 1, *sizes]
    flags += ["--validation-members", 2, "--validation-episodes", 4, "--train-with", ""]
    errors = rackgym_command("train", *flags, "--vary", "num_node=4..9", "--out", "run")[2]
    assert "A family of 6 workloads" in errors
    assert "ahead of the best baseline in" in errors
    assert rackgym_command("train", "--resume", "run")[0] == 0
    evaluation = rackgym.evaluate(FILL, ["run"], episodes=2)
    assert "trained on a family of 6 workloads" in evaluation.row("run").notes[-1]


def test_a_policy_remembers_the_jobs_of_every_log_but_not_their_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logs = [sparse_log(name, count) for name, count in (("a.csv", 100), ("b.csv", 150))]
    options = {"vary": {"trace": logs}, "steps": 1, "pairs": 2, "validations": 1}
    run = rackgym.train("cluster-v0", "es", "run", num_node=1, **options)
    assert load_policy(run / "policy.safetensors")[1].family == [
        {"trace": n} for n in ("a.csv", "b.csv")
    ]
    for log in logs:
        evaluation = rackgym.evaluate("cluster-v0", [run], trace=log, num_node=1, first_job=0)
        assert evaluation.row("run").jobs_trained_on


def test_siblings_are_compared_at_the_same_time_and_not_the_same_step():
    values = np.array([[1.0, 10, 7], [2, 20, 7], [3, 30, 7]])
    clocks = np.array([[0, 0, 0], [0, 1, 1], [1, 2, 2]])
    expected = [[1 - 10, 10 - 1, 0], [2 - 10, 20 - 3, 0], [3 - 20, 0, 0]]
    assert over_siblings(values, clocks, 2).tolist() == expected


def test_siblings_begin_each_rollout_alike_and_then_meet_the_same_jobs():
    options = {"num_envs": 4, "siblings": 2, "rollout_steps": 40, "gain": {}, "prior": {}}
    options |= {"teacher": "best-fit", "teacher_bonus": 0.1, "use_advantage_adjustment": 0.5}
    learner = Session(plan_run("cluster-v0", "drr", 0, {"num_node": 8}, options)).learner
    explorer = learner.explorers[0]
    explorer.begin(0)
    for _ in range(2):
        first = explorer.roll_out(learner.policy).values[0]
        assert first[0] == pytest.approx(first[1]) != first[2]
    clusters = [explorer.task.cluster(slot) for slot in range(3)]
    count = min(each.head["next_job"] for each in clusters)
    arrivals = [each.jobs["arrival_s"][:count].tolist() for each in clusters]
    assert arrivals[0] == arrivals[1] != arrivals[2]
    assert clusters[0].jobs["node"][:count].tolist() != clusters[1].jobs["node"][:count].tolist()
