"""Writes docs/reference/ENV.md for each env, from the descriptions in its source: make api"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import gymnasium as gym

from rackgym.agents.baselines import baselines_of
from rackgym.agents.policy import Baseline
from rackgym.envs.registry import REGISTRY
from rackgym.envs.report import output_options_type
from rackgym.envs.setup import make_task
from rackgym.envs.task import Task
from rackgym.sim.core.metrics import Metric
from rackgym.sim.core.options import Options, format_pairs

FOLDER = Path(__file__).with_name("reference")
SWITCHES = {
    "cluster-v0": {"estimates": "noisy", "when_full": "reject", "fragmentation_weight": 1},
    "cluster-queue-v0": {
        "priority_weight": 2,
        "quotas": "a=16",
        "cross_rack_slowdown": 1.5,
        "failures_per_1000_node_days": 5,
    },
}
"""The options that add features or metrics, each with a value that does so."""

Row = Sequence[str]


def page(env_id: str) -> str:
    """The whole text."""
    env: Any = gym.make(env_id, obs_mode="raw").unwrapped
    switched = {
        f"`{option}={value}`": make_task(env_id, {option: value})
        for option, value in SWITCHES.get(env_id, {}).items()
    }
    parts = [
        f"# {env_id}: reference",
        f"[The env's page](../{env_id}.md) explains the problem and its terms. "
        "`make api` writes this one from the code.",
        *_options(env.task),
        *_features(env.task, switched),
        *_metrics(env.task, switched),
        *_baselines(env.task, baselines_of(env_id).values()),
        *_raw(env),
    ]
    return "\n\n".join(parts) + "\n"


def _options(task: Task) -> Iterator[str]:
    yield "## Options"
    yield (
        "Each is a keyword of `gym.make`, and with hyphens a flag of the commands. "
        "`--no-NAME` turns a switch off."
    )
    yield _table(("Option", "Default", "Meaning"), _fields(task.options_type))
    if task.method_options:
        yield f"A policy may bring its own {_names(task.method_options, ' and ')}."
    yield "`rackgym simulate` also takes:"
    yield _table(("Option", "Default", "Meaning"), _fields(output_options_type(type(task))))


def _features(task: Task, switched: Mapping[str, Task]) -> Iterator[str]:
    yield "## Features"
    yield (
        "These are the columns of an observation's `candidates` and `context`, in order. "
        '"x, squashed at m" is x / (abs(x) + m).'
    )
    candidates = _with_optional(lambda each: each.candidate_features.items(), task, switched)
    yield _table(("Candidate feature", "Meaning"), candidates)
    context = _with_optional(lambda each: each.context_features.items(), task, switched)
    yield _table(("Context feature", "Meaning"), context)


def _metrics(task: Task, switched: Mapping[str, Task]) -> Iterator[str]:
    ranking = task.metrics[0]
    exceptions = [
        f" With an option such as {switch}, `{other.metrics[0].name}` does."
        for switch, other in switched.items()
        if other.metrics[0] != ranking
    ]
    yield "## Metrics"
    yield f"`{ranking.name}` ranks the policies." + "".join(exceptions)
    rows = _with_optional(lambda each: map(_metric, each.metrics), task, switched)
    yield _table(("Metric", "Better", "Meaning"), rows)


def _metric(metric: Metric) -> Row:
    meaning = metric.meaning
    if metric.geometric:
        meaning += ". Tables show its geometric mean"
    if metric.flags:
        meaning += f'. If it is ever above 0, the policy is marked "{metric.flags}"'
    return metric.name, metric.better or "neither", meaning


def _baselines(task: Task, baselines: Iterable[Baseline]) -> Iterator[str]:
    rules, settings = [], {}
    for each in baselines:
        fields = list(_fields(each.settings_type))
        shown = ", ".join(f"`{name}`{default and f' ({default})'}" for name, default, _ in fields)
        note = ". It tunes them unless you give one" if each.tune else ""
        rules.append((each.name, shown + note, each.summary))
        settings |= {(name, meaning): None for name, _, meaning in fields}
    yield "## Baselines"
    yield _table(("Name", "Settings (defaults)", "Rule"), rules)
    if settings:
        yield "Settings go in brackets after the name: `--policy 'NAME(SETTING=VALUE,...)'`."
        yield _table(("Setting", "Meaning"), settings)
    for suffix, options in task.add_ons.items():
        yield f"`NAME+{suffix}` is any policy with `{format_pairs(options)}`."


def _raw(env: Any) -> Iterator[str]:
    yield "## Raw columns"
    yield 'The tables of [`obs_mode="raw"`](../own-observations.md), with their columns in order.'
    for name, columns in env.columns.items():
        yield _table((f"`{name}`", "Meaning"), columns.items())
    yield "## Events"
    yield "All that [your own `reward=`](../own-observations.md#your-own-reward) can read."
    yield _table(("Event", "Meaning"), env.event_meanings.items())


def _with_optional(
    rows_of: Callable[[Task], Iterable[Row]], task: Task, switched: Mapping[str, Task]
) -> Iterator[Row]:
    """The default task's rows, and then those that each switch adds."""
    yield from (usual := list(rows_of(task)))
    for switch, other in switched.items():
        for *cells, meaning in (row for row in rows_of(other) if row not in usual):
            yield *cells, f"{meaning}. Only with an option such as {switch}"


def _fields(options: type[Options]) -> Iterator[Row]:
    """Name, default and meaning. A field that only changes a default inherits its meaning."""
    for name, field in options.model_fields.items():
        declared = (getattr(base, "model_fields", {}).get(name) for base in options.__mro__)
        meaning = next((each.description for each in declared if each and each.description), "")
        if meaning and (choices := _choices(field.annotation)):
            meaning += f" Choices: {_names(choices)}."
        yield name, _value(field.default), meaning


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def _value(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, int | float):
        return f"{value:.12g}"
    return f"`{format_pairs(value) if isinstance(value, dict) else value}`" if value else ""


def _names(names: Iterable[str], separator: str = ", ") -> str:
    return separator.join(f"`{name}`" for name in names)


def _table(headings: Row, rows: Iterable[Row]) -> str:
    """Each row starts with a name and ends with its meaning. Like neighbours share a line."""
    lines = [headings, ["---"] * len(headings)]
    for cells, group in groupby(rows, lambda row: row[1:]):
        names = _names(row[0] for row in group)
        if not cells[-1].strip():
            raise ValueError(f"{names} has no description in the source")
        lines.append([names, *(" ".join(cell.split()) for cell in cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for env_id in REGISTRY:
        (FOLDER / f"{env_id}.md").write_text(page(env_id), encoding="utf-8")
