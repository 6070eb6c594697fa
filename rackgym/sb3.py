"""What a Stable-Baselines3 script needs: a fast vector env, a policy and a callback."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from rackgym.agents.learned.learner import mean_results
from rackgym.agents.learned.network import ScorerPolicy
from rackgym.agents.learned.vec_env import VecEnv
from rackgym.envs.batch import Batch
from rackgym.envs.events import Reward
from rackgym.envs.observers import ObsMode
from rackgym.envs.setup import EnvSetup
from rackgym.sim.core.errors import UserError, whole_number
from rackgym.sim.core.metrics import RETURN
from rackgym.sim.core.streams import Split
from rackgym.training.curves import add_flat_line, means_of, play_baselines, under

__all__ = ["MetricsCallback", "ScorerPolicy", "make_vec_env"]


def make_vec_env(
    env_id: str,
    n_envs: int = 64,
    *,
    seed: int | None = None,
    split: Split = "train",
    obs_mode: ObsMode = "dict",
    obs_rows: int | None = None,
    reward: Reward | None = None,
    step_info: bool = False,
    **options: Any,
) -> VecEnv:
    """`n_envs` episodes on the batched simulator. It needs no Monitor and no mask wrapper.

    >>> env = rackgym.sb3.make_vec_env("cluster-fill-v0", n_envs=4, num_node=8)
    >>> env.reset()["action_mask"].shape
    (4, 8)
    """
    setup = EnvSetup.load(env_id.removeprefix("rackgym:"), options)
    env = VecEnv(
        Batch(setup, n_envs, split, obs_mode, obs_rows=obs_rows, reward=reward, step_info=step_info)
    )
    env.seed(None if seed is None else whole_number("seed", seed))
    return env


class MetricsCallback(BaseCallback):
    """Logs finished episodes' metrics as `episode/<metric>`, beside the best baseline's.

    >>> from sb3_contrib import MaskablePPO
    >>> env = rackgym.sb3.make_vec_env("cluster-fill-v0", n_envs=4, num_node=2)
    >>> model = MaskablePPO(rackgym.sb3.ScorerPolicy, env, n_steps=16, n_epochs=1)
    >>> model = model.learn(64, callback=rackgym.sb3.MetricsCallback())
    """

    def __init__(self, baseline_episodes: int = 20) -> None:
        super().__init__()
        self.baseline_episodes = baseline_episodes
        self._results: list[dict[str, float]] = []

    @property
    def _batch(self) -> Batch:
        env = self.training_env.unwrapped
        if isinstance(env, VecEnv):
            return env.batch
        if not env.has_attr("batch"):
            raise UserError("MetricsCallback needs a rackgym env")
        batch: Batch = env.get_attr("batch", [0])[0]
        return batch

    def _on_training_start(self) -> None:
        batch = self._batch
        self._names = [metric.name for metric in batch.task.metrics]
        if batch.setup.reward is not None:  # The baselines' return is the env's own.
            self._names.remove(RETURN.name)
        if self.model.tensorboard_log and self.logger.dir and self.baseline_episodes:
            baselines = play_baselines(
                replace(batch.setup, reward=None), "train", 0, self.baseline_episodes
            )
            steps = self.locals["total_timesteps"]
            name, means = next(iter(means_of(baselines).items()))
            add_flat_line(Path(self.logger.dir), name, under("episode", means), steps)

    def _on_step(self) -> bool:
        for info, done in zip(self.locals["infos"], self.locals["dones"], strict=True):
            if done and not math.isnan(info[RETURN.name]):  # A time limit leaves no metrics.
                self._results.append({name: info[name] for name in self._names})
        return True

    def _on_rollout_end(self) -> None:
        for tag, value in mean_results(self._results, "episode").items():
            self.logger.record(tag, value)
        self._results.clear()
