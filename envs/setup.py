"""An env whose options are checked and whose files are read. Commands make all tasks from one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rackgym.envs.events import Reward, with_events
from rackgym.envs.registry import task_type
from rackgym.envs.task import Task
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import Options
from rackgym.sim.core.streams import Split
from rackgym.sim.core.workload import Workload
from rackgym.sim.io.inputs import recording_inputs


@dataclass(frozen=True)
class EnvSetup:
    """It pickles with its workload, so a worker needs none of the user's files."""

    env_id: str
    options: Options
    workload: Workload[Any] | None
    reward: Reward | None = None
    """A user's function of a step's events, which its tasks earn in place of their own reward."""

    @classmethod
    def load(cls, env_id: str, options: Mapping[str, Any]) -> "EnvSetup":
        """Check the user's `options`, and read what they name."""
        kind = task_type(env_id)
        parsed = kind.options_type.parse(options, env_id)
        with recording_inputs() as files:
            workload = kind.make_workload(parsed)
        if workload:
            object.__setattr__(workload, "files", files)  # It may be a frozen dataclass.
        return cls(env_id, parsed, workload)

    @property
    def task_type(self) -> type[Task]:
        """The env's task class."""
        return task_type(self.env_id)

    @property
    def files(self) -> Mapping[str, str]:
        """The SHA-256 of each file that was read, by absolute path."""
        return self.workload.files if self.workload else {}

    def stated_options(self) -> dict[str, Any]:
        """Those that change a run. A method option does even at its default: it binds baselines."""
        options = self.options
        given = options.model_fields_set.intersection(self.task_type.method_options)
        return options.changed() | {name: options.portable()[name] for name in sorted(given)}

    def without_method(self) -> "EnvSetup":
        """The same, with each policy free to use its own method options."""
        options = self.options.model_dump(
            exclude_unset=True, exclude=set(self.task_type.method_options)
        )
        return replace(self, options=self.options.parse(options))

    def samples(self, split: Split) -> Array | None:
        """On a log, each window's independent sample. None where every episode is one."""
        return self.workload.samples(split) if self.workload else None

    def job_keys(self, splits: Iterable[Split]) -> Array:
        """The identities of the logged jobs that these splits' episodes count."""
        keys = [self.workload.job_keys(split) for split in splits if self.workload]
        return np.unique(np.concatenate([np.zeros(0, np.uint64), *keys]))

    def task(self, num_slots: int = 1, *, record: bool = False) -> Task:
        """A batch of episodes, none of them begun."""
        handed_in = {"workload": self.workload} if self.workload else {}
        task = self.task_type(self.options, num_slots, record=record, **handed_in)
        return task if self.reward is None else with_events(task, self.reward)

    def varied(self, changes: Mapping[str, Any]) -> "EnvSetup":
        """The same env and files under other options."""
        if not changes:
            return self
        other = EnvSetup.load(
            self.env_id, self.options.model_dump(exclude_unset=True) | dict(changes)
        )
        other.refuse_changed_files(self.files, "this command began")
        return replace(other, reward=self.reward)

    def refuse_changed_files(self, earlier: Mapping[str, str], since: str) -> None:
        """Stop if a file that was read `earlier` and now has had other contents."""
        for path, digest in self.files.items():
            if earlier.get(path, digest) != digest:
                raise UserError(
                    f"{path} has other contents than when {since}; restore it, "
                    "or give the new file another name"
                )


def make_task(
    env_id: str, options: Mapping[str, Any], num_slots: int = 1, *, record: bool = False
) -> Task:
    """One task with a workload of its own."""
    return EnvSetup.load(env_id, options).task(num_slots, record=record)
