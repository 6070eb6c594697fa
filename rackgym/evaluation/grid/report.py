"""The files of a grid's evaluation."""

from pathlib import Path
from typing import Any

from rackgym.envs.pictures import figure_bytes
from rackgym.evaluation import tables as of_one_setting
from rackgym.evaluation.figures import job_time_figure
from rackgym.evaluation.grid import tables
from rackgym.evaluation.grid.figures import against_option
from rackgym.evaluation.grid.results import GridEvaluation
from rackgym.evaluation.grid.settings import spelled
from rackgym.evaluation.report import (
    inline_png,
    summary_of,
    templates,
    words_of,
    write_data,
    write_tables,
)
from rackgym.evaluation.results import plain
from rackgym.sim.io.stored import write_atomically


def write_grid(folder: Path, result: GridEvaluation, command: str) -> None:
    """The files of any evaluation, in which each setting stands as an env would."""
    env = result.first.env
    summaries = {
        f"{env} with {spelled(setting)}": {"setting": setting} | summary_of(evaluation)
        for setting, evaluation in result
    }
    summary = {"envs": summaries, "grid": result.settings.axes, "differences": _differences(result)}
    records = (
        (*record, *setting.values())
        for setting, evaluation in result
        for record in evaluation.records()
    )
    write_data(folder, command, summary, records, list(result.settings.axes))

    pictures = []
    for metric in result.metrics:
        figure = against_option(result, metric)
        write_atomically(folder / f"figures/{env}-{metric.name}.pdf", figure_bytes(figure, "pdf"))
        pictures.append((metric.meaning, inline_png(figure)))
    labelled = {tables.label(result, setting): evaluation for setting, evaluation in result}
    for policy in result.policies:
        if times := job_time_figure({name: each.row(policy) for name, each in labelled.items()}):
            pictures.append((f"Single jobs under {policy}", inline_png(times)))

    whole = {
        "heading": tables.heading(result),
        "workload": "",
        "sentences": [],
        "grids": tables.grids(result),
        "footnotes": tables.footnotes(result),
    }
    each_setting = [
        words_of(evaluation) | {"heading": f"With {name}. {of_one_setting.heading(evaluation)}"}
        for name, evaluation in labelled.items()
    ]
    write_tables(folder, [whole, *each_setting], command)
    page = templates(Path(__file__).parent).get_template("grid.html.j2")
    parts = {"whole": whole, "settings": each_setting, "pictures": pictures, "command": command}
    write_atomically(folder / "report.html", page.render(**parts, metrics=result.metrics))


def _differences(result: GridEvaluation) -> list[dict[str, Any]]:
    names = [metric.name for metric in result.metrics]
    return [
        {
            "policy": policy,
            "setting": setting,
            "against": against,
            "same_jobs": result.have_same_jobs(setting, against),
            "metrics": {n: plain(result.difference(policy, setting, against, n)) for n in names},
        }
        for _, setting, against in result.pairs()
        for policy in result.policies
    ]
