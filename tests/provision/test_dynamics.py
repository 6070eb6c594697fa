"""The env's moves: their invariants, their advertised effects, and what they can reach."""

import itertools
import math

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackgym.envs.provision.features import CANDIDATE_FEATURES
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.streams import Episode
from rackgym.sim.provision import dynamics as moves
from rackgym.sim.provision.embedded import embedded_catalog, embedded_workflows
from rackgym.sim.provision.objectives import NUMERIC_OBJECTIVES
from tests.provision.rig import ENV, assert_valid, begun, plain_figures, rows

BEATS_BEST, GAIN, IS_REVISIT = map(
    list(CANDIDATE_FEATURES).index, ("beats_best", "gain", "is_revisit")
)

BUDGETS = st.dictionaries(
    st.sampled_from(list(embedded_catalog().gpus)), st.integers(1, 70), min_size=1
).filter(lambda budget: sum(budget.values()) >= 8)
GRIDLOCKED = {"workflow": "podcast_split", "budget": {"A100": 3, "H100": 4, "GB200": 1}}
PROBLEMS = st.fixed_dictionaries(
    {
        "workflow": st.sampled_from(list(embedded_workflows())),
        "budget": BUDGETS | st.just(GRIDLOCKED["budget"]),
        "objective": st.sampled_from(NUMERIC_OBJECTIVES),
    }
)
SEEDS = st.integers(0, 2**32)


def walk(task, seed):
    """Take random moves other than stopping, and yield each one's features."""
    generator, slots = np.random.default_rng(seed), task.all_slots
    while not task.simulator.finished()[0]:
        observation = task.observe(slots)
        legal = np.flatnonzero(observation["action_mask"][0])
        move = generator.choice(legal[legal >= moves.NUM_STOPS])
        task.step(slots, [move])
        yield observation["candidates"][0, move]


def replay(task, allocation):
    while not task.simulator.finished()[0]:
        task.observe(task.all_slots)
        task.step(task.all_slots, [move := task.candidate_for(0, allocation)])
    assert move == moves.STOP
    assert task.results(0)["illegal_actions"] == 0
    assert rows(task.simulator.allocation(0)) == rows(allocation)


def take(task, kind, stage, gpu, devices):
    layout = task.simulator.problem(0).layout
    cell = [layout.group(cell, 0) for cell in range(len(layout.cells))].index(
        (stage, gpu, devices, 0)
    )
    assert task.observe(task.all_slots)["action_mask"][0, moves.move_number(cell, kind)]
    task.step(task.all_slots, [moves.move_number(cell, kind)])
    return [group[1:] for group in task.simulator.allocation(0) if group.stage == stage]


@given(PROBLEMS, SEEDS)
def test_no_legal_moves_exceed_the_budget_or_empty_a_stage(options, seed):
    task = begun(**options)
    problem = task.simulator.problem(0)
    for _ in walk(task, seed):
        allocation = task.simulator.allocation(0)
        assert_valid(problem, allocation)
        expected = plain_figures(problem, allocation)
        assert {name: task.measure(0)[name] for name in expected} == pytest.approx(expected, 1e-9)


@given(PROBLEMS | st.just(GRIDLOCKED), SEEDS)
def test_a_move_has_the_effect_that_its_features_promise(options, seed):
    task = begun(**options)
    seen, scores = [task.simulator.allocation(0)], [task.measure(0)["score"]]
    for features in walk(task, seed):
        allocation, score = task.simulator.allocation(0), task.measure(0)["score"]
        if task.simulator.finished()[0]:
            assert score == pytest.approx(min(*scores, scores[-1] / math.exp(features[GAIN])), 1e-5)
            break
        assert features[GAIN] == pytest.approx(task.collect_rewards()[0], abs=1e-6)
        assert features[IS_REVISIT] == (allocation in seen)
        assert features[BEATS_BEST] == (score < min(scores) * (1 - 1e-12))
        assert allocation != seen[-1]
        seen.append(allocation)
        scores.append(score)


@given(PROBLEMS, SEEDS)
def test_any_valid_allocation_is_reachable(options, seed):
    task, generator = begun(**options), np.random.default_rng(seed)
    view = task.view(0)
    stages = view.workflow.stages
    owned = generator.permutation([gpu for gpu, n in view.budget.items() for _ in range(n)])
    target = {(stage.name, str(gpu), 1): 1 for stage, gpu in zip(stages, owned, strict=False)}
    for _ in range(generator.integers(200)):
        stage, gpu = stages[generator.integers(len(stages))], str(generator.choice(owned))
        place = (stage.name, gpu, int(generator.choice(view.widths[stage.name][gpu])))
        replaces = stage.max_replicas == 1 or generator.random() < 0.1
        changed = {k: n for k, n in target.items() if not (replaces and k[0] == stage.name)}
        changed[place] = changed.get(place, 0) + 1
        if min(view.free([(*k, n) for k, n in changed.items()]).values()) >= 0:
            target = changed
    replay(task, [(*place, replicas) for place, replicas in target.items()])


@pytest.mark.parametrize("spare", [0, 1])
def test_every_arrangement_of_a_tight_budget_is_reachable(spare):
    task = begun(workflow="editing", budget={"A100": 1, "H100": 2, "H200": 1 + spare})
    names = [stage.name for stage in task.view(0).workflow.stages]
    for gpus in sorted(set(itertools.permutations(["A100", "H100", "H100", "H200"]))):
        task.reset(0, Episode("train", 0, 0))
        replay(task, [(name, gpu, 1, 1) for name, gpu in zip(names, gpus, strict=True)])


def test_each_kind_of_move():
    task = begun(workflow="podcast", budget="A100=32,H100=32")
    assert take(task, moves.REGROUP, "ft", "H100", 1) == [("H100", 1, 4)]
    assert take(task, moves.ADD_SEVERAL, "ft", "H100", 1) == [("H100", 1, 8)]
    assert take(task, moves.ADD_ONE, "ft", "A100", 2) == [("A100", 2, 1), ("H100", 1, 8)]
    assert take(task, moves.REMOVE_ONE, "ft", "H100", 1) == [("A100", 2, 1), ("H100", 1, 7)]
    recut = [("A100", 1, 2), ("H100", 1, 3), ("H100", 4, 1)]
    assert take(task, moves.RECUT, "ft", "H100", 4) == recut
    assert take(task, moves.REGROUP, "gemma", "H100", 8) == [("H100", 8, 1)]


@pytest.mark.parametrize(
    ("stop", "ends_at_start"), [(moves.STOP, False), (moves.STOP_AT_BEST, True)]
)
def test_the_two_ways_to_stop(stop, ends_at_start):
    task = begun(workflow="podcast", budget="A100=32", objective="time")
    start = task.simulator.allocation(0)
    take(task, moves.REMOVE_ONE, "ft", "A100", 2)
    task.observe(task.all_slots)
    task.step(task.all_slots, [stop])
    assert task.simulator.finished()[0]
    assert (task.simulator.allocation(0) == start) == ends_at_start
    expected = math.log(11389.740261 / task.measure(0)["time_s"])
    assert task.results(0)["return"] == pytest.approx(expected, abs=1e-9)


def test_the_move_limit_ends_the_episode():
    assert len(list(walk(begun(max_moves=5), seed=0))) == 5


def test_episodes_draw_only_what_is_not_given():
    workloads = begun().workload, begun(workflow="chat").workload
    free, chat = ([each.draw(Episode("train", 0, n)) for n in range(300)] for each in workloads)
    assert {problem.layout.name for problem in free} == set(embedded_workflows())
    assert {problem.objective for problem in free} == set(NUMERIC_OBJECTIVES)
    assert {sum(problem.counts) for problem in free} == set(range(16, 129, 8))
    assert {len(problem.counts) for problem in free} == {1, 2}
    assert {problem.layout.name for problem in chat} == {"chat"}
    assert [(p.budget, p.objective) for p in chat] == [(p.budget, p.objective) for p in free]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workflow": "podcast", "budget": "A100=4,H100=2"}, "podcast; the minimum is 7 GPUs"),
        ({"workflow": "podcast", "budget": "A100=0"}, "the minimum is 7 GPUs"),
        ({"budget": "A100=3"}, "podcast_split; the minimum is 8 GPUs"),
        ({"budget": "B300=32"}, "unknown GPU type 'B300'; the choices are: A100"),
        ({"budget": "A100=8,a100=8"}, "twice"),
        ({"budget": "A100=-8"}, "budget.A100"),
        ({"budget": "A100=100001"}, "the limit is 100,000"),
        ({"workflow": "podcats"}, "did you mean 'podcast'"),
        ({"workflow": "absent.toml"}, "cannot read absent.toml"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(UserError, match=message):
        gym.make(f"rackgym:{ENV}", **options)
