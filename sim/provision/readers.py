"""A user's workflow file, and a folder of profiles as StreamWise stores them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import Options
from rackgym.sim.io.columns import parse_columns
from rackgym.sim.io.inputs import read_text, read_toml
from rackgym.sim.io.notes import counted
from rackgym.sim.io.tables import Table
from rackgym.sim.provision.embedded import WorkflowName, embedded_workflows
from rackgym.sim.provision.workflow import MAX_GPUS, Catalog, Gpu, Profile, Profiles, Workflow

MAX_PROFILE_BYTES = 2**20
_WIDTH_COLUMNS = ("world_size", "tp")
_LATENCY_COLUMNS = ("avg_steps_time", "per_scene_time", "time")
_POINT_AND_THREE_DIGITS = r"\d{1,3}\.\d{3}"


class _Header(Options):
    """What a workflow file holds besides the workflow."""

    format_version: Literal[1] = 1
    base: WorkflowName | None = None
    gpus: dict[str, dict[str, Any]] = {}
    profiles: dict[str, dict[str, Profile]] = {}


class WorkflowFile(NamedTuple):
    """A workflow, and the catalog with the file's additions."""

    workflow: Workflow
    catalog: Catalog
    named_gpus: set[str]
    """The GPU types that the file mentions."""
    notes: list[str]


def read_workflow(path: Path, catalog: Catalog) -> WorkflowFile:
    """Read a TOML file, whose GPUs and profiles go on top of `catalog`."""
    content = read_toml(path)
    header = _Header.parse({k: content.pop(k) for k in _Header.model_fields if k in content}, path)
    base = embedded_workflows()[header.base].model_dump() if header.base else {}
    workflow = Workflow.parse(base | content, path)
    gpus = dict(catalog.gpus)
    for spelling, values in header.gpus.items():
        name = next((known for known in gpus if known.lower() == spelling.lower()), spelling)
        earlier = gpus[name].model_dump() if name in gpus else {}
        gpus[name] = Gpu.parse(earlier | values, f"{path}: gpus.{spelling}")
    try:
        catalog = Catalog(gpus, catalog.profiles).with_profiles(header.profiles)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    profiled = [gpu for name in workflow.profile_names for gpu in header.profiles.get(name, ())]
    named_gpus = set(map(catalog.gpu_name, [*header.gpus, *profiled]))
    return WorkflowFile(
        workflow, catalog, named_gpus, idle_notes(path, header.profiles, [workflow])
    )


def idle_notes(source: Path, profiles: Profiles, workflows: Iterable[Workflow]) -> list[str]:
    """A sentence on the profiles that no stage runs, as with a misspelt name, if there are any."""
    run = {name for workflow in workflows for name in workflow.profile_names}
    idle = [name for name in profiles if name not in run]
    return [f"{source.name}: no stage runs {counted('profile', idle)}."] if idle else []


class ProfileFolder:
    """Every `latency_<model>_<gpu>.csv` in a folder, each with its power file."""

    def __init__(self, folder: Path, catalog: Catalog) -> None:
        self.profiles: dict[str, dict[str, Profile]] = {}
        self._folder, self._files = folder, _profile_files(folder)
        self._unread_columns: dict[Path, list[str]] = {}
        self._unread_rows: list[str] = []
        self._at_idle_power: list[str] = []
        for stem, path in self._files.items():
            if stem.startswith("latency_"):
                model, gpu = _model_and_gpu(stem.removeprefix("latency_"), path, catalog)
                self._add(path, model, gpu, catalog.gpus[gpu].idle_w)
        if not self.profiles:
            raise UserError(f"{folder} has no file named latency_<model>_<gpu>.csv")

    @property
    def notes(self) -> list[str]:
        """Sentences about what was left unused or assumed."""
        files = [path.name for path in self._files.values() if path not in self._unread_columns]
        columns = dict.fromkeys(name for names in self._unread_columns.values() for name in names)
        findings = (
            ("no use is made of", "table", files),
            ("no use is made of", "column", columns),
            ("there is no latency for", "power row", self._unread_rows),
            ("idle power is assumed for", "profile", self._at_idle_power),
        )
        return [
            f"{self._folder.name}: {finding} {counted(noun, names)}."
            for finding, noun, names in findings
            if names
        ]

    def _add(self, path: Path, model: str, gpu: str, idle_w: float) -> None:
        found, decoder = self._latencies(path, model), f"{model}_vae_{gpu.lower()}"
        files = self._files
        if f"power_{decoder}" in files and f"latency_{decoder}" not in files and len(found) < 2:
            raise UserError(f"{path} has no column vae_time, though the decoder has a power")
        for name, values in found.items():
            if name == "others" and f"power_others_{gpu.lower()}" not in files:
                values["power_w"] = [idle_w] * len(values["devices"])
                self._at_idle_power.append(f"others on {gpu}")
            else:
                values |= self._powers(name, gpu, idle_w, values)
            self.profiles.setdefault(name, {})[gpu] = Profile.parse(values, path)

    def _latencies(self, path: Path, model: str) -> dict[str, dict[str, Any]]:
        """The model's latencies, and its decoder's if the table has them."""
        table, devices, column = self._by_width(
            path, _LATENCY_COLUMNS, "first_scene_time", "vae_time"
        )
        found = {model: {"devices": devices, "latency_s": _figures(table, column)}}
        if "first_scene_time" in table:
            found[model]["first_latency_s"] = _figures(table, "first_scene_time")
        elif column == "per_scene_time":
            raise UserError(f"{path} has no column first_scene_time")
        if "vae_time" in table:
            if devices[0] != 1:
                raise UserError(f"{path} has no row for 1 GPU, which gives the decoder's vae_time")
            decoder = _figures(Table(path, table.cells[:1]), "vae_time")
            found[f"{model}_vae"] = {"devices": [1], "latency_s": decoder}
        return found

    def _powers(
        self, model: str, gpu: str, idle_w: float, latencies: dict[str, Any]
    ) -> dict[str, list[float]]:
        folder, files = self._folder, self._files
        sources = {"power_w": model}
        if "first_latency_s" in latencies:
            sources = {"power_w": f"{model}_per_scene", "first_power_w": f"{model}_first_scene"}
        powers = {}
        for field, source in sources.items():
            stem = f"power_{source}_{gpu.lower()}"
            if stem not in files:
                raise UserError(
                    f"profile {model!r} has no power on {gpu}: {folder} lacks {stem}.csv"
                )
            table, devices, column = self._by_width(files[stem], ("power_watts",))
            is_low = table.numbers(column) < idle_w
            is_unclear = is_low & table.cells[column].str.fullmatch(_POINT_AND_THREE_DIGITS)
            table.refuse(
                is_unclear, column, "is below the idle power; write thousands without a point"
            )
            is_tiny = table.numbers(column) < idle_w / 10
            table.refuse(is_tiny, column, "is far below one GPU's idle power; write watts")
            watts = dict(zip(devices, _figures(table, column), strict=True))
            for width in set(latencies["devices"]) - set(devices):
                raise UserError(f"{files[stem]} has no row for {width} GPUs")
            spare = [width for width in devices if width not in latencies["devices"]]
            self._unread_rows += [f"{source} on {width} {gpu}" for width in spare]
            powers[field] = [watts[width] for width in latencies["devices"]]
        return powers

    def _by_width(
        self, path: Path, value_columns: tuple[str, ...], *optional: str
    ) -> tuple[Table, list[int], str]:
        """A table in order of width, its widths, and which of the `value_columns` it has."""
        text = read_text(path, MAX_PROFILE_BYTES)
        groups = _WIDTH_COLUMNS, value_columns
        table, self._unread_columns[path] = parse_columns(path, text, groups, optional)
        width, value = (next(name for name in group if name in table) for group in groups)
        devices = table.integers(width, low=1, high=MAX_GPUS)
        table.refuse(table.cells.assign(key=devices).duplicated("key"), width, "is there twice")
        return Table(path, table.cells.iloc[devices.argsort()]), sorted(devices.tolist()), value


def _profile_files(folder: Path) -> dict[str, Path]:
    """The folder's tables, by their names in lower case without suffix and `_mapping`."""
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise UserError(f"cannot read the profile folder {folder}: {error.strerror}") from None
    files: dict[str, Path] = {}
    for path in paths:
        name = Path(path.name.lower().removesuffix(".gz"))
        if name.suffix in (".csv", ".tsv"):
            stem = name.stem.replace("_mapping_", "_")
            if files.setdefault(stem, path) != path:
                raise UserError(f"{files[stem]} and {path.name} hold the same profile; keep one")
    return files


def _model_and_gpu(stem: str, path: Path, catalog: Catalog) -> tuple[str, str]:
    for gpu in sorted(catalog.gpus, key=len, reverse=True):
        if stem.endswith(suffix := f"_{gpu.lower()}"):
            return stem.removesuffix(suffix), gpu
    raise UserError(
        f"{path}: unknown GPU type {stem.rpartition('_')[2]!r}; declare it in a workflow file"
    )


def _figures(table: Table, column: str) -> list[float]:
    return list(table.numbers(column, low=1e-9, high=1e9).tolist())
