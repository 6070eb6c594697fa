"""A user's workflow file, and a folder of profiles as StreamWise stores them."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import Options
from rackgym.sim.io.inputs import read_text, read_toml
from rackgym.sim.io.tables import Table, parse_table, possible_headers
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
    return WorkflowFile(workflow, catalog, set(map(catalog.gpu_name, [*header.gpus, *profiled])))


def read_profiles(folder: Path, catalog: Catalog) -> Profiles:
    """Every `latency_<model>_<gpu>.csv` in a folder, each with its power file."""
    files = _profile_files(folder)
    profiles: dict[str, dict[str, Profile]] = {}
    for stem, path in files.items():
        if stem.startswith("latency_"):
            model, gpu = _model_and_gpu(stem.removeprefix("latency_"), path, catalog)
            found, decoder = _read_latencies(path, model), f"{model}_vae_{gpu.lower()}"
            if f"power_{decoder}" in files and f"latency_{decoder}" not in files and len(found) < 2:
                raise UserError(f"{path} has no column vae_time, though the decoder has a power")
            idle_w = catalog.gpus[gpu].idle_w
            for name, values in found.items():
                if name == "others" and f"power_others_{gpu.lower()}" not in files:
                    values["power_w"] = [idle_w] * len(values["devices"])
                else:
                    values |= _read_powers(folder, files, name, gpu, idle_w, values)
                profiles.setdefault(name, {})[gpu] = Profile.parse(values, path)
    if not profiles:
        raise UserError(f"{folder} has no file named latency_<model>_<gpu>.csv")
    return profiles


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


def _read_latencies(path: Path, model: str) -> dict[str, dict[str, Any]]:
    """The model's latencies, and its decoder's if the table has them."""
    table, devices, column = _read_by_width(path, _LATENCY_COLUMNS, "first_scene_time", "vae_time")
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


def _read_powers(
    folder: Path,
    files: dict[str, Path],
    model: str,
    gpu: str,
    idle_w: float,
    latencies: dict[str, Any],
) -> dict[str, list[float]]:
    sources = {"power_w": model}
    if "first_latency_s" in latencies:
        sources = {"power_w": f"{model}_per_scene", "first_power_w": f"{model}_first_scene"}
    powers = {}
    for field, source in sources.items():
        stem = f"power_{source}_{gpu.lower()}"
        if stem not in files:
            raise UserError(f"profile {model!r} has no power on {gpu}: {folder} lacks {stem}.csv")
        table, devices, column = _read_by_width(files[stem], ("power_watts",))
        is_low = table.numbers(column) < idle_w
        is_unclear = is_low & table.cells[column].str.fullmatch(_POINT_AND_THREE_DIGITS)
        table.refuse(is_unclear, column, "is below the idle power; write thousands without a point")
        watts = dict(zip(devices, _figures(table, column), strict=True))
        for width in set(latencies["devices"]) - set(devices):
            raise UserError(f"{files[stem]} has no row for {width} GPUs")
        powers[field] = [watts[width] for width in latencies["devices"]]
    return powers


def _read_by_width(
    path: Path, value_columns: tuple[str, ...], *optional: str
) -> tuple[Table, list[int], str]:
    """A table in order of width, its widths, and which of the `value_columns` it has."""
    text = read_text(path, MAX_PROFILE_BYTES)
    headings = {name for _, _, names in possible_headers(text) for name in names}
    width, value = (
        next((name for name in choices if name in headings), choices[0])
        for choices in (_WIDTH_COLUMNS, value_columns)
    )
    table = parse_table(path, text, (width, value), optional)
    devices = table.integers(width, low=1, high=MAX_GPUS)
    table.refuse(table.cells.assign(key=devices).duplicated("key"), width, "is there twice")
    return Table(path, table.cells.iloc[devices.argsort()]), sorted(devices.tolist()), value


def _figures(table: Table, column: str) -> list[float]:
    return list(table.numbers(column, low=1e-9, high=1e9).tolist())
