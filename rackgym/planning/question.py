"""What is asked, and the env under each value of the option, always with the same jobs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rackgym.agents.contender import resolve_group
from rackgym.agents.policy_spec import PolicySpec
from rackgym.envs.planning import Search, findable, same_demand
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.leaks import trained_jobs
from rackgym.evaluation.lineup import fitting_baselines, named_lineup
from rackgym.planning.targets import Target
from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.core.metrics import Metric
from rackgym.sim.core.options import as_flags
from rackgym.sim.core.streams import SPLITS


@dataclass(frozen=True)
class Question:
    """Checked, and with its files read."""

    reference: EnvSetup
    """The user's options, and those that the question adds. Its demand holds at every value."""
    lineup: Sequence[PolicySpec]
    option: str
    search: Search
    targets: Sequence[Target]
    metrics: Mapping[str, Metric]
    """Those that the targets and the cost name."""
    may_skip: bool
    """False where the user listed the values."""
    is_exact: bool
    """Whether it asks what a given log needed, so that no interval is called for."""
    notes: Sequence[str]

    def setup_at(self, value: Any) -> EnvSetup:
        """The env with that value."""
        changes = {self.option: value}
        return self.reference.varied(changes | (same_demand(self.reference, changes) or {}))


def pose(
    setup: EnvSetup,
    policies: Sequence[str],
    option: str,
    targets: Sequence[Target],
    values: Sequence[str] = (),
) -> Question:
    """The question for these policies; by default the first baseline. `values` are best first."""
    specs = [spec for each in policies for spec in resolve_group(setup.env_id, each)]
    stretch, notes = _stretch_of_log(setup, specs)
    setup = setup.varied(stretch)
    is_exact = bool(stretch) and setup.samples("evaluate") is not None
    search = _search(setup, option, values)
    if fixed := {n: v for n, v in search.fixed.items() if n not in setup.options.model_fields_set}:
        setup = setup.varied(fixed)
        search = _search(setup, option, values)
        notes.append(f"Every value is played with {' '.join(as_flags(fixed))}.")
    held = same_demand(setup, {option: search.values[-1]})
    if held is None:
        raise UserError(f"here the jobs change with {option}, so its values cannot be compared")
    if held:
        basis = setup.task().describe()[0]
        notes.append(f"Jobs arrive alike at every {option}, at the rate that is set for {basis}")
    metrics = {metric.name: metric for metric in setup.task().metrics}
    named = [target.metric for target in targets]
    for name in set(named) - metrics.keys():
        raise unknown(f"{setup.env_id} metric", name, metrics)
    if search.guards and not set(search.guards) & set(named):
        raise UserError(
            "here a target can be met by turning work away, so add one for "
            + " or ".join(search.guards)
        )
    shown = {name: metrics[name] for name in (*named, search.cost) if name}
    lineup = named_lineup(setup, specs or fitting_baselines(setup)[:1])
    return Question(setup, lineup, option, search, targets, shown, not values, is_exact, notes)


def _search(setup: EnvSetup, option: str, values: Sequence[str]) -> Search:
    options, declared = type(setup.options).model_fields, findable(setup.task_type)
    if option not in options:
        raise unknown(f"{setup.env_id} option", option, declared or options)
    if option not in declared and not values:
        known = f"; without them it finds {', '.join(declared)}" * bool(declared)
        raise UserError(f"to find {option} in {setup.env_id}, list its --values, best first{known}")
    search = declared[option](setup) if option in declared else Search(f"best {option}", [])
    search = replace(search, roomiest=search.roomiest or search.values[-1:])
    if not values:
        return search
    parsed = [setup.options.replace(**{option: value}).portable()[option] for value in values]
    typed = [v if isinstance(p, dict | list) else p for p, v in zip(parsed, values, strict=True)]
    typed = list(dict.fromkeys(typed))
    if option in declared and not search.cost:  # Its order is known, however they were listed.
        typed.sort(reverse=search.values[0] > search.values[-1])
    return replace(
        search, values=typed, roomiest=search.roomiest or typed, neighbours=None, note=""
    )


def _stretch_of_log(
    setup: EnvSetup, specs: Sequence[PolicySpec]
) -> tuple[dict[str, Any], list[str]]:
    """The options that play a log as one episode, unless the user chose a stretch or windows."""
    chosen = [getattr(setup.options, name, 0) for name in ("first_job", "num_jobs")]
    if setup.workload is None or setup.samples("evaluate") is None or chosen != [None, None]:
        return {}, []
    logged, held_out = setup.job_keys(SPLITS), setup.workload.job_keys("evaluate")
    if np.isin(logged, held_out).all():
        return {}, []
    trained = [spec.name for spec in specs if np.isin(trained_jobs(spec, setup), logged).any()]
    if not trained:
        return {"first_job": 0}, ["The log is played whole."]
    note = f"As {', '.join(trained)} trained on this log, only its last fifth is played."
    return {"num_jobs": len(held_out)}, [note]
