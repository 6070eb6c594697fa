"""A policy that is named and loaded, but not yet bound to a task."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from rackgym.agents.baselines.tuning import tuned_settings
from rackgym.agents.learned.policy_file import PolicyMetadata
from rackgym.agents.policy import Baseline, Policy
from rackgym.agents.search import Search
from rackgym.envs.setup import EnvSetup
from rackgym.envs.task import Task
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import Options


@dataclass(frozen=True)
class PolicySpec:
    """How to build it, and what a table must know about it."""

    name: str
    kind: Literal["baseline", "learned", "user"]
    build: Callable[[Task], Policy]
    method: Mapping[str, Any] = field(default_factory=dict)
    """The env options that it was published or trained with."""
    add_on: Mapping[str, Any] = field(default_factory=dict)
    """The env options that its `+add_on` suffixes ask for."""
    group: str | None = None
    """Runs of one group differ only in their training seed, and share a row."""
    metadata: PolicyMetadata | None = None
    source: Path | None = None
    untrained: "PolicySpec | None" = None
    """What a learned policy was before training."""
    trained_jobs: Array = field(default_factory=lambda: np.zeros(0, np.uint64))
    """The keys of the logged jobs that it trained on."""
    untuned: Baseline | None = None
    """A baseline that has yet to find its settings on the workload at hand."""
    tuned_settings: Mapping[str, Any] | None = None
    runs_user_code: bool = False
    """Itself or as its teacher. It then plays in the caller's thread, unless sent to a worker."""
    is_oracle: bool = False
    search: Search | None = None
    """What its suffix `+search` asks for. `build` includes it."""

    def env_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The options to run it under. Only a learned policy insists on its own method."""
        layers = (given, self.method) if self.kind == "learned" else (self.method, given)
        return {**layers[0], **layers[1], **self.add_on}

    def options_in(self, setup: EnvSetup) -> Options:
        """`env_options`, for the options that `setup` was given."""
        return setup.options.parse(self.env_options(setup.options.model_dump(exclude_unset=True)))

    def task(self, setup: EnvSetup, num_slots: int = 1, *, record: bool = False) -> Task:
        """A task of `setup` under this policy's own method and add-ons."""
        self.refuse_changed_files(setup)
        return replace(setup, options=self.options_in(setup)).task(num_slots, record=record)

    def refuse_changed_files(self, setup: EnvSetup) -> None:
        """Stop if `setup` read a file that had other contents when this policy was trained."""
        if self.metadata:
            setup.refuse_changed_files(self.metadata.files, f"{self.name} was trained")

    def bind(self, setup: EnvSetup, *, record: bool = False) -> Policy:
        """The policy on a task of its own, or the error that says why it cannot run there."""
        return self.build(self.task(setup, record=record))

    def tuned(self, setup: EnvSetup) -> "PolicySpec":
        """The same, with its settings found and fixed, so that no worker searches again."""
        if self.untuned is None:
            return self
        settings = tuned_settings(self.untuned, self.task(setup))
        chosen = settings.model_dump(exclude_none=True)
        return replace(self.with_settings(settings.model_dump()), tuned_settings=chosen)

    def with_settings(self, settings: Mapping[str, Any]) -> "PolicySpec":
        """An untuned baseline, with these in place of those that it would find."""
        assert self.untuned is not None
        build = baseline_spec(self.name, self.untuned, settings).build
        return replace(
            self, build=self.search.around(build) if self.search else build, untuned=None
        )

    def choosing_on(self, task: Task) -> Policy:
        """The policy on a task that it cannot change, and among whose candidates it must pick."""
        for option, value in self.add_on.items():
            if getattr(task.options, option) != value:
                raise UserError(f"{self.name} needs an env made with {option}={value!r}")
        policy = self.build(task)
        if not policy.has_candidate_route:
            raise UserError(f"{self.name} does not pick among the candidates; use evaluate")
        return policy


def baseline_spec(name: str, baseline: Baseline, settings: Mapping[str, Any]) -> PolicySpec:
    """Without `settings`, a baseline that can be tuned will be."""
    parsed = baseline.settings_type.parse(settings, baseline.name)
    untuned = baseline if baseline.tune and not settings else None

    def build(task: Task) -> Policy:
        if reason := baseline.unfit(task):
            raise UserError(f"{name} cannot run here: {reason}")
        return baseline.build(task, tuned_settings(untuned, task) if untuned else parsed)

    return PolicySpec(
        name, "baseline", build, baseline.method, untuned=untuned, is_oracle=baseline.is_oracle
    )
