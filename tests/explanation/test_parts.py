"""Each part of an explanation, on a case whose answer is known."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import t as student

from rackgym.agents.contender import resolve
from rackgym.envs.setup import EnvSetup
from rackgym.envs.task import Task
from rackgym.evaluation.episodes import episodes_of, play
from rackgym.explanation.blinding import inputs_of, without
from rackgym.explanation.budget import Budget
from rackgym.explanation.decisions import Decision, sample_decisions
from rackgym.explanation.departures import departures_in
from rackgym.explanation.findings import share_of
from rackgym.explanation.imitation import Fit, Imitation
from rackgym.explanation.race import Racecourse


@pytest.fixture(scope="module")
def fill():
    return EnvSetup.load("cluster-fill-v0", {"num_node": 16})


def test_imitation_recovers_a_planted_rule_from_noisy_choices():
    generator, planted = np.random.default_rng(0), np.array([0, 0.02, 0, -3, 0])
    decisions = []
    for _ in range(600):
        rows = generator.normal(size=(12, 5)) * [1, 100, 1, 1, 0]
        chosen = int(np.argmax(rows @ planted + generator.gumbel(size=12)))
        decisions.append(Decision(rows, np.zeros(0), chosen, chosen, None))
    imitation = Imitation(decisions, generator)
    one = imitation.longer([Fit(0, np.zeros(5))])[0]
    assert np.flatnonzero(one.weights).tolist() == [3]
    assert imitation.longer([one])[0].weights == pytest.approx(planted, rel=0.15)


def test_imitation_spends_no_term_on_taking_the_first_of_equals():
    generator, decisions = np.random.default_rng(0), []
    for _ in range(200):
        rows = np.column_stack([np.arange(8), generator.integers(2, size=8)]).astype(float)
        chosen = int(np.argmax(rows[:, 1]))
        decisions.append(Decision(rows, np.zeros(0), chosen, chosen, None))
    best = Imitation(decisions, generator).longer([Fit(0, np.zeros(2))])[0]
    assert best.weights[0] == 0 < best.weights[1]
    assert best.loss < 0.01


def test_departures_name_the_planted_situation_and_preference():
    generator, decisions = np.random.default_rng(0), []
    for _ in range(400):
        rows, context = generator.random((3, 2)), np.array([generator.random(), 0.0])
        context[1] = departs = generator.random() < 0.3
        chosen, advised = int(rows[:, 1].argmin()), int(rows[:, 1].argmax())
        words = (f"{rows[chosen, 1]}", f"{rows[advised, 1]}") if departs else None
        decisions.append(Decision(rows, context, chosen, advised if departs else chosen, words))
    task = SimpleNamespace(candidate_features=["a", "b"], context_features=["noise", "large"])
    found = departures_in(decisions, task, "x")
    assert found.share == np.mean([each.context[1] for each in decisions])
    assert found.situations == [("large", 0, 1, 0)]
    assert found.preferences[0][:3] == ("b", 0, 1)
    assert found.preferences[0].values == tuple(map(float, found.preferences[0].example))


@pytest.mark.parametrize("seed", range(5))
def test_a_share_has_fieller_s_interval(seed):
    generator = np.random.default_rng(seed)
    whole = generator.normal(1, 1, 30)
    own = (seed - 2) * whole + generator.normal(0, 1, 30)
    a, b = own.mean(), whole.mean()
    (aa, ab), (_, bb) = np.cov(own, whole) / 30 * student.ppf(0.975, 29) ** 2
    ends = sorted(np.roots([b * b - bb, -2 * (a * b - ab), a * a - aa]))
    assert share_of(own[None], whole[None], None) == pytest.approx((a / b, *ends))
    assert share_of(whole[None], whole[None], None) == (1, 1, 1)


def test_a_scorer_without_an_input_plays_as_if_shown_its_mean(fill):
    spec = resolve(fill.env_id, "drr")
    policy, episodes = spec.bind(fill), episodes_of(fill, "train", 0, 1)[0]
    decisions = sample_decisions(fill, spec, None, Budget(60, 1e-6, 0.01), 0)

    def shown_the_mean(hidden):
        seeing = spec.bind(fill)
        seeing.task.reset(0, episodes[0])
        while not seeing.task.simulator.finished()[0]:
            slots = seeing.task.all_slots
            shown = seeing.task.observe(slots)
            shown[hidden.part][..., hidden.column] = hidden.mean
            seeing.task.step(slots, seeing.choose(slots, shown))
        return seeing.task.returns()[0]

    returns = set()
    for each in inputs_of(policy, decisions):
        if each.name != "is_teacher_choice":
            far = each._replace(mean=each.mean + 0.5)
            found = play(without(spec, "blind", [far]).bind(fill), episodes)[0]["return"]
            assert found == shown_the_mean(far), each.name
            returns.add(found)
    assert len(returns) > 2  # Else the inputs would make no difference to compare.


def test_a_race_is_won_by_the_better_rule_wherever_it_starts(fill):
    good, bad = {"free_gpu": -1.0}, [{"free_gpu": 1.0}, {"idle_devices": 1.0}, {"is_empty": 1.0}]
    for place in (0, 3):
        assert Racecourse(fill, 0, 100).winner([*bad[:place], good, *bad[place:]], 60) == good


def test_rules_that_stall_a_facility_play_once_and_end_the_entries(monkeypatch):
    setup = EnvSetup.load("facility-v0", {"num_jobs": 40, "reserve_overdue": False})
    begun, reset = [], Task.reset
    monkeypatch.setattr(Task, "reset", lambda *given: (begun.append(1), reset(*given)))
    waiting = [{"is_wait": 1.0, "age": 0.001 * n} for n in range(11)]
    assert Racecourse(setup, 0, 1).winner([{"is_wait": -1.0}, *waiting], 48) == {"is_wait": -1.0}
    assert len(begun) <= 8
