"""The suite's tables, picture and files."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from rich.console import Console

from rackgym.envs.pictures import figure_bytes
from rackgym.evaluation import report, tables
from rackgym.evaluation.layout import Cell, Grid
from rackgym.evaluation.results import plain
from rackgym.evaluation.statistics import Comparison, Estimate
from rackgym.sim.io.stored import write_atomically
from rackgym.suite.results import Outcome, SuiteResult
from rackgym.suite.scenarios import VERSION, scenarios_of
from rackgym.suite.scratch import SEEDS, STEPS

_WORDS = {"better": "won", "worse": "lost"}
_MARKS = {"better": ("#00694d", "^"), "worse": ("#a34400", "v")}


def heading(result: SuiteResult) -> str:
    """The suite's version and track."""
    scratch = f"trained from scratch on each scenario, for {STEPS:,} steps and {len(SEEDS)} seeds"
    track = scratch if result.from_scratch else "with no training on the scenario"
    return f"Suite {VERSION}, {track}"


def sentences(result: SuiteResult) -> list[str]:
    """Each entry's score and tally."""
    lines = []
    for entry in result.entries:
        counted, total = result.counted(entry), len(scenarios_of())
        some = f"{len(counted)} of the " * (len(counted) < total)
        lines.append(f"{entry}, on {some}{total} scenarios: {_standing(result, entry, False)}")
        if any(each.comparison(entry, searches=True) for each in counted):
            found = _standing(result, entry, True)
            lines.append(f"Where it has +search and the baseline gets it too: {found}")
    return lines


def _standing(result: SuiteResult, entry: str, searches: bool) -> str:
    won, undecided, lost = result.tally(entry, searches=searches)
    mean, low, high = result.score(entry, searches=searches)
    return (
        f"score {mean:+.2f} % (95 % interval {low:+.2f} to {high:+.2f}); "
        f"won {won}, undecided {undecided}, lost {lost}."
    )


def _grid(result: SuiteResult, entry: str) -> Grid:
    headings = ["scenario", "metric", "best baseline", "gain %", "verdict"]
    rows = []
    for each in (each for each in result.outcomes if entry in each.rows):
        cells = _cells(each, each.comparison(entry))
        if broken := each.broken_rules(entry):
            cells[-1] = Cell(f"lost: {', '.join(broken)}", "worse")
        if result.has_seen(entry, each):
            cells[-1] = Cell("not counted: trained on it")
        searched = each.comparison(entry, searches=True)
        own = [Cell(str(each.scenario)), Cell(each.evaluation.ranking.name)]
        rows.append([*own, *cells, *_cells(each, searched)])
    if all(row[-1].text == "" for row in rows):
        return Grid(entry, headings, [row[: len(headings)] for row in rows])
    return Grid(entry, [*headings, "with +search", "gain %", "verdict"], rows)


def _cells(outcome: Outcome, comparison: Comparison | None) -> list[Cell]:
    if comparison is None:
        return [Cell("")] * 3
    verdict = Cell(_WORDS.get(comparison.verdict, "undecided"), comparison.verdict)
    gain = tables.interval(_gain_pct(outcome, comparison), sign="+")
    return [Cell(comparison.against), Cell(gain), verdict]


def _gain_pct(outcome: Outcome, comparison: Comparison) -> Estimate:
    sign = outcome.evaluation.ranking.sign
    mean, *ends = (100 * sign * each for each in comparison.change or [float("nan")] * 3)
    return Estimate(mean, *sorted(ends))


def show(result: SuiteResult, console: Console) -> None:
    """Print the tables, and end with the scores."""
    tables.show_grids([_grid(result, entry) for entry in result.entries], [], console)
    console.print(heading(result), style="bold")
    for line in sentences(result):
        console.print(line, soft_wrap=True)


def as_text(result: SuiteResult) -> str:
    """What `show` prints."""
    return tables.plain_text(lambda console: show(result, console))


def write_suite(folder: Path, result: SuiteResult, command: str) -> None:
    """The data come first, so that nothing is lost if a picture fails."""
    records = (
        (*record, each.scenario.name)
        for each in result.outcomes
        for record in each.evaluation.records()
    )
    report.write_data(folder, command, _summary(result), records, ["scenario"])
    section = {
        "heading": heading(result),
        "workload": "",
        "grids": [_grid(result, entry) for entry in result.entries],
        "footnotes": [],
        "sentences": [Cell(line) for line in sentences(result)],
    }
    report.write_tables(folder, [section], command)
    figures = [_draw_gains(result, entry) for entry in result.entries]
    for number, figure in enumerate(figures, start=1):
        write_atomically(folder / "figures" / f"gains-{number}.pdf", figure_bytes(figure, "pdf"))
    page = report.templates(Path(__file__).parent).get_template("suite.html.j2")
    pictures = list(zip(result.entries, map(report.inline_png, figures), strict=True))
    text = page.render(section=section, pictures=pictures, result=result, command=command)
    write_atomically(folder / "report.html", text)


def _summary(result: SuiteResult) -> dict[str, Any]:
    entries = {
        entry: {
            "score_pct": plain(result.score(entry)),
            **result.tally(entry)._asdict(),
            "scenarios": {
                str(each.scenario): {
                    "against_best_baseline": plain(each.comparison(entry)),
                    "against_baseline_with_search": plain(each.comparison(entry, searches=True)),
                }
                for each in result.counted(entry)
            },
        }
        for entry in result.entries
    }
    track = "scratch" if result.from_scratch else "transfer"
    envs = {str(each.scenario): report.summary_of(each.evaluation) for each in result.outcomes}
    return {"suite": {"version": VERSION, "track": track, "entries": entries}, "envs": envs}


def _draw_gains(result: SuiteResult, entry: str) -> Figure:
    found = [(each, each.comparison(entry)) for each in result.outcomes if entry in each.rows]
    figure = Figure(figsize=(7, 1.2 + 0.22 * len(found)), layout="constrained")
    axes = figure.subplots()
    for place, (outcome, comparison) in enumerate(found):
        if comparison:
            mean, low, high = _gain_pct(outcome, comparison)
            colour, marker = _MARKS.get(comparison.verdict, ("#5c6670", "o"))
            axes.errorbar(mean, place, xerr=[[mean - low], [high - mean]], c=colour, marker=marker)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xscale("symlog", linthresh=1)
    axes.xaxis.set_major_formatter("{x:+g}")
    axes.set_yticks(range(len(found)), [str(outcome.scenario) for outcome, _ in found], size=8)
    axes.set(ylim=(len(found) - 0.5, -0.5), xlabel="Gain over the best baseline, %")
    axes.grid(alpha=0.25)
    return figure
