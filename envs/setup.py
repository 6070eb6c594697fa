"""An env whose options are checked and whose files are read. Commands make all tasks from one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rackgym.envs.registry import task_type
from rackgym.envs.task import Task
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.files import recording_inputs
from rackgym.sim.core.options import Options
from rackgym.sim.core.workload import Workload


@dataclass(frozen=True)
class Setup:
    """It pickles with its workload, so a worker needs none of the user's files."""

    env_id: str
    options: Options
    workload: Workload[Any] | None
    files: Mapping[str, str]
    """The SHA-256 of each file that was read, by absolute path."""

    @classmethod
    def load(cls, env_id: str, options: Mapping[str, Any]) -> "Setup":
        """Check the user's `options`, and read what they name."""
        kind = task_type(env_id)
        parsed = kind.options_type.parse(options, env_id)
        with recording_inputs() as files:
            workload = kind.make_workload(parsed)
        return cls(env_id, parsed, workload, files)

    def task(
        self, num_slots: int = 1, method: Mapping[str, Any] | None = None, *, record: bool = False
    ) -> Task:
        """A batch of episodes, none of them begun. `method` sets method and add-on options."""
        options = self.options.replace(**method) if method else self.options
        handed_in = {"workload": self.workload} if self.workload else {}
        return task_type(self.env_id)(options, num_slots, record=record, **handed_in)

    def varied(self, changes: Mapping[str, Any]) -> "Setup":
        """The same env and files under other options."""
        if not changes:
            return self
        other = Setup.load(self.env_id, self.options.model_dump(exclude_unset=True) | dict(changes))
        other.refuse_changed_files(self.files, "this command began")
        return other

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
    return Setup.load(env_id, options).task(num_slots, record=record)
