"""What is cached, or computed for many nodes at once, against a plain pass over the nodes."""

import numpy as np
import pytest

from rackgym.envs.setup import make_task
from rackgym.sim.cluster.best_fit import best_fit_node, best_fit_score
from rackgym.sim.cluster.fragmentation import fragments, tabulate
from rackgym.sim.cluster.nodes import fits
from rackgym.sim.cluster.simulator import _most_parts
from rackgym.sim.cluster.state import SHAPE, Typical
from rackgym.sim.cluster.waiting import offer
from rackgym.sim.core.streams import Episode
from tests.cluster.plain import Node
from tests.cluster.rig import inventory_of


def assert_as_recomputed(task, slot):
    observation, cluster = task.observe(np.array([slot])), task.cluster(slot)
    rows, context = (x[0] for x in task.by_name(observation["candidates"], observation["context"]))
    nodes, shape, now_s = cluster.nodes, offer(cluster)[1], cluster.head["now_s"]
    takers = [index for index, node in enumerate(nodes) if fits(node, shape)]
    assert np.flatnonzero(observation["action_mask"][0, :-1]).tolist() == takers
    assert best_fit_node(cluster) == max(takers, key=lambda at: best_fit_score(nodes[at], shape))
    free = nodes["gpu_free"] / 8000
    np.testing.assert_allclose(rows["free_gpu"][takers], free[takers], 1e-6)
    assert context["emptiest_jobs"] == nodes["num_parts"][free.argmax()] / 8
    size = 2 * len(nodes) / 64
    assert context["nearly_empty_nodes"] == pytest.approx(1 - size / (sum(free**4) + size))
    ages_s = np.where(free > 0, nodes["num_parts"] * (now_s + 600) - nodes["total_start_s"], np.inf)
    assert context["soonest_drain"] == pytest.approx(7200 / (7200 + ages_s.min()))
    is_soonest = np.arange(len(rows)) == ages_s.argmin()
    np.testing.assert_equal(rows["delays_soonest"], rows["delays_waiting"] * is_soonest)
    return takers


def test_scans_follow_moves_copies_forks_resets_and_a_policy_s_own_actions():
    options = {"num_node": 70, "num_jobs": 200, "use_rescheduling": True, "re_time": 30}
    task, generator = make_task("cluster-v0", options, 2), np.random.default_rng(0)
    for slot in range(2):
        task.reset(slot, Episode("train", 0, slot))
    for step in range(90):
        task.act(0, int(generator.choice(assert_as_recomputed(task, 0))))
        if step % 30 == 10:
            task.copy_slot(0, 1)
        elif step % 30 == 20:
            task.fork_slot(0, 1, step)
        elif step % 30 == 0:
            task.reset(1, Episode("train", 1, step))
        task.act(1, assert_as_recomputed(task, 1)[-1])
    assert task.cluster(0).head["migrations"] > 0


@pytest.mark.parametrize("count", [1, 15, 16, 17, 50])
def test_a_node_s_cores_are_found_among_any_number_of_requests(count):
    shapes = np.zeros(count, SHAPE)
    shapes["cpu"], shapes["devices"], shapes["share"] = 2 * np.arange(count), 1, 1000
    shapes["models"] = 1
    steps, (fitting,) = tabulate(shapes, [np.ones(count, int)], 1)
    nodes = inventory_of([Node(cpu, 1, [1000]) for cpu in range(2 * count + 1)]).nodes
    found = [fragments(Typical(steps, fitting, count), node) for node in nodes]
    assert found == [1000 * (shapes["cpu"] > cpu).sum() for cpu in nodes["cpu"]]


def test_room_for_parts_is_found_in_plain_python_where_every_job_needs_a_gpu():
    shapes = np.zeros(1, SHAPE)
    shapes["cpu"], shapes["gpu"], shapes["num_nodes"] = 1, 500, 1
    nodes = inventory_of([Node(8, 1, [1000, 1000])]).nodes
    assert getattr(_most_parts, "py_func", _most_parts)(nodes, shapes, 100) == 4
