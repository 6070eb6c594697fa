"""The frozen suite: its scenarios, its score and its two tracks."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import rackgym
from rackgym import Metric, UserError
from rackgym.agents.contender import resolve
from rackgym.envs.registry import REGISTRY
from rackgym.envs.setup import EnvSetup
from rackgym.suite import play, scenarios, scratch
from rackgym.suite.scenarios import Scenario, scenarios_of
from rackgym.suite.score import Paired, score_pct

FILL = "cluster-fill-v0"
WAIT, SCORE = Metric("wait", "", "lower"), Metric("score", "", "lower", geometric=True)
DIGESTS = {1: "2dd972b7ad28a5f9"}


@pytest.fixture
def small_suite(monkeypatch):
    listed = [Scenario(FILL, name, {"num_node": n}, 24) for name, n in (("a", 40), ("b", 60))]
    listed.append(Scenario("pipeline-v0", "c", {"pp_size": 2, "num_microbatches": 4}, 8))
    monkeypatch.setattr(
        play, "scenarios_of", lambda envs=(): [s for s in listed if not envs or s.env in envs]
    )


def test_a_version_never_changes():
    folder = Path(scenarios.__file__).parent
    files = [folder / "scenarios.toml", *sorted((folder / "files").iterdir())]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]
    assert digest == DIGESTS[scenarios.VERSION]


@pytest.mark.parametrize("env_id", REGISTRY)
def test_each_env_has_scenarios_that_general_plays_and_never_trained_on(env_id):
    general = resolve(env_id, "general")
    assert len(scenarios_of([env_id])) >= 3
    for scenario in scenarios_of([env_id]):
        assert general.bind(EnvSetup.load(env_id, scenario.options))
        assert not scenario.was_trained_on(general.metadata)
        assert scenario.was_trained_on(
            general.metadata.replace(env_options={}, family=[{}, _plain(scenario)])
        )


def _plain(scenario):
    changed = EnvSetup.load(scenario.env, scenario.options).options.changed()
    return changed | {"num_jobs": 7}


def test_the_score_is_the_interquartile_mean_of_the_gains():
    gains = np.array([-90, -2, 1, 3, 4, 8, 20, 95.0])
    base = np.array([50.0, 150])
    pairs = [Paired((base * (1 - gain / 100))[None], base, WAIT) for gain in gains[:4]]
    pairs += [Paired((base * (1 - gain / 100))[None], base, SCORE) for gain in gains[4:]]
    assert score_pct(pairs) == pytest.approx([stats.trim_mean(gains, 0.25)] * 3)


def test_the_interval_covers_episodes_and_seeds():
    draw, base = np.random.default_rng(0), np.full(400, 100.0)
    values = base + draw.normal(0, 20, (1, 400))
    _, low, high = score_pct([Paired(values, base, WAIT)])
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)
    seeds = base + np.array([[-10.0], [0], [10]])
    assert score_pct([Paired(seeds, base, WAIT)]).high > 5


def test_the_command_scores_each_policy_where_it_can_play(small_suite, rackgym_command):
    flags = ["--suite", "--policy", "dot-prod", "fgd", "drr", "--out", "out"]
    status, printed, _ = rackgym_command("evaluate", *flags)
    entries = json.loads(Path("out/summary.json").read_text())["suite"]["entries"]
    tallies = {
        name: [each[n] for n in ("won", "undecided", "lost")] for name, each in entries.items()
    }
    assert (status, tallies) == (0, {"dot-prod": [0, 0, 2], "fgd": [0, 2, 0], "drr": [2, 0, 0]})

    gains = []
    for num_node in (40, 60):
        table = rackgym.evaluate(FILL, episodes=24, num_node=num_node)
        best = table.estimate(table.best_baseline.name).mean
        gains.append(100 * (table.estimate("drr").mean / best - 1))
    assert entries["drr"]["score_pct"]["mean"] == pytest.approx(np.mean(gains))
    assert f"drr, on 2 of the 32 scenarios: score {np.mean(gains):+.2f} %" in printed
    assert "cluster-fill-v0/b" in Path("out/report.html").read_text()


def test_a_searching_entry_also_meets_a_searching_baseline(small_suite):
    result = rackgym.evaluate_suite(["general+search"], envs=["pipeline-v0"])
    (outcome,) = result.outcomes
    assert "+search" not in outcome.comparison("general+search").against
    assert outcome.comparison("general+search", searches=True).against.endswith("+search")
    assert "the baseline gets it too" in str(result)


def test_a_scenario_that_a_policy_trained_on_does_not_count(small_suite, tmp_path):
    options = {"steps": 1, "pairs": 1, "validations": 1, "validation_episodes": 2}
    run = rackgym.train(FILL, "es", tmp_path / "run", num_node=40, **options)
    result = rackgym.evaluate_suite({"mine": run})
    assert [str(each.scenario) for each in result.counted("mine")] == [f"{FILL}/b"]
    assert "not counted: trained on it" in str(result)


def test_from_scratch_each_seed_is_trained_on_the_scenario(small_suite):
    calls = []

    def first_fit(env_id, options, seed, steps):
        calls.append((options["num_node"], seed, steps))
        return lambda observation: observation["action_mask"].argmax()

    result = rackgym.evaluate_suite(train=first_fit, envs=[FILL])
    assert calls == [(n, seed, 262_144) for n in (40, 60) for seed in range(3)]
    assert result.tally("first_fit") == (0, 0, 2)
    assert result.outcomes[0].row("first_fit").values("return").shape == (3, 8)


@pytest.mark.parametrize("agent", ["es", "drr"])
def test_our_agents_enter_with_no_teacher_or_prior_and_within_the_steps(agent):
    steps = 20_000
    spec = scratch.trainer_for(agent)[1](FILL, {"num_node": 8}, 0, steps)
    assert (spec.metadata.teacher, 0 < spec.metadata.steps <= steps) == (None, True)
    policy = spec.bind(EnvSetup.load(FILL, {}).varied(spec.method))
    assert not policy.scorer.arrays["prior"].any()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--suite --episodes 3", "frozen"),
        ("--suite --env cluster-v0 --num-node 3", "frozen"),
        ("--suite --policy bestfit", "bestfit"),
        ("--suite --train ppo --policy fgd", "not both"),
        ("--suite --train dqn", "dqn"),
        ("--train ppo", "needs --suite"),
    ],
)
def test_mistakes_are_named_and_leave_no_folder(small_suite, rackgym_command, flags, message):
    status, _, errors = rackgym_command("evaluate", *flags.split())
    assert (status, message in errors) == (2, True)
    assert not list(Path().glob("results/*"))


def test_no_entry_may_skip_a_scenario_of_an_env_that_it_plays(monkeypatch):
    listed = [Scenario("pipeline-v0", str(has), {"include_encoder": has}, 8) for has in (1, 0)]
    monkeypatch.setattr(play, "scenarios_of", lambda envs: listed)
    with pytest.raises(UserError, match="BigMac cannot play pipeline-v0/0"):
        rackgym.evaluate_suite(["BigMac"])


def test_an_entry_that_breaks_a_rule_loses_and_gains_nothing(monkeypatch):
    listed = [Scenario("cluster-queue-v0", "a", {"num_jobs": 200, "num_node": 2}, 8)]
    monkeypatch.setattr(play, "scenarios_of", lambda envs=(): listed)
    result = rackgym.evaluate_suite(["oracle"])
    assert result.outcomes[0].comparison("oracle").difference.mean < 0
    assert (result.tally("oracle"), result.score("oracle").mean) == ((0, 0, 1), 0)
    assert "lost: oracle" in str(result)


def test_an_entry_may_not_change_the_simulator():
    with pytest.raises(UserError, match="frozen, so it takes no use_rescheduling"):
        rackgym.evaluate_suite(["best-fit+reschedule"], envs="cluster-v0")
