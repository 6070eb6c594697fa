"""Masked PPO in one file, in the manner of CleanRL: python examples/single_file_ppo.py [STEPS]

It needs only flat observations, whose last K numbers are the action mask.
"""

import sys

import gymnasium as gym
import torch
from torch import nn
from torch.distributions import Categorical

import rackgym

TOTAL_STEPS = int(sys.argv[1]) if sys.argv[1:] else 600_000
NUM_ENVS, NUM_STEPS, MINIBATCHES, EPOCHS = 128, 32, 4, 2
GAMMA, GAE_LAMBDA, CLIP, LEARNING_RATE = 0.9, 0.8, 0.2, 2e-3


class Agent(nn.Module):
    def __init__(self, num_inputs, num_actions):
        super().__init__()
        self.num_actions = num_actions
        self.actor, self.critic = (
            nn.Sequential(nn.Linear(num_inputs, 64), nn.Tanh(), nn.Linear(64, outputs))
            for outputs in (num_actions, 1)
        )

    def forward(self, obs):
        logits = self.actor(obs).masked_fill(obs[..., -self.num_actions :] == 0, -1e8)
        return Categorical(logits=logits, validate_args=False), self.critic(obs).squeeze(-1)


def rollout(envs, agent, obs):
    steps = []
    for _ in range(NUM_STEPS):
        policy, value = agent(obs)
        action = policy.sample()
        next_obs, reward, terminated, truncated, _ = envs.step(action.numpy())
        reward, alive = torch.tensor(reward).float(), torch.tensor(~(terminated | truncated))
        steps.append((obs, action, policy.log_prob(action), value, reward, alive))
        obs = torch.from_numpy(next_obs)
    observations, actions, log_probs, values, rewards, alive = map(
        torch.stack, zip(*steps, strict=True)
    )
    advantages, advantage, next_value = torch.zeros_like(rewards), 0, agent(obs)[1]
    for t in reversed(range(NUM_STEPS)):
        delta = rewards[t] + GAMMA * alive[t] * next_value - values[t]
        advantages[t] = advantage = delta + GAMMA * GAE_LAMBDA * alive[t] * advantage
        next_value = values[t]
    batch = (observations, actions, log_probs, advantages, advantages + values)
    return obs, [part.flatten(0, 1) for part in batch]


def update(agent, optimizer, batch):
    for _ in range(EPOCHS):
        for indices in torch.randperm(NUM_ENVS * NUM_STEPS).chunk(MINIBATCHES):
            obs, actions, old_log_probs, advantages, returns = (part[indices] for part in batch)
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
            policy, values = agent(obs)
            ratio = (policy.log_prob(actions) - old_log_probs).exp()
            objective = torch.min(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
            optimizer.zero_grad()
            (0.5 * (values - returns).square() - objective).mean().backward()
            nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
            optimizer.step()


torch.manual_seed(0)
envs = gym.make_vec("cluster-fill-v0", NUM_ENVS, obs_mode="flat", autoreset_mode="SameStep")
agent = Agent(envs.single_observation_space.shape[0], envs.single_action_space.n)
optimizer = torch.optim.Adam(agent.parameters(), LEARNING_RATE)
obs = torch.from_numpy(envs.reset(seed=0)[0])
for _ in range(max(1, TOTAL_STEPS // (NUM_ENVS * NUM_STEPS))):
    with torch.no_grad():
        obs, batch = rollout(envs, agent, obs)
    update(agent, optimizer, batch)


def trained(observation):
    parts = [torch.tensor(observation[name]) for name in ("candidates", "context", "action_mask")]
    return int(agent(torch.cat([part.flatten() for part in parts]))[0].logits.argmax())


print(rackgym.evaluate("cluster-fill-v0", [trained, "random"], episodes=50))
