"""What a Python policy reads."""

import numpy as np
import pytest

from rackgym.agents.contender import resolve
from rackgym.envs.rows import Rows
from rackgym.envs.setup import make_task
from rackgym.sim.core.streams import Episode


def contents(view):
    public = (name for name in dir(view) if not name.startswith("_"))
    fields = {name: getattr(view, name) for name in public}
    return {name: shown(field) for name, field in fields.items() if not callable(field)}


def shown(field):
    with np.printoptions(threshold=10**6):
        return repr(list(field) if isinstance(field, Rows) else field)


def test_a_kept_cluster_view_shows_its_own_decision():
    options = {"num_node": 4, "load": 2.0, "num_jobs": 300}
    kept, read_at_once = [], []
    for views, read in ((kept, lambda view: view), (read_at_once, contents)):
        task = make_task("cluster-v0", options)
        task.reset(0, Episode("train", 0, 0))
        for step in range(60):
            view = task.view(0)
            action = None if step % 5 == 0 and view.can_hold else int(view.fits.argmax())
            views.append(read(view))
            task.act(0, action)
        task.reset(0, Episode("train", 0, 1))
    assert [contents(view) for view in kept] == read_at_once
    assert len(kept[-1].queue) > 20


def test_any_part_of_the_cluster_s_queue_is_that_of_the_whole_oldest_first():
    task = make_task("cluster-v0", {"num_node": 4, "load": 2.0, "num_jobs": 300})
    task.reset(0, Episode("train", 0, 0))
    cluster = task.cluster(0)
    arrived = cluster.jobs[: cluster.head["next_job"]]
    waiting = arrived[(arrived["node"] < 0) & (arrived["shape"] >= 0)]
    expected = list(cluster.head["now_s"] - waiting["arrival_s"])
    assert len(set(waiting["shape"])) > 3
    for span in np.s_[:1, 2:7, -3:, 9:2:-2, ::-1, 5:5, :]:
        assert [job.waited_s for job in task.view(0).queue[span]] == expected[span]


@pytest.mark.parametrize("move", ["fork", "baseline", "step", "reset"])
def test_a_cluster_view_outlasts_whatever_moves_its_slot(move):
    task = make_task("cluster-v0", {"num_node": 4, "load": 2.0, "num_jobs": 300}, 2)
    for slot in task.all_slots:
        task.reset(slot, Episode("train", 0, int(slot)))
    expected, kept = contents(task.view(0)), task.view(0)
    {
        "fork": lambda: task.fork_slot(1, 0, 7),
        "baseline": lambda: resolve("cluster-v0", "fgd").build(task).play(task.all_slots),
        "step": lambda: task.advance(task.all_slots[:1], kept.fits.argmax(keepdims=True)),
        "reset": lambda: task.reset(0, Episode("train", 0, 9)),
    }[move]()
    assert contents(kept) == expected
