"""One training run: it validates as the agent learns, and keeps the best policy."""

import pkgutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rackgym.agents.contender import resolve_teacher
from rackgym.agents.learned.learner import Learner, Lesson, untrained_scorer
from rackgym.agents.learned.options import AGENT_OPTIONS
from rackgym.agents.learned.policy_file import (
    POLICY_FILE,
    VALIDATION_FILE,
    Card,
    load_arrays,
    save_arrays,
    save_policy,
)
from rackgym.agents.learned.scorer import Scorer
from rackgym.agents.learned.scorer_policy import LearnedPolicy, feature_names
from rackgym.envs.setup import make_task
from rackgym.evaluation.episodes import MOST_SLOTS, play
from rackgym.evaluation.statistics import averages
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.files import check_format_version, new_folder, write_json
from rackgym.sim.core.streams import Episode
from rackgym.terminal import log, progress
from rackgym.training.config import CONFIG_FILE, FORMAT_VERSION, RunConfig
from rackgym.training.curves import add_baselines, add_values, open_curves, under

CHECKPOINT_FILE = "checkpoint.safetensors"
_CHECKPOINT_INTERVAL_S = 10.0
_LEARNERS = {"ppo": "ppo:PPO", "drr": "drr:DRR", "es": "es:EvolutionStrategies"}


def train(
    config: RunConfig, out: Path | None, env_options: Mapping[str, Any] | None = None
) -> Path:
    """Train from scratch in a new folder, and return it.

    `env_options` stand in for the config's on a machine where its files lie elsewhere.
    """
    session = Session(config, env_options)
    folder = new_folder(out, Path("runs"), f"{config.env}-{config.agent}")
    write_json(folder / CONFIG_FILE, config)
    session.run(folder)
    return folder


def resume(folder: Path, config: RunConfig) -> None:
    """Go on from the folder's last checkpoint."""
    session = Session(config)
    if (folder / CHECKPOINT_FILE).exists():
        state, header = load_arrays(folder / CHECKPOINT_FILE)
        check_format_version(folder / CHECKPOINT_FILE, header, FORMAT_VERSION)
        session.learner.restore(state, header["steps"])
        session.history = header["validations"]
        log.info("Resuming at step %s.", f"{header['steps']:,}")
    session.run(folder)


class Session:
    """Building one checks all its input, so that a mistake leaves no folder behind."""

    def __init__(self, config: RunConfig, env_options: Mapping[str, Any] | None = None) -> None:
        self.config, env_options = config, dict(env_options or config.env_options)
        self.options = options = AGENT_OPTIONS[config.agent].parse(config.agent_options)
        num_slots = min(options.validation_episodes, MOST_SLOTS)
        self.task = make_task(config.env, env_options, num_slots)
        self.task.simulator.remembers_starts = True
        for line in self.task.describe():
            log.info(line)
        self.episodes = [
            Episode("validate", config.seed, number)
            for number in range(options.validation_episodes)
        ]
        self.teacher = resolve_teacher(config.env, options.teacher)[1] if options.teacher else None
        training_options = env_options | options.training_env_options
        if changes := ",".join(f"{n}={v}" for n, v in options.training_env_options.items()):
            log.info("That is for validation. Training episodes have %s (--train-with).", changes)
        labeller = resolve_teacher(config.env, options.labeller)[1] if options.labeller else None
        lesson = Lesson(config.env, training_options, self.teacher, config.seed, labeller)
        self.card = self._new_card()
        self.start = untrained_scorer(lesson, options, self.card)
        learner_type = pkgutil.resolve_name(f"rackgym.agents.learned.{_LEARNERS[config.agent]}")
        self.learner: Learner = learner_type(lesson, options, self.start)
        self.history: list[dict[str, float]] = []
        """Each validation's `steps` and mean metrics."""

    def run(self, folder: Path) -> None:
        """Train to the end. A kill at any moment leaves files that load and resume."""
        learner, total = self.learner, self.options.steps
        log.info(
            "Training %s in %s. Watch it: tensorboard --logdir %s", self.card.agent, *[folder] * 2
        )
        last_steps, last_s, saved_s = learner.steps, time.monotonic(), time.monotonic()

        def report(values: Mapping[str, float]) -> None:
            nonlocal last_steps, last_s, saved_s
            speed = (learner.steps - last_steps) / (time.monotonic() - last_s)
            add_values(curves, {**values, "time/steps_per_s": speed}, learner.steps)
            is_due = self._period(learner.steps) > self._period(last_steps)
            if is_due:
                add_values(curves, self._validate(folder, learner.scorer()), learner.steps)
            if is_due or time.monotonic() - saved_s > _CHECKPOINT_INTERVAL_S:
                self._save_checkpoint(folder)
                saved_s = time.monotonic()
            last_steps, last_s = learner.steps, time.monotonic()
            show(learner.steps)

        with open_curves(folder, learner.steps) as curves:
            if not self.history:
                save_policy(folder / POLICY_FILE, self.start, self.card)
                add_values(curves, self._validate(folder, self.start), 0)
                add_baselines(
                    folder, self.config.env, self.task, self.episodes, total, "validation"
                )
            with progress("Training", total, learner.steps) as show:
                if learner.steps < total:
                    last_s = time.monotonic()
                    learner.learn(report)
        self._log_outcome()

    def _period(self, steps: int) -> int:
        return min(steps, self.options.steps) * self.options.validations // self.options.steps

    def _validate(self, folder: Path, scorer: Scorer) -> dict[str, float]:
        """Score the weights, and keep them if they are the best so far."""
        if not all(np.isfinite(array).all() for array in scorer.arrays.values()):
            raise UserError("training diverged; lower the learning rate")
        teacher = self.teacher(self.task) if self.teacher else None
        results = play(LearnedPolicy(self.task, [scorer], teacher), self.episodes)
        means = averages(results, self.task.metrics)
        steps, ranking = self.learner.steps, self.task.metrics[0]
        self.history.append({"steps": steps} | means)
        is_best = self._best() is self.history[-1]
        if is_best:
            save_policy(folder / POLICY_FILE, scorer, self.card.replace(steps=steps))
        stored = {"format_version": FORMAT_VERSION, "validations": self.history}
        write_json(folder / VALIDATION_FILE, stored)
        remark = " (best so far)" * (is_best and steps > 0)
        log.info("Step %s: %s %.5g%s", f"{steps:,}", ranking.name, means[ranking.name], remark)
        return under("validation", means)

    def _best(self) -> dict[str, float]:
        ranking = self.task.metrics[0]
        scores = [ranking.sign * row[ranking.name] for row in self.history]
        return self.history[int(np.argmax(np.nan_to_num(scores, nan=-np.inf)))]

    def _save_checkpoint(self, folder: Path) -> None:
        header: dict[str, Any] = {"format_version": FORMAT_VERSION, "steps": self.learner.steps}
        header["validations"] = self.history
        save_arrays(folder / CHECKPOINT_FILE, self.learner.state(), header)

    def _log_outcome(self) -> None:
        best, name = self._best(), self.task.metrics[0].name
        if best["steps"]:
            change = f"{name} {best[name]:.5g} on validation, from {self.history[0][name]:.5g}"
            log.info("Kept the policy of step %s: %s.", f"{best['steps']:,}", change)
        else:
            log.info("Training never did better on validation, so the untrained policy is kept.")

    def _new_card(self) -> Card:
        config, options, task = self.config, self.options, self.task
        changed = task.options_type.parse(config.env_options).changed()
        method = {name: config.env_options[name] for name in task.method_options}
        method |= {name: changed[name] for name in task.add_on_options if name in changed}
        return Card(
            env=config.env,
            agent=config.agent,
            teacher=options.teacher,
            env_options={name: changed[name] for name in changed if name not in method},
            method=method,
            candidate_features=feature_names(task, options.teacher is not None),
            context_features=list(task.context_features),
            hidden_size=options.hidden_size,
            mix_size=options.mix_size,
            attention=options.attention,
            output_scale=options.output_scale,
            seed=config.seed,
            steps=0,
            command=config.command,
        )
