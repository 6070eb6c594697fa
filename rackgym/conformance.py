"""What every env promises, as checks that raise `AssertionError`."""

import copy
import pickle
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.utils import env_checker
from numpy.testing import assert_allclose, assert_equal

from rackgym.agents.baselines import baselines_of
from rackgym.agents.baselines.uniform import UniformPolicy
from rackgym.envs.batch import row_of
from rackgym.envs.observers import has_raw_tables
from rackgym.envs.registry import registration
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.simulator import Simulator
from rackgym.sim.core.streams import Episode

Make: TypeAlias = Callable[..., Any]
"""Makes an unwrapped env. Keywords are laid over its options."""


def check_env(env_id: str, **options: Any) -> None:
    """Run every check on a registered env. Give `options` that make its episodes short.

    It raises `AssertionError` at the first that fails.

    >>> rackgym.check_env("cluster-fill-v0", num_node=2)
    """
    registration(env_id)
    for check in CHECKS:
        try:
            check(lambda **more: gym.make(env_id, **options | more).unwrapped)
        except AssertionError as error:
            error.add_note(f"{env_id} fails the check {check.__name__.strip('_')}")
            raise


def legal_action(observation: Any, step: int) -> Array:
    """A legal action that depends on nothing but the mask and the step."""
    mask = observation["action_mask"]
    return np.asarray((np.random.default_rng(step).random(mask.shape) * mask + mask).argmax(-1))


def trajectory(env: Any, seed: int | None = None, observation: Any = None) -> list[Any]:
    """Every step's outcome: from a reset, or on from the latest `observation`."""
    if observation is None:
        observation, _ = env.reset(seed=seed)
    steps: list[Any] = []
    while not steps or not any(steps[-1][2:4]):
        steps.append(env.step(legal_action(observation, len(steps))))
        observation = steps[-1][0]
    return steps


def _gymnasium_has_no_warning(make: Make) -> None:
    with warnings.catch_warnings(action="error"):
        env_checker.check_env(make())


def _observations_are_in_the_space_and_offer_a_legal_action(make: Make) -> None:
    env = make()
    for observation, *_ in trajectory(env, seed=1):
        assert observation in env.observation_space
        assert observation["action_mask"].any(axis=-1).all()


def _seed_alone_decides_the_episode(make: Make) -> None:
    used = make()
    trajectory(used, seed=4)
    assert_equal(trajectory(used, seed=3), trajectory(make(), seed=3))


def _last_info_has_every_metric_and_rewards_add_up(make: Make) -> None:
    env = make()
    steps = trajectory(env, seed=0)
    info = steps[-1][4]
    assert_equal(list(info), [metric.name for metric in env.task.metrics])
    assert_allclose(sum(step[1] for step in steps), info["return"], atol=1e-9)
    assert_equal(info["illegal_actions"], 0)


def _remembered_start_equals_a_fresh_one(make: Make) -> None:
    task = make().task.new_batch(2)
    task.simulator.remembers_starts = True
    policy = UniformPolicy(task)
    for slot, number in ((1, 1), (0, 0), (1, 0)):
        task.reset(slot, Episode("train", 0, number))
        policy.play(task.all_slots[slot : slot + 1])
    assert_equal(task.results(0), task.results(1))


def _baselines_get_equal_metrics_by_choose_and_by_play(make: Make) -> None:
    for baseline in baselines_of(make().batch.setup.env_id).values():
        task, results = make(**baseline.method).task.new_batch(2), []
        if baseline.unfit(task):
            continue
        for by_candidates in (False, True):
            for slot in range(2):
                task.reset(slot, Episode("evaluate", 0, slot))
            policy = baseline.build(task, baseline.settings_type())
            steps = by_candidates and policy.has_candidate_route
            (policy.play_by_candidates if steps else policy.play)(task.all_slots)
            results.append([list(task.results(slot).values()) for slot in range(2)])
        assert_allclose(results[1], results[0], rtol=1e-6, atol=1e-12, err_msg=baseline.name)


def _copy_plays_on_identically(make: Make) -> None:
    env, observation = _halfway(make)
    copies = copy.deepcopy(env), pickle.loads(pickle.dumps(env))
    expected = _rest(env, observation)
    for each in copies:
        assert_equal(_rest(each, observation), expected)


def _copied_slot_plays_on_identically(make: Make) -> None:
    env, observation = _halfway(make)
    if not _can_fork(env):
        return
    batch, other = env.task.new_batch(3), copy.deepcopy(env)
    trajectory(other, seed=5)
    env.task.copy_slot(0, 2, into=batch)
    batch.copy_slot(2, 1)
    batch.copy_slot(1, 0, into=other.task)
    assert_equal(
        trajectory(other, observation=observation), trajectory(env, observation=observation)
    )


def _fork_looks_the_same_and_differs_in_what_is_hidden(make: Make) -> None:
    env, observation = _halfway(make)
    if not _can_fork(env):
        return
    fork, untouched = env.fork(2), copy.deepcopy(env)  # With the episode's own seed.
    assert_equal(row_of(fork.task.observe(fork.task.all_slots), 0), observation)
    futures = [trajectory(each, observation=observation) for each in (fork, env, untouched)]
    assert_equal(futures[1], futures[2])
    try:
        assert_equal(futures[0], futures[1])
    except AssertionError:
        if not env.task.simulator.hides_future:
            raise
    else:
        assert not env.task.simulator.hides_future, "a fork has the very same future"


def _fork_does_not_depend_on_what_was_hidden(make: Make) -> None:
    env, observation = _halfway(make)
    if _can_fork(env):
        assert_equal(_rest(env.fork(0).fork(7), observation), _rest(env.fork(7), observation))


def _raw_observations_are_in_the_space_and_hold_nothing_hidden(make: Make) -> None:
    if not has_raw_tables(make().task):
        return
    env = make(obs_mode="raw")
    observation, step, has_ended = env.reset(seed=2)[0], 0, False
    while not has_ended:
        if step & (step - 1) == 0 and _can_fork(env):
            fork = env.fork(step)
            assert_equal(row_of(fork.batch.observe(fork.task.all_slots), 0), observation)
        observation, _, *flags, _ = env.step(legal_action(observation, step))
        assert observation in env.observation_space
        step, has_ended = step + 1, any(flags)


def _halfway(make: Make) -> tuple[Any, Any]:
    env = make()
    num_steps = len(trajectory(env, seed=2))
    observation, _ = env.reset(seed=2)
    for step in range(num_steps // 2):
        observation = env.step(legal_action(observation, step))[0]
    return env, observation


def _rest(env: Any, observation: Any) -> tuple[list[Any], list[Any]]:
    """Of this episode, and then the next one."""
    return trajectory(env, observation=observation), trajectory(env)


def _can_fork(env: Any) -> bool:
    simulator = env.task.simulator
    return not simulator.hides_future or type(simulator).redraw is not Simulator.redraw


CHECKS = (
    _gymnasium_has_no_warning,
    _observations_are_in_the_space_and_offer_a_legal_action,
    _seed_alone_decides_the_episode,
    _last_info_has_every_metric_and_rewards_add_up,
    _remembered_start_equals_a_fresh_one,
    _baselines_get_equal_metrics_by_choose_and_by_play,
    _copy_plays_on_identically,
    _copied_slot_plays_on_identically,
    _fork_looks_the_same_and_differs_in_what_is_hidden,
    _fork_does_not_depend_on_what_was_hidden,
    _raw_observations_are_in_the_space_and_hold_nothing_hidden,
)
