"""Many training runs, in one folder that can be resumed, and their comparison across seeds."""

import shutil
import tempfile
import threading
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rackgym.agents.contender import resolve_run
from rackgym.agents.family import with_short_paths
from rackgym.agents.own_code import OwnCode
from rackgym.envs.migrations import options_from_version_1
from rackgym.envs.registry import task_type
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.compare import compare_policies
from rackgym.evaluation.lineup import fitting_baselines
from rackgym.evaluation.results import Evaluation
from rackgym.sim.core.options import Options, format_pairs
from rackgym.sim.io.stored import check_format_version, read_json, write_atomically, write_json
from rackgym.terminal import log, progress
from rackgym.training.config import RunConfig, RunSetups
from rackgym.training.progress import how_to_watch
from rackgym.workers import Workers

FORMAT_VERSION = 2
SWEEP_FILE = "sweep.json"
_MEMBERS_EVALUATED = 4
_ONE_RUN_AT_A_TIME = threading.Lock()  # Threads of one Dask worker would share torch's generator.


class Sweep(Options):
    """What a sweep trains, and how it is evaluated."""

    format_version: int = FORMAT_VERSION
    env: str
    env_options: dict[str, Any]
    """Those that all variants were given."""
    episodes: int | None
    variants: dict[str, list[RunConfig]]
    """Each variant's runs, which differ in their seed."""
    command: str

    @classmethod
    def read(cls, folder: Path) -> "Sweep":
        """The sweep that a folder holds."""
        stored = read_json(folder / SWEEP_FILE)
        check_format_version(folder / SWEEP_FILE, stored, FORMAT_VERSION)
        sweep = cls.parse(stored, folder / SWEEP_FILE)
        if sweep.format_version == FORMAT_VERSION:
            return sweep
        return sweep.replace(
            format_version=FORMAT_VERSION,
            env_options=options_from_version_1(sweep.env, sweep.env_options),
            variants={name: [c.upgraded() for c in each] for name, each in sweep.variants.items()},
        )

    def write(self, folder: Path) -> None:
        """Store it, so that it can be resumed."""
        write_json(folder / SWEEP_FILE, self)

    @property
    def first_runs(self) -> list[RunConfig]:
        """One of each variant."""
        return [runs[0] for runs in self.variants.values()]

    def runs(self, folder: Path) -> list[tuple[str, Path, RunConfig]]:
        """Each run's variant, folder and configuration."""
        return [
            (name, folder / f"{number}-{file_name(name)}-seed{config.seed}", config)
            for number, (name, configs) in enumerate(self.variants.items(), start=1)
            for config in configs
        ]

    def train(self, folder: Path, workers: Workers, code: OwnCode) -> None:
        """Train the runs that are missing. A run's folder appears only once it is complete."""
        runs = self.runs(folder)
        missing = [(path, config) for _, path, config in runs if not path.exists()]
        log.info("Training %d of %d runs in %s.", len(missing), len(runs), folder)
        log.info("Each run appears there when it ends. %s", how_to_watch(folder))
        setups = {_envs_of(config): config for _, config in missing}
        loaded = {key: RunSetups.load(config) for key, config in setups.items()}
        finished = workers.run(partial(_train, code), loaded, [(config,) for _, config in missing])
        with progress("Runs", len(runs), len(runs) - len(missing)) as show:
            for index, files in finished:
                _write_folder(missing[index][0], files)
                log.info("Finished %s.", missing[index][0].name)
                show(sum(path.exists() for _, path, _ in runs))

    def evaluate(
        self, folder: Path, workers: Workers, code: OwnCode
    ) -> Iterator[tuple[str, Evaluation]]:
        """A table for each env that the grid names, and that name: a row for each variant.

        Variants that differ only in the agent's or a method's options share a table. A family has
        one for each of its first few members.
        """
        task, runs = task_type(self.env), self.runs(folder)
        own = (*task.method_options, *task.add_on_options)
        envs_of_runs = [_evaluated_envs(config, own) for _, _, config in runs]
        envs = list({repr(each): each for found in envs_of_runs for each in found}.values())
        varied = sorted({n for a in envs for n in a if any(a[n] != b.get(n) for b in envs)})
        shared = {name: self.env_options[name] for name in own if name in self.env_options}
        for options in envs:
            setup = EnvSetup.load(self.env, options | shared)
            lineup = fitting_baselines(setup)
            for (name, path, config), found in zip(runs, envs_of_runs, strict=True):
                if options in found:
                    run = resolve_run(self.env, path, code)
                    lineup.append(replace(run, name=f"{name}/seed{config.seed}", group=name))
            label = format_pairs(with_short_paths({name: options.get(name) for name in varied}))
            yield label, compare_policies(setup, lineup, workers, self.episodes)


def _evaluated_envs(config: RunConfig, without: Collection[str]) -> list[dict[str, Any]]:
    shared = {name: value for name, value in config.env_options.items() if name not in without}
    return [shared | member for member in config.family[:_MEMBERS_EVALUATED] or [{}]]


def _envs_of(config: RunConfig) -> str:
    options = config.agent_options
    return repr((config.env_options, config.family, options["train_with"], options.get("maxcount")))


def _train(code: OwnCode, setups: Mapping[str, RunSetups], config: RunConfig) -> dict[str, bytes]:
    """Runs on a worker, and returns the run folder's files."""
    from rackgym.training.session import Session

    with _ONE_RUN_AT_A_TIME, tempfile.TemporaryDirectory(prefix="rackgym-") as name:
        Session(config, setups[_envs_of(config)], code=code).begin(folder := Path(name))
        files = (path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def _write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    draft = folder.with_name(f".{folder.name}.tmp")
    shutil.rmtree(draft, ignore_errors=True)
    for name, content in files.items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(draft / name, content)
    draft.rename(folder)


def file_name(name: str) -> str:
    """A variant's name as part of a folder's."""
    return "".join(each if each.isalnum() or each in "._" else "-" for each in name)[:80]
