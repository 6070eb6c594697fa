"""What a table must say about its rows: how each ran, and how each was trained."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rackgym.agents.own_code import short_name
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.results import Row
from rackgym.evaluation.validations import training_of
from rackgym.sim.core.streams import Split


def explain_rows(rows: Sequence[Row], setup: EnvSetup, split: Split) -> None:
    """Add each row's flags and notes."""
    methods = [row.specs[0].options_in(setup) for row in rows]
    shown = [
        option
        for option in setup.task_type.method_options
        if any(option in method.changed() for method in methods)
    ]
    is_tuned_here = np.isin(setup.job_keys([split]), setup.job_keys(["train"])).any()
    for row, method in zip(rows, methods, strict=True):
        first = row.specs[0]
        in_force = {option: getattr(method, option) for option in shown}
        unnamed = row.add_ons.keys() - {*first.add_on, "search"}
        in_force |= {option: row.add_ons[option] for option in unnamed}
        if in_force:
            row.notes.append(f"played with {_spelled(in_force)}")
        if first.search:
            row.notes.append(f"searches {first.search.budget:,} steps in each episode")
        if first.tuned_settings is not None:
            where = "these very jobs" if is_tuned_here else "training episodes"
            row.notes.append(f"tuned on {where} to {_spelled(first.tuned_settings)}")
        if len(row.specs) > 1:
            row.notes.append(f"{len(row.specs)} runs; intervals cover training seeds and episodes")
        if first.is_oracle:
            row.flags.append("oracle")
            row.notes.append("reads what no scheduler could know, so no row is compared with it")
        if row.jobs_trained_on:
            row.flags.append("trained on these jobs")
        if first.metadata:
            _explain_training(row, setup)


def _explain_training(row: Row, setup: EnvSetup) -> None:
    runs = [member.metadata for member in row.specs if member.metadata]
    metadata, given = runs[0], setup.options.changed()
    if not any(each.steps for each in runs):
        row.flags.append("teacher, unchanged" if metadata.teacher else "untrained")
    for spec in row.specs:
        if (training := training_of(spec)) and not training[1]:
            who = spec.name.removeprefix(f"{row.name}/") if len(runs) > 1 else "it"
            row.notes.append(f"{who} did not finish training")
    trained, method_options = metadata.env_options | metadata.method, setup.task_type.method_options
    own = (*method_options, *row.specs[0].add_on)
    differences = {
        option: _short(trained.get(option, "default"))
        for option in type(setup.options).model_fields
        if option not in own and trained.get(option) != given.get(option)
    }
    if network := metadata.network:
        reads = " on raw observations" * (network.obs_mode == "raw")
        row.notes.append(f"the network {short_name(network.name)}{reads}")
    if metadata.reward:
        row.notes.append(f"trained for the reward {short_name(metadata.reward)}")
    if metadata.family:
        row.notes.append(f"trained on a family of {len(metadata.family):,} workloads")
    elif differences:
        row.notes.append(f"trained with {_spelled(differences)}")
    row.flags += [
        f"{option}={metadata.method[option]}, as trained"
        for option, value in setup.stated_options().items()
        if option in method_options and metadata.method.get(option, value) != value
    ]


def _spelled(options: Any) -> str:
    return ", ".join(f"{name}={value}" for name, value in options.items())


def _short(value: Any) -> Any:
    if isinstance(value, list):
        return " ".join(str(_short(each)) for each in value)
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
