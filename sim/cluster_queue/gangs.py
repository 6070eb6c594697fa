"""From a trace to the queue's jobs: each one's gang of nodes, and its priority."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rackgym.sim.cluster.inventory import Inventory
from rackgym.sim.cluster.trace import Trace
from rackgym.sim.cluster.workload import Fitted, fit_to_nodes
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError

HIGHEST_PRIORITY = 9
_QUARTILES = (0.25, 0.5, 0.75)


def as_gangs(trace: Trace, inventory: Inventory) -> Fitted:
    """A job with more GPUs than a node takes the fewest nodes, and as many GPUs on each."""
    if trace.can_span:
        asked, per_node = trace.column("num_nodes"), max(inventory.nodes["devices"].max(), 1)
        totals = {name: trace.column(name) * asked for name in ("cpu", "memory", "devices")}
        nodes = np.maximum(asked, -(-totals["devices"] // per_node))
        parts = {name: -(-total // nodes) for name, total in totals.items()}
        is_uneven = (totals["devices"] % nodes > 0) & (nodes <= len(inventory.nodes))
        note = "{} jobs' GPUs are rounded up, to be the same on each of their nodes."
        jobs = trace.jobs.assign(**parts, num_nodes=nodes)
        trace = replace(trace, jobs=jobs).noting({note: is_uneven})
    return fit_to_nodes(trace, inventory)


def priorities(trace: Trace, matter: bool) -> tuple[Array, list[str]]:
    """Each job's level, with any note on how it was found. Without one, a job has level 0."""
    text = trace.jobs.get("priority", pd.Series("", trace.jobs.index))
    numbers = pd.to_numeric(text, errors="coerce").astype(float)
    numbers = numbers.where(np.isfinite(numbers))
    if matter:
        for word in text[numbers.isna() & (text != "")]:
            raise UserError(f"{trace.name} has the priority {word[:40]!r}, which is not a number")
    if numbers.dropna().isin(range(HIGHEST_PRIORITY + 1)).all():
        levels, notes = numbers.fillna(0).to_numpy(int), []
    else:
        known = numbers.iloc[: trace.split()["train"].stop].dropna()
        edges = _quartiles(known if len(known) else numbers.dropna())
        limits = ", ".join(f"{edge:,.10g}" for edge in edges)
        notes = [f"A job's priority counts one step for each of these that it exceeds: {limits}."]
        levels = edges.searchsorted(numbers.fillna(-np.inf))
    if matter and levels.min() == levels.max():
        raise UserError(
            f"priority_weight has no effect: {trace.name} has no priorities that differ"
        )
    return levels, notes * matter


def _quartiles(numbers: pd.Series) -> Array:
    """Each is one of the numbers, and below the highest, so that this exceeds it however common."""
    runner_up = np.unique(numbers)[-2:][0]
    return np.unique(np.minimum(np.quantile(numbers, _QUARTILES, method="lower"), runner_up))
