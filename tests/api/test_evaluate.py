import json
import logging
import pickle
import threading

import numpy as np
import pytest
from scipy.stats import t as student

import rackgym
from rackgym import UserError, terminal
from rackgym.envs.setup import make_task
from rackgym.evaluation import report, tally
from rackgym.evaluation.grid import report as grid_report
from rackgym.workers import Workers

FILL, SMALL = "cluster-fill-v0", {"num_node": 3, "episodes": 4}


def nth_legal(n):
    return lambda observation: np.flatnonzero(observation["action_mask"])[:n][-1]


def test_a_list_is_one_row_whose_interval_covers_its_seeds():
    seeds = [nth_legal(n) for n in (1, 2, 3)]
    apart = rackgym.evaluate(FILL, dict(zip("abc", seeds, strict=True)), **SMALL)
    values = np.vstack([apart.row(name).values("allocation_pct") for name in "abc"])
    result = rackgym.evaluate(FILL, [{"mine": iter(seeds)}, "fgd"], **SMALL)
    assert {row.name: len(row.specs) for row in result.rows} == {"mine": 3, "fgd": 1}

    variances = np.array([values.mean(0).var(ddof=1) / 4, values.mean(1).var(ddof=1) / 3])
    assert variances.all()
    freedom = variances.sum() ** 2 / (variances**2 / [3, 2]).sum()
    margin = student.ppf(0.975, freedom) * np.sqrt(variances.sum())
    assert result.estimate("mine") == pytest.approx(values.mean() + margin * np.array([0, -1, 1]))


def test_sb3_models_share_a_row_unless_they_share_a_seed():
    from sb3_contrib import MaskablePPO

    from rackgym.sb3 import ScorerPolicy, make_vec_env

    env = make_vec_env(FILL, 1, num_node=3)
    models = [MaskablePPO(ScorerPolicy, env, seed=seed) for seed in (0, 1, 1)]
    assert len(rackgym.evaluate(FILL, {"mine": models[:2]}, **SMALL).row("mine").specs) == 2
    with pytest.raises(UserError, match="different seeds"):
        rackgym.evaluate(FILL, {"mine": models}, **SMALL)


class OtherMethod:
    env_options = {"device_rule": "fgd"}

    def __call__(self, observation):
        return 0


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ({"mine": []}, "has no policy"),
        ({"mine": [nth_legal(1)] * 2}, "different seeds"),
        ({"mine": ["fgd", "best-fit"]}, "is a baseline"),
        ({"mine": [nth_legal(1), "ppo"]}, "differ in kind"),
        ({"mine": [nth_legal(1), OtherMethod]}, "differ in policy options"),
        ({3: "fgd"}, "must be text"),
    ],
)
def test_a_row_holds_nothing_but_seeds_of_one_method(rows, cause):
    with pytest.raises(UserError, match=cause):
        rackgym.evaluate(FILL, rows, **SMALL)


@pytest.mark.parametrize("grid", [None, {"demand": [1.0, 1.2]}])
def test_save_writes_what_the_command_writes(grid, rackgym_command, tmp_path, monkeypatch):
    for module in (report, grid_report):  # Drawing takes most of the time.
        monkeypatch.setattr(module, "figure_bytes", lambda figure, kind: b"")
    flags = ["--env", FILL, "--policy", "fgd", "--num-node", 3, "--episodes", 4, "--out", "typed"]
    assert rackgym_command("evaluate", *flags, *["--grid", "demand=1,1.2"] * bool(grid))[0] == 0
    result = rackgym.evaluate(FILL, ["fgd"], grid=grid, **SMALL)
    saved, typed = result.save("saved"), tmp_path / "typed"
    files = [{path.relative_to(each) for path in each.rglob("*")} for each in (saved, typed)]
    assert files[0] == files[1]
    assert (saved / "episodes.csv").read_text() == (typed / "episodes.csv").read_text()
    again = eval(json.loads((saved / "summary.json").read_text())["command"])
    first, second = (each.at(demand=1.2) if grid else each for each in (result, again))
    assert list(first.records()) == list(second.records())
    with pytest.raises(UserError, match="not empty"):
        result.save("typed")


def test_progress_shows_while_one_batch_is_still_playing(monkeypatch):
    monkeypatch.setattr(tally, "_INTERVAL_S", 0.001)
    monkeypatch.setattr(terminal, "_PIPED_PROGRESS_INTERVAL_S", 0)
    is_shown, log = threading.Event(), logging.Logger("rackgym")
    log.info = lambda text, *values: (
        "50 % (Slow: 2 of 4 episodes, " in text % values and is_shown.set()
    )
    monkeypatch.setattr(terminal, "log", log)

    class Slow:
        begun = 0

        def __init__(self):
            Slow.begun += 1
            assert Slow.begun != 3 or is_shown.wait(60)

        def __call__(self, observation):
            return observation["action_mask"].argmax()

    rackgym.evaluate(FILL, Slow, **SMALL)
    assert is_shown.is_set()


def test_a_local_worker_s_copy_of_the_tally_counts_here():
    task = make_task(FILL, {"num_node": 3}, 2)
    for slot in task.all_slots:
        task.reset(slot, rackgym.Episode("train", 0, int(slot)))
    with tally.shown_tally("", [("a", 2), ("b", 2)], Workers(2)) as (counts, _):
        with pickle.loads(pickle.dumps(counts)).watching(1, task, task.all_slots):
            task.step(task.all_slots, task.observe(task.all_slots)["action_mask"].argmax(-1))
        assert (counts[0], counts[1]) == ((0, 0), (0, 2))
