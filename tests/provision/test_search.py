"""`+search` in provision-v0: valid allocations, never behind a start, and optimal where known."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rackgym import Episode, UserError
from rackgym.envs.setup import make_task
from tests.support import played

QUICK = ("marginal", "greedy", "hexgen", "naive")


def scores(task):
    return task.simulator.state.heads["score"]


@pytest.mark.parametrize("budget", [None, "A100=3,H100=5", "A100=40,H100=17,GB200=9"])
@pytest.mark.parametrize("steps", [1, 5000])
def test_search_gives_a_valid_allocation_no_worse_than_any_start(budget, steps):
    options = {"budget": budget} if budget else {}
    task = played("provision-v0", f"es+search(budget={steps})", 8, **options)
    starts = np.min([scores(played("provision-v0", n, 8, **options)) for n in ("es", *QUICK)], 0)
    assert (scores(task) <= starts * (1 + 1e-12)).all()
    for slot in range(8):
        view = task.view(slot)
        assert_allclose(view.evaluate(view.allocation)["score"], scores(task)[slot])


@pytest.mark.parametrize("objective", ["time", "ttff_cost", "time_energy"])
def test_search_finds_what_trying_every_allocation_does(objective):
    options = {"workflow": "shorts", "budget": "A100=3,H100=4", "objective": objective}
    task = make_task("provision-v0", options)
    task.reset(0, Episode("train", 0, 0))
    view, least = task.view(0), np.inf
    cells = [(gpu, devices) for gpu in view.budget for devices in (1, 2, 4)]
    for other, counts in product(view.budget, product(*(range(4 // d + 1) for _, d in cells))):
        groups = [("gemma", *cell, n) for cell, n in zip(cells, counts, strict=True) if n]
        try:
            least = min(least, view.evaluate([*groups, ("others", other, 1, 1)])["score"])
        except UserError:
            continue
    assert_allclose(scores(played("provision-v0", "random+search(budget=5000)", **options)), least)


def test_search_replays_its_answer_through_the_env():
    by_route = [played("provision-v0", "es+search(budget=3000)", 3, each) for each in (False, True)]
    assert_allclose(*map(scores, by_route))
