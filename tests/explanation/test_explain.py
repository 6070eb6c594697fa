"""`rackgym explain`, as a user runs it."""

import json
from pathlib import Path

import pytest

import rackgym
from rackgym.agents.contender import pretrained_files
from rackgym.envs.registry import REGISTRY
from rackgym.envs.setup import EnvSetup
from rackgym.envs.task import Task
from rackgym.explanation import words
from rackgym.explanation.explainer import Explainer
from tests.support import quick_options

QUICK = ("--effort", 0.001, "--max-terms", 2, "--out", "out")
FILL = ("--env", "cluster-fill-v0", "--num-node", 8)
TIGHTEST = """
import numpy as np

def tightest(observation):
    return np.where(observation["action_mask"], observation["candidates"][:, 1], np.inf).argmin()
"""


def explained(env_id, policy, against, options, max_terms=1, episodes=None, effort=0.001):
    explainer = Explainer(EnvSetup.load(env_id, options), policy, against, 0, effort)
    return explainer.explain(max_terms, 0.8, episodes)


def said(explanation):
    return " ".join(cell.text for cell in words.sentences(explanation))


@pytest.mark.parametrize("env_id", REGISTRY)
def test_the_rule_plays_in_evaluate_as_it_did_in_the_explanation(env_id):
    options = quick_options(env_id) | ({"num_jobs": 30} if env_id == "cluster-v0" else {})
    policy = next(iter(pretrained_files(env_id)))
    found = explained(env_id, policy, "random", options, episodes=2)
    again = rackgym.evaluate(env_id, [found.chosen], episodes=2, **options).rows[0]
    assert (again.values("return") == found.evaluation.row(found.chosen).values("return")).all()
    # The rule has the policy's powers, such as the grid's control period.
    own = found.evaluation.row(policy).specs[0]
    setup = found.evaluation.setup
    assert again.specs[0].options_in(setup).changed() == own.options_in(setup).changed()
    assert policy in said(found)


def test_a_user_s_function_is_traced_to_the_one_feature_that_it_reads(rackgym_command):
    Path("mine.py").write_text(TIGHTEST)
    flags = ("--policy", "mine.py:tightest", "--against", "linear(is_empty=1)")
    status, output, _ = rackgym_command("explain", *FILL, *flags, *QUICK, "--episodes", 5)
    found = json.loads(Path("out/explanation.json").read_text())
    assert status == 0
    assert [name for name, lost in found["return_lost"].items() if lost["mean"]] == ["free_gpu"]
    assert found["rule"] == output.splitlines()[-1] == "linear(free_gpu=-1)"
    assert found["rules"][found["rule"]]["gain_kept"] == {"mean": 1, "low": 1, "high": 1}
    page = Path("out/report.html").read_text()
    assert "Free GPUs / 8" in page
    assert "cores free" in page


def test_it_says_when_there_is_no_gain_and_when_no_feature_is_read():
    found = explained("cluster-fill-v0", "random", "best-fit", {"num_node": 8})
    assert said(found).startswith("There is no gain to keep, since random loses to best-fit")
    assert "does not decide by the observation's features" in said(found)
    assert found.kept(found.chosen) is None


def test_evaluation_episodes_have_no_part_in_fitting_or_choosing(monkeypatch):
    splits, reset = [], Task.reset

    def noting(task, slot, episode):
        splits.append(episode.split)
        reset(task, slot, episode)

    monkeypatch.setattr(Task, "reset", noting)
    options = {"num_node": 8}
    first = explained("cluster-fill-v0", "es", "fgd", options, 2, episodes=2)
    assert set(splits[: splits.index("evaluate")]) == {"train", "validate"}
    second = explained("cluster-fill-v0", "es", "fgd", options, 2, episodes=3)
    assert (first.chosen, first.rules) == (second.chosen, second.rules)


def test_an_add_on_is_given_to_the_rules_and_the_rival():
    options = {"num_node": 8, "interarrival_time": 55, "num_jobs": 30}
    found = explained("cluster-v0", "best-fit+reschedule", None, options, episodes=2)
    assert found.chosen.endswith(")+reschedule")
    assert found.rival.endswith("+reschedule")
    assert found.rival != found.policy
    assert list(words.settings(found)) == ["use_rescheduling=True"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "give the --policy"),
        (("--policy", "dr"), "did you mean 'drr'"),
        (("--policy", "drr", "--against", "nobody"), "unknown"),
        (("--policy", "drr", "--keep", 2), "keep"),
        (("--policy", "drr+search"), "without +search"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(rackgym_command, flags, message):
    status, _, errors = rackgym_command("explain", *FILL, *flags, *QUICK)
    assert (status, message in errors, Path("out").exists()) == (2, True, False)
