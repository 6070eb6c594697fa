"""What `rackgym train` really hands to the optimiser, seen from inside torch and sb3-contrib."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import VecEnv
from torch.optim.optimizer import register_optimizer_step_pre_hook

from rackgym.agents.baselines.cluster.placers import BEST_FIT, Placer

UPDATES, STEPS, ENVS = 4, 48, 4
FLAGS = (
    "--env cluster-v0 --num-node 8 --interarrival-time 70 --num-jobs 40 --validations 1 "
    f"--validation-episodes 1 --steps {UPDATES * STEPS * ENVS} --rollout-steps {STEPS} "
    f"--num-envs {ENVS} --batch-size {STEPS * ENVS // 2} --k-epochs 3 --teacher best-fit"
)


@torch.no_grad()
def value_of(policy, observation, advice):
    is_advised = np.arange(observation["action_mask"].shape[1]) == np.array(advice)[:, None]
    candidates = np.concatenate([observation["candidates"], is_advised[..., None]], axis=-1)
    parts = observation | {"candidates": candidates}
    return policy.predict_values({name: torch.tensor(parts[name]) for name in parts})[:, 0].numpy()


@pytest.fixture
def updates_of(rackgym_command, monkeypatch):
    """Trains with some flags, and returns what each update worked with."""
    updates, steps, lasts = [], [], {}

    def step(env, actions, real=VecEnv.step):
        # The first reward of an episode includes what came before its first decision.
        before = env.task.elapsed().copy(), env.task.returns() * (env.task.steps > 0)
        outcome = _, _, ended, infos = real(env, actions)
        earned = env.task.returns() - before[1]
        for slot in np.flatnonzero(ended):
            earned[slot] = infos[slot]["return"] - before[1][slot]
            last = {name: part[None] for name, part in infos[slot]["terminal_observation"].items()}
            lasts[len(steps), slot] = last
        following = {name: part.copy() for name, part in outcome[0].items()}
        advice = Placer(env.task, BEST_FIT).choose(env.task.all_slots, None)
        steps.append((env.task.elapsed() - before[0], earned, ended, (following, advice)))
        return outcome

    def train(model, real=MaskablePPO.train):
        policy, (rollout,) = model.policy, model.rollout_buffer.parts
        seen = next(rollout.get(STEPS)).observations
        with torch.no_grad():
            bonus = policy.evaluate_actions(seen, None)[2].sum()
            log_p = seen.inputs.in_mask_shape(policy.actor(seen.inputs))
            entropy = torch.distributions.Categorical(logits=log_p).entropy().sum()
        ticks, earned, ended, following = zip(*steps[-STEPS:], strict=True)
        update = SimpleNamespace(
            policy=policy,
            rates=[],
            clip=model.clip_range(1),
            entropy_weight=float(model.ent_coef * bonus / entropy),
            values=np.vstack([rollout.values, value_of(policy, *following[-1])]),
            last_values={
                (step % STEPS, slot): value_of(policy, last, [-1])[0]
                for (step, slot), last in lasts.items()
            },
            **{name: getattr(rollout, name).copy() for name in ("advantages", "returns")},
        )
        update.ticks, update.earned, update.ended = map(np.array, (ticks, earned, ended))
        updates.append(update)
        lasts.clear()
        real(model)

    def note_rates(optimizer, *_):
        rate = {id(p): group["lr"] for group in optimizer.param_groups for p in group["params"]}
        policy = updates[-1].policy
        (actor,), (critic,) = (
            {rate[id(p)] for p in part.parameters()} for part in (policy.actor, policy.critic)
        )
        updates[-1].rates.append((actor, critic))

    def run(flags):
        status, _, errors = rackgym_command("train", *f"{FLAGS} {flags}".split())
        assert (status, len(updates)) == (0, UPDATES), errors
        return updates

    monkeypatch.setattr(VecEnv, "step", step)
    monkeypatch.setattr(MaskablePPO, "train", train)
    with register_optimizer_step_pre_hook(note_rates):
        yield run


@pytest.mark.parametrize(("agent", "warm_up"), [("ppo", 0), ("drr", 0.3)])
def test_each_learning_rate_falls_linearly_from_its_option(updates_of, agent, warm_up):
    rates = f"--lr-actor 0.002 --lr-critic 0.008 --critic-warm-up {warm_up}"
    updates = updates_of(f"--agent {agent} {rates} --eps-clip 0.13")
    actor = [0, 0, 0.001, 0.0005] if warm_up else [0.002, 0.0015, 0.001, 0.0005]
    for update, *expected in zip(updates, actor, [0.008, 0.006, 0.004, 0.002], strict=True):
        np.testing.assert_allclose(update.rates, [expected] * 6)  # 3 epochs of 2 minibatches
        assert update.clip == 0.13


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("ppo --ent-coef 0.08", [0.08, 0.06, 0.04, 0.02]),
        ("drr --no-use-imitation --beta0 0.05 --beta1 0.01", [0.05, 0.04, 0.03, 0.02]),
        ("drr --no-use-imitation --beta0 0.05 --no-use-dynamic-entropy", [0.05] * 4),
    ],
)
def test_entropy_has_its_scheduled_weight_in_the_loss(updates_of, flags, expected):
    weights = [update.entropy_weight for update in updates_of(f"--agent {flags}")]
    assert weights == pytest.approx(expected, rel=1e-3)


def lambda_return(update, step, env, gamma, decay):
    """By its recursive definition, with `gamma` for each tick of the env's clock."""
    reward, later = 0.25 * update.earned[step, env], update.values[step + 1, env]
    if update.ended[step, env]:
        return reward + gamma * update.last_values[step, env]
    if step + 1 < STEPS:
        later = (1 - decay) * later + decay * lambda_return(update, step + 1, env, gamma, decay)
    return reward + gamma ** update.ticks[step, env] * later


def test_discounts_follow_the_envs_clock_and_the_critic_has_its_own_lambda(updates_of):
    flags = "--agent ppo --gamma 0.9 --gae-lambda 0.6 --critic-lambda 0.8 --reward-scale 0.25"
    updates = updates_of(flags)
    for update in updates:
        actor, critic = (
            [[lambda_return(update, s, e, 0.9, decay) for e in range(ENVS)] for s in range(STEPS)]
            for decay in (0.6, 0.8)
        )
        close = {"rtol": 1e-4, "atol": 1e-4}
        np.testing.assert_allclose(update.advantages, actor - update.values[:-1], **close)
        np.testing.assert_allclose(update.returns, critic, **close)
    assert {0, 1} <= {tick for each in updates for tick in each.ticks[~each.ended]}
    assert any(each.ended.any() for each in updates)
    assert any(each.earned[~each.ended].any() for each in updates)
