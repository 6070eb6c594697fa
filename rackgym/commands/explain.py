"""`rackgym explain`."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from rackgym.commands.flags import command_line, parse, peek, pick, without_flag
from rackgym.envs.registry import options_type
from rackgym.evaluation import MAX_EPISODES
from rackgym.folders import new_folder
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import Options
from rackgym.terminal import stdout


class ExplainOptions(Options):
    """Find the features that a policy needs, where it departs from its teacher, and the shortest
    linear rule that keeps most of its gain. `--env ID --help` also lists that env's options."""

    env: str = "cluster-v0"
    """The env's id."""
    policy: str = ""
    """A name, a run folder or file.py:Name."""
    against: str | None = None
    """The policy that gains are measured over. Default: the best other baseline."""
    keep: float = Field(0.8, gt=0, le=1)
    """The share of the gain that a rule must keep."""
    max_terms: int = Field(6, ge=1, le=30)
    """The longest rule to try."""
    effort: float = Field(1.0, gt=0, le=1000)
    """Scales the number of episodes, and so the time. More finds better rules."""
    episodes: int | None = Field(None, ge=1, le=MAX_EPISODES)
    """Evaluation episodes for each rule and feature. Default: as many as the effort allows, and
    for the rules all the windows of a log."""
    seed: int = Field(0, ge=0)
    """Picks the episodes and the rules that are tried."""
    out: Path | None = None
    """A new folder for the results. Default: a dated one under results/."""


def run(flags: Sequence[str]) -> None:
    env_id = (peek(flags, "env")["env"] or [ExplainOptions().env])[-1]
    groups: dict[str, type[Options]] = {"explain": ExplainOptions, env_id: options_type(env_id)}
    given = parse("explain", flags, groups)
    options = ExplainOptions.parse(pick(given, ExplainOptions))
    if not options.policy:
        raise UserError("give the --policy to explain; `rackgym list` names those that ship")

    # These take a second to load, so help and mistakes come first.
    from rackgym.envs.setup import EnvSetup
    from rackgym.evaluation import tables
    from rackgym.explanation import words
    from rackgym.explanation.explainer import Explainer
    from rackgym.explanation.report import write_explanation

    setup = EnvSetup.load(env_id, pick(given, groups[env_id]))
    explainer = Explainer(setup, options.policy, options.against, options.seed, options.effort)
    folder = new_folder(options.out, Path("results"), f"{env_id}-explain")
    explanation = explainer.explain(options.max_terms, options.keep, options.episodes)
    write_explanation(folder, explanation, command_line("explain", without_flag(flags, "out")))

    console = stdout()
    console.print(tables.heading(explanation.evaluation), style="bold")
    tables.show_grids([words.rules(explanation)], words.notes(explanation), console)
    console.print(f"Report: {folder / 'report.html'}\n", soft_wrap=True)
    for sentence in words.sentences(explanation):
        console.print(sentence.text, soft_wrap=True)
    console.print(explanation.chosen, style="bold", soft_wrap=True)
