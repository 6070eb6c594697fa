"""An evaluation as rows of text, for the terminal, the report and papers."""

import io
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from rackgym.evaluation.layout import Cell, Grid, for_a_terminal
from rackgym.evaluation.results import Evaluation, Row
from rackgym.evaluation.sentences import listed
from rackgym.evaluation.statistics import FEWEST_SAMPLES, Comparison, Estimate
from rackgym.sim.core.metrics import RETURN, Metric

_VERDICT_STYLES = {"better": "green", "worse": "red"}
_DASH = "-"
_MOST_IN_A_TITLE = 3


def ranked(evaluation: Evaluation) -> Grid:
    """The ranking metric, and how each policy compares with the best baseline."""
    ranking = evaluation.ranking
    headings = ["policy", ranking.name, "against", "paired difference", "ratio", "verdict"]
    rows = [
        [
            Cell(row.label),
            Cell(interval(evaluation.estimate(row.name), ranking)),
            *_comparison_cells(evaluation.against_rival(row), ranking),
            Cell(_significant(row.decision_ms, 2)),
        ]
        for row in evaluation.rows
    ]
    title = f"Ranked by {ranking.name} ({ranking.better} is better)"
    return _without_empty_columns(Grid(title, [*headings, "decision ms"], rows))


def other_metrics(evaluation: Evaluation) -> Grid:
    """Every further metric that is not always zero, marked by its paired verdict."""
    metrics = [
        metric
        for metric in evaluation.metrics[1:]
        if metric == RETURN or any(row.values(metric.name).any() for row in evaluation.rows)
    ]
    rows = [
        [Cell(row.label), *(_metric_cell(evaluation, row, metric) for metric in metrics)]
        for row in evaluation.rows
    ]
    return Grid("Other metrics", ["policy", *(metric.name for metric in metrics)], rows)


def learning(evaluation: Evaluation) -> Grid:
    """What training changed, for each learned policy."""
    rows = []
    for row in evaluation.rows:
        if gain := evaluation.against_untrained(row):
            metadata, agreement = row.specs[0].metadata, evaluation.agreement(row)
            teacher = metadata.teacher if metadata and metadata.teacher else _DASH
            agreed = interval(agreement) if agreement else _DASH
            cells = _comparison_cells(gain, evaluation.ranking)[1:]
            rows.append([Cell(row.label), *cells, Cell(teacher), Cell(agreed)])
    headings = ["policy", "paired difference", "ratio", "verdict", "teacher", "agreement %"]
    return _without_empty_columns(Grid("Against the untrained policy", headings, rows))


def grids(evaluation: Evaluation) -> list[Grid]:
    """All the tables that have something to show."""
    every = (ranked(evaluation), other_metrics(evaluation), learning(evaluation))
    return [grid for grid in every if grid.rows and len(grid.headings) > 1]


def sentences(evaluation: Evaluation) -> list[Cell]:
    """One for each policy: the user's own first and the baselines last."""
    cells = []
    for row in sorted(evaluation.rows, key=_interest, reverse=True):
        comparison = evaluation.against_rival(row)
        cells.append(Cell(evaluation.sentence(row.name), comparison.verdict if comparison else ""))
    return cells


def footnotes(evaluation: Evaluation) -> list[str]:
    """What a reader should know about single rows and metrics. Rows with the same note share it."""
    noted = defaultdict(list)
    for row in evaluation.rows:
        for note in row.notes:
            noted[note].append(row.name)
    lines = [f"{', '.join(names)}: {note}." for note, names in noted.items()]
    if pooled := ", ".join(metric.name for metric in evaluation.pooled):
        lines.append(
            f"{pooled}: of all windows together, but compared window by window. The other figures "
            "are means for a window."
        )
    return lines


def title(evaluations: Sequence[Evaluation]) -> str:
    """What tells one report from another, as in `grid-v0: mine against 4 baselines`."""
    if len(evaluations) > 1:
        return f"Policies compared in {_few([each.env for each in evaluations], 'envs')}"
    (evaluation,) = evaluations
    rows = sorted(evaluation.rows, key=_interest, reverse=True)
    policies = _few([row.name for row in rows if row.kind != "baseline"], "policies")
    baselines = _few([row.name for row in rows if row.kind == "baseline"], "baselines")
    return f"{evaluation.env}: {' against '.join(filter(None, (policies, baselines)))}"


def _few(names: Sequence[str], plural: str) -> str:
    return listed(names) if len(names) <= _MOST_IN_A_TITLE else f"{len(names)} {plural}"


def reference(evaluation: Evaluation) -> str:
    """Which row the others are compared with, and why that one."""
    compared = [found for row in evaluation.rows if (found := evaluation.against_rival(row))]
    rows = [evaluation.row(name) for name in dict.fromkeys(each.against for each in compared)]
    if not rows:
        return ""
    names = " or ".join(row.name for row in rows)
    if any(row.kind != "baseline" or row.flags for row in rows):
        has_baselines = any(row.kind == "baseline" for row in evaluation.rows)
        lack = "Every baseline here is marked" if has_baselines else "No baseline was evaluated"
        return f"{lack}, so the others are compared with {names}, which has the best mean."
    alike = " that runs with the same options" * (len(rows) > 1)
    return f"Each policy is compared with the best baseline{alike}: {names}."


def heading(evaluation: Evaluation) -> str:
    """One line that says what was compared."""
    count, samples = evaluation.num_episodes, evaluation.num_samples
    if evaluation.windows is None:
        played, is_enough = f"{count} paired episode{'s' * (count > 1)}", count > 1
    else:
        played, is_enough = f"{count} disjoint window{'s' * (count > 1)}", samples >= FEWEST_SAMPLES
    merged = f", which backlogs merge into {samples}" * (samples < count)
    intervals = "with 95 % intervals" if is_enough else "too few for intervals"
    return f"{evaluation.env}: {played}{merged}, {intervals}"


def show_sentences(evaluation: Evaluation, console: Console) -> None:
    """Print them so that the user's own policy comes last, next to the prompt."""
    for row in sorted(evaluation.rows, key=_interest, reverse=True)[::-1]:
        style = "" if row.kind == "baseline" else "bold"
        console.print(evaluation.sentence(row.name), style=style, soft_wrap=True)


def _interest(row: Row) -> tuple[bool, bool]:
    return row.kind != "baseline", row.kind == "user" or row.specs[0].source is not None


def show(evaluation: Evaluation, console: Console) -> None:
    """Print the tables."""
    console.print(heading(evaluation), style="bold")
    show_grids(grids(evaluation), footnotes(evaluation), console)


def show_grids(shown: Sequence[Grid], notes: Sequence[str], console: Console) -> None:
    """Print tables, and the notes under them."""
    for grid in shown:
        for part in for_a_terminal(grid, console.width):
            table = Table(title=part.title, title_justify="left", box=box.SIMPLE_HEAD, padding=0)
            for index, name in enumerate(part.headings):
                table.add_column(name, justify="right" if index else "left", overflow="fold")
            for cells in part.rows:
                styled = (
                    console.render_str(c.text, style=_VERDICT_STYLES.get(c.verdict, ""))
                    for c in cells
                )
                table.add_row(*styled)
            table.padding = (0, 1, 0, 0)
            console.print(table)
    for line in notes:
        console.print(line, soft_wrap=True)


def as_text(evaluation: Evaluation) -> str:
    """The tables as plain text."""

    def show_all(console: Console) -> None:
        show(evaluation, console)
        console.print()
        show_sentences(evaluation, console)

    return plain_text(show_all)


def plain_text(show_on: Callable[[Console], None]) -> str:
    """What it prints, without colours."""
    console = Console(file=io.StringIO(), width=200, markup=False, highlight=False, emoji=False)
    with console.capture() as text:
        show_on(console)
    return text.get()


def interval(estimate: Estimate, metric: Metric | None = None, sign: str = "") -> str:
    """`12.3 ± 0.4`, to the precision that the interval supports."""
    mean, low, high = estimate
    if not math.isfinite(mean):
        return _DASH if math.isnan(mean) else str(mean)
    margin = (high - low) / 2
    if not margin > 1e-9 * abs(mean):
        return "+" * (bool(sign) and mean > 0) + _significant(mean, 4)
    decimals = max(0, 1 - math.floor(math.log10(margin)))
    if (metric and metric.geometric) or not math.isclose(high - mean, margin, rel_tol=0.01):
        return "{} [{}, {}]".format(*(f"{each:{sign},.{decimals}f}" for each in estimate))
    return f"{mean:{sign},.{decimals}f} ± {margin:,.{decimals}f}"


def _significant(value: float, digits: int) -> str:
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def _comparison_cells(comparison: Comparison | None, metric: Metric) -> list[Cell]:
    if comparison is None:
        return [Cell(_DASH)] * 4
    difference = _DASH if metric.geometric else interval(comparison.difference, sign="+")
    ratio = interval(comparison.ratio, metric) if comparison.ratio else _DASH
    verdict = Cell(comparison.verdict if comparison.has_interval else "none", comparison.verdict)
    return [Cell(comparison.against), Cell(difference), Cell(ratio), verdict]


def _metric_cell(evaluation: Evaluation, row: Row, metric: Metric) -> Cell:
    comparison = evaluation.against_rival(row, metric.name) if metric.better else None
    text = interval(evaluation.estimate(row.name, metric.name), metric)
    return Cell(text, comparison.verdict if comparison else "")


def _without_empty_columns(grid: Grid) -> Grid:
    columns = range(len(grid.headings))
    return grid.columns([i for i in columns if any(row[i].text != _DASH for row in grid.rows)])
