"""A user's own Stable-Baselines3 model scores in `evaluate` what it scores in its own env."""

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import rackgym
from rackgym import UserError
from rackgym.agents.contender import resolve
from rackgym.agents.learned.ppo import _device
from rackgym.sb3 import ScorerPolicy, make_vec_env

ENV, SIZE = "cluster-fill-v0", {"num_node": 6}


def single(*layers, **options):
    env = gym.make(ENV, split="evaluate", **SIZE | options)
    for layer in layers:
        env = layer(env)
    return DummyVecEnv([lambda: env])


class Doubled(gym.ObservationWrapper):
    def observation(self, observation):
        return 2 * observation - 1


TRAINED_IN = {
    "VecNormalize": lambda: VecNormalize(single(obs_mode="flat")),
    "VecNormalize of a dict": lambda: VecNormalize(single(), norm_obs_keys=["candidates"]),
    "FlattenObservation": lambda: single(wrappers.FlattenObservation),
    "two wrappers": lambda: single(wrappers.FlattenObservation, wrappers.NormalizeObservation),
    "one's own": lambda: VecNormalize(single(Doubled, obs_mode="flat")),
}


def trained(env):
    kind = "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else "MlpPolicy"
    return MaskablePPO(kind, env, n_steps=64, n_epochs=1, seed=0, device="cpu").learn(64)


def own_returns(model, env):
    """Of evaluation episodes 0 to 2, played through the training wrappers."""
    env.training = False
    env.unwrapped.envs[0].set_wrapper_attr("update_running_mean", False)
    env.seed(0)
    observation, returns = env.reset(), []
    while len(returns) < 3:
        masks = np.stack(env.env_method("action_masks"))
        action, _ = model.predict(observation, deterministic=True, action_masks=masks)
        observation, _, (done,), (info,) = env.step(action)
        returns += [info["return"]] * bool(done)
    return returns


def evaluated_returns(model, **options):
    sent = cloudpickle.loads(cloudpickle.dumps(resolve(ENV, model)))  # As to a worker.
    result = rackgym.evaluate(ENV, [sent], episodes=3, **SIZE | options)
    return result.rows[0].values("return")[0].tolist()


@pytest.mark.parametrize("wrapped", TRAINED_IN)
def test_evaluate_repeats_what_wrapped_the_model(wrapped):
    model = trained(env := TRAINED_IN[wrapped]())
    assert evaluated_returns(model) == own_returns(model, env)


def test_a_model_without_its_env_keeps_its_order_or_asks_for_its_normaliser(tmp_path):
    model = trained(env := TRAINED_IN["FlattenObservation"]())
    model.save(tmp_path / "flat")
    assert evaluated_returns(MaskablePPO.load(tmp_path / "flat")) == own_returns(model, env)
    trained(TRAINED_IN["VecNormalize"]()).save(tmp_path / "normalised")
    with pytest.raises(UserError, match=r"env=VecNormalize\.load"):
        evaluated_returns(MaskablePPO.load(tmp_path / "normalised"))


def test_a_loaded_model_is_refused_if_its_space_shows_a_lost_wrapper(tmp_path):
    rescaled = single(lambda env: wrappers.RescaleObservation(env, -1, 1), obs_mode="flat")
    trained(rescaled).save(tmp_path / "rescaled")
    with pytest.raises(UserError, match="rescaled its observations"):
        evaluated_returns(MaskablePPO.load(tmp_path / "rescaled"))


def test_what_has_a_memory_is_refused():
    delayed = single(lambda env: wrappers.DelayObservation(env, 1), obs_mode="flat")
    models = {
        "VecFrameStack": MaskablePPO("MlpPolicy", VecFrameStack(single(obs_mode="flat"), 2)),
        "DelayObservation": MaskablePPO("MlpPolicy", delayed),
        "recurrent": RecurrentPPO("MlpLstmPolicy", single(obs_mode="flat")),
    }
    for cause, model in models.items():
        with pytest.raises(UserError, match=f"cannot repeat .*{cause}"):
            evaluated_returns(model)


def test_a_scorer_policy_runs_on_another_number_of_nodes():
    model = MaskablePPO(ScorerPolicy, make_vec_env(ENV, 2, **SIZE), n_steps=32, seed=0).learn(64)
    larger = MaskablePPO(ScorerPolicy, env := single(num_node=9))
    larger.policy.load_state_dict(model.policy.state_dict())
    assert evaluated_returns(model, num_node=9) == own_returns(larger, env)


def test_a_scorer_policy_obeys_its_masks_and_arguments(tmp_path):
    env = make_vec_env(ENV, 4, seed=0, **SIZE)
    optimizer = {"optimizer_class": torch.optim.SGD, "optimizer_kwargs": {"momentum": 0.5}}
    policy = MaskablePPO(ScorerPolicy, env, policy_kwargs=optimizer).policy
    assert isinstance(policy.optimizer, torch.optim.SGD)
    assert policy.optimizer.defaults["momentum"] == 0.5
    observation, masks = env.reset(), env.action_masks()
    favourites, _ = policy.predict(observation, deterministic=True)
    masks[range(4), favourites] = False
    others, _ = policy.predict(observation, deterministic=True, action_masks=masks)
    sampled, *_ = policy(policy.obs_to_tensor(observation)[0], action_masks=masks)
    assert masks[range(4), others].all()
    assert masks[range(4), sampled].all()
    policy.save(tmp_path / "policy")
    again, _ = ScorerPolicy.load(tmp_path / "policy").predict(observation, deterministic=True)
    np.testing.assert_array_equal(again, favourites)
    with pytest.raises(UserError, match="net_arch"):
        MaskablePPO(ScorerPolicy, env, policy_kwargs={"net_arch": [8]})


def test_set_options_holds_for_one_reset():
    env = make_vec_env(ENV, 2, seed=0, **SIZE)
    env.set_options([{"episode": 5}, {"episode": 7}])
    numbers = []
    for _ in range(2):
        env.reset()
        numbers.append([episode.number for episode in env.task.episodes])
    assert numbers == [[5, 7], [6, 8]]


def test_auto_is_the_cpu_even_beside_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert _device("auto").type == "cpu"
