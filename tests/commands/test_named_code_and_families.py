"""Code that must be named again, settings with brackets, and the ways to ask for a family."""

from pathlib import Path

import pytest

import rackgym
from rackgym.agents.learned.policy_file import POLICY_FILE, load_policy
from rackgym.agents.recipe import recipe_for
from rackgym.commands import sweep
from rackgym.training.config import RunSetups, plan_run, read_config
from tests.support import as_flags

FILL = "cluster-fill-v0"
BRIEF = {"steps": 16, "validations": 1, "validation_episodes": 2}
TINY = ["--env", FILL, "--num-node", 2, *as_flags(BRIEF)]
CODE = """
import pathlib, torch
pathlib.Path("ran").touch()

def first(observation):
    return observation["action_mask"].argmax()

class Net(torch.nn.Module):
    def __init__(self, space, sizes=(4,)):
        super().__init__()
        widths = [space["candidates"].shape[-1], *sizes, 1]
        self.rate = torch.nn.Sequential(*map(torch.nn.Linear, widths, widths[1:]))

    def forward(self, observation):
        return self.rate(observation["candidates"])[..., 0]
"""


@pytest.fixture(autouse=True)
def code(tmp_path, monkeypatch):
    """mine.py, in an empty folder. Loading it leaves the file `ran`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rackgym.agents.learned.learner._SAMPLE_STEPS", 8)
    Path("mine.py").write_text(CODE)


@pytest.mark.parametrize("flag", ["--teacher", "--imitate"])
def test_a_resumed_run_runs_its_teacher_only_if_it_is_named_again(flag, rackgym_command):
    small = ["--num-envs", 2, "--rollout-steps", 4]
    assert rackgym_command("train", *TINY, *small, flag, "mine.py:first", "--out", "run")[0] == 0
    Path("ran").unlink()
    for other in ([], [flag, "fgd"]):
        status, _, said = rackgym_command("train", "--resume", "run", *other)
        assert (status, Path("ran").exists()) == (2, False)
        assert f"as in {flag} mine.py:first" in said
    status, _, said = rackgym_command("train", "--resume", "run", flag, "mine.py:first")
    assert (status, Path("ran").exists()) == (0, True)
    assert "Resuming at step 16" in said


def test_a_setting_of_a_network_may_hold_brackets_and_commas(rackgym_command):
    small = ["--num-envs", 2, "--rollout-steps", 4, "--network", "mine.py:Net(sizes=(8,6))"]
    assert rackgym_command("train", *TINY, *small, "--out", "run")[0] == 0
    assert load_policy(Path("run", POLICY_FILE))[0].initial["rate.1.weight"].shape == (6, 8)
    named = ["run(network=mine.py:Net(sizes=(8,6)))", "run(network=mine.py:Net)"]
    first, second = rackgym.evaluate(FILL, named, episodes=1, num_node=2).rows
    assert first.values("return") == second.values("return")


def test_the_default_family_drops_what_a_users_log_rules_out():
    rows = (f"{1 + job % 2},{60 * job},{100 + job}\n" for job in range(200))
    Path("jobs.csv").write_text("gpus,submit,duration\n" + "".join(rows))
    asked = {"vary": [], "members": 4}
    assert any(each.get("mix_seed") for each in plan_run("cluster-v0", "es", 0, {}, asked).family)
    setups = RunSetups.load(plan_run("cluster-v0", "es", 0, {"trace": "jobs.csv"}, asked)).real
    assert {(s.options.trace.name, s.options.mix_seed) for s in setups} == {("jobs.csv", None)}
    assert len({setup.options.num_node for setup in setups}) > 1
    assert all(setup.options.load for setup in setups)


@pytest.mark.parametrize("vary", [False, True])
def test_vary_may_be_a_bool_in_python(vary, monkeypatch):
    started = []
    monkeypatch.setattr("rackgym.training.session.train", lambda *a: started.append(a) or Path())
    rackgym.train(FILL, vary=vary, members=2)
    config = started[0][0]
    assert (config.agent, len(config.family)) == (("es", 2) if vary else ("drr", 0))


def test_a_sweep_over_a_family_has_a_table_for_each_member(rackgym_command, monkeypatch):
    tables = []
    monkeypatch.setattr(sweep, "conclude", lambda folder, each, command: tables.extend(each))
    flags = ["--vary", "num_node=2,3", "--seeds", 2, "--pairs", 1, "--episodes", 2, "--out", "all"]
    assert rackgym_command("sweep", "--env", FILL, *as_flags(BRIEF), *flags)[0] == 0
    assert read_config(Path("all/1-es-seed1")).family == [{"num_node": 2}, {"num_node": 3}]
    found = [(each.setup.options.num_node, len(each.row("es").specs)) for each in tables]
    assert found == [(2, 2), (3, 2)]


def test_none_unsets_an_option_of_the_recipe():
    recipe = recipe_for("cluster-v0")
    assert recipe.agent_options("es", {}).log_offset
    assert recipe.agent_options("es", {"log_offset": "none"}).log_offset is None
