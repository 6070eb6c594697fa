"""What every registered env promises. A new env needs only its file in tests/pinned/."""

import json
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from stable_baselines3.common.env_checker import check_env as check_env_for_sb3

import rackgym
from rackgym.agents.contender import pretrained_files
from rackgym.agents.learned.vec_env import VecEnv
from rackgym.conformance import CHECKS, legal_action, trajectory
from rackgym.envs.batch import Batch, row_of
from rackgym.envs.registry import REGISTRY, options_type, task_type
from rackgym.envs.setup import EnvSetup, make_task
from tests.support import PINNED, as_flags, quick_options

pytestmark = pytest.mark.parametrize("env_id", REGISTRY)


def make(env_id, **options):
    return gym.make(f"rackgym:{env_id}", **quick_options(env_id) | options)


def assert_same(first, second):
    np.testing.assert_equal(first, second)


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__.strip("_"))
def test_check(env_id, check):
    check(lambda **options: make(env_id, **options).unwrapped)


def test_gymnasium_checker_has_no_warning_at_the_defaults(env_id):
    with warnings.catch_warnings(action="error"):
        check_env(gym.make(f"rackgym:{env_id}").unwrapped)


def test_it_can_be_forked(env_id):
    env = make(env_id).unwrapped
    env.reset(seed=0)
    assert env.fork(0).task.workload is env.task.workload


def test_sb3_checker_only_remarks_on_shapes(env_id):
    with warnings.catch_warnings(record=True, action="always") as caught:
        check_env_for_sb3(gym.make(f"rackgym:{env_id}").unwrapped)
    has_groups = len(make_task(env_id, {}).choice_shape) > 1
    allowed = ("candidates", "image", "action_mask") if has_groups else ("candidates",)
    assert [w for w in caught if not any(word in str(w.message) for word in allowed)] == []


def test_next_episode_is_another(env_id):
    env = make(env_id)
    first, second = trajectory(env, seed=3), trajectory(env)
    assert not data_equivalence(first[0][0], second[0][0]) or first[-1][4] != second[-1][4]


def test_splits_share_no_episode(env_id):
    splits = ("train", "validate", "evaluate")
    returns = {trajectory(make(env_id, split=s), seed=0)[-1][4]["return"] for s in splits}
    assert len(returns) == 3


def test_masked_action_becomes_the_first_legal_one_and_is_counted(env_id):
    careless, careful = make(env_id), make(env_id)
    observation, _ = careless.reset(seed=0)
    careful.reset(seed=0)
    masked, ended = 0, False
    while not ended:
        mask = observation["action_mask"]
        masked += int((~mask.all(axis=-1)).sum())
        observation, _, *flags, info = careless.step(mask.argmin(axis=-1))
        assert_same(careful.step(mask.argmax(axis=-1))[0], observation)
        ended = any(flags)
    assert info["illegal_actions"] == masked


@pytest.mark.parametrize("offset", [-1, 10**6, 0.5])
def test_action_outside_the_space_raises(env_id, offset):
    env = make(env_id).unwrapped
    env.reset(seed=0)
    with pytest.raises(ValueError, match="action"):
        env.step(np.zeros(env.action_space.shape, int) + offset)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_batched_equals_single(env_id, mode):
    shorter = {"num_jobs": 30} if env_id == "cluster-v0" else {}
    vector = gym.make_vec(env_id, 3, autoreset_mode=mode, **quick_options(env_id) | shorter)
    singles = [make(env_id, **shorter) for _ in range(3)]
    observations, _ = vector.reset(seed=5)
    expected = [env.reset(seed=5 + index)[0] for index, env in enumerate(singles)]
    waiting, episodes, step = np.zeros(3, bool), np.zeros(3), 0
    while episodes.min() < 2:
        assert_same([row_of(observations, index) for index in range(3)], expected)
        actions = legal_action(observations, step := step + 1)
        observations, rewards, terminated, truncated, info = vector.step(actions)
        for index, env in enumerate(singles):
            if waiting[index]:
                expected[index] = env.reset()[0]
                assert (rewards[index], terminated[index], truncated[index]) == (0, False, False)
                continue
            expected[index], *outcome, results = env.step(actions[index])
            assert outcome == [rewards[index], terminated[index], truncated[index]]
            last, results = info.get("final_info", info), results if any(outcome[1:]) else {}
            assert_same({name: last[name][index] for name in results}, results)
            if results and mode == "SameStep":
                assert_same(info["final_obs"][index], expected[index])
            if results and mode != "NextStep":
                expected[index] = env.reset()[0]
        ended = terminated | truncated
        episodes += ended
        waiting = ended & (mode == "NextStep")
        if mode == "Disabled" and ended.any():
            observations, _ = vector.reset(options={"reset_mask": ended})


def test_sb3_vec_env_equals_single(env_id):
    vector = VecEnv(Batch(EnvSetup.load(env_id, quick_options(env_id)), 2))
    vector.seed(0)
    observations = vector.reset()
    single = make(env_id)
    expected, _ = single.reset(seed=vector.task.episodes[1].seed)
    step, ended = 0, False
    while not ended:
        assert_same(row_of(observations, 1), expected)
        actions = legal_action(observations, step := step + 1)
        observations, rewards, dones, infos = vector.step(actions)
        expected, reward, terminated, truncated, _ = single.step(actions[1])
        ended = terminated or truncated
        assert (rewards[1], dones[1]) == (np.float32(reward), ended)
    assert_same(infos[1]["terminal_observation"], expected)
    assert infos[1]["TimeLimit.truncated"] == truncated
    assert_same(row_of(observations, 1), single.reset()[0])


def test_flat_observation_is_the_dict_laid_end_to_end(env_id):
    flat_env = make(env_id, obs_mode="flat")
    flat, parts = flat_env.reset(seed=0)[0], make(env_id).reset(seed=0)[0]
    names = ("candidates", "context", "action_mask")
    assert_same(flat, np.concatenate([parts[name].ravel() for name in names]))
    assert flat in flat_env.observation_space


def test_two_envs_are_independent(env_id):
    alone = trajectory(make(env_id), seed=0)
    env, other = make(env_id), make(env_id)
    observation, _ = env.reset(seed=0)
    for step, expected in enumerate(alone[:20]):
        other.step(legal_action(other.reset(seed=step)[0], step))
        outcome = env.step(legal_action(observation, step))
        assert_same(outcome, expected)
        observation = outcome[0]


def test_results_do_not_depend_on_the_batch(env_id):
    policies = ["random", *pretrained_files(env_id)]
    few, many = (
        rackgym.evaluate(env_id, policies, episodes=count, **quick_options(env_id))
        for count in (1, 3)
    )
    assert_same(sorted(few.records()), sorted(r for r in many.records() if r[2] == 0))


def test_renders_its_state(env_id):
    env = make(env_id, render_mode="rgb_array")
    env.reset(seed=0)
    first = env.render()
    trajectory(env, seed=0)
    assert first.dtype == np.uint8
    assert first.shape[2] == 3
    assert not np.array_equal(first, env.render())


@pytest.mark.slow
def test_making_it_loads_no_torch(env_id):
    code = (
        f"import gymnasium, sys; gymnasium.make('rackgym:{env_id}'); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_flags_are_checked_before_any_heavy_library_loads(env_id):
    assert options_type(env_id) is task_type(env_id).options_type
    code = f"""
import sys
from rackgym.cli import main
print(*(main([command, "--env", "{env_id}", "--typo"]) for command in ("train", "evaluate")))
print(*sys.modules.keys() & {{"numba", "pandas", "scipy", "torch", "matplotlib"}})
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["2", "2"]


def test_simulate_writes_summary_tables_and_pictures(env_id, rackgym_command, tmp_path):
    flags = as_flags(quick_options(env_id))
    status, _, errors = rackgym_command("simulate", "--env", env_id, "--out", "one", *flags)
    assert status == 0, errors
    assert {".json", ".parquet", ".png"} <= {path.suffix for path in (tmp_path / "one").iterdir()}
    assert "return" in json.loads((tmp_path / "one" / "summary.json").read_text())


def column_sums(task, observations):
    """Each feature's signed sum, by name, so that a flipped sign or a swap of columns shows."""
    sums = {}
    for part, names in ("candidates", task.candidate_features), ("context", task.context_features):
        rows = np.stack([each[part] for each in observations]).reshape(-1, len(names))
        totals = rows.sum(axis=0, dtype=float)
        sums |= {f"{part}.{name}": total for name, total in zip(names, totals, strict=True)}
    return sums


def test_pinned_trajectory(env_id, request):
    """If this fails, results have changed: raise the id's version, then run `pytest --pin`."""
    env = make(env_id)
    steps = trajectory(env, seed=0)
    observed = [sum(float(np.abs(part).sum()) for part in step[0].values()) for step in steps]
    found = {"steps": len(steps), "observed": sum(observed)} | steps[-1][4]
    found = {name: value for name, value in found.items() if not np.isnan(value)}
    columns = column_sums(env.unwrapped.task, [step[0] for step in steps])
    path = PINNED / f"{env_id}.json"
    if request.config.getoption("--pin"):
        pinned = {"options": quick_options(env_id), "trajectory": found, "columns": columns}
        path.write_text(json.dumps(pinned, indent=2) + "\n")
    pinned = json.loads(path.read_text())
    assert found == pytest.approx(pinned["trajectory"], rel=1e-5)
    assert columns == pytest.approx(pinned["columns"], rel=1e-5, abs=1e-4)
