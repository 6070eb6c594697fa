"""Many training runs, in one folder that can be resumed, and their comparison across seeds."""

import shutil
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rackgym.agents.contender import Contender, resolve
from rackgym.evaluation.compare import evaluate
from rackgym.evaluation.lineup import fitting_baselines
from rackgym.evaluation.results import Evaluation
from rackgym.luggage import Luggage
from rackgym.sim.core.files import check_format_version, read_json, write_atomically, write_json
from rackgym.sim.core.options import Options
from rackgym.terminal import log, progress
from rackgym.training.config import RunConfig
from rackgym.workers import Workers

FORMAT_VERSION = 1
SWEEP_FILE = "sweep.json"
_ONE_RUN_AT_A_TIME = threading.Lock()  # Threads of one Dask worker would share torch's generator.


class Sweep(Options):
    """What a sweep trains, and how it is evaluated."""

    format_version: int = FORMAT_VERSION
    env: str
    env_options: dict[str, Any]
    """Those of the evaluation."""
    episodes: int | None
    variants: dict[str, list[RunConfig]]
    """Each variant's runs, which differ in their seed."""
    command: str

    @classmethod
    def read(cls, folder: Path) -> "Sweep":
        """The sweep that a folder holds."""
        stored = read_json(folder / SWEEP_FILE)
        check_format_version(folder / SWEEP_FILE, stored, FORMAT_VERSION)
        return cls.parse(stored, folder / SWEEP_FILE)

    def write(self, folder: Path) -> None:
        """Store it, so that it can be resumed."""
        write_json(folder / SWEEP_FILE, self)

    def runs(self, folder: Path) -> list[tuple[str, Path, RunConfig]]:
        """Each run's variant, folder and configuration."""
        return [
            (name, folder / f"{number}-{_file_name(name)}-seed{config.seed}", config)
            for number, (name, configs) in enumerate(self.variants.items(), start=1)
            for config in configs
        ]

    def train(self, folder: Path, workers: Workers) -> None:
        """Train the runs that are missing. A run's folder appears only once it is complete."""
        runs = self.runs(folder)
        missing = [(path, config) for _, path, config in runs if not path.exists()]
        log.info("Training %d of %d runs in %s.", len(missing), len(runs), folder)
        option_sets = [config.env_options for _, config in missing]
        luggage = Luggage.pack(self.env, option_sets if workers.is_remote else [])
        finished = workers.run(_train, luggage, [(config,) for _, config in missing])
        with progress("Runs", len(runs), len(runs) - len(missing)) as show:
            for index, files in finished:
                _write_folder(missing[index][0], files)
                log.info("Finished %s.", missing[index][0].name)
                show(sum(path.exists() for _, path, _ in runs))

    def evaluate(self, folder: Path, workers: Workers) -> Evaluation:
        """One row for each variant, beside the baselines."""
        lineup: list[Contender] = fitting_baselines(self.env, self.env_options)
        for name, path, config in self.runs(folder):
            run = resolve(self.env, path)
            lineup.append(replace(run, name=f"{name}/seed{config.seed}", group=name))
        return evaluate(
            self.env, lineup, episodes=self.episodes, workers=workers, **self.env_options
        )


def _train(luggage: Luggage, config: RunConfig) -> dict[str, bytes]:
    """Runs on a worker, and returns the run folder's files."""
    from rackgym.training.session import train

    with _ONE_RUN_AT_A_TIME, tempfile.TemporaryDirectory(prefix="rackgym-") as name:
        folder = train(config, Path(name), luggage.relocate(config.env_options))
        files = (path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def _write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    draft = folder.with_name(f".{folder.name}.tmp")
    shutil.rmtree(draft, ignore_errors=True)
    for name, content in files.items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(draft / name, content)
    draft.rename(folder)


def _file_name(name: str) -> str:
    return "".join(each if each.isalnum() or each in "._" else "-" for each in name)[:80]
