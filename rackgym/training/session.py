"""One training run: it validates as the agent learns, and keeps the best policy."""

import pkgutil
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rackgym.agents.contender import resolve_teacher
from rackgym.agents.family import with_short_paths
from rackgym.agents.learned.learner import Learner, TrainingSpec, untrained_scorer
from rackgym.agents.learned.options import AGENT_OPTIONS
from rackgym.agents.learned.own_scorer import NetworkMetadata, OwnScorer
from rackgym.agents.learned.policy_file import (
    CONFIG_FILE,
    POLICY_FILE,
    PolicyMetadata,
    load_arrays,
    load_policy,
    save_arrays,
    save_policy,
)
from rackgym.agents.learned.scorer import Scorer
from rackgym.agents.learned.scorer_policy import feature_names, scorer_for
from rackgym.agents.learned.widening import widened_state
from rackgym.agents.own_code import OwnCode
from rackgym.agents.threads import threads_for, using_threads
from rackgym.envs.observers import observer_for
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.grid.settings import spelled
from rackgym.evaluation.leaks import trained_jobs
from rackgym.evaluation.statistics import averages
from rackgym.evaluation.validations import Validations
from rackgym.folders import new_folder
from rackgym.records import meanings
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import format_pairs
from rackgym.sim.io.stored import check_format_version, write_json
from rackgym.terminal import log, progress
from rackgym.training.config import FORMAT_VERSION, RunConfig, RunSetups
from rackgym.training.curves import Curves, under
from rackgym.training.progress import CHECKPOINT_FILE, heartbeat, how_to_watch
from rackgym.training.trial import FamilyTrial, Trial
from rackgym.training.validation import Validator

_CHECKPOINT_INTERVAL_S = 10.0
_MEMBERS_SHOWN = 8
_LEARNERS = {"ppo": "ppo:PPO", "drr": "drr:DRR", "es": "es:EvolutionStrategies"}


def train(config: RunConfig, out: Path | None, code: OwnCode | None = None) -> Path:
    """Train from scratch in a new folder, and return it."""
    session = Session(config, code=code)
    folder = new_folder(out, Path("runs"), f"{config.env}-{config.agent}")
    log.info("Training %s in %s. %s", config.agent, folder, how_to_watch(folder))
    session.begin(folder)
    return folder


def resume(folder: Path, config: RunConfig, code: OwnCode | None = None) -> None:
    """Go on from the folder's last checkpoint."""
    has_checkpoint = (folder / CHECKPOINT_FILE).exists()
    stored = load_policy(folder / POLICY_FILE) if has_checkpoint else None
    session = Session(config, stored=stored, code=code)
    if stored:
        state, header = load_arrays(folder / CHECKPOINT_FILE)
        check_format_version(folder / CHECKPOINT_FILE, header, FORMAT_VERSION)
        then = stored[1].replace(**header.get("features", {}))
        session.learner.restore(widened_state(state, then, session.metadata), header["steps"])
        session.history = header["validations"]
        session.save_checkpoint(folder)  # It must name its features before the policy's can change.
        log.info("Resuming at step %s.", f"{header['steps']:,}")
        session.validator.begin(session.start, session.on_features(*stored), stored[1].steps)
    log.info("Training %s in %s. %s", config.agent, folder, how_to_watch(folder))
    session.run(folder)


def _describe(config: RunConfig, real: EnvSetup) -> list[str]:
    if not config.family:
        return real.task().describe()
    shown = [f"  {spelled(with_short_paths(each))}" for each in config.family[:_MEMBERS_SHOWN]]
    rest = len(config.family) - len(shown)
    more = [f"  and {rest:,} more, which {CONFIG_FILE} lists."] * bool(rest)
    return [f"A family of {len(config.family):,} workloads:", *shown, *more]


class Session:
    """Building one checks all its input, so that a mistake leaves no folder behind."""

    def __init__(
        self,
        config: RunConfig,
        setups: RunSetups | None = None,
        stored: tuple[Scorer, PolicyMetadata] | None = None,
        code: OwnCode | None = None,
    ) -> None:
        """A resumed run takes its start and its teacher's settings from the `stored` policy.

        `code` holds the network and the reward that the options name.
        """
        self.setups = members, training = setups or RunSetups.load(config)
        self.config = config = config.replace(files=self.setups.files)
        self.options = options = AGENT_OPTIONS[config.agent].parse(config.agent_options)
        own = (code or OwnCode()).of_run(config.agent_options)
        self._network_type, reward = own.get("network"), own.get("reward")
        real = members[0]
        for line in _describe(config, real):
            log.info(line)
        if changes := format_pairs(options.training_env_options):
            log.info("Training episodes differ: they have %s (--train-with).", changes)
        seen = [each.job_keys(config.seen_splits) for each in members]
        seen += [each.job_keys(["train"]) for each in training]
        self.teacher, settings = None, stored[1].teacher_settings if stored else {}
        with using_threads(options.threads):
            threads = 1 if own else threads_for(real.task())
        if options.teacher:
            with using_threads(options.threads):
                teacher = resolve_teacher(config.env, options.teacher, settings)[0].tuned(real)
            settings = dict(teacher.tuned_settings or settings)
            self.teacher = resolve_teacher(config.env, options.teacher, settings)[1]
            seen.append(trained_jobs(teacher, real))
            threads = 1 if teacher.runs_user_code else threads
        labeller = None
        if options.labeller:
            imitated, labeller = resolve_teacher(config.env, options.labeller)
            seen.append(trained_jobs(imitated, real))
            if reward:  # Tuning runs kernels, which earn only the env's own reward.
                tuned = imitated.tuned(training[0]).tuned_settings
                labeller = resolve_teacher(config.env, options.labeller, tuned)[1]
        members, training = ([replace(s, reward=reward) for s in part] for part in self.setups)
        self.trained_jobs = np.unique(np.concatenate(seen))
        count, validated = options.validation_episodes, members[: options.validation_members]
        trial: Trial | FamilyTrial = (
            FamilyTrial(validated, self.teacher, config.seed, count, threads)
            if config.family
            else Trial(members[0], self.teacher, config.seed, count, threads)
        )
        self.validator = Validator(trial, keeps_last=options.keep == "last")
        spec = TrainingSpec(training, self.teacher, config.seed, labeller, threads)
        self.metadata = self._new_metadata(settings)
        if stored:  # Its columns are those that the env had when it began.
            self.metadata = self.metadata.replace(network=stored[1].network)
        self.start = self.on_features(*stored).without_learning() if stored else self._new(spec)
        learner_type = pkgutil.resolve_name(f"rackgym.agents.learned.{_LEARNERS[config.agent]}")
        self.learner: Learner = learner_type(spec, options, self.start)
        self.history: list[dict[str, float]] = []
        """Each validation's `steps` and mean metrics."""

    def on_features(self, scorer: Scorer, metadata: PolicyMetadata) -> Scorer:
        """Stored weights, for the features that the env has today and with any network's code."""
        if isinstance(scorer, OwnScorer):
            scorer = replace(scorer, network_type=self._network_type)
        return scorer_for(self.setups.real[0].task(), "the run", scorer, metadata)

    def begin(self, folder: Path) -> None:
        """Train in an empty folder."""
        write_json(folder / CONFIG_FILE, self.config)
        self.run(folder)

    def run(self, folder: Path) -> None:
        """Train to the end. A kill at any moment leaves files that load and resume."""
        learner, total = self.learner, self.options.steps
        if obstacle := self.validator.obstacle():
            log.info("%s", obstacle)
        last_steps, last_s, saved_s = learner.steps, time.monotonic(), time.monotonic()

        def report(values: Mapping[str, float]) -> None:
            nonlocal last_steps, last_s, saved_s
            speed = (learner.steps - last_steps) / (time.monotonic() - last_s)
            curves.add({**values, "time/steps_per_s": speed}, learner.steps)
            is_due = self._period(learner.steps) > self._period(last_steps)
            if is_due:
                curves.add(self._validate(folder, learner.scorer()), learner.steps)
            if is_due or time.monotonic() - saved_s > _CHECKPOINT_INTERVAL_S:
                self.save_checkpoint(folder)
                saved_s = time.monotonic()
            last_steps, last_s = learner.steps, time.monotonic()
            show(learner.steps)

        curves = Curves(folder, self.config.env, self.validator.ranking.name, learner.steps)
        with closing(curves), heartbeat(folder, lambda: learner.steps):
            if not self.history:
                save_policy(folder / POLICY_FILE, self.start, self.metadata, self.trained_jobs)
                curves.add(self._validate(folder, self.start), 0)
            if baselines := self.validator.trial.baseline_means:
                curves.add_baseline(baselines, total)
            with progress("Training", total, learner.steps) as show:
                if learner.steps < total:
                    last_s = time.monotonic()
                    learner.learn(report)
        for line in self.validator.outcome():
            log.info("%s", line)

    def _new(self, spec: TrainingSpec) -> Scorer:
        prior, about = untrained_scorer(spec, self.options, self.metadata), self.metadata.network
        if not (about and self._network_type):
            return prior
        from rackgym.agents.learned.own_network import untrained_network  # Torch is slow to load.

        tasks = (setup.task() for setup in (*self.setups.training, *self.setups.real))
        has_teacher = self.teacher is not None
        return untrained_network(prior, about, self._network_type, tasks, has_teacher, spec.seed)

    def _period(self, steps: int) -> int:
        return min(steps, self.options.steps) * self.options.validations // self.options.steps

    def _validate(self, folder: Path, scorer: Scorer) -> dict[str, float]:
        """Score the weights, and store them if the validator keeps them."""
        if not all(np.isfinite(array).all() for array in scorer.arrays.values()):
            raise UserError("training diverged; lower the learning rate")
        steps, validator = self.learner.steps, self.validator
        means = averages(validator.validate(scorer, steps), validator.trial.metrics)
        self.history.append({"steps": steps} | means)
        if is_kept := validator.kept_steps == steps > 0:
            metadata = self.metadata.replace(steps=steps)
            save_policy(folder / POLICY_FILE, scorer, metadata, self.trained_jobs)
        metrics, baselines = meanings(validator.trial.metrics), validator.trial.baseline_means
        Validations(validations=self.history, metrics=metrics, baselines=baselines).write(folder)
        name = validator.ranking.name
        log.info("Step %s: %s %.5g%s", f"{steps:,}", name, means[name], " (kept)" * is_kept)
        return under("validation", means)

    def save_checkpoint(self, folder: Path) -> None:
        """Store all that resuming needs."""
        header: dict[str, Any] = {"format_version": FORMAT_VERSION, "steps": self.learner.steps}
        header["validations"] = self.history
        header["features"] = self.metadata.model_dump(
            include={"candidate_features", "context_features"}
        )
        save_arrays(folder / CHECKPOINT_FILE, self.learner.state(), header)

    def _new_metadata(self, teacher_settings: Mapping[str, Any]) -> PolicyMetadata:
        config, options, task = self.config, self.options, self.setups.real[0].task()
        changed, portable = task.options.changed(), task.options.portable()
        varied = {name for member in config.family for name in member}
        method = {name: portable[name] for name in task.method_options}
        method |= {name: changed[name] for name in task.add_on_options if name in changed}
        network = None
        if options.network:
            mode, rows = options.obs_mode, options.obs_rows
            columns = {n: list(each) for n, each in observer_for(task, mode, rows).columns.items()}
            network = NetworkMetadata(
                name=options.network, obs_mode=mode, obs_rows=rows, columns=columns
            )
        return PolicyMetadata(
            env=config.env,
            agent=config.agent,
            teacher=options.teacher,
            teacher_settings=dict(teacher_settings),
            files={} if config.family else config.files,
            family=[with_short_paths(member) for member in config.family],
            env_options={name: changed[name] for name in changed if name not in {*method, *varied}},
            method=method,
            candidate_features=feature_names(task, options.teacher is not None),
            context_features=list(task.context_features),
            hidden_size=options.hidden_size,
            mix_size=options.mix_size,
            attention=options.attention,
            output_scale=options.output_scale,
            network=network,
            reward=options.reward,
            seed=config.seed,
            steps=0,
            command=config.command,
        )
