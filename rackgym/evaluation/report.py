"""The files of an evaluation: data, a self-contained report, and tables and figures for papers."""

import base64
import csv
import io
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape

from rackgym.envs.pictures import figure_bytes
from rackgym.evaluation import tables
from rackgym.evaluation.figures import comparison_figures, episode_figures
from rackgym.evaluation.results import Evaluation
from rackgym.sim.io.stored import write_atomically, write_json

FORMAT_VERSION = 1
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
    write_atomically(folder / "episodes.csv", _episodes_csv(evaluations))
    summaries = {evaluation.env: evaluation.summary() for evaluation in evaluations}
    summary = {"format_version": FORMAT_VERSION, "command": command, "envs": summaries}
    write_json(folder / "summary.json", summary)
    write_atomically(folder / "command.txt", command + "\n")
    (folder / "figures").mkdir(exist_ok=True)
    sections = [_section(evaluation, folder / "figures") for evaluation in evaluations]
    templates = _templates()
    for name in ("table.md", "table.tex", "report.html"):
        text = templates.get_template(f"{name}.j2").render(sections=sections, command=command)
        write_atomically(folder / name, text)


def _episodes_csv(evaluations: Sequence[Evaluation]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("env", "policy", "episode", "metric", "value"))
    for evaluation in evaluations:
        for env, policy, episode, metric, value in evaluation.records():
            # A spreadsheet would run a name that looks like a formula.
            name = "'" + policy if policy.startswith(("=", "+", "-", "@", "\t", "\r")) else policy
            writer.writerow((env, name, episode, metric, "" if math.isnan(value) else value))
    return text.getvalue()


def _section(evaluation: Evaluation, figure_folder: Path) -> dict[str, Any]:
    figures = comparison_figures(evaluation)
    for name, figure in figures.items():
        path = figure_folder / f"{evaluation.env}-{name}.pdf"
        write_atomically(path, figure_bytes(figure, "pdf"))
    pictures = [(name.replace("-", " ").capitalize(), figure) for name, figure in figures.items()]
    rows = [row for row in evaluation.rows if not row.add_ons] or evaluation.rows
    best_of_each = {row.kind == "baseline": row for row in reversed(rows)}
    for row in best_of_each.values():
        for name, figure in episode_figures(evaluation, row.specs[0]).items():
            pictures.append((f"{row.label}, first episode: {name}", figure))
    return {
        "evaluation": evaluation,
        "heading": tables.heading(evaluation),
        "grids": tables.grids(evaluation),
        "footnotes": tables.footnotes(evaluation),
        "sentences": tables.sentences(evaluation),
        "pictures": [
            (caption, base64.b64encode(figure_bytes(figure, "png")).decode())
            for caption, figure in pictures
        ],
    }


def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=select_autoescape(["html.j2"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["latex"] = lambda text: text.translate(str.maketrans(_LATEX_SPECIALS))
    templates.filters["markdown"] = lambda text: re.sub(r"([\\`*|<>\[\]&$]|\b_|_\b)", r"\\\1", text)
    return templates
