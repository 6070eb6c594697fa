"""Evaluations as Markdown."""

import math
import platform
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

from rackgym.evaluation.results import Evaluation, Row
from rackgym.evaluation.sentences import figure, listed
from rackgym.evaluation.statistics import Comparison, Estimate
from rackgym.evaluation.tables import heading, interval
from rackgym.sim.core.metrics import RETURN

Column = tuple[str, Callable[[Evaluation], str]]
"""A heading, and what makes a workload's cell."""

_BASELINES_SHOWN = 3
_LABELS = {  # Any other metric goes by its own name.
    "allocation_pct": "GPUs allocated, %",
    "batch_changes": "Batch changes",
    "breach_time_pct": "Time in breach, %",
    "cost_usd": "Cost, $",
    "excess_kwh": "Energy over the limit, kWh",
    "fragmented_pct": "GPUs fragmented, %",
    "large_job_mean_wait_s": "Large jobs' wait, s",
    "long_job_mean_wait_s": "Long jobs' wait, s",
    "makespan": "Makespan",
    "max_wait_s": "Longest wait, s",
    "mean_bsld": "Slowdown",
    "mean_delay_s": "Jobs' delay, s",
    "mean_wait_s": "Mean wait, s",
    "p99_wait_s": "p99 wait, s",
    "peak_memory": "Peak memory",
    "point_changes": "Changes of setting",
    "preemptions_per_job": "Pre-emptions per job",
    "return": "Return",
    "score": "Score",
    "service_pct": "Service, %",
    "slo_miss_pct": "Deadlines missed, %",
    "tokens_pct": "Tokens served in time, %",
    "tokens_per_s": "Tokens/s",
    "violation_pu_s": "Voltage violation, pu·s",
    "violation_time_s": "Time in violation, s",
    "worst_model_pct": "Worst model's tokens, %",
}


def markdown(caption: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table under its caption."""
    lines = (f"| {' | '.join(cells)} |" for cells in (headings, ["---"] * len(headings), *rows))
    return "\n".join([caption, "", *lines])


def label(metric: str, *, unit: bool = True) -> str:
    """A metric in plain words."""
    words = _LABELS.get(metric, f"`{metric}`")
    return words if unit else words.split(",")[0]


def gain(comparison: Comparison | None, sign: int) -> str:
    """Such as `+1.92 ± 0.61 %, better`. `sign` is -1 for a metric in which lower is better."""
    if comparison is None or comparison.change is None:
        return ""
    mean, *ends = (100 * sign * each + 0.0 for each in comparison.change)  # Adding 0 turns -0 to 0.
    verdict = comparison.verdict.replace("unclear", "undecided")
    size = interval(Estimate(mean, *sorted(ends)), sign="+")
    return f"{size} %, {verdict if comparison.has_interval else 'no verdict'}"


def best_baseline(result: Evaluation) -> str:
    """The best that breaks no rule, and has no suffix such as `+search`."""
    return _plain_baselines(result)[0].name


def _plain_baselines(result: Evaluation) -> list[Row]:
    return [row for row in result.rows if row.kind == "baseline" and not (row.flags or row.add_ons)]


def gain_of(result: Evaluation, policy: str, over: str = "", metric: str | None = None) -> str:
    """By default over the best baseline, in the ranking metric."""
    comparison = result.compare(policy, over or best_baseline(result), metric)
    return gain(comparison, result.metric(metric).sign)


def gain_column(policy: str, over: str = "") -> Column:
    """For `by_workload`."""
    title = f"`{policy}`" + f" over `{over}`" * bool(over)
    return title, lambda result: gain_of(result, policy, over)


def by_workload(results: Mapping[str, Evaluation], columns: Sequence[Column]) -> str:
    """One row for each workload: its best baseline, and then the columns."""
    first = next(iter(results.values()))
    played = [{f"`{row.name}`" for row in _plain_baselines(each)} for each in results.values()]
    caption = f"The baselines {listed(sorted(set.intersection(*played)))} play in every row."
    headings = ["Workload", "Episodes", "Best baseline", f"Its {_lower(label(first.ranking.name))}"]
    rows = []
    for workload, result in results.items():
        best = best_baseline(result)
        mean = figure(result.estimate(best).mean)
        cells = (cell(result) for _, cell in columns)
        rows.append([workload, str(result.num_episodes), f"`{best}`", mean, *cells])
    return markdown(caption, [*headings, *(title for title, _ in columns)], rows)


def by_policy(result: Evaluation, metrics: Sequence[str], also: Collection[str] = ()) -> str:
    """One row for each learned policy, for the best few baselines, and for those in `also`."""
    best, ranking = best_baseline(result), result.ranking
    shown = {*also, *(row.name for row in _plain_baselines(result)[:_BASELINES_SHOWN])}
    has_untrained = any(row.untrained for row in result.rows)
    headings = ["Policy", label(ranking.name), f"Gain over `{best}`", *map(label, metrics)]
    rows, tuned = [], []
    for row in result.rows:
        if row.kind == "baseline" and row.name not in shown and not row.add_ons:
            continue
        estimate = result.estimate(row.name)
        cells = [
            f"`{row.name}`{row.label.removeprefix(row.name)}",
            figure(estimate.mean) if ranking.geometric else interval(estimate),
            gain_of(result, row.name) if row.name != best else "",
            *(_mean_marked_if_worse(result, row.name, metric) for metric in metrics),
        ]
        rows.append(cells + [gain(result.against_untrained(row), ranking.sign)] * has_untrained)
        tuned += [f"`{row.name}` was {note}." for note in row.notes if note.startswith("tuned")]
    command = f"`{result.command}`\n\n" * bool(result.command)
    caption = "\n".join([f"{command}{heading(result).split(': ')[1]}.", *tuned])
    return markdown(caption, headings + ["Gain over itself untrained"] * has_untrained, rows)


def _mean_marked_if_worse(result: Evaluation, policy: str, metric: str) -> str:
    mean = result.estimate(policy, metric).mean
    text = "" if math.isnan(mean) else figure(mean)
    is_worse = result.compare(policy, best_baseline(result), metric).verdict == "worse"
    return f"**{text}**" if is_worse else text


def headline(result: Evaluation, policy: str, workload: str = "", also_over: str = "") -> str:
    """The env's row in the headline table."""
    best, worse = best_baseline(result), []
    for metric in result.metrics[1:]:
        comparison = result.compare(policy, best, metric.name)
        if metric.better and metric != RETURN and comparison.verdict == "worse":
            size = f" by {abs(comparison.change.mean) * 100:.1f} %" if comparison.change else ""
            worse.append(label(metric.name, unit=False) + size)
    gains = gain_of(result, policy)
    if also_over:
        gains += f". Over `{also_over}`: {gain_of(result, policy, also_over)}"
    cells = (
        f"[`{result.env}`]({result.env}.md){workload and ', '}{workload}",
        label(result.ranking.name, unit=False),
        f"`{best}`",
        f"`{policy}`",
        gains,
        "; ".join([*worse[:1], *map(_lower, worse[1:])]) or "No other metric, measurably",
    )
    return f"| {' | '.join(cells)} |"


def _lower(words: str) -> str:
    return words if words.startswith("GPU") else words[0].lower() + words[1:]


def timed_on() -> str:
    """A sentence that names this machine's processor."""
    details = Path("/proc/cpuinfo")
    named = details.exists() and re.search(r"model name\s*: (.+)", details.read_text())
    return f"Times are on one core ({named[1] if named else platform.machine()})."
