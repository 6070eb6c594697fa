"""The files of an evaluation: data, a self-contained report, and tables and figures for papers."""

import base64
import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape
from matplotlib.figure import Figure

from rackgym.envs.pictures import figure_bytes
from rackgym.evaluation import layout, tables
from rackgym.evaluation.figures import comparison_figures, episode_figures
from rackgym.evaluation.results import Evaluation
from rackgym.records import meanings, stamp
from rackgym.sim.io.stored import write_atomically, write_json

FORMAT_VERSION = 1
_CAPTIONS = {
    "differences": "Paired differences, with their intervals",
    "distributions": "Single episodes",
    "job-times": "Single jobs",
    "trade-off": "Trade-off",
    "learning-curves": "Learning curves",
}
_LATEX_SPECIALS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "±": r"$\pm$",
    **{character: f"\\{character}" for character in "&%$#_{}"},
}


def write_results(folder: Path, evaluations: Sequence[Evaluation], command: str) -> None:
    """Write every file. The data come first, so that nothing is lost if a picture fails."""
    summaries = {evaluation.env: summary_of(evaluation) for evaluation in evaluations}
    records = (record for evaluation in evaluations for record in evaluation.records())
    write_data(folder, command, {"envs": summaries}, records)
    sections = [_section(evaluation, folder / "figures") for evaluation in evaluations]
    write_tables(folder, sections, command)
    page = templates().get_template("report.html.j2")
    text = page.render(title=tables.title(evaluations), sections=sections, command=command)
    write_atomically(folder / "report.html", text)


def summary_of(evaluation: Evaluation) -> dict[str, Any]:
    """As stored: with all that a reader needs who does not have the env."""
    return {
        "env": evaluation.env,
        "reference": tables.reference(evaluation),
        "metrics": meanings(evaluation.metrics),
    } | evaluation.summary()


def write_data(
    folder: Path,
    command: str,
    summary: Mapping[str, Any],
    records: Iterable[Sequence[Any]],
    further_columns: Sequence[str] = (),
) -> None:
    """The episodes, the summary, the command, and a folder for figures."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("env", "policy", "episode", "metric", "value", *further_columns))
    writer.writerows(map(_csv_cell, record) for record in records)
    write_atomically(folder / "episodes.csv", text.getvalue())
    header = {"format_version": FORMAT_VERSION, "command": command} | stamp()
    write_json(folder / "summary.json", header | dict(summary))
    write_atomically(folder / "command.txt", command + "\n")
    (folder / "figures").mkdir(exist_ok=True)


def write_tables(folder: Path, sections: Sequence[Mapping[str, Any]], command: str) -> None:
    """As Markdown and LaTeX. Each section is like `words_of` an evaluation."""
    for name in ("table.md", "table.tex"):
        text = templates().get_template(f"{name}.j2").render(sections=sections, command=command)
        write_atomically(folder / name, text)


def words_of(evaluation: Evaluation) -> dict[str, Any]:
    """All of a report's section but its pictures."""
    return {
        "heading": tables.heading(evaluation),
        "workload": " ".join(evaluation.workload),
        "reference": tables.reference(evaluation),
        "grids": tables.grids(evaluation),
        "footnotes": tables.footnotes(evaluation),
        "sentences": tables.sentences(evaluation),
    }


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str):  # A spreadsheet would run a name that looks like a formula.
        return "'" * value.startswith(("=", "+", "-", "@", "\t", "\r")) + value
    return "" if value is None or math.isnan(value) else value


def _section(evaluation: Evaluation, figure_folder: Path) -> dict[str, Any]:
    figures = comparison_figures(evaluation)
    for name, figure in figures.items():
        path = figure_folder / f"{evaluation.env}-{name}.pdf"
        write_atomically(path, figure_bytes(figure, "pdf"))
    pictures = [(_CAPTIONS[name], figure) for name, figure in figures.items()]
    rows = [row for row in evaluation.rows if not row.add_ons] or evaluation.rows
    best_of_each = {row.kind == "baseline": row for row in reversed(rows)}
    for row in best_of_each.values():
        for name, figure in episode_figures(evaluation, row.specs[0]).items():
            pictures.append((f"{row.label}, first episode: {name}", figure))
    return words_of(evaluation) | {
        "evaluation": evaluation,
        "pictures": [(caption, inline_png(figure)) for caption, figure in pictures],
    }


def inline_png(figure: Figure) -> str:
    """A figure as a page holds it."""
    return base64.b64encode(figure_bytes(figure, "png")).decode()


def templates(*folders: Path) -> Environment:
    """Those of this package, and of any further folders."""
    loaded = Environment(
        loader=FileSystemLoader([Path(__file__).parent, *folders]),
        autoescape=select_autoescape(["html.j2"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    loaded.globals["stamp"] = stamp()
    for function in (layout.pieces, layout.for_a_page, layout.for_a_paper):
        loaded.filters[function.__name__] = function
    loaded.filters["latex"] = lambda text: text.translate(str.maketrans(_LATEX_SPECIALS))
    loaded.filters["markdown"] = lambda text: re.sub(r"([\\`*|<>\[\]&$]|\b_|_\b)", r"\\\1", text)
    return loaded
