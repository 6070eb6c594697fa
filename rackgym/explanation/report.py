"""The files of an explanation."""

from pathlib import Path
from typing import Any

from rackgym.envs.pictures import figure_bytes
from rackgym.evaluation import tables
from rackgym.evaluation.report import inline_png, templates
from rackgym.evaluation.results import plain
from rackgym.explanation import EXPLANATION_FILE, FORMAT_VERSION, words
from rackgym.explanation.findings import Explanation
from rackgym.explanation.pictures import draw_losses, draw_rules
from rackgym.records import stamp
from rackgym.sim.io.stored import write_atomically, write_json


def write_explanation(folder: Path, explanation: Explanation, command: str) -> None:
    """The data come first, so that nothing is lost if a picture fails."""
    write_json(folder / EXPLANATION_FILE, _summary(explanation, command))
    write_atomically(folder / "command.txt", command + "\n")
    rules = draw_rules(explanation)
    write_atomically(folder / "rules.png", figure_bytes(rules, "png"))
    losses, departures = explanation.losses, explanation.departures
    clear = [each for each in losses if each.verdict in ("better", "worse")]
    unclear = [each for each in losses if each not in clear]
    page = templates(Path(__file__).parent).get_template("explain.html.j2")
    text = page.render(
        explanation=explanation,
        command=command,
        words=words,
        played=tables.heading(explanation.evaluation),
        rules_png=inline_png(rules),
        losses_png=losses and inline_png(draw_losses(losses)),
        clear=words.losses(explanation, clear, "Features that make a measurable difference"),
        unclear=words.losses(explanation, unclear, "Features that make no measurable difference"),
        in_departures=departures.features if departures else [],
    )
    write_atomically(folder / "report.html", text)


def _summary(explanation: Explanation, command: str) -> dict[str, Any]:
    evaluation, rival, found = explanation.evaluation, explanation.rival, explanation.departures
    chosen = explanation.rules[explanation.chosen]
    return {
        "format_version": FORMAT_VERSION,
        "command": command,
        **stamp(),
        "env": evaluation.env,
        "options": dict(evaluation.options),
        "seed": evaluation.seed,
        "episodes": evaluation.num_episodes,
        "ranked_by": evaluation.ranking.name,
        "policy": explanation.policy,
        "against": rival,
        "sentences": [cell.text for cell in words.sentences(explanation)],
        "notes": words.notes(explanation),
        "comparison": plain(evaluation.compare(explanation.policy, rival)),
        "rule": explanation.chosen,
        "formulas": words.definitions(explanation, list(chosen)),
        "rules": {
            name: {
                "weights": dict(weights),
                "comparison": plain(evaluation.compare(name, rival)),
                "gain_kept": plain(explanation.kept(name)),
            }
            for name, weights in explanation.rules.items()
        },
        "feature_episodes": explanation.blinded_episodes,
        "return_lost": {each.hidden.name: plain(each.lost) for each in explanation.losses},
        "departures": found
        and found._asdict()
        | {
            "situations": [each._asdict() for each in found.situations],
            "preferences": [each._asdict() for each in found.preferences],
        },
    }
