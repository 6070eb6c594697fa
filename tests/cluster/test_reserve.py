import numpy as np
import pytest

import rackgym
from rackgym.agents.baselines import baselines_of
from rackgym.agents.baselines.cluster.reserve import BEST_FIT, best_settings
from rackgym.agents.contender import resolve
from rackgym.envs.setup import make_task
from rackgym.sim.core.streams import Episode
from tests.support import played

ENV, SMALL = "cluster-v0", {"num_node": 16, "num_jobs": 1500, "load": 0.85}
WEIGHTS = {"free_cpu": -20, "free_gpu": -20, "spoils": -4, "spoils_for_waiting": -8}
WEIGHTS |= {"is_hold": -2.4, "hold_backlog": -8}


def test_it_takes_the_candidate_with_the_highest_weighted_sum_of_features():
    task, holds = make_task(ENV, SMALL | {"num_jobs": 8000}), 0
    reserve, best_fit = (
        resolve(ENV, name).build(task) for name in ("reserve(spoils=4)", "best-fit")
    )
    weights = np.array([WEIGHTS.get(name, 0) for name in task.candidate_features])
    task.reset(0, Episode("train", 0, 0))
    while not task.simulator.finished()[0]:
        observation = task.observe(slots := task.all_slots)
        scores = np.where(observation["action_mask"], observation["candidates"] @ weights, -np.inf)[
            0
        ]
        scores[best_fit.choose(slots, observation)] += 0.5
        choice = reserve.choose(slots, observation)
        assert scores[choice[0]] > scores.max() - 1e-4
        holds += choice[0] == 16
        task.step(slots, choice)
    assert holds > 20


def test_best_fit_is_one_of_its_settings():
    ours, theirs = (
        played(ENV, name, 3, **SMALL)
        for name in ("reserve(spoils=0,spoils_for_waiting=0)", "best-fit")
    )
    np.testing.assert_equal(
        [ours.results(n) for n in range(3)], [theirs.results(n) for n in range(3)]
    )


def test_tuning_keeps_best_fit_where_holding_only_delays(tmp_path):
    (log := tmp_path / "log.csv").write_text("gpus,duration\n1,600\n1,6000\n")
    assert best_settings(make_task(ENV, SMALL | {"trace": log})) == BEST_FIT
    assert "reserve" not in baselines_of("cluster-fill-v0")


@pytest.mark.slow
def test_tuned_it_beats_best_fit_on_the_default_workload():
    result = rackgym.evaluate(ENV, ["reserve", "best-fit"], episodes=60)
    comparison = result.compare("reserve", "best-fit")
    assert (comparison.verdict, comparison.ratio.mean) == ("better", pytest.approx(0.88, abs=0.08))
    assert any(
        note.startswith("tuned on training episodes") for note in result.row("reserve").notes
    )
