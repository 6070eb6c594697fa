"""The files of a plan."""

from pathlib import Path
from typing import Any

from rackgym.envs.pictures import figure_bytes
from rackgym.evaluation.figures import job_time_figure
from rackgym.evaluation.report import inline_png, templates
from rackgym.evaluation.results import plain
from rackgym.planning import FORMAT_VERSION, PLAN_FILE, words
from rackgym.planning.picture import draw_plan
from rackgym.planning.plan import Answer, Plan
from rackgym.planning.trials import Trial
from rackgym.records import stamp
from rackgym.sim.io.stored import write_atomically, write_json


def write_plan(folder: Path, plan: Plan, command: str) -> None:
    """The data come first, so that nothing is lost if a picture fails."""
    summary = _summary(plan, command)
    write_json(folder / PLAN_FILE, summary)
    write_atomically(folder / "command.txt", command + "\n")
    figure = draw_plan(plan)
    write_atomically(folder / "plan.png", figure_bytes(figure, "png"))
    pictures = [("The values that were tried", inline_png(figure))]
    rows = {each.label: each.evaluation.rows[0] for each in plan.answers if each.evaluation}
    if times := job_time_figure(rows):
        pictures.append(("Single jobs, at each policy's answer", inline_png(times)))
    page = templates(Path(__file__).parent).get_template("plan.html.j2")
    text = page.render(
        plan=summary,
        answers=words.answers(plan),
        tried=[words.tried(plan.question, answer) for answer in plan.answers],
        metrics=plan.question.metrics.values(),
        pictures=pictures,
    )
    write_atomically(folder / "report.html", text)


def _summary(plan: Plan, command: str) -> dict[str, Any]:
    question = plan.question
    return {
        "format_version": FORMAT_VERSION,
        "command": command,
        **stamp(),
        "env": question.reference.env_id,
        "find": question.option,
        "targets": [str(target) for target in question.targets],
        "answers": {each.policy: each.chosen and each.chosen.value for each in plan.answers},
        "heading": words.heading(question),
        "notes": words.notes(plan),
        "options": question.reference.stated_options(),
        "seed": plan.seed,
        "policies": {each.policy: _of_policy(plan, each) for each in plan.answers},
    }


def _of_policy(plan: Plan, answer: Answer) -> dict[str, Any]:
    evaluation, name = answer.evaluation, answer.policy
    metrics = [metric.name for metric in evaluation.metrics] if evaluation else []
    return {
        "sentence": words.sentence(plan.question, answer),
        "beside": answer.chosen.beside if answer.chosen else {},
        "flags": words.flags_of(answer),
        "workload": evaluation.setup.task().describe() if evaluation else [],
        "metrics": {each: plain(evaluation.estimate(name, each)) for each in metrics if evaluation},
        "tried": [_of_trial(trial) for trial in answer.trials],
    }


def _of_trial(trial: Trial) -> dict[str, Any]:
    return {
        "value": trial.value,
        "outcome": trial.outcome,
        "episodes": trial.episodes,
        "metrics": {name: plain(estimate) for name, estimate in trial.estimates.items()},
    } | ({"reason": trial.reason} if trial.reason else {})
